"""Saves one stored file where the caller asked: whole or not at all."""

import contextlib
import os
from pathlib import Path, PurePath

from .._api.arguments import check_callback
from .._api.requester import Requester
from ..errors import DownloadError
from .links import StoredFile
from .local_files import PartialFile, already_there, remove_abandoned
from .transfer import OnProgress, Transfer


class Download:
    """One call's download, to a file or into a folder."""

    def __init__(
        self,
        requester: Requester,
        path: str | os.PathLike[str],
        overwrite: bool,
        on_progress: OnProgress | None,
    ) -> None:
        check_callback("on_progress", on_progress)
        self._requester = requester
        self._target = Path(path).expanduser()
        self._in_folder = self._target.is_dir() or os.fspath(path).endswith(("/", os.sep))
        self._overwrite = overwrite
        self._on_progress = on_progress
        if not self._in_folder:
            self._check_free()

    def choose_place(self, place: PurePath) -> None:
        """Where the file goes if the path is a folder."""
        if self._in_folder:
            self._target = below(self._target, place)
            self._check_free()

    async def save(self, stored: StoredFile) -> Path:
        remove_abandoned(self._target.parent)
        with contextlib.closing(PartialFile(self._target.parent)) as partial:
            await Transfer(self._requester, stored, partial.file, self._on_progress).run()
            partial.publish(self._target, overwrite=self._overwrite)
        return self._target

    def _check_free(self) -> None:
        if not self._overwrite and os.path.lexists(self._target):
            raise already_there(self._target)


def below(folder: Path, place: PurePath) -> Path:
    """The path of a place that the service named, if a file can go there within the folder."""
    target = folder / place
    if not Path(os.path.realpath(target.parent)).is_relative_to(os.path.realpath(folder)):
        raise DownloadError(f"{target} was not saved: a symbolic link leads it out of {folder}.")
    if target.is_dir() and not target.is_symlink():
        raise FileExistsError(f"{target} is a folder, so no file can be saved under that name.")
    for parent in (folder / part for part in place.parents):
        if os.path.lexists(parent) and not parent.is_dir():
            raise FileExistsError(f"{parent} is not a folder, so {target} cannot be saved.")
    return target
