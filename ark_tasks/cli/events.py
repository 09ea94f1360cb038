"""The command that prints events."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .context import connected
from .inputs import decoded, local_path
from .options import InSession
from .output import gist_of, on_terminal, say, say_json, say_row

if TYPE_CHECKING:
    from .. import Checkpoint, Event


def events(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new events.")] = False,
    checkpoint: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Resume from this file, and keep it up to date."),
    ] = None,
    from_now: Annotated[bool, typer.Option("--from-now", help="Skip the past events.")] = False,
    types: Annotated[
        list[str] | None, typer.Option("--type", help="Only these types. Repeat it, or use commas.")
    ] = None,
    *,
    options: InSession,
) -> None:
    """Print the session's events, oldest first."""
    streaming = follow or from_now or checkpoint is not None
    with connected(options, own_timeout=streaming) as session:
        from .. import StreamNotice

        as_json = options.as_json
        terminal = on_terminal(as_json)
        if not streaming:
            for event in session.list_events(types=types or None):
                _say_event(event, as_json, terminal)
            return
        default: Literal["now", "beginning"] = "now" if from_now else "beginning"
        path = None if checkpoint is None else _place(checkpoint)
        start = _load(path) or default
        with session.stream_events(
            start=start, types=types or None, timeout=options.timeout
        ) as stream:
            if path is not None:
                _save(path, stream.checkpoint)
            for item in stream.with_notices():
                if not isinstance(item, StreamNotice):
                    _say_event(item, as_json, terminal)
                if path is not None:
                    _save(path, stream.checkpoint)
                if not follow and isinstance(item, StreamNotice) and item.kind == "caught_up":
                    break


def _say_event(event: "Event", as_json: bool, terminal: bool) -> None:
    moment = event.processed_at
    if as_json:
        say_json(event.to_dict())
    elif terminal:
        time = f"{moment.astimezone():%H:%M:%S}" if moment else "queued"
        gist = gist_of(event).strip().replace("\n", "\n" + " " * 10)
        say(f"{time:8}  {' '.join(event.type.split())}  {gist}".rstrip())
    else:
        say_row(moment and moment.isoformat(), event.id, event.type, gist_of(event))


def _place(given: str) -> Path:
    path = Path(os.path.realpath(local_path(given)))  # So that a link is not replaced.
    if path.is_dir():
        raise ValueError(f"--checkpoint must be a file, and {path} is a folder.")
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {path.parent} for the checkpoint file.")
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"The checkpoint file cannot be written in the folder {path.parent}.")
    return path


def _load(path: Path | None) -> "Checkpoint | None":
    from .. import Checkpoint, InvalidCheckpointError

    if path is None or not path.exists():
        return None
    try:
        with path.open("rb") as file:  # It reads enough to pass the limit of a token.
            return Checkpoint.parse(decoded(file.read(17 * 2**20), str(path)))
    except InvalidCheckpointError as error:
        raise InvalidCheckpointError(f"{path}: {error} Delete the file to start over.") from None


def _save(path: Path, checkpoint: "Checkpoint") -> None:
    partial = path.with_name(f".{path.name}.part")
    try:
        partial.write_text(f"{checkpoint.token}\n")
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise
