"""Follows a session across connections, and fills each gap from history.

`read()` does one step (connect, read a page of history, or wait) and gives the events that it
brought, in order, repeats included. After a gap, live events are held until history has caught up
with them. A cancelled step loses nothing. The architecture page defines the words.
"""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._api.backoff import Backoff
from .._api.pacing import GaveWay, Place, Urgency
from .._api.retry import granted_delay, is_transient
from .._api.server_time import DAWN, DUSK, ServerClock, ServerTime
from .._api.session import SessionRef
from .._io.clock import Deadline
from .._io.errand import Errand
from ..errors import ArkTasksError, ClientClosedError, NotFoundError
from ..models.events import Event
from ..models.previews import StreamNotice
from ..models.sessions import SessionInfo
from .audit import Audit
from .connection import Connection
from .ending import Ending
from .merging import merge
from .schedule import Schedule
from .stamps import OVERLAP, first_stamp

log = logging.getLogger("ark_tasks")

QUIET = 30.0
"""Seconds without an event before the status is read. A failed session sends nothing."""
_LASTED = 10.0
"""A connection this old resets the backoff."""
_MOST_HELD = 10_000


@dataclass(frozen=True)
class Source:
    """What is followed, and how."""

    stream_path: str
    previews: list[str]
    """The types of event to get previews of."""
    read_status: Callable[[Deadline], Awaitable[SessionInfo]]
    """One attempt to learn whether it has ended."""
    stall_timeout: float
    lag: float
    routine: bool
    """Whether to audit and to read the status unasked, even while the connection is healthy."""


class Batch(NamedTuple):
    events: list[Event]
    """All of the following, in one order."""
    live: list[Event]
    stored: list[Event]
    floor: ServerTime = DAWN
    """Given with a page of history. Nothing under it is missing from this and earlier batches."""
    live_from: ServerTime = DAWN
    """No live event that is still to come is stamped under this."""
    read_at: ServerTime = DAWN


@dataclass(frozen=True)
class Coverage:
    """What the events so far are known to cover, by our clock."""

    gap_until: float = -math.inf
    """When the latest gap ended. Infinite while it lasts."""
    heard_at: float = -math.inf
    """When the present connection last showed that it is alive."""
    audited_at: float = -math.inf
    """When the latest complete audit began."""
    lag: float = 60
    floor_at: float = -math.inf
    """The floor. It rises during an audit, before `audited_at` does."""

    def covers(self, time: float) -> bool:
        """History has been read when it must have held every event up to this time."""
        return self.audited_at >= time + self.lag or self.floor_at > time


