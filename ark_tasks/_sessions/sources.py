"""A local file that is to be uploaded: what is checked beforehand, and how it is read."""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from .._io.clock import Deadline
from .._io.port import Port
from .mount_paths import check_file_name

LocalSource = str | os.PathLike[str] | IO[bytes]

MIB = 2**20


class LocalFile:
    """A path, or a binary file of the caller's, which is read from its start and left open."""

    def __init__(self, source: LocalSource, name: str | None, limit: int, purpose: str) -> None:
        self._source: Path | IO[bytes]
        if isinstance(source, str | os.PathLike):
            self._source = _check_path(source)
            own_name: Any = self._source
        else:
            self._source = _check_file(source)
            own_name = getattr(source, "name", None)
        if name is None and not isinstance(own_name, str | os.PathLike):
            raise ValueError(
                "The file object has no name. Give one as name= to upload_file(), or as "
                "mount_path= to add_file()."
            )
        self.name = check_file_name(Path(own_name).name if name is None else name)
        with self._opened() as file:
            file.seek(0, os.SEEK_END)
            self.size = file.tell()
        if self.size > limit:
            raise ValueError(
                f"{self.name} has {self.size:,} bytes, over the service's limit of "
                f"{limit // MIB} MiB for {purpose}. Nothing was sent."
            )

    @contextlib.contextmanager
    def reading(self, port: Port) -> Iterator["Reader"]:
        with self._opened() as file:
            yield Reader(port, file, self)

    async def digest(self, port: Port, deadline: Deadline) -> str:
        with self.reading(port) as reader:
            while await reader.read():
                port.check(deadline)
            return reader.digest()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        if isinstance(self._source, Path):
            with self._source.open("rb") as file:
                yield file
        else:
            position = self._source.tell()
            try:
                yield self._source
            finally:
                self._source.seek(position)


class Reader:
    """Reads a file off the event loop. The file must have the size that was checked."""

    def __init__(self, port: Port, file: IO[bytes], checked: LocalFile) -> None:
        self._port = port
        self._file = file
        self._checked = checked
        self.rewind()

    def rewind(self) -> None:
        self._file.seek(0)
        self._left = self._checked.size
        self._hash = hashlib.sha256()
        self._block = b""

    async def read(self) -> bytes:
        """The next block, or `b""` at the end."""
        await self._port.offload(self._read_block)
        return self._block

    def digest(self) -> str:
        return self._hash.hexdigest()

    def _read_block(self) -> None:
        block = self._block = self._file.read(MIB)
        self._hash.update(block)
        self._left -= len(block)
        if self._left < 0 or (self._left and not block):
            name = self._checked.name
            raise OSError(f"{name} changed size while it was read, so it was not uploaded.")


def _check_path(given: str | os.PathLike[str]) -> Path:
    if not os.fspath(given).strip():
        raise ValueError("The path of the file is empty.")
    path = Path(given).expanduser()
    if not path.exists() and (trimmed := Path(os.fspath(given).strip()).expanduser()).exists():
        path = trimmed
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        text = "There is no such file to upload"
        if path.name.startswith("file-"):
            text += " (for the id of an upload, pass UploadedFile(id=...))"
        raise FileNotFoundError(errno.ENOENT, text, str(path)) from None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(f"{path} is a folder. Pack it into one file, or add each file.")
    if not stat.S_ISREG(mode):  # Opening a pipe would wait for its writer.
        raise ValueError(f"{path} is a pipe or a device, which has no size. Save it to a file.")
    return path.absolute()


def _check_file(file: IO[bytes]) -> IO[bytes]:
    if isinstance(file, bytes | bytearray):
        raise TypeError("To upload bytes, wrap them in io.BytesIO.")
    if not all(hasattr(file, member) for member in ("read", "readable", "seekable", "closed")):
        raise TypeError(f"A file is a path or a binary file object, not {type(file).__name__}.")
    if file.closed or not file.readable():
        raise ValueError("The file is not open for reading. Open it with 'rb'.")
    if not isinstance(file.read(0), bytes):
        raise TypeError("The file does not give bytes when read. Open it with open(path, 'rb').")
    if not file.seekable():
        raise ValueError("The file cannot seek, so its size is not known. Save it to a file first.")
    return file
