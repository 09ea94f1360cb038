"""Tables, the live view and the progress bar. Every cell is `Text`, so none is read as markup."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from rich import get_console
from rich.live import Live
from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn
from rich.table import Column, Table
from rich.text import Text

from .. import Task
from .output import exit_code_of, one_line, summary_of

_COLOURS = {
    "succeeded": "green",
    "running": "cyan",
    "failed": "red",
    "error": "red",
    "cancelled": "magenta",
    "unknown": "yellow",
    "refused": "yellow",
    "unconfirmed": "yellow",
}


def table(headers: list[str], rows: Iterable[Iterable[object]]) -> Table:
    """The last column wraps. The others are kept whole, so that an id can be copied."""
    columns = [Column(header, no_wrap=True) for header in headers[:-1]]
    grid = Table(*columns, Column(headers[-1], overflow="fold"), box=None, pad_edge=False)
    for row in rows:
        cells = [one_line(cell) for cell in row]
        grid.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in cells))
    return grid


def task_table(tasks: Iterable[Task]) -> Table:
    rows = [
        (t.task_id, t.state, _took(t), exit_code_of(t), summary_of(t) or t.tool.name) for t in tasks
    ]
    return table(["TASK", "STATE", "TIME", "EXIT", "WHAT"], rows)


def show(grid: Table) -> None:
    get_console().print(grid)


@contextlib.contextmanager
def live_tasks() -> Iterator[Callable[[Task], None]]:
    """Gives what to call with each update. Lines that are printed meanwhile go above the table."""
    tasks: dict[str, Task] = {}
    with Live(get_renderable=lambda: task_table([*tasks.values()]) if tasks else Text()):
        yield lambda task: tasks.update({task.task_id: task})


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int | None], None]]:
    with Progress(BarColumn(), DownloadColumn(), TransferSpeedColumn()) as progress:
        bar = progress.add_task("", total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)


def print_above(text: str) -> None:
    get_console().print(Text(text))


def _took(task: Task) -> str:
    end = task.finished_at or (None if task.done else datetime.now(UTC))
    if task.started_at is None or end is None:
        return ""
    minutes, seconds = divmod(max(int((end - task.started_at).total_seconds()), 0), 60)
    return f"{minutes}:{seconds:02}"
