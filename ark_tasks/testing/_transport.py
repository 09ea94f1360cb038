"""Reaches the fake through httpx without a socket. Streams flow piece by piece, as real ones do."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import httpx

from ._clock import VirtualClock
from ._wire import Feed, Reply

Handler = Callable[[str, str, dict[str, str], bytes, str], Reply]
"""From the method, target, headers, body and download host to the reply."""

DOWNLOAD_HOST = "https://downloads.fake-ark.invalid"
_CUT = "peer closed connection without sending complete message body"
_PIECE = 64 * 1024


class FakeTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self, clock: VirtualClock, handle: Handler) -> None:
        self._clock = clock
        self._handle = handle

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        return self._finish(*self._ask(request))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        return await self._finish_async(*self._ask(request))

    def handle_either(self, request: httpx.Request) -> httpx.Response | Awaitable[httpx.Response]:
        """For respx, which does not say whether its caller can await. Only a delay needs to."""
        reply, pause = self._ask(request)
        with contextlib.suppress(RuntimeError):
            if pause and asyncio.current_task():
                return self._finish_async(reply, pause)
        return self._finish(reply, pause)

    def _finish(self, reply: Reply, pause: float) -> httpx.Response:
        if pause:
            self._clock.sleep(pause)
        return self._respond(reply, pause)

    async def _finish_async(self, reply: Reply, pause: float) -> httpx.Response:
        try:
            if pause:
                await self._clock.asleep(pause)
        except BaseException:
            _Body(self._clock, reply).close()
            raise
        return self._respond(reply, pause)

    def _ask(self, request: httpx.Request) -> tuple[Reply, float]:
        target, headers = request.url.raw_path.decode(), dict(request.headers)
        reply = self._handle(request.method, target, headers, request.content, DOWNLOAD_HOST)
        limit = request.extensions.get("timeout", {}).get("read")
        return reply, reply.delay if limit is None else min(reply.delay, limit)

    def _respond(self, reply: Reply, waited: float) -> httpx.Response:
        body = _Body(self._clock, reply)
        if waited < reply.delay or reply.broken in ("refused", "lost"):
            body.close()
            if reply.broken == "refused":
                raise httpx.ConnectError("Connection refused")
            if waited < reply.delay:
                raise httpx.ReadTimeout("timed out")
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.")
        return httpx.Response(reply.status, headers=reply.headers, stream=body)


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, clock: VirtualClock, reply: Reply) -> None:
        self._clock = clock
        self._feed = reply.feed or Feed([])
        if reply.feed is None:
            body = reply.body[: len(reply.body) // 2] if reply.broken else reply.body
            self._feed.chunks += [body[at : at + _PIECE] for at in range(0, len(body), _PIECE)]
            self._feed.end("cut" if reply.broken else "eof")

    def __iter__(self) -> Iterator[bytes]:
        wakeup = self._clock.bell(blocking=True)
        self._feed.wake = wakeup.ring
        while (chunk := self._take()) is not None:
            if chunk:
                yield chunk
            else:
                wakeup.block(float("inf"), None)

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._wakeup = self._clock.bell(blocking=False)
        self._feed.wake = self._wakeup.ring
        return self

    async def __anext__(self) -> bytes:
        while (chunk := self._take()) is not None:
            if chunk:
                return chunk
            await self._wakeup.wait()
        raise StopAsyncIteration

    def _take(self) -> bytes | None:
        """The next chunk, `b""` if there is none yet, or `None` at the end."""
        with self._clock.lock:
            if self._feed.chunks:
                return self._feed.chunks.popleft()
            if self._feed.ending == "cut":
                raise httpx.RemoteProtocolError(_CUT)
            return None if self._feed.ending else b""

    def close(self) -> None:
        with self._clock.lock:
            self._feed.end("eof")

    async def aclose(self) -> None:
        self.close()
