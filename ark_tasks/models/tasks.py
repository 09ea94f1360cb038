"""Background tasks, their results, and the outcome of cancelling one."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydantic import AwareDatetime, ConfigDict, Field, model_validator

from ..errors import ArkTasksError, TaskFailedError
from .base import ContentBlock, Model, OpenEnum, text_of, without_nulls


class TaskState(OpenEnum):
    """Where a task stands. Only `succeeded`, `failed` and `cancelled` are endings."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"
    """The service cannot tell. The task may go back to `running`, or end."""


FINAL_STATES = frozenset({TaskState.SUCCEEDED, TaskState.FAILED, TaskState.CANCELLED})


class TaskErrorCode(OpenEnum):
    """Why a task failed, was cancelled or is `unknown`."""

    UPSTREAM = "upstream"
    TIMEOUT = "timeout"
    FETCH = "fetch"
    KILLED = "killed"
    INTERNAL = "internal"


class TaskTool(Model):
    """The tool call that a task runs."""

    name: str = ""
    tool_use_id: str | None = None
    description: str | None = None


class MetaInfo(Model):
    """Facts about a result. Each is `None` when the service did not send it."""

    exit_code: int | None = None
    stdout_path: str | None = None
    stderr_path: str | None = None
    output_path: str | None = None
    task_id: str | None = None
    """The video service's own job id, not this task's id."""
    video_url: str | None = Field(default=None, repr=False)
    """A temporary signed link, and so left out of `repr`."""
    provider_task_id: str | None = None
    meta_path: str | None = None
    generation_params: dict[str, object] | None = None
    output: dict[str, object] | None = None
    usage: dict[str, object] | None = None


class TaskResult(Model):
    """What a task produced. A task in state `unknown` can have one, so it proves no ending."""

    status: str = ""
    content: list[ContentBlock] = Field(default_factory=list)
    meta_info: MetaInfo = Field(default_factory=MetaInfo)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        return without_nulls(data)

    @property
    def text(self) -> str:
        """The text blocks of `content`, joined."""
        return text_of(self.content)


class Task(Model):
    """A tool call that runs in the background. Listed tasks never have a `result`."""

    model_config = ConfigDict(val_temporal_unit="milliseconds")

    task_id: str
    state: TaskState
    tool: TaskTool = Field(default_factory=TaskTool)
    session_id: str = ""
    session_thread_id: str = ""
    summary: str | None = None
    created_at: AwareDatetime
    started_at: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None
    error_code: TaskErrorCode | None = None
    error_message: str | None = None
    result: TaskResult | None = None

    def __hash__(self) -> int:
        return hash((self.task_id, self.state))

    @property
    def done(self) -> bool:
        """The task has ended. False for `unknown` and for states that we do not know."""
        return self.state in FINAL_STATES

    @property
    def succeeded(self) -> bool:
        """The state is `succeeded`. A command's `exit_code` may still be non-zero."""
        return self.state == TaskState.SUCCEEDED

    @property
    def duration(self) -> float | None:
        """Seconds from start to finish, or `None` without both times."""
        if self.started_at is None or self.finished_at is None:
            return None
        return (self.finished_at - self.started_at).total_seconds()

    def raise_for_state(self) -> "Task":
        """Return the task if it succeeded.

        Raises:
            TaskFailedError: It failed, was cancelled, or has not ended.
        """
        if self.succeeded:
            return self
        why = "".join(f" {str(part)!r}" for part in (self.error_code, self.error_message) if part)
        verb = "ended as" if self.done else "has not ended: it is"
        text = f"Task {self.task_id} {verb} {self.state.value!r}{':' if why else ''}{why}."
        raise TaskFailedError(text, task=self)


class CancelOutcome(StrEnum):
    """What came of asking for a cancel."""

    CANCELLED = "cancelled"
    ACCEPTED = "accepted"
    """The service will try. The task has not stopped yet, and may still succeed."""
    REFUSED = "refused"
    """The task cannot be stopped at this stage. It runs to its end and is billed."""
    ALREADY_FINISHED = "already_finished"
    UNCONFIRMED = "unconfirmed"
    """Nobody can say yet whether the task stopped."""
    ERROR = "error"
    """Only from `cancel_all`: the request failed, and `error` says why."""


@dataclass(frozen=True)
class CancelResult:
    """The answer to a cancel. An HTTP 200 does not mean stopped, so read `outcome`."""

    task_id: str
    state: TaskState
    outcome: CancelOutcome
    message: str | None = None
    """The service's reason for a refusal."""
    task: Task | None = None
    """The ended task, when the call waited for it."""
    error: ArkTasksError | None = None
    """From `cancel_all`: why the request failed, or was not answered in time."""
