"""Keeps a live connection to a session for as long as the session lasts."""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .._api.backoff import Backoff
from .._api.pacing import Place, Urgency
from .._api.retry import granted_delay, is_transient
from .._api.session import SessionRef
from .._io.clock import Deadline
from ..errors import ArkTasksError, ClientClosedError
from ..models.previews import StreamNotice
from ..models.sessions import SessionInfo
from .connection import Connection
from .ending import Ending

log = logging.getLogger("ark_tasks")

QUIET = 30.0
"""Seconds without an event before the status is read. A failed session sends nothing."""
_LASTED = 10.0
"""A connection this old resets the backoff."""


@dataclass(frozen=True)
class Source:
    """What is followed, and how."""

    stream_path: str
    history_path: str
    read_status: Callable[[Deadline], Awaitable[SessionInfo]]
    """One attempt to learn whether it has ended."""
    previews: list[str]
    """The types of event to get previews of."""
    stall_timeout: float
    lag: float
    routine: bool
    """Whether to audit and to read the status unasked, even while the connection is healthy."""


def stream_backoff(session: SessionRef) -> Backoff:
    """Wide jitter, so that the streams cut by one restart do not all come back together."""
    return Backoff(0.25, 15, jitter=lambda pause: session.port.jitter(pause, 0.8))


class Subscription:
    def __init__(
        self, session: SessionRef, source: Source, ending: Ending, deadline: Deadline
    ) -> None:
        self._session = session
        self._source = source
        self._ending = ending
        self._deadline = deadline
        self._reconnect = stream_backoff(session)
        self._status_check = Backoff(2 * QUIET, 900, due=math.inf)
        self.connection: Connection | None = None
        self.notices: deque[StreamNotice] = deque(maxlen=16)
        self.wakeup = session.port.wakeup()
        """Rings when something comes."""

    @property
    def connect_at(self) -> float:
        return math.inf if self.connection or self._ending.is_known else self._reconnect.due

    @property
    def status_at(self) -> float:
        return math.inf if self._ending.is_known else self._status_check.due

    async def open(self, *, ask_first: bool) -> None:
        """Faults get the client's usual retries and then surface as they are.

        What a stream does on an ended session is not documented, hence `ask_first`.
        """
        retrying = self._session.requester.retrying
        if ask_first:
            await retrying(self._read_status, self._deadline)
        if not self._ending.is_known:
            await self._unless_ended(retrying(self._connect, self._deadline))

    async def reopen(self) -> ArkTasksError | None:
        """Try once. A passing fault is returned, and the next try is planned."""
        await self._session.requester.pacer.admit(self._deadline, Place(Urgency.GAP, self.wakeup))
        try:
            await self._unless_ended(self._connect())
        except ArkTasksError as error:
            if not is_transient(error):
                raise
            self._plan_reconnect(str(error).rstrip("."), granted_delay(error))
            return error
        if self.connection is not None:
            self.notices.append(StreamNotice("reconnected"))
        return None

    async def drop(self, connection: Connection) -> None:
        """Let go of a connection that has ended."""
        if connection.fault is not None:
            raise connection.fault
        if self._session.port.now() - connection.opened_at >= _LASTED:
            self._reconnect.reset()
        if not self._ending.is_known:
            self._plan_reconnect(connection.ended or "", 0)
        await self.close()

    async def close(self) -> None:
        if self.connection is not None:
            await self.connection.close()
            self.connection = None

    def status_after_life(self, now: float) -> float:
        """When the status would be due if an event came now."""
        return now + QUIET if self._source.routine else math.inf

    def note_life(self, now: float) -> None:
        self._status_check.reset(self.status_after_life(now))

    async def check_status(self, gives_way: Callable[[], bool]) -> None:
        place = Place(Urgency.AUDIT, self.wakeup, gives_way, since=self._status_check.due)
        await self._session.requester.pacer.admit(self._deadline, place)
        await self._read_status()
        self._status_check.postpone(self._session.port.now())

    async def _read_status(self) -> None:
        info = await self._source.read_status(self._deadline)
        self._ending.note_status(info, self._session.port.now())

    async def _connect(self) -> None:
        source = self._source
        params = {"event_deltas": ",".join(source.previews) or None}
        self.connection = Connection(self._session, self.wakeup, source.stall_timeout)
        try:
            await self.connection.open(
                source.stream_path, params, self._ending.clock, self._deadline
            )
        except BaseException:
            await self.close()
            raise
        self.note_life(self._session.port.now())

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
            if not self._ending.is_known:
                raise

    def _plan_reconnect(self, reason: str, asked_delay: float) -> None:
        now = self._session.port.now()
        self._reconnect.postpone(now, at_least=asked_delay)
        self.notices.append(StreamNotice("reconnecting", reason))
        delay = self._reconnect.due - now
        log.warning("Session %s: reconnecting in %.1f s: %s.", self._session.id, delay, reason)
