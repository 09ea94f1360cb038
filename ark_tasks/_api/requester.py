"""Makes one call: builds the request, applies the retry rules, and reads the reply."""

import json
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

import httpx
from pydantic import BaseModel, TypeAdapter

from .._io.channel import Channel
from .._io.clock import NEVER, Deadline
from .._io.outgoing import Body
from .._io.port import Port, Reply
from .._version import __version__
from ..errors import APIError, InvalidResponseError
from ..models.decoding import decode
from ..models.policies import PollPolicy, RetryPolicy, check_seconds
from .arguments import check_path, check_timeout
from .config import Key, base_url_from
from .failures import failure
from .pacing import Pacer, Place, Urgency
from .retry import is_throttled, is_transient, may_resend, with_retries

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)
Scalar = str | int | float | bool | None
Params = Mapping[str, Scalar | Sequence[Scalar]]

log = logging.getLogger("ark_tasks")
log.addHandler(logging.NullHandler())

USER_AGENT = f"ark-tasks/{__version__}"
MAX_BODY = 10 * 1024 * 1024
_ANY_JSON: TypeAdapter[Any] = TypeAdapter(Any, config={"defer_build": True})


def encode_body(value: object) -> bytes:
    try:
        body = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        data = body.encode()
    except UnicodeEncodeError:
        raise ValueError("The text has half of a surrogate pair in it. Nothing was sent.") from None
    except RecursionError:
        raise ValueError("The request body is nested too deeply. Nothing was sent.") from None
    if len(data) > MAX_BODY:
        raise ValueError(
            f"The request body is {len(data):,} bytes, over the service's limit of 10 MiB. "
            "Nothing was sent. Pass large content by URL or file id."
        )
    return data


