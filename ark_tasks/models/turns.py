"""How a turn went."""

from dataclasses import dataclass, field
from enum import StrEnum

from .calls import ToolCall
from .events import AgentMessage, ErrorDetail, Usage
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
    """The tasks that were created during the turn, oldest first. Ended ones have their results."""
    usage: Usage
    """The tokens of this turn's model requests, with those of its sub-agents."""
    pending_event_ids: list[str]
    """The ids of the tool calls that await an answer."""
    shared: bool
    """False promises that `text`, `tasks` and `usage` are exactly those of this message.

    True means that other work may have had a hand in them. `tasks` still has all of ours.
    """
    error: ErrorDetail | None
    """The last error reported in a turn that did not end normally."""
    messages: list[AgentMessage] = field(default_factory=list)
    """All of the main thread's messages during the turn, so that a shared turn hides nothing."""
    pending_calls: list[ToolCall] = field(default_factory=list)
    """The tool calls that await an answer, with their arguments."""


@dataclass(frozen=True)
class TaskUpdate:
    """A task of the turn appeared or changed state."""

    task: Task
    previous_state: TaskState | None
    """`None` when the task has just appeared."""
