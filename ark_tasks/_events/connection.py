"""One connection to the live stream, as parsed events and signs of life."""

import logging

from .._api.requester import Params
from .._api.session import SessionRef
from .._io.clock import Deadline
from .._io.reader import READ_AHEAD, Reader
from .._io.sse import Framer
from ..errors import ArkTasksError, InvalidResponseError, TransportError
from ..models.decoding import decode, too_large
from ..models.event_parsing import event_adapter
from ..models.events import Event, UnknownEvent

log = logging.getLogger("ark_tasks")

READY_WAIT = 3.0
"""How long to wait for `: ready` after the headers. The audits cover what comes of going on."""
_BATCH = 32 * 1024
"""Bytes parsed at a time. Larger batches leave the CPU's cache and wake the garbage collector."""


class Connection:
    def __init__(self, session: SessionRef, reader: Reader, stall_timeout: float) -> None:
        self._session = session
        self._reader = reader
        self._stall_timeout = stall_timeout
        self._framer = Framer()
        self._validate = event_adapter().validator.validate_json
        self._silence = 0.0  # Time spent waiting. A slow caller's own time proves nothing.
        self.opened_at = session.port.now()
        self.heard_at = self.opened_at
        self.events: list[Event] = []
        """Read, and for the follower to take."""
        self.heartbeats = 0
        self.live = False
        """Something has come, so the subscription is in force."""
        self.gap_closed = False
        """Events may be missing up to now: the stream went live late, or a frame was unreadable."""
        self._overdue = False
        self.ended: str | None = None
        """Why no more will come."""
        self.fault: Exception | None = None
        """Set with `ended`, if reconnecting would not help."""

    @classmethod
    async def open(
        cls, session: SessionRef, params: Params | None, stall_timeout: float, deadline: Deadline
    ) -> "Connection":
        channel = await session.requester.subscribe(
            f"{session.path}/events/stream", params, deadline
        )
        connection = cls(session, Reader(session.port, channel), stall_timeout)
        try:
            until = session.port.now() + READY_WAIT
            while not (connection.live or connection.ended) and session.port.now() < until:
                await connection.read(until, deadline)
        except BaseException:
            await connection.close()
            raise
        connection._overdue = not connection.live
        return connection

    async def read(self, until: float, deadline: Deadline) -> None:
        """Wait until `until` for something to come, and take it in."""
        if self.ended:
            return
        port, began = self._session.port, self._session.port.now()
        stalls_at = began + self._stall_timeout - self._silence
        try:
            await self._reader.wait(min(until, stalls_at), deadline)
        finally:
            self._silence += port.now() - began
        port.check()
        if not self.take(_BATCH) and not self.ended and port.now() >= stalls_at:
            self.ended = f"nothing came for {self._stall_timeout:g} s"

    def take(self, most: int = READ_AHEAD) -> bool:
        """Take in what has come, without waiting. Returns whether there was anything."""
        data = b"" if self.ended else self._reader.take(most)
        if data:
            self._silence, self.heard_at = 0.0, self._session.port.now()
            self._take_in(data)
        if not self.ended and self._reader.over:
            error = self._reader.error
            self.ended = str(error).rstrip(".") if error else "the server closed it"
            if not isinstance(error, TransportError):
                self.fault = error
        return bool(data)

    async def close(self) -> None:
        await self._reader.close()

    def _take_in(self, data: bytes) -> None:
        frames, comments = self._framer.feed(data)
        if not self.live and (frames or comments):
            self.live, self.gap_closed = True, self._overdue
        for comment in comments:
            if b"draining" in comment:
                self.ended = "the server is draining"
            elif b"ready" not in comment:
                self.heartbeats += 1
        try:
            self.events += list(map(self._validate, frames))
        except ValueError:
            self._take_in_singly(frames)
        if self._framer.overflowed and self.fault is None:
            self._fail(too_large("An event"))

    def _take_in_singly(self, frames: list[bytes]) -> None:
        for frame in frames:
            try:
                self.events.append(decode(self._validate, frame, "An event"))
            except InvalidResponseError as error:
                if error.cause == "too_deep":
                    return self._fail(error)
                if frame.strip():
                    log.warning("Session %s: %s History will be checked.", self._session.id, error)
                    text = frame.decode(errors="replace")
                    self.events.append(UnknownEvent.model_validate({"data": text}))
                    self.gap_closed = True
        return None

    def _fail(self, error: ArkTasksError) -> None:
        self.ended, self.fault = str(error), error
