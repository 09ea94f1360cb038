"""The commands about tasks and their results."""

import contextlib
from typing import Annotated

import typer

from .context import NOT_SUCCEEDED, SERVICE, TIMEOUT, connected
from .inputs import read_ids
from .options import InSession
from .output import fault_of, on_terminal, say, say_json, say_row, say_task, task_json, tell

Ids = Annotated[
    list[str] | None,
    typer.Argument(metavar="[ID]...", help="Task ids. '-' reads them from standard input."),
]


def list_tasks(
    state: Annotated[
        list[str] | None, typer.Option(help="Only these states. Repeat it, or use commas.")
    ] = None,
    *,
    options: InSession,
) -> None:
    """List the session's tasks, newest first."""
    with connected(options) as session:
        tasks = session.list_tasks(state=state or None)
        if not on_terminal(options.as_json):
            for task in tasks:
                say_task(task, options.as_json)
        elif found := list(tasks):
            from . import terminal

            terminal.show(terminal.task_table(found))
        else:
            tell("No tasks.")


def get(
    task_id: Annotated[
        str, typer.Argument(metavar="ID", help="'-' reads ids from standard input.")
    ],
    *,
    options: InSession,
) -> None:
    """Show a task and the text of its result."""
    with connected(options) as session:
        for task in map(session.get_task, read_ids([task_id], "task")):
            if on_terminal(options.as_json):
                from . import terminal

                terminal.show(terminal.task_table([task]))
            else:
                say_task(task, options.as_json)
            if not options.as_json and task.result and task.result.text:
                say(task.result.text)


def wait(
    ids: Ids = None,
    *,
    options: InSession,
) -> None:
    """Wait for tasks, or for all that are unfinished. Exit with 1 if any fails."""
    with connected(options, own_timeout=True) as session, contextlib.ExitStack() as view:
        wanted, update = read_ids(ids, "task") if ids else None, None
        if on_terminal(options.as_json):
            from . import terminal

            update = view.enter_context(terminal.live_tasks())
        faults = []
        for task in session.as_completed(wanted, timeout=options.timeout, on_update=update):
            faults.append(fault_of(task))
            if update is None:
                say_task(task, options.as_json)
        if not faults:
            tell("No tasks to wait for.")
    for fault in filter(None, faults):
        tell(fault)
    raise typer.Exit(NOT_SUCCEEDED if any(faults) else 0)


def cancel(
    ids: Ids = None,
    everything: Annotated[bool, typer.Option("--all", help="Every unfinished task.")] = False,
    *,
    options: InSession,
) -> None:
    """Cancel tasks and report what happened. Exit with 1 if one runs on."""
    with connected(options, own_timeout=True) as session:
        if bool(ids) == everything:
            raise ValueError("Give task ids or --all, but not both.")
        results = session.cancel_all(
            read_ids(ids, "task") if ids else None, timeout=options.timeout
        )
        rows = [(r.task_id, r.outcome, r.state, r.error or r.message) for r in results]
        if not results:
            tell("No tasks to cancel.")
        elif on_terminal(options.as_json):
            from . import terminal

            terminal.show(terminal.table(["TASK", "OUTCOME", "STATE", "WHY"], rows))
        elif options.as_json:
            for r in results:
                task, error = r.task and task_json(r.task), r.error and str(r.error)
                say_json(vars(r) | {"task": task, "error": error})
        else:
            for row in rows:
                say_row(*row)
    codes = {"error": SERVICE, "unconfirmed": TIMEOUT, "refused": NOT_SUCCEEDED}
    raise typer.Exit(max((codes.get(result.outcome, 0) for result in results), default=0))
