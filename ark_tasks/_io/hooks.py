"""Lets the hooks and auth of a caller's httpx client run without changing a call's outcome.

They get a response before `send` returns it. One that reads the body would use it up, or wait for
ever on an event stream, and one that raises would close it unread. httpx cannot skip them for one
request, so a hook of ours goes first in each of the client's lists. It ignores others' requests.
"""

import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

import httpx

from .channel import Channel, Reply

log = logging.getLogger("ark_tasks")

_EXTENSION = "ark_tasks.exchange"


class HookedExchange:
    """One request through a client that has response hooks or auth."""

    def __init__(
        self,
        channel: Channel,
        request: httpx.Request,
        receive: Callable[[httpx.Response], Awaitable[Reply]],
    ) -> None:
        self._channel = channel
        self._request = request
        self._receive = receive
        self._headers = request.headers.copy()  # Its repr hides the key.
        self._reply: Reply | None = None
        self._response: httpx.Response | None = None
        self._began = 0.0

    async def run(self, client: httpx.Client | httpx.AsyncClient) -> Reply:
        _install(client)
        self._request.extensions[_EXTENSION] = self
        try:
            response = await self._channel.send(self._request)
        except Exception as error:
            if self._reply is None or isinstance(error, httpx.TransportError):
                raise
            # The service has acted, and the caller must hear how. A status is ours to judge.
            if not isinstance(error, httpx.HTTPStatusError):
                log.warning("A hook or the auth of http_client raised %s.", type(error).__name__)
            return self._reply
        finally:
            del self._request.extensions[_EXTENSION]
        if self._reply is not None and response is self._response:
            return self._reply
        await self._channel.release()  # The auth went on with a request of its own making.
        return await self._receive(response)

    def before_request(self, request: httpx.Request) -> None:
        """Auth has had its turn. It may add to the request, but the service needs the key."""
        self._reply, self._began = None, time.monotonic()
        if request is self._request and "authorization" in self._headers:
            request.headers["Authorization"] = self._headers["authorization"]

    async def after_response(self, response: httpx.Response) -> None:
        """Take the body for ourselves, and leave a copy of as much as a call reads at once."""
        await self._channel.release()  # Auth may send the request more than once.
        ours = response
        if not response.is_stream_consumed:
            ours = httpx.Response(
                response.status_code,
                headers=response.headers,
                stream=response.stream,
                extensions=response.extensions,
            )
        reply = await self._receive(ours)
        if ours is not response:
            response.stream = httpx.ByteStream(reply.body)
            response.headers.pop("content-encoding", None)
            response.elapsed = timedelta(seconds=time.monotonic() - self._began)
        self._reply, self._response = reply, response


def _install(client: httpx.Client | httpx.AsyncClient) -> None:
    ours: dict[str, Callable[..., object]] = (
        {"request": _before, "response": _after}
        if isinstance(client, httpx.Client)
        else {"request": _before_async, "response": _after_async}
    )
    for name, hook in ours.items():
        if (hooks := client.event_hooks[name])[:1] != [hook]:
            # A new list, since another thread may be going through the old one.
            client.event_hooks[name] = [hook, *(other for other in hooks if other is not hook)]


def _before(request: httpx.Request) -> None:
    if exchange := request.extensions.get(_EXTENSION):
        exchange.before_request(request)


async def _before_async(request: httpx.Request) -> None:
    _before(request)


def _after(response: httpx.Response) -> None:
    with contextlib.suppress(StopIteration):  # Over a blocking channel it never suspends.
        _after_async(response).send(None)


async def _after_async(response: httpx.Response) -> None:
    if exchange := response.request.extensions.get(_EXTENSION):
        await exchange.after_response(response)
