"""When a long wait should stop riding out faults."""

import logging

from ..errors import ArkTasksError
from .caller import Caller
from .retry import is_transient

log = logging.getLogger("ark_tasks")

GIVE_UP = 600.0


class Patience:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._last_good = caller.port.now()
        self._failures = 0

    def good(self) -> None:
        self._last_good = self._caller.port.now()
        self._failures = 0

    def bears(self, error: ArkTasksError) -> bool:
        """Whether to go on after a failed read."""
        caller = self._caller
        self._failures += 1
        if self._failures == 1:
            # Time spent away from the wait, or paced by a cap, is not time spent failing.
            self._last_good = max(self._last_good, caller.port.now() - 60)
        unreachable = not caller.reached and self._failures >= caller.retry.attempts
        if not is_transient(error) or unreachable or caller.port.now() - self._last_good >= GIVE_UP:
            return False
        log.log(logging.WARNING if self._failures == 3 else logging.INFO, "Polling on: %s", error)
        return True
