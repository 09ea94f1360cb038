"""The fake service: its sessions, its request faults, and the three ways to reach it."""

import contextlib
import itertools
import math
import os
import re
import ssl
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from email.utils import formatdate
from typing import TYPE_CHECKING, Literal, Self, get_args
from urllib.parse import parse_qs, unquote, urlsplit

import httpx

from .. import BYTEPLUS_URL, VOLCENGINE_URL, ArkTasks, AsyncArkTasks, PollPolicy, RetryPolicy
from ._clock import VirtualClock
from ._rate_limit import RateLimit
from ._routes import Routes, route
from ._server import Server
from ._session import FakeSession
from ._steps import Script
from ._transport import DOWNLOAD_HOST, FakeTransport
from ._wire import Operation, RecordedRequest, Refusal, Reply, json_reply

if TYPE_CHECKING:
    import respx

_CODES = {
    400: "InvalidParameter",
    401: "AuthenticationError",
    403: "AccessDenied",
    404: "ResourceNotFound",
    409: "SessionBusy",
    429: "APIAccountRpmRateLimitExceeded",
    500: "InternalServiceError",
}


@dataclass
class _Fault:
    on: Operation | None
    left: float
    apply: Callable[[Callable[[], Reply]], Reply]
    """Given what would serve the request, returns the reply to send."""


