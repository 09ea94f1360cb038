"""Follows a session across connections, and fills each gap from history.

The caller takes events with `poll()` until there are none, and then awaits `refill()`, which does
one step: connect, read a run of history, release live events, or wait. State changes only after a
step's awaits, so a cancelled step loses nothing.

- *Sweep*: on connecting, read history down to the floor.
- *Bridge*: after a gap, hold live events until history has caught up with them.
- *Audit*: sweep again until `lag` has passed, for events that history stored late.
- Only after the last audit do live events raise the floor.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .._api.arguments import check_names
from .._api.retry import granted_delay, is_transient
from .._api.session import SessionRef
from .._io.clock import Deadline
from ..errors import (
    ArkTasksError,
    ClientClosedError,
    InvalidCheckpointError,
    NotFoundError,
    StreamLostError,
)
from ..models.checkpoint import Checkpoint
from ..models.events import Event
from ..models.policies import check_seconds, grown
from ..models.previews import StreamNotice
from ..models.sessions import SessionInfo
from .audits import Audits
from .connection import Connection
from .ending import Ending
from .ledger import Ledger
from .merging import merge
from .outbox import Outbox
from .sweeping import Sweep, anchor

log = logging.getLogger("ark_tasks")

QUIET = 30.0
"""Seconds without an event before the status is read. A failed session sends nothing."""
_LASTED = 10.0
"""A connection this old resets the backoff."""
_MOST_HELD = 10_000


@dataclass(frozen=True)
class Options:
    types: str | Iterable[str] | None = None
    previews: bool = False
    stall_timeout: float = 45
    history_lag: float = 60


class Follower:
    def __init__(
        self, session: SessionRef, start: str | Checkpoint, options: Options, deadline: Deadline
    ) -> None:
        self._session = session
        self._port = session.port
        self._stall_timeout = check_seconds("stall_timeout", options.stall_timeout)
        self.lag = check_seconds("history_lag", options.history_lag, zero=True)
        ledger, self.from_now = _starting_ledger(session, start, self.lag)
        self._params = (
            {"event_deltas": "agent.message,agent.thinking"} if options.previews else None
        )
        self.deadline = deadline
        self.outbox = Outbox(ledger, check_names("types", options.types), options.previews)
        self.notices: deque[StreamNotice] = deque(maxlen=0)
        self.observer: Callable[[list[Event], bool], None] = lambda events, live: None
        """Told of each run of events as it is read, repeats included, and whether it is live."""
        self.sweeps = 0
        self.stored_until = -math.inf
        """By the server's clock, the time up to which history was whole at the last sweep."""
        self.finished = False
        self._connection: Connection | None = None
        self._held: list[Event] = []
        self._audits = Audits(self._port.now(), self.lag, gap=True)
        self._ending = Ending(self.lag)
        self._sweep: Sweep | None = None
        self._swept_to_ceiling = False
        self._catching_up = True
        self._swept_at = -math.inf
        self._reconnects = 0
        self._connect_at = -math.inf
        self._failures = 0
        self._not_before = -math.inf  # For reads of history and status, after a fault.
        self._quiet_checks = 0
        self._status_at = math.inf

    @property
    def has_gap(self) -> bool:
        """Events may have passed us by that history does not show yet."""
        return self._audits.gap and not self._audits.settled

    @property
    def whole_until(self) -> float:
        """By our clock, the time up to which no event can be missing. Silence proves nothing."""
        connection = self._connection
        if connection is None or self.has_gap or self._held:
            return self._swept_at - self.lag
        return max(connection.heard_at, self._swept_at - self.lag)

    def look_again(self) -> None:
        self._audits.ask()

    async def open(self) -> SessionInfo:
        """Subscribe. Faults get the client's usual retries and then surface as they are."""
        info = await self._session.info(self.deadline)
        if self.from_now:
            self.outbox.ledger = await anchor(self._session, self.lag, self.deadline, skip=True)
        gap = not self.from_now
        if not info.ended:
            try:
                await self._session.requester.retrying(lambda: self._connect(gap), self.deadline)
            except ArkTasksError as error:
                # What a stream does on an ended session is not documented, so ask again.
                if is_transient(error) or not (info := await self._info_or(error)).ended:
                    raise
        self._ending.note_status(info, self._port.now())
        self.finished = info.ended and self.from_now
        return info

    async def refill(self, until: float = math.inf) -> None:
        """Do one step, waiting no later than `until`. Call it only when the outbox is empty."""
        now = self._port.check(self.deadline)
        if self._swept_to_ceiling:
            self._swept_to_ceiling = False
            self.outbox.ledger.close_batch()
            if self._catching_up:
                self._catching_up = False
                self.notices.append(StreamNotice("caught_up"))
                return
        try:
            await self._step(now, until)
        except ClientClosedError:
            raise
        except ArkTasksError as error:
            self._port.check()
            if not is_transient(error):
                await self._give_up(error)
                return
            self._failures += 1
            self._not_before = self._after_backoff(self._failures, error)
            if self._sweep is not None and not self._sweep.replaying:
                self._sweep = None
            log.warning("Session %s: will read again: %s", self._session.id, error)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()

    async def _step(self, now: float, until: float) -> None:
        audits, ending, connection = self._audits, self._ending, self._connection
        sweep_at = min(audits.due(holding=bool(self._held)), ending.look_at)
        sweep_at = max(-math.inf if self._sweep else sweep_at, self._not_before)
        status_at = math.inf if ending.known else max(self._status_at, self._not_before)
        connect_at = math.inf if connection or ending.known else self._connect_at

        # There is no history to wait for after a delete.
        if self._held and (self._may_release(now, sweep_at, audits) or ending.deleted):
            self._release_held()
        elif not self._held and ending.is_complete(gap=self.has_gap) and self._sweep is None:
            self.finished = True
            await self.close()
        elif now >= sweep_at:
            await self._read_history(now)
        elif connection is not None and connection.ended and not self._held:
            await self._drop(connection)
        elif now >= connect_at:
            await self._reconnect()
        elif now >= status_at:
            info = await self._session.info(self.deadline, once=True)
            ending.note_status(info, self._port.now())
            self._failures = 0
            self._quiet_checks += 1
            self._status_at = self._port.now() + grown(QUIET, 2, self._quiet_checks, 900)
        elif connection is None or connection.ended or len(self._held) > _MOST_HELD:
            await self._port.sleep_until(min(until, sweep_at, status_at, connect_at), self.deadline)
        else:
            await self._read_live(connection, min(until, sweep_at, status_at))
            if self._held and self._may_release(self._port.now(), sweep_at, audits):
                self._release_held()

    def _may_release(self, now: float, sweep_at: float, audits: Audits) -> bool:
        """`sweep_at` was worked out from `audits`, which a late `: ready` can replace."""
        return audits is self._audits and audits.bridged and not self._sweep and now < sweep_at

    async def _connect(self, gap: bool) -> None:
        connection = await Connection.open(
            self._session, self._params, self._stall_timeout, self.deadline
        )
        self._connection, self._catching_up = connection, True
        self._sweep = None
        self._audits = Audits(self._port.now(), self.lag, gap=gap or not connection.live)
        self._status_at = self._port.now() + (0 if self._reconnects else QUIET)
        self._collect(connection)

    async def _reconnect(self) -> None:
        try:
            await self._connect(gap=True)
        except ClientClosedError:
            raise
        except ArkTasksError as error:
            if is_transient(error):
                self._plan_reconnect(str(error).rstrip("."), error)
                return
            self._ending.note_status(await self._info_or(error), self._port.now())
            if not self._ending.known:
                raise
        else:
            self.notices.append(StreamNotice("reconnected"))

    async def _info_or(self, error: ArkTasksError) -> SessionInfo:
        try:
            return await self._session.info(self.deadline)
        except ArkTasksError:
            raise error from None

    async def _drop(self, connection: Connection) -> None:
        if connection.fault is not None:
            raise connection.fault
        now = self._port.now()
        if now - connection.opened_at >= _LASTED:
            self._reconnects = 0
        self._audits.disconnected()
        if not self._ending.known:
            self._plan_reconnect(connection.ended or "", None)
        await self.close()

    def _plan_reconnect(self, reason: str, error: ArkTasksError | None) -> None:
        self._connect_at = self._after_backoff(self._reconnects, error)
        self._reconnects += 1
        self.notices.append(StreamNotice("reconnecting", reason))
        delay = max(self._connect_at - self._port.now(), 0)
        log.warning("Session %s: reconnecting in %.1f s: %s.", self._session.id, delay, reason)

    def _after_backoff(self, failures: int, error: ArkTasksError | None) -> float:
        # Wide jitter, so that the streams cut by one restart do not all come back together.
        pause = self._port.jitter(grown(0.25, 2, failures, 15), 0.8)
        return self._port.now() + max(pause, granted_delay(error))

    async def _read_live(self, connection: Connection, until: float) -> None:
        await connection.read(until, self.deadline)
        self._collect(connection)

    def _collect(self, connection: Connection) -> None:
        now = self._port.now()
        if connection.gap_closed:
            connection.gap_closed = False
            self._audits = Audits(now, self.lag, gap=True)
        if connection.heartbeats:
            connection.heartbeats = 0
            self.notices.append(StreamNotice("heartbeat"))
        if connection.events:
            self._ending.note_events(connection.events, now, live=True)
            self._held += self.outbox.without_stored_copies(connection.events)
            connection.events = []
            self._quiet_checks = 0
            if self._status_at > now:
                self._status_at = now + QUIET

    def _release_held(self) -> None:
        held, self._held = self._held, []
        settled = self._audits.settled and self._sweep is None
        self.outbox.ledger.open_batch(math.inf if settled else -math.inf, may_forget=True)
        self.observer(held, True)
        self.outbox.events += held
        self._sweep = None

    async def _read_history(self, now: float) -> None:
        audits, ledger = self._audits, self.outbox.ledger
        if self._sweep is None:
            thorough = audits.wants_thorough(now) or self._ending.known
            self._sweep = Sweep(self._session, ledger, self.deadline, now, thorough=thorough)
        sweep, holding = self._sweep, bool(self._held)
        stored = await sweep.step()
        now, self._failures = self._port.now(), 0
        if self._connection is not None and len(self._held) <= _MOST_HELD:
            self._connection.take()  # What came meanwhile can fill holes in what history showed.
            self._collect(self._connection)
        self._ending.note_events(sweep.under + stored, now, live=False)
        if audits.gap and not audits.swept:
            for event in sweep.under:
                ledger.skip(event)
        # An event that we have is kept if it can pin the live ones, or bring an input's stamp.
        useful = [e for e in stored if (e.id and e.processed_at) or ledger.is_owed(e)]
        merged, taken = merge(useful, self._held)
        self.observer(stored, False)
        live, self._held = self._held[:taken], self._held[taken:]
        self.observer(live, True)
        ceiling = sweep.head - self.lag if sweep.thorough else -math.inf
        ledger.open_batch(ceiling, may_forget=not audits.swept or self._connection is None)
        self.outbox.add_stored(merged, live)
        audits.bridged |= bool(taken)
        if sweep.done:
            self._sweep = None
            self._swept_to_ceiling = True
            audits.finished(sweep.started, now, thorough=sweep.thorough, holding=holding)
            if sweep.thorough:
                self.sweeps += 1
                self._swept_at, self.stored_until = sweep.started, sweep.server_time - self.lag - 1
                self._ending.note_sweep(sweep.started, now, sweep.head, sweep.server_time)

    async def _give_up(self, error: ArkTasksError) -> None:
        """Hand over what has come, and then raise. A 404 may be a delete that is on its way."""
        connection = self._connection
        if isinstance(error, NotFoundError) and connection is not None and not self._ending.deleted:
            until = self._port.now() + 1
            while not (self._ending.deleted or connection.ended) and self._port.now() < until:
                await self._read_live(connection, until)
        if self._held:
            self._release_held()
            return
        await self.close()
        raise StreamLostError(
            f"The event stream of session {self._session.id} cannot go on: {error} Once the cause "
            "is mended, resume from this error's checkpoint.",
            checkpoint=self.outbox.ledger.checkpoint(),
        ) from error


def _starting_ledger(
    session: SessionRef, start: str | Checkpoint, lag: float
) -> tuple[Ledger, bool]:
    """The ledger, and whether it must still be anchored at the present."""
    if isinstance(start, Checkpoint):
        if start.session_id != session.id:
            raise InvalidCheckpointError(
                f"The checkpoint is for session {start.session_id!r}, not {session.id!r}."
            )
        return Ledger.restore(start, lag), False
    if not isinstance(start, str):
        raise TypeError(f"start must be a str or a Checkpoint, not {type(start).__name__}.")
    if (word := start.strip().lower()) not in ("now", "beginning"):
        raise ValueError(
            f"start must be 'now', 'beginning' or a Checkpoint, not {start[:40]!r}. For a stored "
            "token, pass Checkpoint.parse(token)."
        )
    return Ledger(session.id, lag), word == "now"
