"""A session's record, and the files that go into it and come out of it."""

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
    tags: dict[str, str] = Field(default_factory=dict)
    """A tag without a value has `""`. Those that begin `ark-tasks.` are the library's."""
    created_at: AwareDatetime | None = None
    updated_at: AwareDatetime | None = None
    archived_at: AwareDatetime | None = None

    @field_validator("tags", mode="before")
    @classmethod
    def _tags_by_name(cls, value: Any) -> Any:
        if isinstance(value, list) and all(isinstance(tag, dict) for tag in value):
            return {str(tag.get("key")): str(tag.get("value") or "") for tag in value}
        return value or {}

    @property
    def ended(self) -> bool:
        """The session is `terminated` or `failed`, and takes no more input."""
        return self.status in (SessionStatus.TERMINATED, SessionStatus.FAILED)


class _File(Model):
    id: str
    filename: str = ""
    description: str | None = None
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


class OutputFile(_File):
    """A file that the agent wrote to the session's outputs directory.

    Attributes:
        id: What `download_output` takes.
        filename: Not unique: two folders can hold the same name.
        description: The file's full path in the sandbox.
        bytes: Its size.
        expire_at: `None` if the file never expires.
        download_url: A short-lived signed link, and so left out of `repr`.
    """


class UploadedFile(_File):
    """A file in the service's storage, which any session can mount until it expires.

    It has the fields of an `OutputFile`. Its `description` holds the SHA-256 of its content.
    """

    error: dict[str, object] | None = None
    """Why the service could not process it."""


class MountedFile(Model):
    """A file in a session's sandbox."""

    file_id: str
    """The session's id for it, which can differ from the upload's. Use this one from now on."""
    mount_path: str
    """Its full path in the sandbox, where it is read-only."""
