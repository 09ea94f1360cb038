"""A job as its users see it, and as the manager keeps it."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

JobStatus = Literal["pending", "succeeded", "failed", "cancelled", "lost"]
"""`lost` is local work that was running when its process died."""


class Pending(TypedDict):
    """What a tool returns when its work goes on in the background."""

    status: Literal["pending"]
    job_id: str


@dataclass(frozen=True)
class Job:
    """A job at one moment."""

    id: str
    """The same across restarts, so it can tell a repeat after a crash."""
    name: str
    status: JobStatus = "pending"
    result: object = None
    """The value, or the `Task` of a watch. After a restart, it is the JSON in `message`."""
    error: str | None = None
    """The error's type and text."""
    session_id: str | None = None
    task_id: str | None = None
    """The Ark task, if this is a watch."""
    message: str = ""
    """What the agent is told. Empty while the job is pending."""


@dataclass(eq=False)
class Record:
    job: Job
    work: "asyncio.Future[Any] | None" = None
    callers: int = 0
    """How many are waiting to return the outcome inline."""
    owed: bool = False
    """Someone was told "pending", or gave up waiting, so the outcome must be delivered."""
    posted: bool = False
