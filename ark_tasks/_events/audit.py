"""Audits: readings of history, from the floor to the present. Only they raise the floor."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from .._api.pacing import Place, Urgency
from .._api.paging import Walk
from .._api.server_time import DAWN, ServerClock, ServerTime, upper_bound
from .._api.session import SessionRef
from .._io.clock import Deadline, Wakeup
from ..models.base import Page
from ..models.event_parsing import Head
from ..models.events import Event
from .history import History, Repeats, rfc3339
from .stamps import MARGIN, OVERLAP, first_stamp, is_under
from .subscription import Source

log = logging.getLogger("ark_tasks")

_QUEUED_TYPES = ["user.message", "system.message"]


def floor_after(newest_shown: ServerTime, began: ServerTime, lag: float) -> ServerTime:
    """The first bound holds if history stores events in order, however late. The second holds if
    it stores each within `lag`. So nothing under the lesser can be missing.
    """
    return min(newest_shown, began - lag) - OVERLAP


@dataclass
class Audit:
    """One reading of history.

    A `thorough` one also looks for messages that were filed under the floor, waited in the queue,
    and are stamped above it. Only such an audit is complete, so only it raises the floor.
    """

    started: float
    thorough: bool
    pages: Walk[Event, str]
    filed_under: Walk[Event, str] | None
    """The messages, newest first, until one is found that did not wait."""
    waited: list[Event] = field(default_factory=list)
    newest: ServerTime = DAWN
    done: bool = False


class Auditor:
    """Gives history in pages, oldest first. A step that fails can be repeated."""

    def __init__(
        self,
        session: SessionRef,
        source: Source,
        clock: ServerClock,
        wakeup: Wakeup,
        gives_way: Callable[[], bool],
        deadline: Deadline,
        is_repeat: Callable[[Head], bool] | None,
    ) -> None:
        self._session = session
        self._is_repeat = is_repeat
        self._clock = clock
        self._place = Place(Urgency.AUDIT, wakeup, gives_way)
        self._query = partial(
            History,
            session,
            deadline=deadline,
            place=self._place,
            clock=clock,
            path=source.history_path,
        )
        self._from, self._history = DAWN, self._query({})
        # Live events that history has yet to show, about one a second: when, and with what stamp.
        self._unstored: deque[tuple[float, ServerTime]] = deque(maxlen=600)
        self.lag = source.lag
        self.floor = DAWN
        self.has_risen = False
        self.audit: Audit | None = None
        """The one under way."""
        self.audited_at = -math.inf

    @property
    def is_trailing(self) -> bool:
        """The last audit did not show an event that had come live."""
        return bool(self._unstored)

    def note_live(self, stamp: ServerTime) -> None:
        self._clock.note_stamp(stamp, now := self._session.port.now())
        if not self._unstored or now >= self._unstored[-1][0] + 1:
            self._unstored.append((now, stamp))

    def begin(self, *, thorough: bool) -> Audit:
        # It is not known whether the time filter reads the filing time or the stamp. If the first,
        # this bound finds the messages that waited. If the second, the main query has them.
        params = {"order": "desc", "types": _QUEUED_TYPES, "created_at[lt]": rfc3339(self.floor)}
        filed_under = (
            self._query(params, first=2).walk() if thorough and self.floor > DAWN else None
        )
        pages = Walk(self._fetch, restart=lambda: self.floor)
        self._query_from_floor()
        self.audit = Audit(self._session.port.now(), thorough, pages, filed_under)
        return self.audit

    async def next_page(
        self, audit: Audit, urgency: Urgency
    ) -> tuple[list[Event], Sequence[Event | Head]]:
        """The events to pass on, and all that the page showed, which may be only repeats."""
        self._place.urgency = urgency
        while audit.filed_under is not None:
            messages = (await audit.filed_under.next_page()).items
            audit.waited[:0] = [message for message in messages[::-1] if message.processed_at]
            # The queue is taken in order, so all messages before an old one are old too.
            if audit.filed_under.done or any(is_under(m, self.floor) for m in messages):
                audit.filed_under = None
        page = await audit.pages.next_page()
        events = page.items
        shown = page.heads if isinstance(page, Repeats) else events
        self._note_page(audit, first_stamp(reversed(shown)))
        if audit.waited:
            listed = {event.id for event in shown}
            events, audit.waited = [m for m in audit.waited if m.id not in listed] + events, []
        if self._from > DAWN:
            events = [event for event in events if not is_under(event, self._from)]
        return events, shown

    def _note_page(self, audit: Audit, newest: ServerTime | None) -> None:
        if newest is not None:
            audit.newest = newest
            self._clock.note_stamp(newest, self._session.port.now())
        began = self._clock.server_time(audit.started)
        if audit.thorough and (floor := floor_after(audit.newest, began, self.lag)) > self.floor:
            self.floor, self.has_risen = floor, True
        # What is far newer than our start comes live. Chasing it here might never end.
        audit.done = audit.pages.done or audit.newest > began + self.lag + OVERLAP
        if audit.done:
            self.audit = None
            if audit.thorough:
                self.audited_at = audit.started
                self._compare_with_live(audit)

    def _compare_with_live(self, audit: Audit) -> None:
        while self._unstored and self._unstored[0][1] <= audit.newest:
            self._unstored.popleft()
        if self._unstored and (seconds := audit.started - self._unstored[0][0]) > self.lag:
            log.warning(
                "Session %s: history trails the stream by over %.0f s, which is more than "
                "history_lag. Nothing is lost while it stores events in order.",
                self._session.id,
                seconds,
            )

    async def _fetch(self, token: str | None) -> Page[Event, str]:
        if token is None and self._from != self.floor:  # After a stale token.
            self._query_from_floor()
        return await self._history.fetch(token)

    def _query_from_floor(self) -> None:
        self._from = self.floor
        bound = rfc3339(self.floor - MARGIN) if self.floor > DAWN + MARGIN else None
        params = {"order": "asc", "created_at[gte]": bound}
        self._history = self._query(params, is_repeat=self._is_repeat)


async def read_present(
    session: SessionRef, clock: ServerClock, lag: float, deadline: Deadline
) -> tuple[ServerTime, list[Event]]:
    """A floor for a stream that starts now, and the newest stored events, down to that floor."""
    walk = History(session, {"order": "desc"}, deadline, first=10, clock=clock).walk()
    events: list[Event] = []
    floor = DAWN
    while not walk.done and (first_stamp(reversed(events)) or floor) >= floor:
        events += (await walk.next_page()).items
        if floor == DAWN and (newest := first_stamp(events)) is not None:
            clock.note_stamp(newest, now := session.port.now())
            # Nothing old is owed, so over an old history the floor can lie just above all of it.
            floor = min(upper_bound(newest) + 0.001, clock.server_time(now) - lag - OVERLAP)
    return floor, events
