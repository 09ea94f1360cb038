"""An audit: one reading of history, from the floor to the present.

The floor rises only here. After each page it is the lesser of the newest stamp shown and the
server's time at the audit's start less `lag`; then less the overlap. The first bound holds if
history stores events in order, however late. The second holds if it stores each within `lag`.
"""

from .._api.pacing import Place
from .._api.paging import Walk
from .._api.requester import Params
from .._api.server_time import DAWN, ServerClock, ServerTime, upper_bound
from .._api.session import SessionRef
from .._io.clock import Deadline
from ..models.base import Page
from ..models.events import Event
from .history import MAX_PAGE, History, rfc3339
from .stamps import MARGIN, OVERLAP, first_stamp, is_under

_QUEUED_TYPES = ["user.message", "system.message"]


class Audit:
    """Gives history in pages, oldest first. A step that fails can be repeated.

    A `thorough` audit first looks for messages that were filed under the floor, waited in the
    queue, and are stamped above it. Only such an audit is complete, so only it raises the floor.
    """

    def __init__(
        self,
        session: SessionRef,
        clock: ServerClock,
        floor: ServerTime,
        lag: float,
        deadline: Deadline,
        place: Place,
        *,
        thorough: bool,
    ) -> None:
        self._session = session
        self._clock = clock
        self._lag = lag
        self._deadline = deadline
        self.place = place
        self.thorough = thorough
        self.started = session.port.now()
        self.floor = floor
        self.newest = DAWN
        self.done = False
        self._walk = Walk(self._fetch, restart=lambda: self.floor)
        self._begin_at_floor()
        self._waited: list[Event] = []
        # It is not known whether the time filter reads the filing time or the stamp. If the first,
        # this bound finds the messages that waited. If the second, the main query has them.
        filed_under = {"order": "desc", "types": _QUEUED_TYPES, "created_at[lt]": rfc3339(floor)}
        self._queue_walk = self._query(filed_under, 2).walk() if thorough and floor > DAWN else None

    async def next_page(self) -> list[Event]:
        while self._queue_walk is not None:
            messages = (await self._queue_walk.next_page()).items
            self._waited[:0] = [message for message in messages[::-1] if message.processed_at]
            # The queue is taken in order, so all messages before an old one are old too.
            if self._queue_walk.done or any(is_under(m, self.floor) for m in messages):
                self._queue_walk = None
        page = (await self._walk.next_page()).items
        if (newest := first_stamp(reversed(page))) is not None:
            self.newest = newest
            self._clock.note_stamp(newest, self._session.port.now())
        began = self._clock.server_time(self.started)
        if self.thorough:
            self.floor = max(self.floor, min(self.newest, began - self._lag) - OVERLAP)
        # What is far newer than our start comes live. Chasing it here might never end.
        self.done = self._walk.done or self.newest > began + self._lag + OVERLAP
        if self._waited:
            listed = {event.id for event in page}
            page[:0], self._waited = [m for m in self._waited if m.id not in listed], []
        if self._from == DAWN:
            return page
        return [event for event in page if not is_under(event, self._from)]

    async def _fetch(self, token: str | None) -> Page[Event, str]:
        if token is None and self._from != self.floor:  # After a stale token.
            self._begin_at_floor()
        return await self._history.fetch(token)

    def _begin_at_floor(self) -> None:
        self._from = self.floor
        bound = rfc3339(self.floor - MARGIN) if self.floor > DAWN + MARGIN else None
        self._history = self._query({"order": "asc", "created_at[gte]": bound}, MAX_PAGE)

    def _query(self, params: Params, first: int) -> History:
        session, deadline = self._session, self._deadline
        return History(session, params, deadline, first=first, place=self.place, clock=self._clock)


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
