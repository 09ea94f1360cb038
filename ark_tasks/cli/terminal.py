"""Tables, the live view and the progress bar. Every cell is `Text`, so none is read as markup."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Self

from rich import get_console
from rich.console import Group
from rich.live import Live
from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn
from rich.table import Column, Table
from rich.text import Text

from .. import Task
from .output import exit_code_of, inert, one_line, summary_of

_DRAFT_CHARACTERS = 4000
"""Only the end of a message under way fits on the screen."""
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
        grid.add_row(*(cell if isinstance(cell, Text) else _cell(cell) for cell in row))
    return grid


def task_table(tasks: Iterable[Task]) -> Table:
    rows = []
    for task in tasks:
        code = exit_code_of(task)
        state = Text(one_line(task.state), "red") if code else task.state
        rows.append((task.task_id, state, _took(task), code, summary_of(task) or task.tool.name))
    return table(["TASK", "STATE", "TIME", "EXIT", "WHAT"], rows)


def show(grid: Table) -> None:
    get_console().print(grid)


@contextlib.contextmanager
def live_tasks() -> Iterator[Callable[[Task], None]]:
    """Gives what to call with each update. Lines that are printed meanwhile go above the table."""
    tasks: dict[str, Task] = {}
    with Live(
        get_renderable=lambda: task_table([*tasks.values()]) if tasks else Text(),
        redirect_stderr=sys.stderr.isatty(),
    ):
        yield lambda task: tasks.update({task.task_id: task})


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int | None], None]]:
    with Progress(BarColumn(), DownloadColumn(), TransferSpeedColumn()) as progress:
        bar = progress.add_task("", total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)


class TurnView:
    """A turn as it happens. Whole messages stay, above a part that is redrawn."""

    def __init__(self, waiting_for: Callable[[], str]) -> None:
        self._waiting_for = waiting_for
        self._tasks: dict[str, Task] = {}
        self._draft = ""

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._live.stop()
        if self._tasks:
            show(task_table(self._tasks.values()))

    def add(self, item: object) -> None:
        from .. import AgentMessage, PreviewDelta, PreviewStart, TaskUpdate

        if isinstance(item, TaskUpdate):
            self._tasks[item.task.task_id] = item.task
        elif isinstance(item, PreviewDelta):
            self._draft = (self._draft + item.text)[-_DRAFT_CHARACTERS:]
        elif isinstance(item, PreviewStart | AgentMessage):
            self._draft = ""
        # Pieces can be missed, so only the complete message is printed for good.
        if isinstance(item, AgentMessage) and item.text.strip():
            get_console().print(Text(inert(item.text)))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._live.stop()
        yield
        self._start()

    def _start(self) -> None:
        self._live = Live(
            get_renderable=self._render,
            refresh_per_second=10,
            transient=True,
            redirect_stderr=sys.stderr.isatty(),
        )
        self._live.start()

    def _render(self) -> Group:
        console, draft, tasks = get_console(), self._draft, [*self._tasks.values()]
        lines = [*Text(inert(draft)).wrap(console, console.width)] if draft else []
        status = one_line(self._waiting_for())
        return Group(
            *lines[-max(console.height // 2, 1) :],
            *([task_table(tasks)] if tasks else []),
            Text(f"Waiting for {status}" if status else "", "dim"),
        )


def _cell(value: object) -> Text:
    text = one_line(value)
    return Text(text, _COLOURS.get(text, ""))


def _took(task: Task) -> str:
    end = task.finished_at or (None if task.done else datetime.now(UTC))
    if task.started_at is None or end is None:
        return ""
    minutes, seconds = divmod(max(int((end - task.started_at).total_seconds()), 0), 60)
    return f"{minutes}:{seconds:02}"
