"""Whether a session has ended, and whether all of its events have been read. Pure.

History can file an event behind the ending for `lag`, and the stream may have skipped that event.
So a stream is complete only after an audit that began `lag` after the ending and reached it.
"""

import math
from collections.abc import Callable, Sequence

from .._api.backoff import Backoff
from .._api.outage import GIVE_UP
from .._api.server_time import DAWN, ServerClock, server_time_of
from ..models.event_parsing import Head
from ..models.events import Event
from ..models.sessions import SessionInfo, SessionStatus
from .stamps import first_stamp, stamp_of

TERMINATED = "session.status_terminated"
DELETED = "session.deleted"


class Ending:
    def __init__(
        self, clock: ServerClock, lag: float, ask_for_audit: Callable[[float], None]
    ) -> None:
        self.clock = clock
        self._ask_for_audit = ask_for_audit
        self._lag = lag
        self._learnt_at = math.inf
        self._not_before = DAWN  # The latest sign of life, and so the ending if there is one.
        self._awaits_event = False
        self._is_stored = False
        self._looks = Backoff(2, 30)
        self.is_complete = False

    @property
    def is_known(self) -> bool:
        return self._learnt_at < math.inf

    def note_status(self, info: SessionInfo, now: float) -> None:
        if info.ended:
            self._learn(now)
            self._awaits_event |= info.status == SessionStatus.TERMINATED  # A failure has none.
            moments = [server_time_of(at) for at in (info.updated_at, info.archived_at) if at]
            self._not_before = max(self._not_before, *moments or [self.clock.server_time(now)])

    def note_events(self, events: Sequence[Event | Head], now: float, *, stored: bool) -> None:
        for event in events:
            if event.type in (TERMINATED, DELETED):
                self._learn(now)
                self._not_before = max(self._not_before, stamp_of(event) or DAWN)
                self._awaits_event = True
                self._is_stored |= stored
                self.is_complete |= event.type == DELETED  # Deletion removes history.
        if stored:
            self._not_before = max(self._not_before, first_stamp(reversed(events)) or DAWN)

    def note_audit(self, started: float, now: float, *, trailing: bool) -> None:
        """Note a thorough audit. `trailing` says that history lacks events which came live."""
        if not self.is_known:
            return
        ended_by = min(self._learnt_at, self.clock.our_time(self._not_before))
        reached = self._is_stored or not (self._awaits_event or trailing)
        whole_at = ended_by + (self._lag if reached else max(self._lag, GIVE_UP))
        self.is_complete |= started >= whole_at
        self._looks.postpone(now)
        if not self.is_complete:
            self._ask_for_audit(min(self._looks.due, whole_at))

    def _learn(self, now: float) -> None:
        if not self.is_known:
            self._learnt_at = now
            self._ask_for_audit(now)
