"""When a long wait should stop riding out faults."""

import logging

from ..errors import ArkTasksError
from .requester import Requester
from .retry import is_transient

log = logging.getLogger("ark_tasks")

GIVE_UP = 600.0


class Outage:
    def __init__(self, requester: Requester) -> None:
        self._requester = requester
        self._last_good = requester.port.now()
        self._failures = 0

    def end(self) -> None:
        self._last_good = self._requester.port.now()
        self._failures = 0

    def is_bearable(self, error: ArkTasksError) -> bool:
        """Whether to go on after a failed read."""
        requester = self._requester
        self._failures += 1
        if self._failures == 1:
            # Time spent away from the wait, or paced by a cap, is not time spent failing.
            self._last_good = max(self._last_good, requester.port.now() - 60)
        unreachable = not requester.reached and self._failures >= requester.retry.attempts
        if (
            not is_transient(error)
            or unreachable
            or requester.port.now() - self._last_good >= GIVE_UP
        ):
            return False
        log.log(logging.WARNING if self._failures == 3 else logging.INFO, "Polling on: %s", error)
        return True
