"""The port for the asyncio client."""

import asyncio
import contextlib
import contextvars
import inspect
import math
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent import futures
from typing import Any, TypeVar

import httpx

from ..errors import ClientClosedError, ConfigurationError
from .channel import Channel, auth_for
from .clock import NEVER, Clock, Deadline, Expired
from .errand import Errand
from .port import Port

T = TypeVar("T")

_WRONG_LOOP = ("Event loop is closed", "different event loop", "different loop")
"""How asyncio's `RuntimeError`s describe a connection that belongs to another loop."""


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

    async def send(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"] = self._trace
        carrier = self._carrier
        if not isinstance(carrier, httpx.AsyncClient):
            return await carrier.handle_async_request(request)
        try:
            auth = auth_for(request)
            return await carrier.send(request, stream=True, auth=auth, follow_redirects=False)
        except RuntimeError as error:
            if not any(words in str(error) for words in _WRONG_LOOP):
                raise
        raise httpx.NetworkError("http_client belongs to another event loop; make one for each")

    def accept(self, response: httpx.Response) -> None:
        self.response, self._open = response, True
        assert isinstance(response.stream, httpx.AsyncByteStream)
        # The raw stream is cheaper, but a transport that logs or caches may have used it up.
        decoded = self.is_compressed() or response.is_stream_consumed
        self._pieces = aiter(response.aiter_bytes() if decoded else response.stream)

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

    def renew(self, seconds: float) -> None:
        if self._limit is not None and not self._limit.expired():
            now = asyncio.get_running_loop().time()
            self._limit.reschedule(now + seconds if seconds < math.inf else None)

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


class _TaskErrand(Errand):
    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        super().__init__(work)
        self._task = asyncio.create_task(work, name="ark-tasks-reader")
        self._task.add_done_callback(_mute)

    async def finish(self) -> None:
        await asyncio.wait([self._task])
        self.is_over = True
        if self._task.cancelled():
            raise ClientClosedError("The stream was closed during a read.")
        self._task.result()

    async def abandon(self) -> None:
        if self._task.cancel():
            await asyncio.wait([self._task])


def _mute(task: "asyncio.Future[Any]") -> None:
    """Nobody may come back for the task's error, which asyncio would then log."""
    if not task.cancelled():
        task.exception()


class AsyncPort(Port):
    blocking = False

    def __init__(self, clock: Clock, http_client: httpx.AsyncClient | None) -> None:
        if http_client is not None and not isinstance(http_client, httpx.AsyncClient):
            raise TypeError("AsyncArkTasks needs an httpx.AsyncClient as its http_client.")
        self.lock = contextlib.nullcontext()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._process = os.getpid()
        self._moving = threading.Lock()
        self._handlers: set[asyncio.Future[None]] = set()
        super().__init__(clock, http_client)
        # asyncio's timer runs in real time. In virtual time, a mocked transport keeps the limit.
        self.limits_any_transport = type(clock).now is Clock.now

    def _follow_loop(self) -> None:
        """A connection dies with its event loop, so a second `asyncio.run` needs new ones."""
        loop = asyncio._get_running_loop()
        if loop is self._loop or loop is None:
            return
        with self._moving:
            # A forked child's copy of its parent's loop may say that it is running.
            if self._loop is not None and self._loop.is_running() and self._process == os.getpid():
                raise ConfigurationError(
                    "This AsyncArkTasks is in use by the event loop of another thread. Make one "
                    "for each thread, or share an ArkTasks."
                )
            self._loop, self._process = loop, os.getpid()
            self._idle.clear()
            self._handlers.clear()

    def check(self, deadline: Deadline = NEVER) -> float:
        if asyncio._get_running_loop() is not self._loop:
            self._follow_loop()
        return super().check(deadline)

    async def close(self) -> None:
        self._follow_loop()
        await super().close()

    def new_channel(self, url: httpx.URL) -> Channel:
        if isinstance(self.http_client, httpx.AsyncClient):
            return _AsyncChannel(self.http_client, owned=False)
        from .loop_backend import loop_transport  # Like httpx, load httpcore only when needed.

        return _AsyncChannel(self.connector.make(loop_transport, url), owned=True)

    def spawn(
        self, work: Coroutine[Any, Any, None], channel: Channel
    ) -> Callable[[], Awaitable[None]]:
        task = asyncio.create_task(work, name="ark-tasks-reader")

        async def stop() -> None:
            if task.cancel():
                await asyncio.wait([task])

        return stop

    def errand(self, work: Coroutine[Any, Any, None]) -> Errand:
        return _TaskErrand(work)

    async def run_together(
        self, jobs: list[Callable[[], Awaitable[None]]], deadline: Deadline, *, cancel: bool
    ) -> None:
        left = deadline.at - self.check(deadline)
        if not (tasks := [asyncio.ensure_future(job()) for job in jobs]):
            return
        for task in tasks:
            self._handlers.add(task)
            task.add_done_callback(self._handlers.discard)
            task.add_done_callback(_mute)
        self.cleanups.add(self._stop_handlers)
        try:
            _, unfinished = await asyncio.wait(tasks, timeout=left if left < math.inf else None)
        finally:
            for task in tasks if cancel else ():
                task.cancel()
        self.check()
        if unfinished:
            raise Expired
        for task in tasks:
            task.result()

    async def _stop_handlers(self) -> None:
        others = self._handlers - {asyncio.current_task()}  # A handler may be closing the client.
        if stopping := [task for task in others if task.cancel()]:
            await asyncio.wait(stopping)

    async def call_handler(self, handler: Callable[[], object], is_async: bool) -> object:
        try:
            result = handler() if is_async else await self._in_thread(handler)
            return await result if inspect.isawaitable(result) else result
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) is not None and task.cancelling():
                raise
            # Something that the handler awaited was cancelled. That is its failure, not our end.
            raise futures.CancelledError from error

    async def _in_thread(self, handler: Callable[[], object]) -> object:
        """A thread cannot be cancelled. Its result is still returned, so it need not run again."""
        pool = futures.ThreadPoolExecutor(1)  # The loop's own has few threads, and DNS needs them.
        outcome = pool.submit(contextvars.copy_context().run, handler)
        # Only its end is awaited, since an asyncio future that is given a `StopIteration` hangs.
        ended = asyncio.wrap_future(pool.submit(lambda: None))
        pool.shutdown(wait=False)
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            if self.closed:
                raise
            await ended
            if inspect.iscoroutine(result := outcome.result()):
                result.close()
                raise
        return outcome.result()

    async def notify(self, callback: Callable[..., object], *args: object) -> None:
        if inspect.isawaitable(result := callback(*args)):
            await result

    async def offload(self, work: Callable[[], None]) -> None:
        with futures.ThreadPoolExecutor(1) as pool:  # The loop's own would keep its thread.
            await asyncio.wrap_future(pool.submit(work))
