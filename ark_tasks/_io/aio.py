"""The port for the asyncio client."""

import asyncio
import contextlib
import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent import futures
from typing import Any, TypeVar

import httpx

from .channel import Channel
from .clock import Clock, Deadline
from .port import Port, Reply

T = TypeVar("T")


class _AsyncChannel(Channel):
    def __init__(
        self, carrier: httpx.AsyncClient | httpx.AsyncBaseTransport, *, owned: bool
    ) -> None:
        self._carrier = carrier
        self._owned = owned
        self._pieces: AsyncIterator[bytes] | None = None
        self._open = False
        self._limit: asyncio.Timeout | None = None

    async def _trace(self, step: str, info: dict[str, Any]) -> None:
        self.observe(step, info)

    async def send(self, request: httpx.Request) -> None:
        request.extensions["trace"] = self._trace
        carrier = self._carrier
        if isinstance(carrier, httpx.AsyncClient):
            response = await carrier.send(request, stream=True, auth=None, follow_redirects=False)
        else:
            response = await carrier.handle_async_request(request)
        self.response, self._open = response, True
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._pieces = aiter(response.aiter_bytes() if self.is_compressed() else response.stream)

    async def read(self) -> bytes:
        if self._pieces is not None:
            async for piece in self._pieces:
                if piece:
                    return piece
            self._pieces = None
        return b""

    async def within(self, seconds: float, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(seconds if seconds < math.inf else None) as self._limit:
                return await work
        finally:
            self._limit = None

    async def release(self) -> None:
        pieces, self._pieces = self._pieces, None
        if self._open:
            self._open = False
            try:
                if inspect.isasyncgen(pieces) and not pieces.ag_running:
                    await pieces.aclose()
            finally:
                await self.response.aclose()
            del self.response

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as closing:  # Runs all, even if one is cancelled.
            if self._owned:
                if self.network is not None:  # Cancelled while connecting, it is in no pool yet.
                    closing.push_async_callback(self.network.aclose)
                closing.push_async_callback(self._carrier.aclose)
            await self.release()

    def abort(self) -> None:
        if self._limit is not None and not self._limit.expired():
            self._limit.reschedule(0)


class AsyncPort(Port):
    blocking = False

    def __init__(self, clock: Clock, http_client: httpx.AsyncClient | None) -> None:
        if http_client is not None and not isinstance(http_client, httpx.AsyncClient):
            raise TypeError("AsyncArkTasks needs an httpx.AsyncClient as its http_client.")
        self.lock = contextlib.nullcontext()
        self._loop: asyncio.AbstractEventLoop | None = None
        super().__init__(clock, http_client)

    def _follow_loop(self) -> None:
        """A connection dies with its event loop, so a second `asyncio.run` needs new ones."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop = loop
            self._idle.clear()

    async def fetch(self, request: httpx.Request, timeout: float, deadline: Deadline) -> Reply:
        self._follow_loop()
        return await super().fetch(request, timeout, deadline)

    async def close(self) -> None:
        self._follow_loop()
        await super().close()

    def new_channel(self) -> Channel:
        if isinstance(self.http_client, httpx.AsyncClient):
            return _AsyncChannel(self.http_client, owned=False)
        carrier = self.connector.make(httpx.AsyncHTTPTransport, httpx.AsyncClient)
        return _AsyncChannel(carrier, owned=True)

    def spawn(
        self, work: Coroutine[Any, Any, None], channel: Channel
    ) -> Callable[[], Awaitable[None]]:
        task = asyncio.create_task(work, name="ark-tasks-reader")

        async def stop() -> None:
            if task.cancel():
                await asyncio.wait([task])

        return stop

    async def notify(self, callback: Callable[..., object], *args: object) -> None:
        if inspect.isawaitable(result := callback(*args)):
            await result

    async def offload(self, work: Callable[[], None]) -> None:
        with futures.ThreadPoolExecutor(1) as pool:  # The loop's own would keep its thread.
            await asyncio.wrap_future(pool.submit(work))
