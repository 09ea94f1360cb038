"""Gives each of a session's outputs a place of its own in one folder."""

import unicodedata
from pathlib import PurePath

from ..models.sessions import OutputFile
from .local_files import safe_name, safe_path


def place_of(file: OutputFile) -> PurePath:
    return safe_path(file.description, file.filename or file.id)


def lay_out(files: list[OutputFile]) -> dict[str, PurePath]:
    """A relative path for each file's id. `files` are newest first, as the service lists them.

    Where two would share a path, the one delivered first keeps it, so that a rerun finds its files
    where it left them. The other gets its id in its name. But where the agent wrote one path
    twice, the path holds what it wrote last.
    """
    newest: dict[str, OutputFile] = {}
    for file in reversed(files):
        newest[file.description or file.id] = file
    is_folder: dict[tuple[str, ...], bool] = {}
    places: dict[str, PurePath] = {}
    for file in (*newest.values(), *reversed(files)):
        if file.id not in places:
            places[file.id] = _claim(place_of(file), file.id, is_folder)
    return places


def _claim(wanted: PurePath, file_id: str, is_folder: dict[tuple[str, ...], bool]) -> PurePath:
    """Files share folders, but a file's own path can be neither another file's nor a folder's."""
    place = PurePath()
    for depth, name in enumerate(wanted.parts, 1):
        place /= name
        folder = depth < len(wanted.parts)
        while (key := _as_compared(place)) in is_folder and not (folder and is_folder[key]):
            mark = "folder" if folder else safe_name(file_id)[-48:]
            place = place.with_name(f"{place.stem}.{mark}{place.suffix}")
        is_folder[key] = folder
    return place


def _as_compared(place: PurePath) -> tuple[str, ...]:
    """macOS and Windows ignore case in names, and macOS also how an accent is encoded."""
    return tuple(unicodedata.normalize("NFD", part).casefold() for part in place.parts)
