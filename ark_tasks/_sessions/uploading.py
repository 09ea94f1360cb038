"""Uploading a file, piece by piece, and waiting until the service can use it."""

import contextlib
import mimetypes
import os
import re
from collections.abc import Callable, Iterator

from .._api.arguments import check_callback, check_id, segment
from .._api.failures import explain
from .._api.requester import Requester, parse
from .._api.retry import is_unclear
from .._api.tracing import Span
from .._io.clock import Deadline, Expired
from .._io.port import Port
from ..errors import (
    ArkTasksError,
    AuthenticationError,
    TransportError,
    UploadError,
    WaitTimeoutError,
)
from ..models.base import Model
from ..models.sessions import UploadedFile
from .calls import poll
from .sources import MIB, LocalFile, LocalSource, Reader

OnProgress = Callable[[int, int], object]

MAX_UPLOAD = 512 * MIB
_PIECE = 64 * 1024
"""Each piece gets the client's `timeout`, so by default any link of over 2 KB/s will do."""
_PROCESSING = 600.0
"""How long a call with no deadline waits for the service's processing, as the vendor's SDK does."""
_READY = ("active", "processed", "uploaded")


class _FileList(Model):
    data: list[UploadedFile] | None = None


async def upload_file(
    requester: Requester,
    source: LocalSource,
    name: str | None,
    timeout: float | None,
    on_progress: OnProgress | None,
) -> UploadedFile:
    check_callback("on_progress", on_progress)
    deadline = requester.deadline(timeout, "an upload")
    upload = Upload(requester, LocalFile(source, name, MAX_UPLOAD, "an upload"), on_progress)
    with explaining_timeout(deadline, lambda: upload.state):
        return await upload.run(deadline)


