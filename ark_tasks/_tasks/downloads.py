"""Saves a signed link to disk: whole or not at all, and with nothing of the client's sent along."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import httpx

from .._api.arguments import check_callback
from .._api.requester import USER_AGENT, Requester
from .._io.channel import Channel
from .._io.clock import NEVER
from .._io.port import Reply
from ..errors import DownloadError, TransportError

OnProgress = Callable[[int, int | None], object]
_REDIRECTS = 5
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class _SignedURL(httpx.URL):
    """Marks a URL whose query must stay out of logs."""


def _hide_signature(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            arg.copy_with(query=None) if isinstance(arg, _SignedURL) else arg for arg in record.args
        )
    return True


logging.getLogger("httpx").addFilter(_hide_signature)  # httpx logs each URL at level INFO.


def safe_name(name: str) -> str:
    """One plain, visible file name, on any system."""
    last = re.split(r"[/\\]", name)[-1]
    last = "".join(char if char.isprintable() and char not in '<>:"|?*' else "_" for char in last)
    last = last.encode()[-200:].decode(errors="ignore").rstrip(". ").lstrip() or "output"
    return f"_{last}" if last[0] in ".-" or _RESERVED.match(last) else last


class Download:
    def __init__(
        self,
        requester: Requester,
        path: str | os.PathLike[str],
        overwrite: bool,
        on_progress: OnProgress | None,
    ) -> None:
        check_callback("on_progress", on_progress)
        self._requester = requester
        self._port = requester.port
        self._target = Path(path).expanduser()
        self._in_folder = self._target.is_dir() or os.fspath(path).endswith(("/", os.sep))
        self._overwrite = overwrite
        self._on_progress = on_progress
        if not self._in_folder:
            self._check_free()

    def choose_name(self, name: str) -> None:
        """The name to use if the path is a folder."""
        if self._in_folder:
            self._target /= safe_name(name)
            self._check_free()

    async def save(self, link: str, what: str, *, size: int | None = None) -> Path:
        target = self._target
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".ark-tasks-{os.urandom(8).hex()}.part")
        try:
            with partial.open("xb") as file:
                await self._requester.retrying(lambda: self._attempt(link, what, size, file), NEVER)
                file.flush()
                await self._port.offload(lambda: os.fsync(file.fileno()))
            if not self._overwrite:
                target.touch(exist_ok=False)  # Claims the name, in case it was taken meanwhile.
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        return target

    def _check_free(self) -> None:
        if not self._overwrite and os.path.lexists(self._target):
            raise FileExistsError(f"{self._target} exists. Pass overwrite=True to replace it.")

    async def _attempt(self, link: str, what: str, size: int | None, file: BinaryIO) -> None:
        file.seek(0)
        file.truncate()
        channel, reply = await self._open(link, what)
        try:
            length = reply.headers.get("content-length", "")
            total = int(length) if length.isdecimal() and not channel.is_compressed() else size
            done = 0
            while piece := await self._port.read(channel):
                done += file.write(piece)
                if self._on_progress is not None:
                    await self._port.notify(self._on_progress, done, total)
        finally:
            await self._port.discard(channel)
        self._port.check()
        if total is not None and done < total:
            text = f"The download of {what} stopped after {done:,} of {total:,} bytes."
            raise TransportError(text, cause="Incomplete")

    async def _open(self, link: str, what: str) -> tuple[Channel, Reply]:
        """Redirects are followed here, because httpx would add the client's cookies to them."""
        timeout = self._requester.timeout
        url = httpx.URL()
        for _ in range(_REDIRECTS + 1):
            try:
                url = url.join(link)
            except (httpx.InvalidURL, ValueError):
                url = httpx.URL()
            if url.scheme not in ("http", "https") or not url.raw_host:
                raise DownloadError(f"The link to {what} is not an http or https URL.")
            headers = {"Accept-Encoding": "identity", "User-Agent": USER_AGENT}
            request = httpx.Request("GET", url, headers=headers)
            request.url = _SignedURL(url)
            channel, reply = await self._port.open(request, timeout, NEVER, silence=timeout)
            if reply.status == 200:
                return channel, reply
            await self._port.discard(channel)
            if not (300 <= reply.status < 400 and (link := reply.headers.get("location", ""))):
                raise _refusal(what, url, reply)
        raise DownloadError(f"The link to {what} redirects more than {_REDIRECTS} times.")


def _refusal(what: str, url: httpx.URL, reply: Reply) -> DownloadError:
    # The body is left out, because object stores repeat the signature in it.
    expired = reply.status in (401, 403, 404, 410) or b"expired" in reply.body[:4096].lower()
    text = f"{url.raw_host.decode()} answered HTTP {reply.status} for {what}."
    if expired:
        text += " The link has expired or been withdrawn. A copy may still be in list_outputs()."
    return DownloadError(text, expired=expired, status_code=reply.status)
