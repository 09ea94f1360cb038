"""Requests a signed link. Nothing of the client's goes along, and the signature stays unseen.

Anyone who holds a link's query can download the file. Tracers and logs record `str(request.url)`,
and error reporters record the `repr` of each local variable in a traceback. So no function that
can raise keeps a link, or a page that may quote it, in a plain variable.
"""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import httpx

from .._api.requester import USER_AGENT, Requester
from .._io.channel import Channel
from .._io.clock import NEVER, Deadline
from .._io.port import Reply
from ..errors import DownloadError, TransportError

_REDIRECTS = 5


@dataclass(frozen=True)
class StoredFile:
    """What the service tells us of something to download."""

    what: str
    """Names it in messages."""
    link: str = field(repr=False)
    if_expired: str
    """What to do about a link that is no longer valid."""
    size: int | None = None
    media_type: str = ""


class _SignedURL(httpx.URL):
    """Has its query in `str`, where some transports look for it, but not in `repr` or a log."""

    def unsigned(self) -> str:
        return str(self.copy_with(query=None, fragment=None, userinfo=b""))

    def __repr__(self) -> str:
        return f"URL({self.unsigned()!r})"


class _HiddenURL(_SignedURL):
    """Has its query in `raw_path` but not in `str`.

    httpx's `target` extension would do the same, but httpcore also applies it to the request
    line that a proxy gets, which breaks both forwarding and CONNECT.
    """

    def __str__(self) -> str:
        return self.unsigned()


class _SignedRequest(httpx.Request):
    def __repr__(self) -> str:
        return f"<Request({self.method!r}, {self.url!r})>"


def _hide_signature(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            arg.unsigned() if isinstance(arg, _SignedURL) else arg for arg in record.args
        )
    return True


logging.getLogger("httpx").addFilter(_hide_signature)  # httpx logs each URL at level INFO.


async def open_link(
    requester: Requester, stored: StoredFile, headers: Mapping[str, str], deadline: Deadline = NEVER
) -> tuple[Channel, Reply]:
    """The host's reply: 200, or 206 or 416 to a range. The caller must discard the channel.

    Redirects are followed here, because httpx would add the client's cookies to them.
    """
    answers = (200, 206, 416) if "Range" in headers else (200,)
    url = _joined(None, stored.link)
    for _ in range(_REDIRECTS + 1):
        if url is None:
            raise DownloadError(f"The link to {stored.what} is not an http or https URL.")
        channel, reply = await _get(requester, url, headers, deadline)
        if reply.status in answers:
            return channel, reply
        await requester.port.discard(channel)
        if not (300 <= reply.status < 400 and reply.headers.get("location")):
            raise _refusal(stored, url, reply)
        url = _joined(url, reply.headers["location"])
    raise DownloadError(f"The link to {stored.what} redirects more than {_REDIRECTS} times.")


def _joined(base: httpx.URL | None, link: str) -> _SignedURL | None:
    try:
        url = httpx.URL(base or "").join(link)
    except (httpx.InvalidURL, ValueError):
        return None
    return _SignedURL(url) if url.scheme in ("http", "https") and url.raw_host else None


async def _get(
    requester: Requester, url: _SignedURL, headers: Mapping[str, str], deadline: Deadline
) -> tuple[Channel, Reply]:
    port, timeout = requester.port, requester.timeout
    request = _SignedRequest(
        "GET", url, headers={"Accept-Encoding": "identity", "User-Agent": USER_AGENT, **headers}
    )
    request.url = _HiddenURL(url) if _reads_raw_path(port.http_client, url) else url
    try:
        return await port.open(request, timeout, deadline, silence=timeout)
    except TransportError as error:  # aiohttp's errors quote the whole URL.
        fault = TransportError(
            re.sub(r"\?[^\s'\")]+", "", str(error)), cause=error.cause, maybe_sent=error.maybe_sent
        )
    raise fault  # Raised out here so that its context is not the error that holds the link.


def _reads_raw_path(client: httpx.Client | httpx.AsyncClient | None, url: httpx.URL) -> bool:
    """Whether one of httpx's own transports will carry the request. Others may send `str(url)`.

    httpx has no public way to ask which of a client's mounts takes a URL. If this method goes,
    downloads still work, and the test of a traced `http_client` fails.
    """
    if client is None:
        return True
    choose = getattr(client, "_transport_for_url", lambda url: None)
    return type(choose(url)) in (httpx.HTTPTransport, httpx.AsyncHTTPTransport)


def _refusal(stored: StoredFile, url: httpx.URL, reply: Reply) -> DownloadError:
    # The body is left out, because object stores repeat the signature in it.
    status = reply.status
    says_expired = 400 <= status < 500 and b"expired" in reply.body[:4096].lower()
    is_page = "html" in reply.headers.get("content-type", "").lower()  # Stores send XML or JSON.
    expired = says_expired or (status in (401, 403, 404, 410) and not is_page)
    text = f"{url.raw_host.decode()} answered HTTP {status} for {stored.what}."
    if expired:
        text += f" The link has expired or been withdrawn. {stored.if_expired}"
    elif is_page or status == 407:
        text += " A proxy or firewall may have answered in its place."
    return DownloadError(text, expired=expired, status_code=status)
