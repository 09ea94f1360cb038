"""How a turn went."""

from dataclasses import dataclass
from enum import StrEnum

from .events import ErrorDetail, Usage
from .tasks import Task, TaskState


class TurnOutcome(StrEnum):
    """How a turn ended. Only `end_turn` is the normal way."""

    END_TURN = "end_turn"
    REQUIRES_ACTION = "requires_action"
    """Tool calls await an answer. Give it, then call `follow_turn`."""
    RETRIES_EXHAUSTED = "retries_exhausted"
    """The turn failed. The session still takes input."""
    INTERRUPTED = "interrupted"
    TERMINATED = "terminated"
    """The session was terminated or deleted, or it failed."""
    UNKNOWN = "unknown"
    """The session stopped for a reason that we do not know, or gave none."""


@dataclass(frozen=True)
class Turn:
    """One message, and all that the agent did about it."""

    outcome: TurnOutcome
    message_id: str
    text: str
    """The last non-blank message of the main thread after the last tool call, or `""`."""
    tasks: list[Task]
    """The tasks that appeared during the turn, oldest first. Ended ones have their results."""
    usage: Usage
    """The sum over this turn's model requests."""
    pending_event_ids: list[str]
    """The tool calls that await an answer."""
    shared: bool
    """Someone else's message joined the turn, so `text` may answer that too."""
    error: ErrorDetail | None
    """The last error reported in a turn that did not end normally."""


@dataclass(frozen=True)
class TaskUpdate:
    """A task of the turn appeared or changed state."""

    task: Task
    previous_state: TaskState | None
    """`None` when the task has just appeared."""
