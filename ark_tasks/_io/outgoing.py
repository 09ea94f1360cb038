"""A request body that is sent piece by piece, under a limit on silence and not on the whole."""

import math
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Protocol

import httpx

from .channel import Channel
from .clock import Deadline

if TYPE_CHECKING:
    from .port import Port

_BYTES_PER_TIMEOUT, _MOST_TIMEOUTS = 256 * 1024, 10
"""The last megabytes sit in the system's buffers, where their progress cannot be seen, and the
service must then store the whole. So a large body's reply gets several times the usual wait."""


class Body(Protocol):
    content_type: str
    size: int

    def rewind(self) -> None:
        """Called before each pass. The auth of a caller's client can send a request twice."""

    async def read(self) -> bytes:
        """The next piece, or `b""` at the end."""


class Outgoing:
    """Feeds a body to one channel, and renews the channel's time limit with each piece."""

    def __init__(
        self, port: "Port", channel: Channel, body: Body, timeout: float, deadline: Deadline
    ) -> None:
        self._port = port
        self._channel = channel
        self._body = body
        self._timeout = timeout
        self._deadline = deadline
        self._left = body.size
        self.error: Exception | None = None
        """What the body raised. A transport would pass it off as a fault of the network."""

    @property
    def is_complete(self) -> bool:
        return not self._left

    @property
    def reply_timeout(self) -> float:
        return self._timeout * min(1 + self._body.size / _BYTES_PER_TIMEOUT, _MOST_TIMEOUTS)

    def attach(self, request: httpx.Request) -> httpx.Request:
        """The same request with this body."""
        headers = request.headers.copy()
        headers["Content-Type"] = self._body.content_type
        headers["Content-Length"] = str(self._body.size)
        stream = _BlockingStream(self) if self._port.blocking else _AsyncStream(self)
        return httpx.Request(
            request.method,
            request.url,
            headers=headers,
            stream=stream,
            extensions=request.extensions,
        )

    def rewind(self) -> None:
        self._left = self._body.size
        self._body.rewind()

    async def read(self) -> bytes:
        self._allow(math.inf)  # The disk and the caller's callback are not the network's silence.
        try:
            piece = await self._body.read()
            self._port.check(self._deadline)
        except Exception as error:
            self.error = error
            raise
        self._left -= len(piece)
        self._allow(self._timeout if self._left else self.reply_timeout)
        return piece

    def _allow(self, seconds: float) -> None:
        channel, now = self._channel, self._port.now()
        channel.limit = max(min(seconds, self._deadline.at - now), 1e-6)
        channel.until = now + channel.limit
        channel.renew(channel.limit)


class _BlockingStream(httpx.SyncByteStream):
    def __init__(self, outgoing: Outgoing) -> None:
        self._outgoing = outgoing

    def __iter__(self) -> Iterator[bytes]:
        from .blocking import run  # That module imports this one, through the port.

        self._outgoing.rewind()
        return iter(lambda: run(self._outgoing.read()), b"")


class _AsyncStream(httpx.AsyncByteStream):
    """No async generator, which a transport that gives up would leave for the loop to finalise."""

    def __init__(self, outgoing: Outgoing) -> None:
        self._outgoing = outgoing

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._outgoing.rewind()
        return self

    async def __anext__(self) -> bytes:
        if piece := await self._outgoing.read():
            return piece
        raise StopAsyncIteration