class Requester:
    def __init__(
        self,
        port: Port,
        key: Key,
        base_url: str | None,
        timeout: float,
        retry: RetryPolicy,
        poll: PollPolicy,
    ) -> None:
        if not isinstance(retry, RetryPolicy) or not isinstance(poll, PollPolicy):
            raise TypeError("retry must be a RetryPolicy, and poll a PollPolicy.")
        self.port = port
        self.timeout = check_seconds("timeout", timeout)
        self.retry = retry
        self.pacer = Pacer(port, poll)
        self._key = key
        self._headers = key.header()
        self._headers.update(
            {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": USER_AGENT}
        )
        self.base_url = base_url_from(base_url)
        self.reached = False
        """The service or its gateway has answered, so the base URL is not simply wrong."""

    def deadline(self, timeout: float | None, purpose: str) -> Deadline:
        return Deadline(self.port.now(), check_timeout(timeout), purpose)

    async def retrying(
        self, attempt: Callable[[], Awaitable[T]], deadline: Deadline, *, write: bool = False
    ) -> T:
        rule = may_resend if write else is_transient
        pacer = self.pacer

        async def paced() -> T:
            if pacer.is_throttled:
                await pacer.admit(deadline, Place(Urgency.OWN_CALL, self.port.wakeup()))
            return await attempt()

        return await with_retries(
            paced, rule, self.retry, self.port, deadline, lambda: pacer.accepted
        )

    async def call(
        self,
        method: str,
        path: str,
        deadline: Deadline = NEVER,
        *,
        params: Params | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        once: bool = False,
        may_be_empty: bool = False,
    ) -> Reply:
        """A successful reply. With `once`, retrying is left to the caller."""

        async def attempt() -> Reply:
            request = self._build(method, path, params, body, headers)
            sent_at = self.port.now()
            reply = await self.port.fetch(request, self.timeout, deadline)
            self._check(method, path, reply, sent_at)
            if method == "GET" and not _is_object(reply.body) and (reply.body or not may_be_empty):
                # Callers parse later. A proxy's page must fail here, where it is tried again.
                parse(_ANY_JSON.validate_json, reply, f"GET {path}")
            return reply

        if once:
            return await attempt()
        return await self.retrying(attempt, deadline, write=method not in ("GET", "HEAD"))

    async def get(
        self, model: type[ModelT], path: str, deadline: Deadline = NEVER, *, once: bool = False
    ) -> ModelT:
        async def attempt() -> ModelT:
            reply = await self.call("GET", path, deadline, once=True)
            return parse(model.model_validate_json, reply, f"GET {path}")

        return await (attempt() if once else self.retrying(attempt, deadline))

    async def upload(self, path: str, body: Body, deadline: Deadline) -> Reply:
        """Make one attempt to post a body that is too large to hold in memory."""
        request = self._build("POST", path, None, None, None)
        sent_at = self.port.now()
        reply = await self.port.upload(request, body, self.timeout, deadline)
        self._check("POST", path, reply, sent_at)
        return reply

    async def subscribe(
        self, path: str, params: Params | None, deadline: Deadline
    ) -> tuple[Channel, Reply]:
        """Make one attempt to open an event stream."""
        headers = {
            "Accept": "text/event-stream",
            "Accept-Encoding": "identity",
            "Cache-Control": "no-store",
        }
        request = self._build("GET", path, params, None, headers)
        sent_at = self.port.now()
        channel, reply = await self.port.open(request, self.timeout, deadline, silence=None)
        try:
            self._check("GET", path, reply, sent_at)
            kind = reply.headers.get("content-type", "")
            if reply.status != 200 or "text/event-stream" not in kind.lower():
                raise InvalidResponseError(
                    f"GET {path} gave HTTP {reply.status} with {kind!r}, not an event stream. "
                    "Check the base URL and any proxy.",
                    cause="not_a_stream",
                )
        except BaseException:
            await self.port.discard(channel)
            raise
        return channel, reply

    async def request(self, method: str, path: str, params: Params | None, value: object) -> Any:
        if not isinstance(method, str) or not re.fullmatch("[A-Za-z]+", method.strip()):
            raise ValueError(f"{method!r} is not an HTTP method.")
        method, path = method.strip().upper(), check_path(path)
        body = None if value is None else encode_body(value)
        query = list(httpx.QueryParams(_without_none(params or {})).multi_items())
        merged: dict[str, list[str]] = {}
        for name, item in query:
            merged.setdefault(name, []).append(item)
        reply = await self.call(method, path, params=merged, body=body, may_be_empty=True)
        return parse(_ANY_JSON.validate_json, reply, f"{method} {path}") if reply.body else None

    def _build(
        self,
        method: str,
        path: str,
        params: Params | None,
        body: bytes | None,
        extra: Mapping[str, str] | None,
    ) -> httpx.Request:
        url = self.base_url + path
        if params and (query := urlencode(_without_none(params), doseq=True)):
            url = f"{url}?{query}"
        headers = self._headers
        if extra or body is not None:
            headers = headers.copy()
            headers.update(extra)
            if body is not None:
                headers["Content-Type"] = "application/json"
        client = self.port.http_client
        try:
            if client is None:
                return httpx.Request(method, url, headers=headers, content=body)
            # Its default parameters would replace our query, so ours are passed as such.
            ours = httpx.URL(url).params if client.params else None
            return client.build_request(method, url, params=ours, headers=headers, content=body)
        except httpx.InvalidURL as error:
            raise ValueError(f"The request cannot be put in a URL: {error}") from None

    def _check(self, method: str, path: str, reply: Reply, sent_at: float) -> None:
        self.reached = self.reached or _is_from_an_api(reply)
        log.debug("%s %s: HTTP %d", method, path, reply.status)
        if reply.status >= 300:
            now = self.port.clock.time()
            error = failure(f"{method} {path}", reply, self._key, now, self.base_url)
            if isinstance(error, APIError) and is_throttled(error):
                self.pacer.note_refused(sent_at, error.retry_after)
            raise error
        self.pacer.note_accepted()


def parse(validate: Callable[[bytes], T], reply: Reply, what: str) -> T:
    try:
        return decode(validate, reply.body, f"The reply to {what}")
    except InvalidResponseError as error:
        if error.cause != "not_json":
            raise
        kind = reply.headers.get("content-type", "none")
        page = "It is an HTML page. " if reply.body.lstrip()[:1] == b"<" else ""
        advice = f"{page}Its content type is {kind!r}. Check the base URL and any proxy."
        raise InvalidResponseError(f"{error} {advice}", cause=error.cause) from None


def _is_from_an_api(reply: Reply) -> bool:
    """Any web server gives pages, redirects and 404s. A 429 or 5xx page is a gateway's."""
    return reply.status == 429 or reply.status >= 500 or _is_object(reply.body)


def _is_object(body: bytes) -> bool:
    """Whether it looks like a JSON object, at a cost that does not grow with its size."""
    return body[:16].lstrip().startswith(b"{") and body[-16:].rstrip().endswith(b"}")


def _without_none(params: Params) -> dict[str, Any]:
    return {name: value for name, value in params.items() if value is not None}
