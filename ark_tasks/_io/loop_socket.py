"""A TCP connection on the running event loop.

anyio's socket, which httpcore would use, signs on with the loop before each read and off again
after it. For events that arrive one at a time, that costs more than parsing them. This one stays
signed on until its buffer is full.
"""

import asyncio
import ipaddress
import selectors
import socket
import threading
from collections import deque
from collections.abc import Awaitable
from itertools import chain, zip_longest
from typing import cast

import anyio
from anyio.abc import ByteStream

_BUFFER = 64 * 1024
"""With this many bytes unread, the rest is left with the system, which slows the sender down."""
_HEAD_START = 0.25
"""Seconds that one address of a host has before the next is tried beside it, as in RFC 8305."""
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Scratch(threading.local):
    """What all sockets in a thread read into. Left to itself, asyncio allocates this much for every
    read, and the allocator often maps fresh pages for it.
    """

    def __init__(self) -> None:
        self.view = memoryview(bytearray(4 * _BUFFER))


_scratch = _Scratch()


class LoopSocket(asyncio.BufferedProtocol, ByteStream):
    """One task at a time reads or writes. A broken connection raises `OSError`."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pieces: deque[bytes] = deque()
        self._unread = 0
        self._is_reading = self._has_room = True
        self._has_ended = self._is_lost = False
        self._error: Exception | None = None
        self._waiter = self._loop.create_future()
        self.timeout: float | None = None
        """The longest that it waits for the peer, before it raises `TimeoutError`."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)  # So `send` ends when the system has the bytes.

    def get_buffer(self, sizehint: int) -> memoryview:
        return _scratch.view

    def buffer_updated(self, nbytes: int) -> None:
        """A loop calls this straight after `get_buffer`, before it reads another socket."""
        self._pieces.append(_scratch.view[:nbytes].tobytes())
        self._unread += nbytes
        if self._unread >= _BUFFER and self._is_reading:
            self._is_reading = False
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self._has_ended = True
        self._wake()
        return True  # A server that has refused an upload may still read the rest of it.

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_ended, self._is_lost, self._error = True, True, exc
        self._wake()

    def pause_writing(self) -> None:
        self._has_room = False

    def resume_writing(self) -> None:
        self._has_room = True
        self._wake()

    async def receive(self, max_bytes: int = _BUFFER) -> bytes:
        """What came before the connection broke is given first."""
        while not self._pieces:
            if self._has_ended:
                raise self._error or anyio.EndOfStream
            if not self._is_reading:
                self._is_reading = True
                self._transport.resume_reading()
            await self._change()
        piece = self._pieces.popleft()
        if len(piece) > max_bytes:
            self._pieces.appendleft(piece[max_bytes:])
            piece = piece[:max_bytes]
        self._unread -= len(piece)
        return piece

    async def send(self, item: bytes) -> None:
        if len(item) > _BUFFER // 4:  # A fast upload may never have to wait, yet timers must run.
            await asyncio.sleep(0)
        if not self._transport.is_closing():
            self._transport.write(item)
        while not (self._has_room or self._is_lost):
            await self._change()
        if self._transport.is_closing():
            raise BrokenPipeError("The connection is closed.")

    async def send_eof(self) -> None:
        self._transport.write_eof()

    async def aclose(self) -> None:
        self._transport.abort()
        await asyncio.sleep(0)  # The loop closes the socket on its next turn.

    def close_soon(self) -> None:
        """For any thread."""
        if not (self._is_lost or self._loop.is_closed()):
            self._loop.call_soon_threadsafe(self._transport.abort)

    def is_readable(self) -> bool:
        """Whether data or the end has come, even if the loop has been too busy to see it."""
        if self._pieces or self._transport.is_closing():
            return True
        with _Selector() as selector:
            selector.register(self._transport.get_extra_info("socket"), selectors.EVENT_READ)
            return bool(selector.select(0))

    def _change(self) -> Awaitable[None]:
        self._waiter = self._loop.create_future()
        return self._waiter if self.timeout is None else self._change_in_time()

    async def _change_in_time(self) -> None:
        async with asyncio.timeout(self.timeout):
            await self._waiter

    def _wake(self) -> None:
        if not self._waiter.done():
            self._waiter.set_result(None)


_Attempt = asyncio.Task[tuple[asyncio.Transport, LoopSocket]]


async def connect(host: str, port: int) -> LoopSocket:
    """The first of the host's addresses to answer. asyncio can race them, but uvloop cannot."""
    loop = asyncio.get_running_loop()
    untried = await _addresses(host, port)
    attempts: set[_Attempt] = set()
    try:
        while True:
            if untried:
                attempts.add(
                    loop.create_task(loop.create_connection(LoopSocket, untried.pop(0), port))
                )
            ended, _ = await asyncio.wait(
                attempts,
                timeout=_HEAD_START if untried else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            for attempt in ended:
                attempts.remove(attempt)
                if attempt.exception() is None or not (attempts or untried):
                    return attempt.result()[1]
    finally:
        for attempt in attempts:
            attempt.cancel()
            attempt.add_done_callback(_hang_up)


def _hang_up(attempt: _Attempt) -> None:
    if not attempt.cancelled() and attempt.exception() is None:
        attempt.result()[0].abort()


async def _addresses(host: str, port: int) -> list[str]:
    """IPv6 and IPv4 in turn, since a network may drop all packets of either."""
    try:
        return [str(ipaddress.ip_address(host))]
    except ValueError:
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
    by_family: dict[int, list[str]] = {}
    for family, *_, address in found:
        by_family.setdefault(family, []).append(str(address[0]))
    return list(filter(None, chain(*zip_longest(*by_family.values()))))
