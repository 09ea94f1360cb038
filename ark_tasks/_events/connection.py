"""One connection to the live stream, as parsed events and signs of life."""

import logging
import math
from collections.abc import Callable
from functools import cached_property

from .._api.failures import date_of
from .._api.requester import Params
from .._api.server_time import ServerClock, ServerTime
from .._api.session import SessionRef
from .._io.clock import Deadline, Wakeup
from .._io.reader import READ_AHEAD, Reader
from .._io.sse import Framer
from ..errors import ArkTasksError, InvalidResponseError, TransportError
from ..models.decoding import decode, too_large
from ..models.event_parsing import event_adapter
from ..models.events import Event, SessionErrorEvent, UnknownEvent
from .stamps import MARGIN, is_under

log = logging.getLogger("ark_tasks")

READY_WAIT = 3.0
"""How long to wait for `: ready` after the headers. The audits cover what comes of going on."""
_BATCH = 32 * 1024
"""Bytes parsed at a time. Larger batches leave the CPU's cache and wake the garbage collector."""


class Connection:
    """It must be closed, even if `open` fails."""

    def __init__(self, session: SessionRef, wakeup: Wakeup, stall_timeout: float) -> None:
        self._session = session
        self._wakeup = wakeup
        self._reader = Reader(session.port, wakeup)
        self._stall_timeout = stall_timeout
        self._framer = Framer()
        self._silence = 0.0  # Time spent waiting. A slow caller's own time proves nothing.
        self._events: list[Event] = []
        self._is_new = True
        self.opened_at = session.port.now()
        self.live_at = -math.inf
        """When the first thing came, which shows that the subscription is in force."""
        self.heard_at = -math.inf
        """When the last thing came."""
        self.heartbeats = 0
        self.skipped = False
        """Events may have been missed, though the connection goes on."""
        self.ended: str | None = None
        """Why no more will come."""
        self.fault: Exception | None = None
        """Set with `ended`, if reconnecting would not help."""

    async def open(self, path: str, params: Params, clock: ServerClock, deadline: Deadline) -> None:
        port = self._session.port
        channel, reply = await self._session.requester.subscribe(path, params, deadline)
        self._reader.start(channel)
        clock.note_date(date_of(reply), port.now())
        until = port.now() + READY_WAIT
        while self.heard_at == -math.inf and not self.ended and port.now() < until:
            await self.wait(until, deadline)

    @property
    def has_news(self) -> bool:
        return bool(self._events) or self.skipped or self._reader.has_news

    async def wait(self, until: float, deadline: Deadline) -> None:
        """Wait for something to come, for another ring of the wake-up, or for `until`."""
        port, began = self._session.port, self._session.port.now()
        stalls_at = began + self._stall_timeout - self._silence
        if not self.has_news:
            try:
                await port.wait(self._wakeup, min(until, stalls_at), deadline)
            finally:
                self._silence += port.now() - began
        if not self.take_in(_BATCH) and port.check() >= stalls_at and not self.ended:
            self.ended = f"nothing came for {self._stall_timeout:g} s"

    def take_in(self, most: int = READ_AHEAD) -> bool:
        """Parse what has come, without waiting. Returns whether there was anything."""
        data = b"" if self.ended else self._reader.take(most)
        if data:
            self._silence, self.heard_at = 0.0, self._session.port.now()
            self.live_at = self.heard_at if self.live_at == -math.inf else self.live_at
            self._parse(data)
        if not self.ended and self._reader.over:
            error = self._reader.error
            self.ended = str(error).rstrip(".") if error else "the server closed it"
            if not isinstance(error, TransportError):
                self.fault = error
        return bool(data)

    def take_events(self, floor: ServerTime) -> list[Event]:
        """A new connection is reported to repeat old events, until its first heartbeat at most."""
        events, self._events = self._events, []
        if self._is_new and events and is_under(events[0], floor - MARGIN):
            events = [event for event in events if not is_under(event, floor - MARGIN)]
        self._is_new = self._is_new and not self.heartbeats
        return events

    async def close(self) -> None:
        await self._reader.close()

    @cached_property
    def _validate(self) -> Callable[[bytes], Event]:
        """Building it takes 20 ms, for which a process's first message need not wait."""
        return event_adapter().validator.validate_json

    def _parse(self, data: bytes) -> None:
        frames, comments = self._framer.feed(data)
        for comment in comments:
            if b"draining" in comment:
                self.ended = "the server is draining"
            elif b"ready" not in comment:
                self.heartbeats += 1
        try:
            events = list(map(self._validate, frames)) if frames else []
        except ValueError:
            events = self._parse_singly(frames)
        self._events += events
        if SessionErrorEvent in map(type, events):
            self.skipped |= any(map(_may_be_about_a_slow_subscriber, events))
        if self._framer.overflowed and self.fault is None:
            self._fail(too_large("An event"))

    def _parse_singly(self, frames: list[bytes]) -> list[Event]:
        events = []
        for frame in frames:
            try:
                events.append(decode(self._validate, frame, "An event"))
            except InvalidResponseError as error:
                if error.cause == "too_deep":
                    self._fail(error)
                    break
                if frame.strip():
                    log.warning("Session %s: %s History will be checked.", self._session.id, error)
                    text = frame.decode(errors="replace")
                    events.append(UnknownEvent.model_validate({"data": text}))
                    self.skipped = True
        return events

    def _fail(self, error: ArkTasksError) -> None:
        self.ended, self.fault = str(error), error


def _may_be_about_a_slow_subscriber(event: Event) -> bool:
    """The service reports it as it does a real failure, but with no `retry_status`."""
    return isinstance(event, SessionErrorEvent) and event.error.retry_status is None
