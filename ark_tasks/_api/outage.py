"""When a long wait should stop riding out faults."""

import logging

from ..errors import ArkTasksError, InvalidResponseError
from .requester import Requester
from .retry import is_transient

log = logging.getLogger("ark_tasks")

GIVE_UP = 600.0


class Outage:
    def __init__(self, requester: Requester) -> None:
        self._requester = requester
        self._last_good = requester.port.now()
        self._failures = 0
        self._has_read = False

    def end(self) -> None:
        self._last_good = self._requester.port.now()
        self._failures = 0
        self._has_read = True

    def is_bearable(self, error: ArkTasksError) -> bool:
        """Whether to go on after a failed read."""
        requester = self._requester
        self._failures += 1
        if self._failures == 1:
            # Time spent away from the wait, or paced by a cap, is not time spent failing.
            self._last_good = max(self._last_good, requester.port.now() - 60)
        # A wrong base URL fails in the same ways as an outage, but from the start. It may even
        # give JSON, so a wrong shape counts as passing only once this wait has seen the right one.
        misshapen = isinstance(error, InvalidResponseError) and error.cause == "shape"
        has_worked = self._has_read or (requester.reached and not misshapen)
        hopeless = not has_worked and self._failures >= requester.retry.attempts
        if not is_transient(error) or hopeless or requester.port.now() - self._last_good >= GIVE_UP:
            return False
        log.log(logging.WARNING if self._failures == 3 else logging.INFO, "Polling on: %s", error)
        return True
