"""Finds out what a stored file holds, as far as the service lets us."""

import hashlib

from .._api.requester import Requester
from .._io.clock import Deadline
from .._tasks.links import StoredFile, open_link
from ..errors import DownloadError, NotFoundError, PermissionDeniedError, TransportError
from ..models.sessions import UploadedFile
from .uploading import get_file, noted_digest


async def stored_record(
    requester: Requester, file_id: str, deadline: Deadline
) -> UploadedFile | None:
    """Whether a session's copy of a file can be read by its id is not documented."""
    try:
        return await get_file(requester, file_id, deadline)
    except (NotFoundError, PermissionDeniedError):
        return None


async def stored_digest(requester: Requester, file: UploadedFile, deadline: Deadline) -> str | None:
    """Its SHA-256: from its description if that has it, and otherwise by downloading it."""
    if (digest := noted_digest(file)) or not file.download_url:
        return digest
    stored = StoredFile(f"file {file.id}", file.download_url, "", file.bytes)
    try:
        return await requester.retrying(lambda: _hash(requester, stored, deadline), deadline)
    except DownloadError as error:
        if error.expired:
            return None
        raise


async def _hash(requester: Requester, stored: StoredFile, deadline: Deadline) -> str:
    port, digest, size = requester.port, hashlib.sha256(), 0
    channel, _ = await open_link(requester, stored, {}, deadline)

    async def take() -> int:
        """A proxy's page can quote the link, so no piece stays in a frame that may raise."""
        digest.update(piece := await port.read(channel))
        return len(piece)

    try:
        while count := await take():
            size += count
            port.check(deadline)
    finally:
        await port.discard(channel)
    if stored.size not in (None, size):
        text = f"The download of {stored.what} gave {size:,} of its {stored.size:,} bytes."
        raise TransportError(text, cause="Incomplete")
    return digest.hexdigest()