class Follower:
    def __init__(self, session: SessionRef, source: Source, deadline: Deadline) -> None:
        self._session = session
        self._port = port = session.port
        self._source = source
        self._deadline = deadline
        self.wakeup = port.wakeup()
        """Rings when something comes. Any ring ends the wait of a `read`."""
        self.clock = ServerClock()
        self.notices: deque[StreamNotice] = deque(maxlen=16)
        self.fault: tuple[float, ArkTasksError] | None = None
        """Since when connecting or auditing has failed, and how it last did."""
        self.floor = self._first_floor = DAWN
        self._connection: Connection | None = None
        self._held: list[Event] = []
        self._ready: deque[Batch] = deque()
        self._errand: Errand | None = None
        self._audit: Audit | None = None
        self._audited_at = -math.inf
        self._live_from = DUSK
        self._unstored: tuple[float, ServerTime] | None = None  # A live event: when, and its stamp.
        self._schedule = Schedule(port.now(), source.lag, routine=source.routine)
        self._ending = Ending(self.clock, source.lag)
        self._status_check = Backoff(2 * QUIET, 900, due=math.inf)
        # Wide jitter, so that the streams cut by one restart do not all come back together.
        self._reconnect = Backoff(0.25, 15, jitter=lambda pause: port.jitter(pause, 0.8))
        self._retry = Backoff(0.25, 15, jitter=lambda pause: port.jitter(pause, 0.8))

    @property
    def has_ended(self) -> bool:
        return self._ending.is_known

    @property
    def is_finished(self) -> bool:
        """The session has ended, and all of its events have been given."""
        return self._ending.is_complete and not (self._held or self._ready)

    @property
    def coverage(self) -> Coverage:
        connection, waiting = self._connection, self._held or self._ready
        heard_at = connection.heard_at if connection and not waiting else -math.inf
        floor_at = self.clock.our_time(self.floor) if self.floor > self._first_floor else -math.inf
        return Coverage(
            self._schedule.gap_until, heard_at, self._audited_at, self._source.lag, floor_at
        )

    @property
    def is_recovering(self) -> bool:
        return self.fault is not None or (self._connection is None and not self.has_ended)

    def has_news(self) -> bool:
        """Whether a `read` could give live events now."""
        connection, passes = self._connection, self._schedule.is_bridged
        live = connection is not None and not connection.ended and connection.has_news
        return passes and (live or bool(self._held))

    def ask_for_audit(self, since: float) -> None:
        """One that began at that time or later will do."""
        self._schedule.ask(since)

    async def subscribe(self, *, ask_first: bool) -> None:
        """Faults get the client's usual retries and then surface as they are.

        What a stream does on an ended session is not documented, hence `ask_first`.
        """
        retrying = self._session.requester.retrying
        self._schedule.gap_opened()
        if ask_first:
            await retrying(self._read_status, self._deadline)
        if not self.has_ended:
            await self._unless_ended(retrying(self._connect, self._deadline))

    def start_at(self, floor: ServerTime, *, catch_up: bool) -> None:
        """After `subscribe`: history is owed from `floor`, and with `catch_up` it is read now."""
        self.floor = self._first_floor = max(floor, DAWN)
        connection = self._connection
        if connection is not None and connection.heard_at > -math.inf and not catch_up:
            self._schedule.gap_until = -math.inf
            self.notices.append(StreamNotice("caught_up"))
        elif connection is not None:
            self._schedule.gap_ended(self._port.now())

    async def read(self, until: float = math.inf) -> Batch | None:
        """Do one step, waiting for events no later than `until`."""
        if not self._ready:
            try:
                await self._step(self._port.check(self._deadline), until)
            except GaveWay:
                if self._connection is not None:
                    self._connection.take_in()
                self._pass_live_events()
            except ArkTasksError as error:
                self._port.check()
                await self._bear(error)
        return self._ready.popleft() if self._ready else None

    async def close(self) -> None:
        try:
            if self._errand is not None:
                await self._errand.abandon()
        finally:
            await self._disconnect()

    async def _step(self, now: float, until: float) -> None:
        connection, held, over = self._connection, self._held, self._ending.is_known
        audit_at = -math.inf if self._audit else self._schedule.due(holding=bool(held))
        audit_at = max(audit_at, self._retry.due)
        status_at = math.inf if over else max(self._status_check.due, self._retry.due)
        connect_at = math.inf if connection or over else self._reconnect.due
        due = min(audit_at, status_at, connect_at)
        if self._errand is not None:
            await self._run(None)
        elif held and (self._ending.is_complete or (self._schedule.is_bridged and now < audit_at)):
            self._release()
        elif connection is not None and connection.ended and not held:
            await self._drop(connection)
        elif now >= connect_at:
            await self._run(self._connect_again())
        elif now >= audit_at:
            await self._run(self._read_history(now))
        elif now >= status_at:
            await self._run(self._check_status())
        elif connection is None or connection.ended or len(held) > _MOST_HELD:
            await self._port.wait(self.wakeup, min(until, due), self._deadline)
        else:
            await connection.wait(min(until, due), self._deadline)
            self._pass_live_events()

    async def _run(self, work: Coroutine[Any, Any, None] | None) -> None:
        """Do work that makes requests, or with `None` go back to that of a cancelled step."""
        errand = self._errand = self._errand if work is None else self._port.errand(work)
        assert errand is not None
        try:
            await errand.finish()
        finally:
            self._errand = None if errand.is_over else errand

    async def _connect(self) -> None:
        source = self._source
        self._connection = Connection(self._session, self.wakeup, source.stall_timeout)
        try:
            await self._connection.open(
                source.stream_path,
                {"event_deltas": ",".join(source.previews) or None},
                self.clock,
                self._deadline,
            )
        except BaseException:
            await self._disconnect()
            raise
        self._live_from = DAWN
        self._expect_events(self._port.now())

    async def _connect_again(self) -> None:
        await self._session.requester.pacer.admit(self._deadline, Place(Urgency.GAP, self.wakeup))
        try:
            await self._unless_ended(self._connect())
        except ArkTasksError as error:
            if not is_transient(error):
                raise
            self._note_fault(error)
            self._plan_reconnect(str(error).rstrip("."), granted_delay(error))
        if self._connection is not None:
            self._schedule.gap_ended(self._port.now())
            self.notices.append(StreamNotice("reconnected"))

    async def _unless_ended(self, connecting: Awaitable[None]) -> None:
        """A lasting refusal is no fault if the session has ended."""
        try:
            await connecting
        except ArkTasksError as error:
            if not is_transient(error) and not isinstance(error, ClientClosedError):
                try:
                    await self._session.requester.retrying(self._read_status, self._deadline)
                except ArkTasksError:
                    raise error from None
            if not self.has_ended:
                raise

    async def _drop(self, connection: Connection) -> None:
        if connection.fault is not None:
            raise connection.fault
        if self._port.now() - connection.opened_at >= _LASTED:
            self._reconnect.reset()
        self._schedule.gap_opened()
        if not self.has_ended:
            self._plan_reconnect(connection.ended or "", 0)
        await self._disconnect()

    async def _disconnect(self) -> None:
        if self._connection is not None:
            await self._connection.close()
            self._connection, self._live_from = None, DUSK

    def _plan_reconnect(self, reason: str, asked_delay: float) -> None:
        now = self._port.now()
        self._reconnect.postpone(now, at_least=asked_delay)
        self.notices.append(StreamNotice("reconnecting", reason))
        delay = self._reconnect.due - now
        log.warning("Session %s: reconnecting in %.1f s: %s.", self._session.id, delay, reason)

    def _pass_live_events(self) -> None:
        if (connection := self._connection) is not None:
            self._hold_live_events(connection)
        if self._held and self._schedule.is_bridged:
            self._release()
        if connection is not None and connection.skipped:
            connection.skipped = False
            self._schedule.gap_ended(self._port.now())

    def _hold_live_events(self, connection: Connection) -> None:
        now = self._port.now()
        if events := connection.take_events(self.floor):
            self._held += events
            self._ending.note_events(events, now, stored=False)
            self._schedule.note_events(now)
            self._expect_events(now)
            if self._ending.is_known and self._source.routine:
                self._schedule.ask(now)
        if connection.heartbeats:
            connection.heartbeats = 0
            self.notices.append(StreamNotice("heartbeat"))
        if connection.live_at > self._schedule.gap_until > -math.inf:
            self._schedule.gap_ended(now)  # With no `: ready`, the gap may have lasted until now.

    def _expect_events(self, now: float) -> None:
        self._status_check.reset(now + QUIET if self._source.routine else math.inf)

    def _release(self) -> None:
        live, self._held = self._held, []
        self._note_passed(live)
        self._ready.append(Batch(live, live, []))

    def _note_passed(self, live: list[Event]) -> None:
        if (newest := first_stamp(reversed(live))) is not None:
            self._live_from, now = newest, self._port.now()
            self._unstored = self._unstored or (now, newest)
            self.clock.note_stamp(newest, now)

    async def _read_history(self, now: float) -> None:
        schedule, holding = self._schedule, bool(self._held)
        audit = self._audit = self._audit or self._new_audit(now)
        urgent = schedule.is_urgent(now, holding=holding and not schedule.is_bridged)
        audit.place.urgency = Urgency.GAP if urgent else Urgency.AUDIT
        stored = await audit.next_page()
        now, connection = self._port.now(), self._connection
        self._retry.reset()
        self._ending.note_events(stored, now, stored=True)
        if connection is not None and len(self._held) <= _MOST_HELD:
            connection.take_in()  # What came meanwhile can fill holes in what history showed.
            self._hold_live_events(connection)
        merged, taken = merge(stored, self._held)
        live, self._held = self._held[:taken], self._held[taken:]
        self._note_passed(live)
        schedule.is_bridged |= bool(taken)
        opened = self.clock.server_time(connection.opened_at) if connection else DUSK
        live_from = max(self._live_from, opened) - OVERLAP
        self.floor, read_at = audit.floor, self.clock.server_time(now)
        self._ready.append(Batch(merged, live, stored, audit.floor, live_from, read_at))
        if audit.done:
            self._finish(audit, now, holding)

    def _new_audit(self, now: float) -> Audit:
        place = Place(Urgency.AUDIT, self.wakeup, self._is_needed_elsewhere)
        session, lag, thorough = self._session, self._source.lag, self._schedule.wants_thorough(now)
        return Audit(session, self.clock, self.floor, lag, self._deadline, place, thorough=thorough)

    def _is_needed_elsewhere(self) -> bool:
        """Whether a request that waits for the pacer should give way, which loses nothing."""
        if (connection := self._connection) is None:
            return not self.has_ended and self._port.now() >= self._reconnect.due
        return self._schedule.is_bridged if self._held else connection.has_news

    def _finish(self, audit: Audit, now: float, holding: bool) -> None:
        self._audit, gap_until = None, self._schedule.gap_until
        self._schedule.finished(audit.started, now, thorough=audit.thorough, holding=holding)
        if not audit.thorough:
            return
        if self._connection is not None or self.has_ended:
            self.fault = None
            if self._audited_at < min(gap_until, audit.started) or self._audited_at == -math.inf:
                self.notices.append(StreamNotice("caught_up"))
        self._audited_at = audit.started
        if self._unstored is not None and audit.newest >= self._unstored[1]:
            self._unstored = None
        elif self._unstored is not None and audit.started > self._unstored[0] + self._source.lag:
            log.warning(
                "Session %s: history trails the stream by over %.0f s, which is more than "
                "history_lag. Nothing is lost while it stores events in order.",
                self._session.id,
                audit.started - self._unstored[0],
            )
        trailing = self._unstored is not None
        self._schedule.ask(self._ending.note_audit(audit.started, now, trailing=trailing))

    async def _check_status(self) -> None:
        place = Place(Urgency.AUDIT, self.wakeup, self._is_needed_elsewhere, self._status_check.due)
        await self._session.requester.pacer.admit(self._deadline, place)
        await self._read_status()
        self._retry.reset()
        self._status_check.postpone(self._port.now())

    async def _read_status(self) -> None:
        info = await self._source.read_status(self._deadline)
        self._ending.note_status(info, now := self._port.now())
        if info.ended:
            self._schedule.ask(now)

    def _note_fault(self, error: ArkTasksError) -> None:
        self.fault = (self.fault[0] if self.fault else self._port.now(), error)

    async def _bear(self, error: ArkTasksError) -> None:
        """Try again later, or else give what has come and then raise."""
        if is_transient(error):
            self._note_fault(error)
            self._retry.postpone(self._port.now(), at_least=granted_delay(error))
            log.warning("Session %s: will read again: %s", self._session.id, error)
            return
        connection, ending, until = self._connection, self._ending, self._port.now() + 1
        if isinstance(error, NotFoundError):  # It may be a delete, whose event is on its way.
            ending.is_complete |= ending.is_known
            while connection and not (ending.is_complete or connection.ended):
                await connection.wait(until, self._deadline)
                self._hold_live_events(connection)
                if self._port.now() >= until:
                    break
        if self._held:
            self._release()
        elif not ending.is_complete:
            raise error
