"""The commands about tasks and their results."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from .context import (
    NOT_SUCCEEDED,
    SERVICE,
    TIMEOUT,
    AsJson,
    BaseUrl,
    SessionId,
    Timeout,
    connected,
    read_ids,
)
from .output import on_terminal, say, say_json, say_row, say_task, task_json, tell

Ids = Annotated[
    list[str] | None,
    typer.Argument(metavar="[ID]...", help="Task ids. '-' reads them from standard input."),
]


def list_tasks(
    state: Annotated[
        list[str] | None, typer.Option(help="Only these states. Repeat it, or use commas.")
    ] = None,
    session_id: SessionId = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """List the session's tasks, newest first."""
    with connected(session_id, base_url, timeout) as session:
        tasks = session.list_tasks(state=state or None)
        if not on_terminal(as_json):
            for task in tasks:
                say_task(task, as_json)
        elif found := list(tasks):
            from . import terminal

            terminal.show(terminal.task_table(found))
        else:
            tell("No tasks.")


def get(
    task_id: Annotated[
        str, typer.Argument(metavar="ID", help="'-' reads ids from standard input.")
    ],
    session_id: SessionId = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """Show a task and the text of its result."""
    with connected(session_id, base_url, timeout) as session:
        for task in map(session.get_task, read_ids([task_id])):
            if on_terminal(as_json):
                from . import terminal

                terminal.show(terminal.task_table([task]))
            else:
                say_task(task, as_json)
            if not as_json and task.result and task.result.text:
                say(task.result.text)


def wait(
    ids: Ids = None,
    session_id: SessionId = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """Wait for tasks, or for all that are unfinished. Exit with 1 unless all succeed."""
    with connected(session_id, base_url) as session, contextlib.ExitStack() as view:
        wanted, update = read_ids(ids) if ids else None, None
        if on_terminal(as_json):
            from . import terminal

            update = view.enter_context(terminal.live_tasks())
        succeeded = []
        for task in session.as_completed(wanted, timeout=timeout, on_update=update):
            succeeded.append(task.succeeded)
            if update is None:
                say_task(task, as_json)
        if not succeeded:
            tell("No tasks to wait for.")
    raise typer.Exit(0 if all(succeeded) else NOT_SUCCEEDED)


def cancel(
    ids: Ids = None,
    everything: Annotated[bool, typer.Option("--all", help="Every unfinished task.")] = False,
    session_id: SessionId = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """Cancel tasks and report what happened. Exit with 1 if one runs on."""
    with connected(session_id, base_url) as session:
        if bool(ids) == everything:
            raise ValueError("Give task ids or --all, but not both.")
        results = session.cancel_all(read_ids(ids) if ids else None, timeout=timeout)
        rows = [(r.task_id, r.outcome, r.state, r.error or r.message) for r in results]
        if not results:
            tell("No tasks to cancel.")
        elif on_terminal(as_json):
            from . import terminal

            terminal.show(terminal.table(["TASK", "OUTCOME", "STATE", "WHY"], rows))
        elif as_json:
            for r in results:
                task, error = r.task and task_json(r.task), r.error and str(r.error)
                say_json(vars(r) | {"task": task, "error": error})
        else:
            for row in rows:
                say_row(*row)
    codes = {"error": SERVICE, "unconfirmed": TIMEOUT, "refused": NOT_SUCCEEDED}
    raise typer.Exit(max((codes.get(result.outcome, 0) for result in results), default=0))


def outputs(
    session_id: SessionId = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """List the files that the agent delivered."""
    with connected(session_id, base_url, timeout) as session:
        files = session.list_outputs()
        rows = [(file.id, file.bytes, file.filename) for file in files]
        if on_terminal(as_json):
            from . import terminal

            terminal.show(terminal.table(["FILE", "BYTES", "NAME"], rows))
        elif as_json:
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
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file.")] = False,
    session_id: SessionId = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """Save a task's video or a delivered file, and print its path."""
    with connected(session_id, base_url, timeout) as session:
        names = read_ids([name])
        if len(names) > 1 and not (Path(output).is_dir() or output.endswith("/")):
            raise ValueError("For several downloads, --output must be a folder.")
        for each in names:
            save = (
                session.download_output
                if each.strip().startswith("file")
                else session.download_video
            )
            with contextlib.ExitStack() as view:
                progress = None
                if on_terminal(as_json):
                    from . import terminal

                    progress = view.enter_context(terminal.progress_bar())
                path = save(each, output, overwrite=overwrite, on_progress=progress)
            if as_json:
                say_json({"id": each, "path": str(path), "bytes": path.stat().st_size})
            else:
                say(str(path))