class FakeArk:
    """A stateful model of Ark's sessions, tasks, events and files. It is not the real service.

    Each fault method takes `on`, the operation to hit (any, by default), and `times`, how many
    requests to hit (`None` for all).

    Args:
        agent: The script of each new session's agent. See `FakeSession.on_message`.
        api_key: The only key to accept. By default any key will do.
        seed: For the jitter of clients that use this fake's clock.
    """

    base_url = "https://fake-ark.invalid/api/v3"
    """The address of the mocked transport. It is never looked up."""
    startup_time: float = 0.0
    """Seconds for which a session that a client creates is `initializing`."""
    listing_lag: float = 0.0
    """Seconds until a session that a client creates from now on is listed. Not known of Ark."""
    tag_filter: Literal["brackets", "json", "ignored"] = "brackets"
    """The syntax that filters sessions: `tags[KEY]=VALUE`, a JSON array, or neither."""
    refuse_other_tag_syntax: bool = False
    """Whether a tag filter in another syntax gets a 400, rather than being ignored."""
    open_calls_block_removal: bool = False
    """Whether a tool call that awaits an answer prevents archiving and deleting."""
    announce_archiving: bool = True
    """Whether archiving produces `session.status_terminated`."""
    processing_time: float = 0.0
    """Seconds for which an upload is `processing`. The reply to the upload always says so."""
    processing_error: str | None = None
    """If set, uploads end as `failed` with this message."""
    mounted_as: Literal["copy", "bare_copy", "hidden_copy", "original"] = "copy"
    """What a mount's `file_id` names. A bare copy has no description, and a hidden one is a 404."""
    refuse_taken_paths: bool = False
    """Whether mounting another file at a path in use gets a 400, rather than hiding the first."""
    latency: float = 0.0
    """Seconds that each reply takes to arrive."""
    send_date: bool = True
    """Whether replies have a `Date` header. A proxy may drop it."""

    def __init__(
        self, *, agent: Script = ("OK.",), api_key: str | None = None, seed: int = 0
    ) -> None:
        self.clock = VirtualClock(seed)
        """The virtual clock."""
        self.requests: list[RecordedRequest] = []
        """Every request so far."""
        self.sessions: dict[str, FakeSession] = {}
        """Every session, by id."""
        self.api_key = api_key
        self._agent = agent
        self._prefixes = {"/api/v3"}
        self._routes = Routes(self)
        self._faults: list[_Fault] = []
        self._rate_limit: RateLimit | None = None
        self._serial = itertools.count(1)
        self._transport = FakeTransport(self.clock, self._handle)
        self._closing = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the clock thread that `mount` may have started."""
        self._closing.close()

    @property
    def agent(self) -> Script:
        """The script of every session, present or future, that was not given one of its own."""
        return self._agent

    @agent.setter
    def agent(self, script: Script) -> None:
        with self.clock.lock:
            for session in self.sessions.values():
                if session._agent.script is self._agent:
                    session._agent.script = script
            self._agent = script

    def add_session(self, session_id: str | None = None) -> FakeSession:
        """Add an idle session."""
        with self.clock.lock:
            session = FakeSession(self.clock, self._new_id, session_id or self._new_id("sesn"))
            session._agent.script = self._agent
            self.sessions[session.id] = session
            return session

    def requests_to(self, operation: Operation) -> list[RecordedRequest]:
        """The recorded requests of one operation."""
        _check_operation(operation)
        return [request for request in self.requests if request.operation == operation]

    def client(
        self,
        *,
        timeout: float = 30,
        retry: RetryPolicy = RetryPolicy(),
        poll: PollPolicy = PollPolicy(),
    ) -> ArkTasks:
        """A real sync client on a mocked transport, in virtual time."""
        return ArkTasks(
            api_key=self.api_key or "fake-key",
            base_url=self.base_url,
            timeout=timeout,
            retry=retry,
            poll=poll,
            http_client=httpx.Client(transport=self._transport),
            clock=self.clock,
        )

    def async_client(
        self,
        *,
        timeout: float = 30,
        retry: RetryPolicy = RetryPolicy(),
        poll: PollPolicy = PollPolicy(),
    ) -> AsyncArkTasks:
        """A real async client on a mocked transport, in virtual time."""
        return AsyncArkTasks(
            api_key=self.api_key or "fake-key",
            base_url=self.base_url,
            timeout=timeout,
            retry=retry,
            poll=poll,
            http_client=httpx.AsyncClient(transport=self._transport),
            clock=self.clock,
        )

    def mount(self, router: "respx.Router", *, base_url: str | None = None) -> None:
        """Answer, through respx, for code that builds its own client.

        By default this covers both vendor hosts and `ARK_BASE_URL`. Time is virtual if that
        client was given this fake's `clock`, and real otherwise.
        """

        def answer(request: httpx.Request) -> httpx.Response | Awaitable[httpx.Response]:
            if not (self.clock._in_use or self.clock._is_flowing):
                self._closing.enter_context(self.clock.flowing(1))
            return self._transport.handle_either(request)

        usual = [VOLCENGINE_URL, BYTEPLUS_URL, self.base_url, os.environ.get("ARK_BASE_URL", "")]
        urls = [url.strip().rstrip("/") for url in ([base_url] if base_url else usual)]
        self._prefixes |= {urlsplit(url).path for url in urls if url}
        # One route, so that a router which asserts that all routes were called is content.
        pattern = "|".join(re.escape(f"{url}/") for url in [*urls, DOWNLOAD_HOST] if url)
        router.route(url__regex=f"^(?:{pattern})").side_effect = answer

    @contextlib.contextmanager
    def serve(
        self, port: int = 0, *, speed: float = 1, tls: ssl.SSLContext | None = None
    ) -> Iterator[str]:
        """Serve on loopback and give the base URL. The clock runs at `speed` times real time.

        Leaving cuts every connection but keeps the data, so serving again is a restart.
        """
        if not 0 < speed < math.inf:
            raise ValueError(f"speed must be above 0, not {speed!r}.")
        server = Server(port, self.clock, self._handle, speed, tls)
        with self.clock.flowing(speed), server.running():
            yield f"{server.origin}/api/v3"

    def fail(
        self,
        status: int,
        code: str | None = None,
        *,
        on: Operation | None = None,
        times: int | None = 1,
        retry_after: float | None = None,
        took_effect: bool = False,
    ) -> None:
        """Answer with an error. With `took_effect`, the request is carried out all the same."""
        refusal = Refusal(
            status, _CODES.get(status, "") if code is None else code, "Scripted fault."
        )
        if retry_after is not None:
            refusal.reply.headers["Retry-After"] = f"{retry_after:g}"

        def apply(serve: Callable[[], Reply]) -> Reply:
            if took_effect and (feed := serve().feed):
                feed.end("eof")
            return refusal.reply

        self._add_fault(on, times, apply)

    def delay(self, seconds: float, *, on: Operation | None = None, times: int | None = 1) -> None:
        """Carry the request out at once, but answer late."""
        self._add_fault(on, times, lambda serve: replace(serve(), delay=seconds))

    def lose_reply(
        self, *, on: Operation | None = None, times: int | None = 1, midway: bool = False
    ) -> None:
        """Carry the request out, then close before the reply, or `midway` through its body."""
        self._add_fault(
            on, times, lambda serve: replace(serve(), broken="cut" if midway else "lost")
        )

    def refuse_connection(self, *, on: Operation | None = None, times: int | None = 1) -> None:
        """Fail to connect. Under `serve()`, the connection is accepted and then closed."""
        self._add_fault(on, times, lambda serve: Reply(broken="refused"))

    def reply_with(
        self,
        body: object,
        *,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        on: Operation | None = None,
        times: int | None = 1,
    ) -> None:
        """Answer with these bytes, or with anything else as JSON, and do nothing."""
        reply = Reply(status, body) if isinstance(body, bytes) else json_reply(body, status)
        reply.headers |= headers or {}
        self._add_fault(on, times, lambda serve: reply)

    def limit_rate(
        self, requests: int | None, *, per: float = 1, fixed_window: bool = False
    ) -> None:
        """Answer 429 beyond so many requests `per` seconds, over all sessions. `None` lifts it.

        The allowance comes back steadily, or with `fixed_window` all at once after each period.
        How the service counts is not known. A request that is refused is marked `throttled`.
        """
        with self.clock.lock:
            self._rate_limit = None if requests is None else RateLimit(requests, per, fixed_window)

    def expire_links(self) -> None:
        """Make the download host refuse every link as expired."""
        self._routes.files.links_expired = True

    def clear_faults(self) -> None:
        """Drop the request faults that have not been used up, and let links work again."""
        with self.clock.lock:
            self._faults.clear()
            self._routes.files.links_expired = False
            self.clock._note_change()

    def _add_fault(
        self, on: Operation | None, times: int | None, apply: Callable[[Callable[[], Reply]], Reply]
    ) -> None:
        if on is not None:
            _check_operation(on)
        with self.clock.lock:
            self._faults.append(_Fault(on, math.inf if times is None else times, apply))

    def _find(self, session_id: str) -> FakeSession:
        session = self.sessions.get(session_id)
        if session is None or session.status == "deleted":
            raise Refusal(404, "InvalidSession.NotFound", f"There is no session {session_id}.")
        return session

    def _new_id(self, prefix: str) -> str:
        serial = next(self._serial)
        return f"call_{serial:08x}" if prefix == "call" else f"{prefix}-20260101000000-{serial:05x}"

    def _handle(
        self, method: str, target: str, headers: dict[str, str], body: bytes, download_host: str
    ) -> Reply:
        path, _, query = target.partition("?")
        operation, ids = route(method, path, self._prefixes)
        with self.clock.lock:
            self.clock.advance(0)
            params = parse_qs(query, keep_blank_values=True)
            now, limit = self.clock.elapsed, None if operation == "download" else self._rate_limit
            throttled = limit is not None and not limit.allows(now)
            request = RecordedRequest(
                operation, method, path, params, headers, body, now, throttled
            )
            self.requests.append(request)

            def serve() -> Reply:
                return self._routes.answer(request, tuple(map(unquote, ids)), download_host)

            self._faults = [fault for fault in self._faults if fault.left > 0]
            fault = next((f for f in self._faults if f.on in (None, operation)), None)
            if fault is not None and not throttled:
                fault.left -= 1
                if fault.left < math.inf:
                    self.clock._note_change()
            if throttled:
                self.clock._note_change()  # It will be let through later, so no wait is stuck yet.
                reply = Refusal(429, _CODES[429], "Too many requests.").reply
            else:
                reply = fault.apply(serve) if fault else serve()
            extra = {"X-Request-Id": f"req-{len(self.requests)}"}
            if self.send_date:
                extra["Date"] = formatdate(self.clock.time(), usegmt=True)
            if reply.feed is None:
                extra["Content-Length"] = str(len(reply.body))
            return replace(reply, headers=extra | reply.headers, delay=reply.delay + self.latency)


def _check_operation(operation: str) -> None:
    if operation not in get_args(Operation):
        raise ValueError(f"{operation!r} is not one of {', '.join(get_args(Operation))}.")
