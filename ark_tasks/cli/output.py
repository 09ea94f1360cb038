"""Writes lines for a pipe or a terminal. Text from the agent is never more than text."""

import json
import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .. import Event, Task

# Control characters but tab and newline, line separators, and marks that reorder what is shown.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """The escapes are valid in JSON too."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def one_line(value: object) -> str:
    return "" if value is None else " ".join(inert(str(value)).split())


def say(text: str) -> None:
    print(inert(text), flush=True)


def say_row(*cells: object) -> None:
    print("\t".join(map(one_line, cells)), flush=True)


def say_json(value: object) -> None:
    say(json.dumps(value, ensure_ascii=False))


def tell(text: str) -> None:
    """For a person, on standard error."""
    print(inert(text), file=sys.stderr, flush=True)


def on_terminal(as_json: bool) -> bool:
    return not as_json and sys.stdout.isatty()


def task_json(task: "Task") -> dict[str, object]:
    return task.model_dump(mode="json", exclude_unset=True)


def exit_code_of(task: "Task") -> int | None:
    return task.result.meta_info.exit_code if task.result else None


def fault_of(task: "Task") -> str | None:
    """The service may call a task `succeeded` although its command failed."""
    if code := exit_code_of(task):
        return f"The command of task {one_line(task.task_id)} exited with {code}."
    if task.done and not task.succeeded:
        return f"Task {one_line(task.task_id)} ended as {task.state}."
    return None


def summary_of(task: "Task") -> str | None:
    return task.error_message or task.summary or task.tool.description


def say_task(task: "Task", as_json: bool) -> None:
    if as_json:
        say_json(task_json(task))
    else:
        say_row(task.task_id, task.state, task.tool.name, exit_code_of(task), summary_of(task))


def gist_of(event: "Event") -> str:
    """What there is to say of an event besides its type."""
    from .. import SessionErrorEvent, SessionIdle

    if isinstance(event, SessionErrorEvent):
        return f"{event.error.type}: {event.error.message}"
    if isinstance(event, SessionIdle) and event.stop_reason:
        return " ".join([event.stop_reason.type, *event.stop_reason.event_ids])
    return str(getattr(event, "text", "") or getattr(event, "name", ""))
