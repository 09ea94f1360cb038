"""A session's record, and the files that it delivered."""

from typing import Any

from pydantic import AwareDatetime, Field, field_validator

from .base import Model, OpenEnum


class SessionStatus(OpenEnum):
    """What a session is doing. It says nothing about any one task."""

    INITIALIZING = "initializing"
    IDLE = "idle"
    """Also the status while a tool call awaits an answer."""
    RUNNING = "running"
    RESCHEDULING = "rescheduling"
    UPGRADING = "upgrading"
    FAILED = "failed"
    TERMINATED = "terminated"


class SessionInfo(Model):
    """A session's record."""

    id: str
    status: SessionStatus
    title: str | None = None
    agent: dict[str, object] | str | None = None
    environment_id: str | None = None
    created_at: AwareDatetime | None = None
    updated_at: AwareDatetime | None = None
    archived_at: AwareDatetime | None = None

    @property
    def ended(self) -> bool:
        """The session is `terminated` or `failed`, and takes no more input."""
        return self.status in (SessionStatus.TERMINATED, SessionStatus.FAILED)


class OutputFile(Model):
    """A file that the agent wrote to the session's outputs directory."""

    id: str
    filename: str = ""
    """Not unique: two folders can hold the same name."""
    description: str | None = None
    """The file's full path in the sandbox."""
    bytes: int | None = None
    mime_type: str | None = None
    status: str = "active"
    created_at: AwareDatetime | None = None
    expire_at: AwareDatetime | None = None
    """`None` if the file never expires."""
    download_url: str | None = Field(default=None, repr=False)
    """A short-lived signed link, and so left out of `repr`."""

    @field_validator("expire_at", mode="before")
    @classmethod
    def _never_is_none(cls, value: Any) -> Any:
        return None if value == -1 else value
