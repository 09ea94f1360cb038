"""The commands that move files in and out."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from .context import client_for, connected, session_of
from .inputs import local_path, read_ids
from .options import InSession, Overwrite
from .output import on_terminal, say, say_json, say_row


def upload(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Local files.")],
    mount: Annotated[
        bool, typer.Option("--mount", help="Add them to the session. --session implies it.")
    ] = False,
    *,
    options: InSession,
) -> None:
    """Store files and print their ids. Pass those to --file-id, or use --mount."""
    with client_for(options) as client:
        session = session_of(client, options) if mount or options.session_id is not None else None
        files = [Path(local_path(path)) for path in paths]
        for file in files:  # So that a slip in the last one does not follow a long upload.
            if not file.is_file():
                raise ValueError(f"{file} is not a file.")
        for file in files:
            if session is not None:
                mounted = session.add_file(file)
                row = {"id": mounted.file_id, "mount_path": mounted.mount_path}
            else:
                with _progress(options) as progress:
                    stored = client.upload_file(file, on_progress=progress)
                row = {"id": stored.id, "filename": stored.filename}
            if options.as_json:
                say_json(row)
            else:
                say_row(*row.values())


def outputs(
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="Give the first file this long to be listed.")
    ] = 0,
    *,
    options: InSession,
) -> None:
    """List the files that the agent delivered."""
    with connected(options) as session:
        files = session.list_outputs(wait)
        rows = [(file.id, file.bytes, file.filename) for file in files]
        if on_terminal(options.as_json):
            from . import terminal

            terminal.show(terminal.table(["FILE", "BYTES", "NAME"], rows))
        elif options.as_json:
            for file in files:
                say_json(file.model_dump(mode="json", exclude={"download_url"}))
        else:
            for row in rows:
                say_row(*row)


def download(
    name: Annotated[
        str,
        typer.Argument(metavar="ID", help="A task's or a file's id. '-' reads standard input."),
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="A file or a folder.")] = ".",
    overwrite: Overwrite = False,
    *,
    options: InSession,
) -> None:
    """Save a task's video or a delivered file, and print its path."""
    with connected(options) as session:
        names, output = read_ids([name], "task", "file"), local_path(output)
        if len(names) > 1 and not (Path(output).is_dir() or output.endswith("/")):
            raise ValueError("For several downloads, --output must be a folder.")
        for each in names:
            save = session.download_output if each.startswith("file") else session.download_video
            with _progress(options) as progress:
                path = save(each, output, overwrite=overwrite, on_progress=progress)
            if options.as_json:
                say_json({"id": each, "path": str(path), "bytes": path.stat().st_size})
            else:
                say(str(path))


def _progress(
    options: InSession,
) -> contextlib.AbstractContextManager[Callable[[int, int | None], None] | None]:
    if not on_terminal(options.as_json):
        return contextlib.nullcontext()
    from . import terminal

    return terminal.progress_bar()
