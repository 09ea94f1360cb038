"""One reading of history from the floor to the present."""

import math
from itertools import compress

from .._api.paging import RESTARTS, Walk, is_stale_token
from .._api.session import SessionRef
from .._io.clock import Deadline
from ..errors import APIError
from ..models.events import Event
from .history import INPUT_TYPES, History, rfc3339
from .ledger import MARGIN, OVERLAP, Ledger, is_input, stamp_of

_SHORT_GAP = 3
"""Pages read newest first. A longer gap is replayed oldest first, so that memory stays flat."""


def _is_under(event: Event, floor: float) -> bool:
    return event.processed_at is not None and event.processed_at.timestamp() < floor


def _newest(events: list[Event]) -> float:
    return max([e.processed_at.timestamp() for e in events if e.processed_at], default=-math.inf)


def _reaches(newest_first: list[Event], floor: float) -> bool:
    """The oldest event decides, so that one stray stamp in the middle cannot end the walk."""
    oldest = next((event for event in reversed(newest_first) if event.processed_at), None)
    return oldest is not None and _is_under(oldest, floor)


async def anchor(session: SessionRef, lag: float, deadline: Deadline, *, skip: bool) -> Ledger:
    """A ledger that starts at the present. With `skip`, what history holds now is not owed."""
    walk = History(session, {"order": "desc"}, deadline).walk()
    ledger = Ledger(session.id, lag)
    while not walk.done:
        events = (await walk.next_page()).items
        if not ledger.floor and (head := _newest(events)) > -math.inf:
            ledger.open_batch(head - lag, may_forget=False)
            ledger.close_batch()
        if skip:
            for event in events:
                ledger.skip(event)
        if _reaches(events, ledger.floor):
            break
    return ledger


class Sweep:
    """Gives history in runs, oldest first. A step that fails can be repeated.

    A `thorough` sweep also looks for inputs that were filed under the floor but stamped above it.
    Only such a sweep is complete, and so only it may raise the floor.
    """

    def __init__(
        self, session: SessionRef, ledger: Ledger, deadline: Deadline, now: float, *, thorough: bool
    ) -> None:
        self._session = session
        self._ledger = ledger
        self._deadline = deadline
        self._floor = ledger.floor
        self._replay: Walk[Event, str] | None = None
        self._replayed = 0
        self._stale_at: list[tuple[float, int]] = []
        self.thorough = thorough
        self.started = now
        self.done = False
        self.head = -math.inf
        """The newest stamp in history when the sweep began."""
        self.server_time = 0.0
        self.under: list[Event] = []
        """The newest events under the floor."""

    @property
    def replaying(self) -> bool:
        return self._replay is not None

    async def step(self) -> list[Event]:
        gate = self._session.port.sweeps
        await gate.enter(self._deadline)
        try:
            return await (
                self._next_replayed(self._replay) if self._replay else self._newest_first()
            )
        finally:
            gate.leave()

    async def _newest_first(self) -> list[Event]:
        history = self._history(order="desc")
        walk = history.walk()
        events = await self._back_to_floor(walk, _SHORT_GAP if self._floor else 1)
        short = walk.done or _reaches(events, self._floor)
        inputs: list[Event] = []
        if self.thorough and self._floor and not walk.done:
            inputs = await self._displaced_inputs({event.id for event in events}, short=short)
        self.head, self.server_time = _newest(events), history.server_time
        if not short:
            self._start_replay()
            return inputs
        self.done = True
        events.reverse()
        under = [_is_under(event, self._floor) for event in events]
        self.under = list(compress(events, under))
        # An input that is still queued counts by its place. If it is old, its stamped copy will do.
        last_old = max(compress(range(len(events)), under), default=-1)
        owed = [
            event
            for index, event in enumerate(events)
            if not under[index] and (event.processed_at or index > last_old)
        ]
        return inputs + owed

    def _history(self, **params: str | list[str] | None) -> History:
        return History(self._session, params, self._deadline, once=True)

    async def _back_to_floor(self, walk: Walk[Event, str], pages: float) -> list[Event]:
        events: list[Event] = []
        while pages and not walk.done and not _reaches(events, self._floor):
            events += (await walk.next_page()).items
            pages -= 1
        return events

    async def _displaced_inputs(self, listed: set[str], *, short: bool) -> list[Event]:
        # It is not known whether the time filter reads the filing time or the stamp. If the first,
        # this bound finds exactly the displaced inputs; if the second, the replay includes them.
        bound = {"created_at[lt]": None if short else rfc3339(self._floor)}
        walk = self._history(order="desc", types=INPUT_TYPES, **bound).walk()
        return [
            event
            for event in reversed(await self._back_to_floor(walk, math.inf))
            if is_input(event)
            and event.id
            and (stamp_of(event) or 0) >= self._floor
            and not (short and event.id in listed)
        ]

    def _start_replay(self) -> None:
        self._floor = self._ledger.floor
        bound = {"created_at[gte]": rfc3339(self._floor - MARGIN) if self._floor else None}
        self._replay = Walk(self._history(order="asc", **bound).fetch)
        self._replayed = 0

    async def _next_replayed(self, replay: Walk[Event, str]) -> list[Event]:
        try:
            events = (await replay.next_page()).items
        except APIError as error:
            place = (self._ledger.floor, self._replayed)
            futile = self._stale_at.count(place) >= RESTARTS
            if futile or not (self._replayed and is_stale_token(error)):
                raise
            self._stale_at = [*self._stale_at[-RESTARTS:], place]
            self._start_replay()
            return []
        self._replayed += 1
        # What is newer than the head comes live. Chasing it here might never end.
        last = next((event for event in reversed(events) if not is_input(event)), None)
        self.done = replay.done or (last is not None and _newest([last]) > self.head + OVERLAP)
        # The floor as the replay began: the rising one would hide an event with a stray stamp.
        return [event for event in events if not self._floor or not _is_under(event, self._floor)]
