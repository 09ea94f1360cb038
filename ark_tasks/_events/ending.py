"""Whether a session has ended, and whether all of its events have been read. Pure."""

import math

from ..models.events import Event
from ..models.policies import grown
from ..models.sessions import SessionInfo
from .ledger import stamp_of

TERMINATED = "session.status_terminated"
DELETED = "session.deleted"


class Ending:
    def __init__(self, lag: float) -> None:
        self._lag = lag
        self._stamp: float | None = None  # When it ended, by the server's clock.
        self._whole_at = math.inf  # When history must be whole, by ours.
        self._looks = 0
        self._whole = False
        self._pushed = False
        self.known = False
        self.deleted = False
        self.look_at = math.inf
        """When to read history again."""

    def note_status(self, info: SessionInfo, now: float) -> None:
        if info.ended:
            moments = [moment for moment in (info.updated_at, info.archived_at) if moment]
            self._learn(max(moments).timestamp() if moments else None, now)

    def note_events(self, events: list[Event], now: float, *, live: bool) -> None:
        for event in [event for event in events if event.type in (TERMINATED, DELETED)]:
            self._learn(stamp_of(event), now)
            self._stamp = stamp_of(event) or self._stamp
            self.deleted |= event.type == DELETED
            self._pushed |= live

    def note_sweep(self, started: float, now: float, head: float, server_time: float) -> None:
        """Note a thorough sweep that was read to its end."""
        if not self.known:
            return
        if self._stamp is not None:
            age = server_time - max(self._stamp, head) - 1  # Stamps can be whole seconds.
            self._whole_at = min(self._whole_at, started + self._lag - age)
        # Even a history that shows the ending can still file an event behind it.
        self._whole = started >= self._whole_at
        self.look_at = min(now + grown(0.5, 2, self._looks, 20), self._whole_at)
        self._looks += 1

    def is_complete(self, *, gap: bool) -> bool:
        return self.deleted or self._whole or (self._pushed and not gap)

    def _learn(self, stamp: float | None, now: float) -> None:
        if not self.known:
            self.known = True
            self._stamp = stamp
            self._whole_at = now + self._lag
            self.look_at = now
