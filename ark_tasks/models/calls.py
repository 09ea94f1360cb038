"""A tool call that awaits the application, and what the application may say to it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from .events import AgentCustomToolUse, AgentMcpToolUse, AgentToolUse, Event


@dataclass(frozen=True)
class ToolCall:
    """A call that the agent cannot go on without an answer to."""

    id: str
    kind: Literal["confirmation", "custom_tool"]
    """Answer the first with `confirm_tool`, and the second with `send_tool_result`."""
    name: str
    input: dict[str, Any]
    """The arguments, as the model wrote them."""
    thread_id: str | None = None
    """The thread that made the call, if the service named it."""
    mcp_server: str | None = None
    """The MCP server that has the tool. Its tools can have the names of built-in ones."""


@dataclass(frozen=True)
class Deny:
    """What `approve` returns to refuse a call and tell the agent why."""

    reason: str

    def __bool__(self) -> bool:
        return False


Decision = bool | Deny | None
Approve = Callable[[ToolCall], Decision | Awaitable[Decision]]


def tool_call_of(event: Event) -> ToolCall | None:
    """`None` unless it is for the application. A self-hosted worker answers other calls."""
    if isinstance(event, AgentCustomToolUse):
        return ToolCall(event.id, "custom_tool", event.name, event.input, event.session_thread_id)
    if isinstance(event, AgentMcpToolUse):
        thread, server = event.session_thread_id, event.mcp_server_name
        return ToolCall(event.id, "confirmation", event.name, event.input, thread, server)
    if isinstance(event, AgentToolUse) and event.evaluated_permission == "ask":
        return ToolCall(event.id, "confirmation", event.name, event.input, event.session_thread_id)
    return None
