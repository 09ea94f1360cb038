"""All that the core may ask of the outside world: send, read, wait, and the time.

The core is plain `async def` code over this port. The blocking adapter never suspends, so the sync
client runs the very same coroutines with one `send(None)`.
"""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import httpx

from ..errors import ClientClosedError, TransportError
from ..models.decoding import MAX_BYTES, too_large
from .channel import Channel
from .channel import Reply as Reply
from .clock import NEVER, Clock, Deadline, Expired, Wakeup
from .connector import Connector
from .errand import Errand
from .faults import FAULTS, is_network_fault, lost, translate
from .gate import Gate
from .hooks import HookedExchange
from .outgoing import Body, Outgoing

T = TypeVar("T")

MAX_CALLS = 32
"""Calls in flight at once. Further ones queue. Streams and downloads do not count."""
MAX_AUDITS = 24
"""Streams reading history at once. After an outage, thousands would otherwise each hold pages in
memory while they queue for the next, and leave no place for other calls."""

_STREAMED = (200, 206)
"""The statuses whose body `open` leaves unread."""
_CONNECTING_SHARE = 0.9
"""Of a request's time, how much may go on getting a connection. A transport that gives up before
our own timer does can tell us that nothing was sent."""


class Port(ABC):
    blocking: ClassVar[bool]
    lock: contextlib.AbstractContextManager[object]
    """Guards state that callers share. Never held across an `await`."""
    limits_any_transport = False
    """Whether `Channel.within` can stop any transport, with no help from httpx's timeouts."""

    def __init__(self, clock: Clock, http_client: httpx.Client | httpx.AsyncClient | None) -> None:
        self.clock = clock
        self.now = clock.now
        self.http_client = http_client
        self.closed = False
        self.on_reset: list[Callable[[], None]] = []
        self.reset()

    def reset(self) -> None:
        """Forget every connection and waiter, as a forked child must."""
        self._idle: list[Channel] = []
        self._busy: set[Channel] = set()
        self._calls = Gate(self, MAX_CALLS)
        self.audits = Gate(self, MAX_AUDITS)
        self._waiting: set[Wakeup] = set()
        self.cleanups: set[Callable[[], Awaitable[None]]] = set()
        """What `close` must also close: the readers of open streams."""
        for forget in self.on_reset:
            forget()

    @abstractmethod
    def new_channel(self, url: httpx.URL) -> Channel:
        """A channel to the host of `url`, through the proxy that applies to it."""

    @abstractmethod
    def spawn(
        self, work: Coroutine[Any, Any, None], channel: Channel
    ) -> Callable[[], Awaitable[None]]:
        """Run a reader of `channel` beside the caller. Returns what stops it and waits for it."""

    def errand(self, work: Coroutine[Any, Any, None]) -> Errand:
        return Errand(work)

    @abstractmethod
    async def run_together(
        self, jobs: list[Callable[[], Awaitable[None]]], deadline: Deadline, *, cancel: bool
    ) -> None:
        """Run jobs that call handlers, side by side where the port can.

        If the wait for them ends early, they go on until the port closes, unless `cancel` is set.
        """

    @abstractmethod
    async def call_handler(self, handler: Callable[[], object], is_async: bool) -> object:
        """Call one of the user's functions, which may be slow, and await what it returns."""

    @abstractmethod
    async def notify(self, callback: Callable[..., object], *args: object) -> None:
        """Call one of the user's callbacks."""

    @abstractmethod
    async def offload(self, work: Callable[[], None]) -> None:
        """Do slow disk work without stalling other tasks."""

    @cached_property
    def connector(self) -> Connector:
        return Connector()

    def wakeup(self) -> Wakeup:
        return self.clock.bell(blocking=self.blocking)

    def jitter(self, seconds: float, share: float) -> float:
        """`seconds`, less up to `share` of it."""
        return seconds * (1 - share * self.clock.random())

    def check(self, deadline: Deadline = NEVER) -> float:
        """The time now, provided that the caller may still go on."""
        if self.closed:
            raise ClientClosedError("The client is closed. Make a new one.")
        now = self.now()
        if now >= deadline.at:
            raise Expired
        return now

    async def wait(self, wakeup: Wakeup, until: float, deadline: Deadline) -> None:
        """Wait for a ring or for the time `until`. It may return early, so callers loop."""
        self._waiting.add(wakeup)
        try:
            self.check(deadline)
            await wakeup.wait(min(until, deadline.at), deadline.endless)
        finally:
            self._waiting.discard(wakeup)

    async def sleep_until(self, until: float, deadline: Deadline) -> None:
        while self.check(deadline) < until:
            await self.wait(self.wakeup(), until, deadline)

    async def fetch(self, request: httpx.Request, timeout: float, deadline: Deadline) -> Reply:
        """One request and its whole reply, on a pooled connection to the service's host."""
        self.check(deadline)
        await self._calls.enter(deadline)
        try:
            self.check(deadline)
            with self.lock:
                channel = self._idle.pop() if self._idle else None
            channel = channel or self.new_channel(request.url)
            reply = await self._begin(channel, request, timeout, deadline, whole=True)
            with self.lock:
                keep = not self.closed
                if keep:
                    self._busy.discard(channel)
                    self._idle.append(channel)
            if not keep:
                await self.discard(channel)
            return reply
        finally:
            self._calls.leave()

    async def open(
        self, request: httpx.Request, timeout: float, deadline: Deadline, *, silence: float | None
    ) -> tuple[Channel, Reply]:
        """A request on a connection of its own, which the caller must `discard`.

        The body is left unread if the status is 200 or 206. `silence` then bounds each read of it.
        """
        self.check(deadline)
        channel = self.new_channel(request.url)
        reply = await self._begin(channel, request, timeout, deadline, whole=False, silence=silence)
        # httpcore looks again at the first read, though it does not promise to. If it stopped, the
        # test of a quiet stream would fail.
        request.extensions["timeout"]["read"] = silence
        return channel, reply

    async def upload(
        self, request: httpx.Request, body: Body, timeout: float, deadline: Deadline
    ) -> Reply:
        """A request with a large body, on a connection of its own. `timeout` bounds a silence."""
        self.check(deadline)
        channel = self.new_channel(request.url)
        outgoing = Outgoing(self, channel, body, timeout, deadline)
        try:
            return await self._begin(
                channel, outgoing.attach(request), timeout, deadline, whole=True, outgoing=outgoing
            )
        except Exception as error:
            fault = outgoing.error or error
        finally:
            await self.discard(channel)
        raise fault  # Raised out here so that its context is not the error that holds the key.

    async def read(self, channel: Channel) -> bytes:
        try:
            return await channel.read()
        except Exception as error:
            fault = lost(error)
        raise fault

    async def discard(self, channel: Channel) -> None:
        with self.lock:
            ours = channel in self._busy
            self._busy.discard(channel)
        if ours:
            with contextlib.suppress(*FAULTS):
                await channel.close()

    async def close(self) -> None:
        with self.lock:
            self.closed = True
            idle, self._idle = self._idle, []
        for wakeup in self._waiting.copy():
            wakeup.ring()
        for channel in self._busy.copy():
            channel.abort()
        async with contextlib.AsyncExitStack() as closing:  # Runs all, even if one is cancelled.
            for close in (*self.cleanups.copy(), *(channel.close for channel in idle)):
                closing.push_async_callback(close)

    async def _begin(
        self,
        channel: Channel,
        request: httpx.Request,
        timeout: float,
        deadline: Deadline,
        *,
        whole: bool,
        silence: float | None = None,
        outgoing: Outgoing | None = None,
    ) -> Reply:
        self._busy.add(channel)
        now = self.now()
        limit = max(min(timeout, deadline.at - now), 1e-6)
        channel.limit, channel.until = limit, now + limit
        each = limit if limit < math.inf else None
        connect = each and min(each, timeout * _CONNECTING_SHARE)
        # aiohttp keeps the read timeout that it starts with, which would cut a quiet stream.
        read = silence if self.limits_any_transport and not whole else each
        if outgoing is not None and each is not None:
            longest = max(min(outgoing.reply_timeout, deadline.at - now), limit)
            read = None if self.limits_any_transport else longest
        timeouts = {"connect": connect, "read": read, "write": each, "pool": connect}
        request.extensions["timeout"] = timeouts
        fault: Exception
        try:
            return await channel.within(limit, self._exchange(channel, request, whole))
        except BaseException as error:
            if not is_network_fault(error):
                await self.discard(channel)
                raise
            timed_out = isinstance(error, TimeoutError | httpx.TimeoutException)
            if timed_out and self.now() > deadline.at - 0.01:  # Timers can be early.
                fault = Expired()
            else:
                fault = self._explain(error, channel, request, timed_out, outgoing)
        await self.discard(channel)
        raise fault  # Raised out here so that its context is not the error that holds the key.

    def _explain(
        self,
        error: BaseException,
        channel: Channel,
        request: httpx.Request,
        timed_out: bool,
        outgoing: Outgoing | None,
    ) -> TransportError:
        sent = channel.may_have_sent(error)
        cut_short = sent and outgoing is not None and not outgoing.is_complete
        place = f"{request.method} {request.url.copy_with(query=None, userinfo=b'')}"
        if self.http_client is None and (proxy := self.connector.proxy_address(request.url)):
            place += f" through the proxy at {proxy}"
        advice = []
        if cut_short:
            advice.append("The file was not uploaded.")
        elif request.method not in ("GET", "HEAD"):
            advice.append("It may have taken effect." if sent else "It was not sent.")
        if not timed_out:
            what = f"{place} failed"
        elif sent:
            what = f"{place} {'stalled for' if cut_short else 'took over'} {channel.limit:g} s"
        else:
            what = f"{place} got no connection in time"
            if self.http_client is not None and channel.progress == "unknown":
                advice.append(
                    "The pool of http_client may be full, as each open stream holds a connection. "
                    "Give it limits=httpx.Limits(max_connections=None)."
                )
        return translate(error, what, maybe_sent=sent and not cut_short, advice=" ".join(advice))

    async def _exchange(self, channel: Channel, request: httpx.Request, whole: bool) -> Reply:
        channel.progress = "unknown"
        if (client := self.http_client) is not None:
            if client.is_closed:
                raise ClientClosedError("The http_client is closed. Keep it open while in use.")
            if client.auth or client.event_hooks["response"]:
                receive = partial(self._receive, channel, request, whole)
                return await HookedExchange(channel, request, receive).run(client)
        return await self._receive(channel, request, whole, await channel.send(request))

    async def _receive(
        self,
        channel: Channel,
        request: httpx.Request,
        whole: bool,
        response: httpx.Response,
    ) -> Reply:
        channel.progress = "sent"
        channel.accept(response)
        pieces: list[bytes] = []
        if whole or response.status_code not in _STREAMED:
            size = 0
            while piece := await channel.read():
                size += len(piece)
                if size > MAX_BYTES:
                    raise too_large(f"The reply to {request.method} {request.url.path}")
                if self.now() > channel.until:
                    raise TimeoutError
                pieces.append(piece)
            await channel.release()
        return Reply(response.status_code, response.headers, b"".join(pieces))