@contextlib.contextmanager
def explaining_timeout(deadline: Deadline, state: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except Expired:
        raise WaitTimeoutError(f"After {deadline.timeout:g} s, {state()}.") from None


async def get_file(requester: Requester, file_id: str, deadline: Deadline) -> UploadedFile:
    path = f"/files/{segment(check_id('file', file_id))}"
    return await requester.get(UploadedFile, path, deadline)


def noted_digest(file: UploadedFile) -> str | None:
    """The SHA-256 of a file that this library uploaded. The service gives no checksum."""
    found = re.match(r"sha256:([0-9a-f]{64}) ", file.description or "")
    return found[1] if found else None


async def until_usable(
    requester: Requester, file: UploadedFile, deadline: Deadline
) -> UploadedFile:
    async def look() -> UploadedFile | None:
        fresh = await get_file(requester, file.id, deadline)
        return fresh if fresh.status in (*_READY, "failed") else None

    if file.status not in (*_READY, "failed"):
        seconds = _PROCESSING if deadline.endless else deadline.timeout
        file = await poll(requester, look, deadline, seconds) or file
    if file.status in _READY:
        return file
    if file.status == "failed":
        error = file.error or {}
        why = f"could not process it: {error.get('message') or error.get('code') or 'no reason'}"
    else:
        requester.port.check(deadline)
        why = f"was still processing it after {_PROCESSING:g} s"
    text = f"{file.filename} was uploaded as {file.id}, but the service {why.rstrip('.')}."
    raise UploadError(text, file_id=file.id)


class Upload:
    def __init__(
        self, requester: Requester, file: LocalFile, on_progress: OnProgress | None = None
    ) -> None:
        self._requester = requester
        self._file = file
        self._on_progress = on_progress
        self._token = os.urandom(16).hex()
        self._form: _Form | None = None
        self._stored: UploadedFile | None = None

    @property
    def state(self) -> str:
        """How far it got, for an error's message."""
        name, size = self._file.name, self._file.size
        if self._stored is not None:
            return f"{name} was uploaded as {self._stored.id}, but was still being processed"
        sent = self._form.sent if self._form else 0
        if self._form and self._form.is_complete:
            return f"all of {name} had been sent, but the service had not answered"
        return f"{name} was not uploaded: {sent:,} of its {size:,} bytes had been sent"

    async def run(self, deadline: Deadline) -> UploadedFile:
        requester = self._requester
        with Span("upload", {"ark_tasks.file.size": self._file.size}) as span:
            self._stored = await requester.retrying(lambda: self._attempt(deadline), deadline)
            span.note({"ark_tasks.file.id": self._stored.id})
            return await until_usable(requester, self._stored, deadline)

    async def _attempt(self, deadline: Deadline) -> UploadedFile:
        """A second copy would only take up storage until it expires, so one look is enough."""
        requester = self._requester
        with self._file.reading(requester.port) as reader:
            form = _Form(requester.port, self._file, reader, self._token, self._on_progress)
            self._form = form
            try:
                reply = await requester.upload("/files", form, deadline)
                return parse(UploadedFile.model_validate_json, reply, "POST /files")
            except ArkTasksError as error:
                if form.is_complete and is_unclear(error) and (found := await self._find(deadline)):
                    return found
                if form.has_begun and not form.is_complete and _is_hang_up(error):
                    # A service that refuses early hangs up, and the failed write loses its reply.
                    await self._find(deadline)  # Raises if the key is the cause.
                    explain(error, "The service or a proxy may have refused it, as for a quota.")
                raise

    async def _find(self, deadline: Deadline) -> UploadedFile | None:
        try:
            params = {"purpose": "agent"}
            reply = await self._requester.call("GET", "/files", deadline, params=params)
            newest = parse(_FileList.model_validate_json, reply, "GET /files").data or ()
        except AuthenticationError:
            raise
        except ArkTasksError:
            return None
        return next((file for file in newest if self._token in (file.description or "")), None)


def _is_hang_up(error: ArkTasksError) -> bool:
    return isinstance(error, TransportError) and "Timeout" not in error.cause


class _Form:
    """The multipart body of one attempt. httpx's own would read the disk on the event loop."""

    def __init__(
        self,
        port: Port,
        file: LocalFile,
        reader: Reader,
        token: str,
        on_progress: OnProgress | None,
    ) -> None:
        self._port = port
        self._total = file.size
        self._reader = reader
        self._token = token
        self._on_progress = on_progress
        self._boundary = os.urandom(16).hex()
        name = file.name.replace('"', "%22")  # As browsers do. A name has no line break.
        kind = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
        self._head = (
            f"{self._field('purpose')}\r\n\r\nagent\r\n"
            f'{self._field("file")}; filename="{name}"\r\nContent-Type: {kind}\r\n\r\n'
        ).encode()
        self.content_type = f"multipart/form-data; boundary={self._boundary}"
        self.size = len(self._head) + file.size + len(self._tail())
        self.rewind()

    def rewind(self) -> None:
        self._reader.rewind()
        self._block = memoryview(b"")
        self.has_begun = self.is_complete = False
        self._given = self.sent = 0

    async def read(self) -> bytes:
        if not self.has_begun:
            self.has_begun = True
            return self._head
        if self.is_complete:
            return b""
        if self._on_progress is not None and (self._given or not self._total):
            await self._port.notify(self._on_progress, self._given, self._total)
        self.sent = self._given  # A piece has left once the next is asked for.
        block = self._block or memoryview(await self._reader.read())
        if not block:
            self.is_complete = True
            return self._tail()
        piece, self._block = bytes(block[:_PIECE]), block[_PIECE:]
        self._given += len(piece)
        return piece

    def _field(self, name: str) -> str:
        return f'--{self._boundary}\r\nContent-Disposition: form-data; name="{name}"'

    def _tail(self) -> bytes:
        """The description comes last, so that the file is read only once."""
        note = f"sha256:{self._reader.digest()} upload:{self._token}"
        field = self._field("description")
        return f"\r\n{field}\r\n\r\n{note}\r\n--{self._boundary}--\r\n".encode()
