"""Adding files to a session, each once.

A mount cannot be removed or replaced, and the service may give it a new file id. So a file is known
by its path and its content: the same content at a path is the same file, whoever mounted it.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

from .._api.arguments import check_id
from .._api.failures import explain
from .._api.paging import Walk, check_envelope
from .._api.requester import encode_body, parse
from .._api.retry import is_unclear
from .._api.session import SessionRef
from .._io.clock import Deadline
from ..errors import (
    ArkTasksError,
    BadRequestError,
    ClientClosedError,
    ConflictError,
    MountError,
)
from ..models.base import Model, Page
from ..models.sessions import MountedFile, UploadedFile
from .calls import poll
from .contents import stored_digest, stored_record
from .mount_paths import MAX_MOUNTS, UPLOADS, check_file_name, check_mount_path
from .sources import MIB, LocalFile, LocalSource
from .uploading import Upload, explaining_timeout, get_file, noted_digest, until_usable

Source = LocalSource | UploadedFile

MAX_MOUNTED = 100 * MIB
_SEARCH = 10.0
"""How long to look for a mount after an unclear reply."""


class _Resource(Model):
    type: str
    id: str = ""
    file_id: str | None = None
    mount_path: str | None = None


class _ResourceList(Model):
    data: list[_Resource] | None = None
    has_more: bool | None = None
    next_page: str | None = None


async def add_file(
    session: SessionRef, source: Source, mount_path: str | None, timeout: float | None
) -> MountedFile:
    deadline = session.requester.deadline(timeout, f"a file to be added to {session.id}")
    batch = FileBatch(session, [source], mount_path)
    with explaining_timeout(deadline, lambda: f"{batch.state}. Adding it again is safe"):
        return (await batch.add(deadline))[0]


class FileBatch:
    """Files to add to a session. Making one checks them all, and makes no request."""

    def __init__(
        self, session: SessionRef, sources: Iterable[Source] | Source, mount_path: str | None = None
    ) -> None:
        self._session = session
        self._files = [_Addition(session, source, mount_path) for source in _as_list(sources)]
        if len(self._files) > MAX_MOUNTS:
            raise ValueError(
                f"{len(self._files)} files are too many. A session takes {MAX_MOUNTS}."
            )
        self._added: list[MountedFile] = []

    @property
    def state(self) -> str:
        """How far `add` got, as a clause for an error's message."""
        left = self._files[len(self._added) :]
        return left[0].state if left else "the files had been added"

    async def add(self, deadline: Deadline) -> list[MountedFile]:
        """One `MountedFile` for each source, in order. Raises `Expired` at the deadline."""
        self._added = []
        mounts = _Mounts(self._session, deadline)
        if self._files:
            await mounts.read()
        for file in self._files:
            self._added.append(await file.add(mounts, deadline))
        return self._added


def _as_list(given: Any) -> list[Source]:
    # These can be iterated, but not to any purpose.
    is_one = isinstance(given, str | bytes | UploadedFile) or hasattr(given, "read")
    return [given] if is_one or not isinstance(given, Iterable) else list(given)


class _Mounts:
    """The files of a session, by their paths below `UPLOADS`."""

    def __init__(self, session: SessionRef, deadline: Deadline) -> None:
        self._session = session
        self._deadline = deadline
        self._path = f"{session.path}/resources"
        self.files: dict[str, MountedFile] = {}

    async def read(self) -> None:
        self.files = {}
        for resource in await Walk(self._page).rest():
            if resource.type == "file" and resource.file_id and resource.mount_path:
                self._keep(MountedFile.model_validate(resource.model_dump()))

    def clash(self, path: str) -> str | None:
        """A file that is where `path` needs a folder, or in a folder where it needs a file."""
        nested = (p for p in self.files if p.startswith(f"{path}/") or path.startswith(f"{p}/"))
        return next(nested, None)

    async def mount(self, file_id: str, path: str) -> MountedFile:
        body = encode_body({"type": "file", "file_id": file_id, "mount_path": path})
        reply = await self._session.requester.call("POST", self._path, self._deadline, body=body)
        return self._keep(parse(MountedFile.model_validate_json, reply, f"POST {self._path}"))

    async def find(self, path: str, seconds: float) -> MountedFile | None:
        async def look() -> MountedFile | None:
            await self.read()
            return self.files.get(path)

        return await poll(self._session.requester, look, self._deadline, seconds)

    def _keep(self, file: MountedFile) -> MountedFile:
        self.files[file.mount_path.removeprefix(UPLOADS).removeprefix("/")] = file
        return file

    async def _page(self, token: str | None) -> Page[_Resource, str]:
        requester, params = self._session.requester, {"after": token}
        reply = await requester.call("GET", self._path, self._deadline, params=params)
        page = parse(_ResourceList.model_validate_json, reply, f"GET {self._path}")
        check_envelope(page, "data", f"GET {self._path}")
        return Page(page.data or [], None if page.has_more is False else page.next_page or None)


