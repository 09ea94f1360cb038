"""A download's side of the disk: names that are safe there, and files that appear whole."""

import contextlib
import os
import re
import sys
from pathlib import Path, PurePath
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_OUTPUT_ROOTS = ("/mnt/session/outputs/", "/workspace/outputs/")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_PARTIAL = re.compile(r"\.ark-tasks-[0-9a-f]{16}\.part")


def safe_name(name: str) -> str:
    """One plain, visible file name, on any system."""
    last = re.split(r"[/\\]", name)[-1]
    last = "".join(char if char.isprintable() and char not in '<>:"|?*' else "_" for char in last)
    last = last.encode()[-200:].decode(errors="ignore").rstrip(". ").lstrip() or "output"
    return f"_{last}" if last[0] in ".-" or _RESERVED.match(last) else last


def safe_path(sandbox_path: str | None, name: str) -> PurePath:
    """An output's place below the outputs directory, or else its name. It never points upwards."""
    for root in _OUTPUT_ROOTS:
        if sandbox_path and sandbox_path.startswith(root):
            *folders, name = re.split(r"[/\\]", sandbox_path.removeprefix(root))
            return PurePath(*(safe_name(f) for f in folders if f.strip(". ")), safe_name(name))
    return PurePath(safe_name(name))


def already_there(target: Path) -> FileExistsError:
    return FileExistsError(f"{target} exists. Pass overwrite=True to replace it.")


class PartialFile:
    """A hidden file beside the target, which is removed on closing unless it was published.

    It is locked while open. That is how `remove_abandoned` tells it from a killed download's.
    """

    file: BinaryIO

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        while True:
            self.path = folder / f".ark-tasks-{os.urandom(8).hex()}.part"
            self.file = self.path.open("xb+")
            if sys.platform != "win32":
                with contextlib.suppress(OSError):  # Some network disks have no locks.
                    fcntl.flock(self.file, fcntl.LOCK_EX)
            if self.path.exists():  # Before it was locked, it looked abandoned.
                return
            self.file.close()

    def publish(self, target: Path, *, overwrite: bool) -> None:
        """Give the file its name in one step, so that a kill leaves all of it there or none."""
        if sys.platform == "win32":
            self.file.close()  # Windows cannot rename an open file.
        if not overwrite:
            try:
                return os.link(self.path, target)  # Unlike a rename, it fails if the name is taken.
            except FileExistsError:
                raise already_there(target) from None
            except OSError:  # This disk has no hard links.
                target.touch(exist_ok=False)
        self.path.replace(target)
        return None

    def close(self) -> None:
        try:
            self.file.close()
        finally:
            self.path.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Remove the partial files that killed downloads left in a folder."""
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for name in filter(_PARTIAL.fullmatch, names):
        with contextlib.suppress(OSError):  # It is in use, or someone else's.
            if sys.platform == "win32":
                (folder / name).unlink()  # Windows refuses while the file is open.
            else:
                with (folder / name).open("rb+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    (folder / name).unlink()
