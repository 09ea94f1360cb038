"""A schedule whose pauses grow."""

import math
from collections.abc import Callable

from ..models.policies import grown


class Backoff:
    """When something is next `due`. Each postponement doubles the pause, up to `longest`."""

    def __init__(
        self,
        first: float,
        longest: float,
        *,
        due: float = -math.inf,
        jitter: Callable[[float], float] = float,
    ) -> None:
        self._first = first
        self._longest = longest
        self._jitter = jitter
        self.postponed = 0
        self.due = due

    def postpone(self, now: float, *, at_least: float = 0) -> None:
        pause = self._jitter(grown(self._first, 2, self.postponed, self._longest))
        self.due = now + max(pause, at_least)
        self.postponed += 1

    def reset(self, due: float = -math.inf) -> None:
        """Go back to the first pause."""
        self.postponed, self.due = 0, due