class _Addition:
    """One file on its way into a session."""

    def __init__(self, session: SessionRef, source: Source, mount_path: str | None) -> None:
        self._session = session
        self._requester = session.requester
        self._path = None if mount_path is None else check_mount_path(mount_path)
        self._file: LocalFile | UploadedFile
        if isinstance(source, UploadedFile):
            self._file = self._checked(source)
        else:
            name = self._path and self._path.rpartition("/")[2]
            self._file = LocalFile(source, name, MAX_MOUNTED, "a file added to a session")
        self._upload: Upload | None = None
        self._digest: str | None = None
        self._asked = False

    @property
    def state(self) -> str:
        if self._asked:
            return f"it was not known whether {self._name} had been mounted"
        return self._upload.state if self._upload else f"{self._name} had not been mounted"

    @property
    def _name(self) -> str:
        file = self._file
        return file.name if isinstance(file, LocalFile) else file.filename or file.id

    async def add(self, mounts: _Mounts, deadline: Deadline) -> MountedFile:
        if isinstance(self._file, UploadedFile):
            file = self._file
            if not file.filename:  # The caller had only its id.
                file = await get_file(self._requester, file.id, deadline)
            self._file = self._checked(await until_usable(self._requester, file, deadline))
        name = self._path or self._name
        while True:
            path = await self._choose_path(name, mounts, deadline)
            if found := mounts.files.get(path):
                return found
            if len(mounts.files) >= MAX_MOUNTS:
                raise MountError(
                    f"{self._name} was not added: session {self._session.id} has {MAX_MOUNTS} "
                    "files, which is the service's limit. Create another session."
                )
            if isinstance(self._file, LocalFile):
                self._upload = Upload(self._requester, self._file)
                self._file, self._upload = await self._upload.run(deadline), None
                self._digest = None  # What counts now is the content that was sent.
                await mounts.read()  # An upload takes long enough for another to take the path.
            elif mounted := await self._mount(self._file, path, mounts, deadline):
                return mounted

    async def _choose_path(self, path: str, mounts: _Mounts, deadline: Deadline) -> str:
        """A path that is free, or that already has this file."""
        other = mounts.files.get(path)
        same = other and await self._is_same(other, deadline)
        clash = path if other else mounts.clash(path)
        if same or clash is None:
            return path
        if self._path is None:
            # The folder is named after the content, so whatever is in it is this file.
            return f"{(await self._own_digest(deadline))[:12]}/{path}"
        known = other is None or same is False
        which = "another file" if known else "a file whose content the service does not show"
        raise MountError(
            f"{self._name} was not added: {UPLOADS}{clash} is {which}, and a mount cannot be "
            "replaced. Pass another mount_path, or none.",
            mount_path=UPLOADS + path,
        )

    async def _mount(
        self, file: UploadedFile, path: str, mounts: _Mounts, deadline: Deadline
    ) -> MountedFile | None:
        """`None` if another file took the path just now."""
        self._asked = True
        try:
            return await mounts.mount(file.id, path)
        except ArkTasksError as error:
            fault, unclear = error, is_unclear(error)
        if not (unclear or isinstance(fault, BadRequestError | ConflictError)):
            raise fault
        try:
            found = await mounts.find(path, _SEARCH if unclear else 0)
        except ClientClosedError:
            raise
        except ArkTasksError:
            found = None
        if found is None:
            more = f"{self._name} was not seen at {UPLOADS}{path}. Adding it again is safe."
            raise explain(fault, more) if unclear else fault
        self._asked = False
        return found if unclear and await self._is_same(found, deadline) is not False else None

    async def _is_same(self, mounted: MountedFile, deadline: Deadline) -> bool | None:
        """`None` if the service does not let us tell."""
        file = self._file
        if isinstance(file, UploadedFile) and file.id == mounted.file_id:
            return True
        if (other := await stored_record(self._requester, mounted.file_id, deadline)) is None:
            return None
        sizes = {other.bytes, file.size if isinstance(file, LocalFile) else file.bytes}
        if len(sizes - {None}) > 1:
            return False
        digest = await stored_digest(self._requester, other, deadline)
        return None if digest is None else digest == await self._own_digest(deadline)

    async def _own_digest(self, deadline: Deadline) -> str:
        if self._digest is None:
            if isinstance(file := self._file, LocalFile):
                self._digest = await file.digest(self._session.port, deadline)
            else:
                found = noted_digest(file)
                if not found and (fresh := await stored_record(self._requester, file.id, deadline)):
                    found = await stored_digest(self._requester, fresh, deadline)
                # An upload never changes, so its id can stand in for content that is hidden.
                self._digest = found or hashlib.sha256(file.id.encode()).hexdigest()
        return self._digest

    def _checked(self, file: UploadedFile) -> UploadedFile:
        if (file.bytes or 0) > MAX_MOUNTED:
            raise ValueError(
                f"{file.filename} has {file.bytes:,} bytes, over the service's limit of 100 MiB "
                "for a file added to a session. Try it in create_session(resources=...)."
            )
        name = check_file_name(file.filename) if file.filename and not self._path else file.filename
        return file.model_copy(update={"id": check_id("file", file.id), "filename": name})
