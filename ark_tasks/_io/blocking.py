"""The port for the sync client. Its coroutines block instead of suspending."""

import contextlib
import contextvars
import inspect
import math
import os
import socket
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar

import httpx

from ..errors import ConfigurationError
from .channel import Channel, Reply, auth_for
from .clock import Clock, Deadline
from .port import Port

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run core code to its end. It never suspends over this port."""
    try:
        work.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    work.close()
    raise RuntimeError("The sync client was given something that suspends.")


class _Limit(threading.local):
    until = math.inf


_limit = _Limit()


def _bound(network: Any) -> None:
    """Make each read and write of a socket wait only for the time that this thread has left.

    httpcore does not promise that its streams can be patched so. The tests of a reply that trickles
    and of a silent SOCKS proxy, whose handshake has no limit of its own, fail if that changes.
    """
    if "read" in vars(network):
        return
    weak = weakref.proxy(network)  # The wrappers live on the stream, and must not keep it alive.
    cls = type(network)

    def read(max_bytes: int, timeout: float | None = None) -> Any:
        return cls.read(weak, max_bytes, _time_left(timeout))

    def write(buffer: bytes, timeout: float | None = None) -> None:
        cls.write(weak, buffer, _time_left(timeout))

    network.read, network.write = read, write


def _time_left(otherwise: float | None) -> float | None:
    if _limit.until == math.inf:
        return otherwise
    if (left := _limit.until - time.monotonic()) <= 0:
        raise TimeoutError
    return left


class _BlockingChannel(Channel):
    shared = False
    """The response came on one of httpcore's HTTP/2 connections, which others use too."""

    def __init__(self, carrier: httpx.Client | httpx.BaseTransport, *, owned: bool) -> None:
        self._carrier = carrier
        self._owned = owned
        self._pieces: Iterator[bytes] | None = None

    def _trace(self, step: str, info: dict[str, Any]) -> None:
        if self.observe(step, info):
            _bound(self.network)

    async def send(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"] = self._trace
        if isinstance(self._carrier, httpx.Client):
            auth = auth_for(request)
            return self._carrier.send(request, stream=True, auth=auth, follow_redirects=False)
        return self._carrier.handle_request(request)

    def accept(self, response: httpx.Response) -> None:
        self.response, self._pieces = response, iter(())
        if not self._owned:
            # The caller's pool may have used an older connection, or one shared over HTTP/2.
            network = response.extensions.get("network_stream")
            self.shared = network is not None and not response.http_version.startswith("HTTP/1")
            self.network = None if self.shared else network
            if self.network is not None:
                _bound(self.network)
        assert isinstance(response.stream, httpx.SyncByteStream)
        # The raw stream is cheaper, but a transport that logs or caches may have used it up.
        decoded = self.is_compressed() or response.is_stream_consumed
        self._pieces = iter(response.iter_bytes() if decoded else response.stream)

    async def read(self) -> bytes:
        for piece in self._pieces or ():
            if piece:
                return piece
        return b""

    async def within(self, seconds: float, work: Awaitable[T]) -> T:
        self.renew(seconds)
        try:
            return await work
        finally:
            _limit.until = math.inf

    def renew(self, seconds: float) -> None:
        _limit.until = time.monotonic() + seconds

    async def release(self) -> None:
        if not self._owned:
            self.network = None
        if self._pieces is not None:
            self._pieces = None
            self.response.close()
            del self.response

    async def close(self) -> None:
        try:
            await self.release()
        finally:
            if self._owned:
                self._carrier.close()
                if self.network is not None:
                    self.network.close()  # Interrupted while connecting, it is in no pool yet.

    def socket(self) -> socket.socket | None:
        found = self.network.get_extra_info("socket") if self.network is not None else None
        return found if isinstance(found, socket.socket) else None

    def abort(self) -> None:
        # Closing a socket does not wake a thread that is reading it, but shutting it down does.
        # The plain socket's method is used because the TLS one is not safe beside a read.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if (connection := self.socket()) is not None:
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
            else:
                self.response.close()


class BlockingPort(Port):
    blocking = True

    def __init__(self, clock: Clock, http_client: httpx.Client | None) -> None:
        if http_client is not None and not isinstance(http_client, httpx.Client):
            raise TypeError("ArkTasks needs an httpx.Client as its http_client.")
        self.lock = threading.RLock()
        super().__init__(clock, http_client)
        _ports.add(self)

    def new_channel(self, url: httpx.URL) -> Channel:
        if isinstance(self.http_client, httpx.Client):
            return _BlockingChannel(self.http_client, owned=False)
        return _BlockingChannel(self.connector.make(httpx.HTTPTransport, url), owned=True)

    async def open(
        self, request: httpx.Request, timeout: float, deadline: Deadline, *, silence: float | None
    ) -> tuple[Channel, Reply]:
        channel, reply = await super().open(request, timeout, deadline, silence=silence)
        # httpcore lets one thread at a time read an HTTP/2 connection. The reader of a quiet stream
        # would keep every call on it waiting, past any timeout, and could not be stopped.
        if silence is None and isinstance(channel, _BlockingChannel) and channel.shared:
            await self.discard(channel)
            raise ConfigurationError(
                "The sync client cannot follow events over HTTP/2, where an open stream holds up "
                "all other calls. Make http_client without http2=True, or use AsyncArkTasks."
            )
        return channel, reply

    def spawn(
        self, work: Coroutine[Any, Any, None], channel: Channel
    ) -> Callable[[], Awaitable[None]]:
        thread = self.clock.start_thread(lambda: run(work))
        process = os.getpid()

        async def stop() -> None:
            if os.getpid() == process and thread.is_alive():  # A child must not cut its parent off.
                channel.abort()
                thread.join(0.4)  # Only a caller's own transport can ignore the abort.

        return stop

    async def run_together(
        self, jobs: list[Callable[[], Awaitable[None]]], deadline: Deadline, *, cancel: bool
    ) -> None:
        for job in jobs:
            self.check(deadline)
            await job()

    async def call_handler(self, handler: Callable[[], object], is_async: bool) -> object:
        import asyncio
        from concurrent import futures

        async def awaited(work: Awaitable[object]) -> object:
            return await work

        try:
            if not inspect.isawaitable(result := handler()):
                return result
            with futures.ThreadPoolExecutor(1) as pool:  # This thread may have a running loop.
                context = contextvars.copy_context()
                return pool.submit(context.run, asyncio.run, awaited(result)).result()
        except asyncio.CancelledError as error:  # Nothing cancels us, so the handler has failed.
            raise futures.CancelledError from error

    async def notify(self, callback: Callable[..., object], *args: object) -> None:
        if inspect.iscoroutine(result := callback(*args)):
            result.close()
            raise TypeError("The sync client cannot await a callback. Use AsyncArkTasks.")

    async def offload(self, work: Callable[[], None]) -> None:
        work()

    def leave_parent(self) -> None:
        """In a forked child: let go of the parent's sockets without a word on the wire."""
        for channel in (*self._idle, *self._busy):
            if isinstance(channel, _BlockingChannel) and (connection := channel.socket()):
                connection.close()
        self.lock = threading.RLock()
        self.reset()


_ports: weakref.WeakSet[BlockingPort] = weakref.WeakSet()


def _after_fork() -> None:
    for port in _ports:
        port.leave_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
