"""Fills an open file with exactly the stored bytes, going on after a drop, or raises."""

import base64
import hashlib
import logging
import os
import re
from collections.abc import Callable
from typing import BinaryIO

import httpx

from .._api.requester import Requester
from .._io.channel import Channel
from .._io.clock import NEVER
from .._io.port import Reply
from ..errors import DownloadError, TransportError
from .links import StoredFile, open_link

log = logging.getLogger("ark_tasks")

OnProgress = Callable[[int, int | None], object]

_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-\d+/(\d{1,19})")
_TEXT_TYPE = re.compile(r"text/|application/(json|xml|xhtml)")
_MARKUP_OR_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[<{][^\x00-\x08]*")
_SHORT = "Incomplete"


class Transfer:
    def __init__(
        self,
        requester: Requester,
        stored: StoredFile,
        file: BinaryIO,
        on_progress: OnProgress | None,
    ) -> None:
        self._requester = requester
        self._port = requester.port
        self._stored = stored
        self._file = file
        self._on_progress = on_progress
        self._total = stored.size
        self._headers = httpx.Headers()
        """Those of the reply that the file's first bytes came from."""
        self._ends_by_closing = False
        """That reply stated no length, so its end looks the same as a drop."""
        self._version = ""
        """Names the version that we hold the beginning of. Empty if it cannot be resumed."""
        self._starts = 0

    async def run(self) -> None:
        """Each step that adds to the file earns a fresh set of attempts."""
        try:
            while not await self._requester.retrying(self._step, NEVER):
                pass
        except TransportError as error:
            if error.cause != _SHORT:
                raise
            raise self._not_the_file(str(error)) from None
        await self._port.offload(self._check_and_sync)

    async def _step(self) -> bool:
        """Make one request. Returns whether the file is complete."""
        start = self._file.tell() if self._version else 0
        try:
            return await self._fetch(start)
        except TransportError as error:
            done = self._file.tell()
            if not (self._version and done > start):
                raise
            log.info("Resuming %s after %d bytes: %s", self._stored.what, done, error)
            return False

    async def _fetch(self, start: int) -> bool:
        asked = {"Range": f"bytes={start}-", "If-Range": self._version} if start else {}
        channel, reply = await open_link(self._requester, self._stored, asked)
        try:
            if reply.status == 200:
                self._start_over(channel, reply)
            else:
                self._go_on(reply, start)
            # A piece gets no variable, since a proxy's page can quote the link.
            while await self._count(self._file.write(await self._port.read(channel))):
                pass
        finally:
            await self._port.discard(channel)
        self._port.check()
        done, total = self._file.tell(), self._total
        if total is None or done == total:
            return True
        if reply.status == 206 and done > start:  # A host may give less than was asked for.
            return False
        raise TransportError(f"it stopped after {done:,} of {total:,} bytes", cause=_SHORT)

    def _start_over(self, channel: Channel, reply: Reply) -> None:
        headers, listed = reply.headers, self._stored.size
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):  # httpx may pass others on undecoded.
            raise self._not_the_file(f"it is encoded as {encoding[:40]!r}")
        stated = headers.get("content-length", "")
        length = int(stated) if stated.isdecimal() and encoding == "identity" else None
        if listed is not None and length not in (None, listed):
            raise self._not_the_file(f"it has {length:,} bytes, and the service lists {listed:,}")
        self._total = length if listed is None else listed
        self._headers = headers
        self._starts += 1
        # A host that keeps making us start over must not earn fresh attempts for ever.
        self._version = _version(headers) if self._starts < self._requester.retry.attempts else ""
        over_http_1 = channel.response.extensions.get("http_version", b"").startswith(b"HTTP/1")
        self._ends_by_closing = over_http_1 and not (stated or "transfer-encoding" in headers)
        self._file.seek(0)
        self._file.truncate()

    def _go_on(self, reply: Reply, start: int) -> None:
        """Not every host obeys `If-Range`, so the reply must show that it fits what we have."""
        found = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", ""))
        if not (
            found
            and reply.status == 206
            and int(found[1]) == start
            and self._total in (None, int(found[2]))
            and _version(reply.headers) == self._version
        ):
            self._version = ""  # The next attempt starts over.
            raise TransportError("its rest does not fit its beginning", cause=_SHORT)
        self._total = int(found[2])

    async def _count(self, written: int) -> int:
        done, total = self._file.tell(), self._total
        if total is not None and done > total:
            raise self._not_the_file(f"it has more than the expected {total:,} bytes")
        if written and self._on_progress is not None:
            await self._port.notify(self._on_progress, done, total)
        return written

    def _check_and_sync(self) -> None:
        self._file.flush()
        if flaw := self._flaw():
            raise self._not_the_file(flaw)
        os.fsync(self._file.fileno())

    def _flaw(self) -> str | None:
        """What shows that bytes of the right number are not the stored ones."""
        file, stored, size = self._file, self._stored, self._file.tell()
        file.seek(0)
        head = file.read(512)
        served_as = self._headers.get("content-type", "").lower()
        checksum = self._headers.get("content-md5")
        if checksum and "content-encoding" not in self._headers and checksum != _md5(file):
            return "its checksum is not the one that the host gave"
        if stored.size is not None:
            return None
        if head[4:8] == b"ftyp":
            cut = self._ends_by_closing and self._total is None and not _mp4_fills(file, size)
            return f"it stopped after {size:,} bytes, in the middle of the video" if cut else None
        if stored.media_type.startswith("video/"):
            is_text = not head or _TEXT_TYPE.match(served_as) or _MARKUP_OR_JSON.fullmatch(head)
            return f"it is {size:,} bytes of text, not a video" if is_text else None
        if "html" in served_as and "html" not in stored.media_type:
            return "it is a web page"
        return None

    def _not_the_file(self, why: str) -> DownloadError:
        return DownloadError(
            f"What was downloaded is not {self._stored.what}: {why}. Nothing was saved. A proxy or "
            "firewall may have cut the reply or sent its own.",
            status_code=200,
        )


def _version(headers: httpx.Headers) -> str:
    """What tells these bytes from any other version of the file. Empty if nothing does."""
    version: str = headers.get("etag") or headers.get("last-modified", "")
    # A file dated in the very second of the reply can change again under the same date.
    vague = version.startswith("W/") or version == headers.get("date") or not version.isascii()
    return "" if vague or headers.get("content-encoding", "identity") != "identity" else version


def _md5(file: BinaryIO) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    file.seek(0)
    while piece := file.read(1024 * 1024):
        digest.update(piece)
    return base64.b64encode(digest.digest()).decode()


def _mp4_fills(file: BinaryIO, size: int) -> bool:
    """An MP4 file is a row of boxes that each begin with their length, so a cut shows."""
    at = 0
    while at < size:
        file.seek(at)
        box = file.read(16)
        length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        if length < 8:
            return length == 0 and len(box) >= 8  # The last box may leave its length open.
        at += length
    return at == size
