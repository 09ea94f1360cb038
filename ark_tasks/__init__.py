"""List, wait for and cancel Ark background tasks, and follow session events without loss."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._version import __version__

if TYPE_CHECKING:
    from ._api.config import BYTEPLUS_URL, VOLCENGINE_URL
    from ._async import AsyncArkTasks
    from ._async_iterators import AsyncEventStream, AsyncListing, AsyncTurnStream
    from ._async_session import AsyncSession
    from ._io.clock import Clock
    from ._sync import ArkTasks
    from ._sync_iterators import EventStream, Listing, TurnStream
    from ._sync_session import Session
    from ._tools.tool import Tool
    from .errors import (
        APIError,
        ArkTasksError,
        AuthenticationError,
        BadRequestError,
        ClientClosedError,
        ConfigurationError,
        ConflictError,
        DeliveryUnknownError,
        DownloadError,
        InvalidCheckpointError,
        InvalidResponseError,
        JobCancelledError,
        JobLimitError,
        JobNotFoundError,
        JobStoreError,
        MountError,
        NotFoundError,
        PermissionDeniedError,
        RateLimitError,
        ServerError,
        SessionBusyError,
        StreamLostError,
        TaskFailedError,
        ToolError,
        TransportError,
        UploadError,
        WaitTimeoutError,
    )
    from .models.base import ContentBlock, Page
    from .models.calls import Deny, ToolCall
    from .models.checkpoint import Checkpoint
    from .models.events import (
        AgentCustomToolUse,
        AgentMcpToolResult,
        AgentMcpToolUse,
        AgentMessage,
        AgentThinking,
        AgentToolResult,
        AgentToolUse,
        ErrorDetail,
        Event,
        ModelRequestEnd,
        ModelRequestStart,
        OutcomeEvaluationEnd,
        OutcomeEvaluationOngoing,
        OutcomeEvaluationStart,
        RetryStatus,
        SessionDeleted,
        SessionErrorEvent,
        SessionIdle,
        SessionRescheduled,
        SessionRunning,
        SessionTerminated,
        SessionUsage,
        StopReason,
        StopType,
        SystemMessage,
        ThreadContextCompacted,
        ThreadCreated,
        ThreadIdle,
        ThreadMessageReceived,
        ThreadMessageSent,
        ThreadRescheduled,
        ThreadRunning,
        ThreadTerminated,
        UnknownEvent,
        Usage,
        UserCustomToolResult,
        UserDefineOutcome,
        UserInterrupt,
        UserMessage,
        UserToolConfirmation,
        UserToolResult,
    )
    from .models.policies import PollPolicy, RetryPolicy
    from .models.previews import PreviewDelta, PreviewStart, StreamNotice
    from .models.sessions import MountedFile, OutputFile, SessionInfo, SessionStatus, UploadedFile
    from .models.tasks import (
        CancelOutcome,
        CancelResult,
        MetaInfo,
        Task,
        TaskErrorCode,
        TaskResult,
        TaskState,
        TaskTool,
    )
    from .models.turns import TaskUpdate, Turn, TurnOutcome

__all__ = [
    "BYTEPLUS_URL",
    "VOLCENGINE_URL",
    "APIError",
    "AgentCustomToolUse",
    "AgentMcpToolResult",
    "AgentMcpToolUse",
    "AgentMessage",
    "AgentThinking",
    "AgentToolResult",
    "AgentToolUse",
    "ArkTasks",
    "ArkTasksError",
    "AsyncArkTasks",
    "AsyncEventStream",
    "AsyncListing",
    "AsyncSession",
    "AsyncTurnStream",
    "AuthenticationError",
    "BadRequestError",
    "CancelOutcome",
    "CancelResult",
    "Checkpoint",
    "ClientClosedError",
    "Clock",
    "ConfigurationError",
    "ConflictError",
    "ContentBlock",
    "DeliveryUnknownError",
    "Deny",
    "DownloadError",
    "ErrorDetail",
    "Event",
    "EventStream",
    "InvalidCheckpointError",
    "InvalidResponseError",
    "JobCancelledError",
    "JobLimitError",
    "JobNotFoundError",
    "JobStoreError",
    "Listing",
    "MetaInfo",
    "ModelRequestEnd",
    "ModelRequestStart",
    "MountError",
    "MountedFile",
    "NotFoundError",
    "OutcomeEvaluationEnd",
    "OutcomeEvaluationOngoing",
    "OutcomeEvaluationStart",
    "OutputFile",
    "Page",
    "PermissionDeniedError",
    "PollPolicy",
    "PreviewDelta",
    "PreviewStart",
    "RateLimitError",
    "RetryPolicy",
    "RetryStatus",
    "ServerError",
    "Session",
    "SessionBusyError",
    "SessionDeleted",
    "SessionErrorEvent",
    "SessionIdle",
    "SessionInfo",
    "SessionRescheduled",
    "SessionRunning",
    "SessionStatus",
    "SessionTerminated",
    "SessionUsage",
    "StopReason",
    "StopType",
    "StreamLostError",
    "StreamNotice",
    "SystemMessage",
    "Task",
    "TaskErrorCode",
    "TaskFailedError",
    "TaskResult",
    "TaskState",
    "TaskTool",
    "TaskUpdate",
    "ThreadContextCompacted",
    "ThreadCreated",
    "ThreadIdle",
    "ThreadMessageReceived",
    "ThreadMessageSent",
    "ThreadRescheduled",
    "ThreadRunning",
    "ThreadTerminated",
    "Tool",
    "ToolCall",
    "ToolError",
    "TransportError",
    "Turn",
    "TurnOutcome",
    "TurnStream",
    "UnknownEvent",
    "UploadError",
    "UploadedFile",
    "Usage",
    "UserCustomToolResult",
    "UserDefineOutcome",
    "UserInterrupt",
    "UserMessage",
    "UserToolConfirmation",
    "UserToolResult",
    "WaitTimeoutError",
    "__version__",
]

# Names load on first use. The pytest plugin imports this package in every test run of its users,
# and a sync script should not pay for asyncio. A name is looked for in this order.
_HOMES = (
    "errors",
    "models.policies",
    "_io.clock",
    "_api.config",
    "models.base",
    "models.tasks",
    "models.sessions",
    "models.checkpoint",
    "_sync",
    "_sync_iterators",
    "models.events",
    "models.previews",
    "models.turns",
    "_tools.tool",
    "models.calls",
)

if not TYPE_CHECKING:  # Hidden from type checkers, so that they still catch a misspelt name.

    def __getattr__(name):
        homes = ("_async", "_async_iterators") if name.startswith("Async") else _HOMES
        for home in homes if name in __all__ else ():
            if hasattr(module := import_module(f".{home}", __name__), name):
                globals()[name] = getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
