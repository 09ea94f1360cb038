"""Joins a session's live events and its history into one sequence with no gap.

`read()` does one step (connect, read a page of history, or wait) and gives the events that it
brought, in order, repeats included. After a gap, live events are held until history has caught up
with them. A cancelled step loses nothing. The architecture page defines the words.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from .._api.pacing import GaveWay, Urgency
from .._api.retry import granted_delay, is_transient
from .._api.server_time import DAWN, DUSK, ServerClock, ServerTime
from .._api.session import SessionRef
from .._io.clock import Deadline
from .._io.errand import Errand
from ..errors import ArkTasksError, NotFoundError
from ..models.event_parsing import Head
from ..models.events import Event
from ..models.previews import StreamNotice
from .audit import Auditor
from .batch import Batch, Coverage
from .connection import Connection
from .ending import Ending
from .merging import merge
from .schedule import Schedule
from .stamps import OVERLAP, first_stamp
from .subscription import Source, Subscription, stream_backoff

log = logging.getLogger("ark_tasks")

_MOST_HELD = 10_000


class Follower:
    def __init__(
        self,
        session: SessionRef,
        source: Source,
        deadline: Deadline,
        is_repeat: Callable[[Head], bool] | None = None,
    ) -> None:
        """`is_repeat` names the events that the reader has had. Audits may leave them out."""
        self._session = session
        self._port = session.port
        self._deadline = deadline
        self._began = self._port.now()
        self.clock = ServerClock()
        self._schedule = Schedule(self._began, source.lag, routine=source.routine)
        self._ending = Ending(self.clock, source.lag, self._schedule.ask)
        self._live = Subscription(session, source, self._ending, deadline)
        self._auditor = Auditor(
            session,
            source,
            self.clock,
            self._live.wakeup,
            self._is_needed_elsewhere,
            deadline,
            is_repeat,
        )
        self._retry = stream_backoff(session)
        self._held: list[Event] = []
        self._ready: deque[Batch] = deque()
        self._errand: Errand | None = None
        self._newest_live = DAWN
        self.wakeup = self._live.wakeup
        """Any ring ends the wait of a `read`."""
        self.notices = self._live.notices
        self.ask_for_audit = self._schedule.ask
        self.fault: tuple[float, ArkTasksError] | None = None
        """Since when connecting or auditing has failed, and how it last did."""

    @property
    def has_ended(self) -> bool:
        return self._ending.is_known

    @property
    def is_finished(self) -> bool:
        """The session has ended, and all of its events have been given."""
        return self._ending.is_complete and not (self._held or self._ready)

    @property
    def is_recovering(self) -> bool:
        return self.fault is not None or self._live.connect_at < math.inf

    @property
    def is_bridging(self) -> bool:
        """Live events are held until history shows what came before them."""
        return bool(self._held) and not self._schedule.is_bridged

    @property
    def floor(self) -> ServerTime:
        return self._auditor.floor

    @property
    def coverage(self) -> Coverage:
        connection, auditor = self._live.connection, self._auditor
        has_given_all = connection is not None and not (self._held or self._ready)
        return Coverage(
            gap_until=self._schedule.gap_until,
            heard_at=connection.heard_at if connection and has_given_all else -math.inf,
            audited_at=auditor.audited_at,
            floor_at=self.clock.our_time(auditor.floor) if auditor.has_risen else -math.inf,
            lag=auditor.lag,
        )

    def has_news(self) -> bool:
        """Whether a `read` could give live events now."""
        connection = self._live.connection
        has_come = connection is not None and not connection.ended and connection.has_news
        return self._schedule.is_bridged and (has_come or bool(self._held))

    async def subscribe(self, *, ask_first: bool) -> None:
        await self._live.open(ask_first=ask_first)

    def start_at(self, floor: ServerTime, *, catch_up: bool) -> None:
        """After `subscribe`: history is owed from `floor`, and with `catch_up` it is read now."""
        self._auditor.floor = max(floor, DAWN)
        if (connection := self._live.connection) is None:
            self._schedule.gap_opened()
        elif catch_up or connection.live_at == -math.inf:
            self._schedule.gap_ended(self._port.now())
        else:
            self.notices.append(StreamNotice("caught_up"))

    async def read(self, until: float = math.inf) -> Batch | None:
        """Do one step, waiting for events no later than `until`."""
        if not self._ready:
            connection, calm_until = self._live.connection, self._schedule.calm_until
            try:
                now = self._port.check(self._deadline)
                if now < calm_until and connection is not None and not connection.ended:
                    await connection.wait(min(until, calm_until), self._deadline)
                    self._pass_live_events(connection)
                else:
                    await self._step(now, until)
            except GaveWay:
                if (connection := self._live.connection) is not None:
                    connection.take_in()
                    self._pass_live_events(connection)
            except ArkTasksError as error:
                self._port.check()
                await self._bear(error)
        return self._ready.popleft() if self._ready else None

    async def close(self) -> None:
        try:
            if self._errand is not None:
                await self._errand.abandon()
        finally:
            await self._live.close()

    async def _step(self, now: float, until: float) -> None:
        live, connection, held = self._live, self._live.connection, self._held
        audit_at = -math.inf if self._auditor.audit else self._schedule.due(holding=bool(held))
        audit_at, status_at = max(audit_at, self._retry.due), max(live.status_at, self._retry.due)
        due = min(audit_at, status_at, live.connect_at)
        until, self._schedule.calm_until = min(until, due), -math.inf
        if self._errand is not None:
            await self._finish(self._errand)
        elif held and (self._ending.is_complete or (self._schedule.is_bridged and now < audit_at)):
            self._give_held()
        elif connection is not None and connection.ended and not held:
            self._schedule.gap_opened()
            await live.drop(connection)
        elif now >= live.connect_at:
            await self._run(self._reconnect())
        elif now >= audit_at:
            await self._run(self._read_history(now))
        elif now >= status_at:
            await self._run(live.check_status(self._is_needed_elsewhere))
            self._retry.reset()
        elif connection is None or connection.ended or len(held) > _MOST_HELD:
            await self._port.wait(self.wakeup, until, self._deadline)
        else:
            self._schedule.note_calm(now, min(due, live.status_after_life(now)))
            await connection.wait(until, self._deadline)
            self._pass_live_events(connection)

    async def _run(self, work: Coroutine[Any, Any, None]) -> None:
        self._errand = self._port.errand(work)
        await self._finish(self._errand)

    async def _finish(self, errand: Errand) -> None:
        try:
            await errand.finish()
        finally:
            self._errand = None if errand.is_over else errand

    def _is_needed_elsewhere(self) -> bool:
        """Whether a request that waits for the pacer should give way, which loses nothing."""
        if (connection := self._live.connection) is None:
            return self._port.now() >= self._live.connect_at
        return self._schedule.is_bridged if self._held else connection.has_news

    async def _reconnect(self) -> None:
        if (error := await self._live.reopen()) is not None:
            self._note_fault(error)
        elif self._live.connection is not None:
            self._schedule.gap_ended(self._port.now())

    def _pass_live_events(self, connection: Connection) -> None:
        self._hold_live_events(connection)
        if self._held and self._schedule.is_bridged:
            self._give_held()
        if connection.skipped:
            connection.skipped = False
            self._schedule.gap_ended(self._port.now())

    def _hold_live_events(self, connection: Connection) -> None:
        now = self._port.now()
        if events := connection.take_events(self._auditor.floor):
            self._held += events
            self._ending.note_events(events, now, stored=False)
            self._schedule.note_events(now)
            self._live.note_life(now)
        if connection.heartbeats:
            connection.heartbeats = 0
            self.notices.append(StreamNotice("heartbeat"))
        if connection.live_at > self._schedule.gap_until > -math.inf:
            self._schedule.gap_ended(now)  # With no `: ready`, the gap may have lasted until now.

    def _give_held(self) -> None:
        live, self._held = self._held, []
        self._note_given(live)
        self._ready.append(Batch(live, live, []))

    def _note_given(self, live: list[Event]) -> None:
        if (newest := first_stamp(reversed(live))) is not None:
            self._newest_live = newest
            self._auditor.note_live(newest)

    def _give_page(self, events: list[Event], taken: int, stored: list[Event]) -> None:
        """Make a batch of `events`, among which are `stored` and the first `taken` held ones."""
        live, self._held = self._held[:taken], self._held[taken:]
        self._note_given(live)
        clock, connection = self.clock, self._live.connection
        opened = clock.server_time(connection.opened_at) if connection else DUSK
        live_from = max(self._newest_live, opened) - OVERLAP
        read_at = clock.server_time(self._port.now())
        self._ready.append(Batch(events, live, stored, self._auditor.floor, live_from, read_at))

    async def _read_history(self, now: float) -> None:
        schedule, holding, audited_at = self._schedule, bool(self._held), self._auditor.audited_at
        audit = self._auditor.audit or self._auditor.begin(thorough=schedule.wants_thorough(now))
        urgent = schedule.is_urgent(now, holding=holding)
        stored, shown = await self._auditor.next_page(
            audit, Urgency.GAP if urgent else Urgency.AUDIT
        )
        now, connection = self._port.now(), self._live.connection
        self._retry.reset()
        self._ending.note_events(shown, now, stored=True)
        if connection is not None and len(self._held) <= _MOST_HELD:
            connection.take_in()  # What came meanwhile can fill holes in what history showed.
            self._hold_live_events(connection)
        merged, taken = merge(stored, self._held)
        if shown or merged:
            self._give_page(merged, taken, stored)
        schedule.is_bridged |= bool(taken)
        if audit.done:
            schedule.finished(audit.started, now, thorough=audit.thorough, holding=holding)
        if audit.done and audit.thorough:
            self._ending.note_audit(audit.started, now, trailing=self._auditor.is_trailing)
            if self._live.connect_at == math.inf:
                self.fault = None
            # With no connection to come, the first audit is the one that catches up.
            live_since = schedule.gap_until if connection or not self.has_ended else self._began
            if audited_at < live_since <= audit.started:
                self.notices.append(StreamNotice("caught_up"))

    def _note_fault(self, error: ArkTasksError) -> None:
        self.fault = (self.fault[0] if self.fault else self._port.now(), error)

    async def _bear(self, error: ArkTasksError) -> None:
        """Try again later, or else give what has come and then raise."""
        if is_transient(error):
            self._note_fault(error)
            self._retry.postpone(self._port.now(), at_least=granted_delay(error))
            log.warning("Session %s: will read again: %s", self._session.id, error)
            return
        connection, ending, until = self._live.connection, self._ending, self._port.now() + 1
        if isinstance(error, NotFoundError):  # It may be a delete, whose event is on its way.
            ending.is_complete |= ending.is_known
            while (
                connection
                and not (ending.is_complete or connection.ended)
                and self._port.now() < until
            ):
                await connection.wait(until, self._deadline)
                self._hold_live_events(connection)
        if self._held:
            self._give_held()
        elif not ending.is_complete:
            raise error
