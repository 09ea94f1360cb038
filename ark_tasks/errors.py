"""Every exception that the library raises for a call that could not do what it was asked.

    ArkTasksError
    ├── APIError
    │   ├── BadRequestError, AuthenticationError, PermissionDeniedError, NotFoundError
    │   └── ConflictError, RateLimitError, ServerError
    ├── ConfigurationError, ClientClosedError
    ├── TransportError, InvalidResponseError, DownloadError
    ├── SessionBusyError, UploadError, MountError
    ├── WaitTimeoutError, TaskFailedError, ToolError
    ├── StreamLostError, DeliveryUnknownError, InvalidCheckpointError
    └── JobCancelledError, JobLimitError, JobNotFoundError, JobStoreError

Each takes its text as the only positional argument and has a default for every other fact. That
is what lets `pickle` and `copy` rebuild it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .models.checkpoint import Checkpoint
    from .models.tasks import Task


class ArkTasksError(Exception):
    """The root of all library errors. None of them holds the API key."""


class ConfigurationError(ArkTasksError):
    """The API key, the base URL, or a proxy or CA variable is missing or malformed.

    Also raised for an async client that two threads use at once, and a sync stream over HTTP/2.
    """


class ClientClosedError(ArkTasksError, RuntimeError):
    """The client or stream was closed before or during the call.

    Attributes:
        message_id: The turn's message, for `follow_turn`. `None` if it was certainly not sent.
    """

    def __init__(self, text: str, *, message_id: str | None = None) -> None:
        super().__init__(text)
        self.message_id = message_id


class ToolError(ArkTasksError):
    """Raise it in a tool's handler to give the agent this text as an error."""


class APIError(ArkTasksError):
    """The service answered with an error status.

    Attributes:
        status_code: The HTTP status.
        code: The service's `error.code`, or `""`. One status covers unrelated causes, so decide
            on this.
        message: The service's own text.
        request_id: The server's id for the request, which support will ask for.
        retry_after: The seconds that the service asked us to wait, if it did.
    """

    def __init__(
        self,
        text: str,
        *,
        status_code: int = 0,
        code: str = "",
        message: str = "",
        request_id: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(text)
        self.status_code = status_code
        self.code = code
        self.message = message
        self.request_id = request_id
        self.retry_after = retry_after


class BadRequestError(APIError):
    """400, 413 or 422: the request is wrong, or not allowed in the session's present state."""


class AuthenticationError(APIError):
    """401: the key is wrong, or belongs to the other cloud."""


class PermissionDeniedError(APIError):
    """403: no permission, an overdue account, or input sent to a terminated session."""


class NotFoundError(APIError):
    """404: no such session, task or file, or the product is not activated."""


class ConflictError(APIError):
    """409: the session's queue is full or its state clashes. Never retried."""


class RateLimitError(APIError):
    """429: too many requests, or a quota is used up."""


class ServerError(APIError):
    """5xx: the service failed."""


class TransportError(ArkTasksError):
    """No complete reply came: the network failed or the attempt timed out.

    Attributes:
        cause: The name of the underlying error's type. The error itself is not kept, because it
            holds the request and so the key.
        maybe_sent: False only if the request certainly never left, or an upload left only in part.
    """

    def __init__(self, text: str, *, cause: str = "", maybe_sent: bool = True) -> None:
        super().__init__(text)
        self.cause = cause
        self.maybe_sent = maybe_sent


class InvalidResponseError(ArkTasksError):
    """The reply is not one that the service documents, or is past a limit of size or nesting.

    Attributes:
        cause: A short name for the fault, such as `redirect`, `too_large` or `too_deep`.
    """

    def __init__(self, text: str, *, cause: str = "") -> None:
        super().__init__(text)
        self.cause = cause


class DownloadError(ArkTasksError):
    """There is no link, the download host refused it, or what came is not the stored file.

    Attributes:
        expired: The link is no longer valid.
        status_code: The download host's HTTP status, if it was asked.
    """

    def __init__(self, text: str, *, expired: bool = False, status_code: int | None = None) -> None:
        super().__init__(text)
        self.expired = expired
        self.status_code = status_code


class UploadError(ArkTasksError):
    """A file was uploaded, but the service could not process it.

    Attributes:
        file_id: The id that the service gave it.
    """

    def __init__(self, text: str, *, file_id: str = "") -> None:
        super().__init__(text)
        self.file_id = file_id


class MountError(ArkTasksError):
    """A file was not added: its `mount_path` has another file, or the session takes no more.

    Attributes:
        mount_path: The full path that is taken, if that was the cause.
    """

    def __init__(self, text: str, *, mount_path: str | None = None) -> None:
        super().__init__(text)
        self.mount_path = mount_path


class SessionBusyError(ArkTasksError):
    """A session was not archived or deleted, since it is at work. Nothing was stopped.

    Attributes:
        status: The session's status.
        pending: The ids of its unfinished tasks.
    """

    def __init__(self, text: str, *, status: str = "", pending: Iterable[str] = ()) -> None:
        super().__init__(text)
        self.status = status
        self.pending = list(pending)


class WaitTimeoutError(ArkTasksError, TimeoutError):
    """A call's `timeout` passed. No task was cancelled because of it.

    Attributes:
        task: The task as last read, when waiting for one.
        pending: The ids of the tasks that had not ended.
        checkpoint: Where a stream or turn had got to.
        message_id: The turn's message, for `follow_turn`. `None` if it was certainly not sent.
    """

    def __init__(
        self,
        text: str,
        *,
        task: Task | None = None,
        pending: Iterable[str] = (),
        checkpoint: Checkpoint | None = None,
        message_id: str | None = None,
    ) -> None:
        super().__init__(text)
        self.task = task
        self.pending = list(pending)
        self.checkpoint = checkpoint
        self.message_id = message_id


class TaskFailedError(ArkTasksError):
    """Raised by `Task.raise_for_state()` for a task that has not succeeded."""

    task: Task
    """The task."""

    def __init__(self, text: str, *, task: Task | None = None) -> None:
        super().__init__(text)
        if task is not None:
            self.task = task


class StreamLostError(ArkTasksError):
    """An open stream met a fault that reconnecting cannot cure. `__cause__` is that fault.

    Attributes:
        message_id: The turn's message, if the stream belonged to a turn.
    """

    checkpoint: Checkpoint
    """Covers every event that was handed over."""

    def __init__(
        self, text: str, *, checkpoint: Checkpoint | None = None, message_id: str | None = None
    ) -> None:
        super().__init__(text)
        self.message_id = message_id
        if checkpoint is not None:
            self.checkpoint = checkpoint


class DeliveryUnknownError(ArkTasksError):
    """An input may or may not have reached the session. It was not sent again.

    Attributes:
        message_id: The id that it was sent with, for `follow_turn`.
    """

    def __init__(self, text: str, *, message_id: str = "") -> None:
        super().__init__(text)
        self.message_id = message_id


class InvalidCheckpointError(ArkTasksError):
    """A token is damaged, too large, in a newer format, or from another session."""


class JobLimitError(ArkTasksError):
    """As many background jobs are running as are allowed."""


class JobNotFoundError(ArkTasksError, LookupError):
    """There is no background job with that id."""


class JobCancelledError(ArkTasksError):
    """A background job was cancelled while its caller waited for it inline."""


class JobStoreError(ArkTasksError):
    """The job store is damaged, in use, in a newer format, or cannot be written."""
