"""One class for each documented event type.

Fields are strict and unknown ones are kept, so that a model can give back what was sent.
"""

import copy
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import (
    AwareDatetime,
    Field,
    SerializerFunctionWrapHandler,
    StrictBool,
    StrictInt,
    TypeAdapter,
    ValidationError,
    field_serializer,
    model_serializer,
    model_validator,
)
from pydantic_core import to_jsonable_python

from .base import ContentBlock, Model, OpenEnum, text_of

INPUT_PREFIXES = ("user.", "system.message")


class Event(Model):
    """The base of all events. Narrow it with `match` or `isinstance`."""

    id: str = ""
    """Empty if the service sent none."""
    type: str
    processed_at: AwareDatetime | None = None
    """`None` while an input is still queued."""
    session_thread_id: str | None = None
    """`None` means the main thread."""
    # A datetime drops the last three of the service's nine digits, so the text is kept as well.
    processed_at_text: Any = Field(
        default=None, validation_alias="processed_at", exclude=True, repr=False
    )

    @field_serializer("processed_at", mode="wrap", when_used="json")
    def _as_sent(self, value: datetime | None, handler: SerializerFunctionWrapHandler) -> Any:
        text = self.processed_at_text
        return text if isinstance(text, str | int | float) else handler(value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Event) or type(other) is not type(self):
            return NotImplemented
        return self.id == other.id and self.model_dump() == other.model_dump()

    def __hash__(self) -> int:
        return hash((self.id, self.type))

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that the service sent."""
        if self.__pydantic_private__:  # Set for an event whose shape had to be tidied.
            return copy.deepcopy(self.__pydantic_private__)
        return self.model_dump(mode="json", exclude_unset=True)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy, whose `to_dict()` shows the updated fields in place of those that were sent."""
        update = update or {}
        stale = {"processed_at_text": None} if "processed_at" in update else {}
        copied = super().model_copy(update={**update, **stale}, deep=deep)
        if update and self.__pydantic_private__:
            changed = copied.model_dump(mode="json", include=set(update), exclude_unset=True)
            object.__setattr__(copied, "__pydantic_private__", self.__pydantic_private__ | changed)
        return copied


class UnknownEvent(Event):
    """An event of a type that we do not know, or of a known type with an unexpected shape.

    A frame that is not a JSON object has the type `""`, and its text in `payload["data"]`.
    """

    payload: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _wrap(cls, data: Any) -> Any:
        payload = data if isinstance(data, dict) else {"data": data}
        fields: dict[str, Any] = {"type": "", "payload": payload}
        for name in ("id", "type", "session_thread_id"):
            if isinstance(payload.get(name), str):
                fields[name] = payload[name]
        try:
            return fields | {"processed_at": _MOMENT.validate_python(payload.get("processed_at"))}
        except ValidationError:
            return fields

    @model_serializer
    def _unwrap(self) -> dict[str, Any]:
        return self.payload

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy, with the updated fields in its `payload` too."""
        fields = dict(update or {})
        payload = fields.pop("payload", self.payload) | to_jsonable_python(fields)
        return super().model_copy(update=fields | {"payload": payload}, deep=deep)


_MOMENT: TypeAdapter[datetime] = TypeAdapter(AwareDatetime, config={"defer_build": True})


class _WithContent(Event):
    content: list[ContentBlock] = Field(default_factory=list)

    @property
    def text(self) -> str:
        """The text blocks of `content`, joined."""
        return text_of(self.content)


class _ToolCall(Event):
    name: str = ""
    input: dict[str, Any] = Field(default_factory=dict)
    evaluated_permission: str | None = None
    """`allow`, `ask` or `deny`."""


class _ToolOutput(_WithContent):
    is_error: StrictBool = False


class _AboutThread(Event):
    agent_name: str = ""


class _AboutEvaluation(Event):
    outcome_id: str = ""
    iteration: StrictInt = 0


class StopType(OpenEnum):
    """Why a session or thread went idle."""

    END_TURN = "end_turn"
    REQUIRES_ACTION = "requires_action"
    RETRIES_EXHAUSTED = "retries_exhausted"
    USER_INTERRUPT = "user_interrupt"


class StopReason(Model):
    """Why work stopped, and which tool calls await an answer."""

    type: StopType = StopType("")
    event_ids: list[str] = Field(default_factory=list)


class RetryStatus(Model):
    """What the service does about an error: `retrying`, `exhausted` or `terminal`."""

    type: str = ""


class ErrorDetail(Model):
    """The error in a `session.error` event."""

    type: str = ""
    message: str = ""
    retry_status: RetryStatus | None = None


class Usage(Model):
    """Token counts. The service omits those that are zero.

    Add them with `+` or `sum()`. The total has these four counts, and none of `model_extra`.
    """

    input_tokens: StrictInt = 0
    output_tokens: StrictInt = 0
    cache_creation_input_tokens: StrictInt = 0
    cache_read_input_tokens: StrictInt = 0

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        counts = {name: getattr(self, name) + getattr(other, name) for name in Usage.model_fields}
        return Usage(**counts)

    def __radd__(self, other: int) -> "Usage":
        return self + Usage() if other == 0 else NotImplemented  # `sum()` starts from 0.


class UserMessage(_WithContent):
    """A message to the agent, echoed when the session takes it up."""

    type: Literal["user.message"]


class SystemMessage(_WithContent):
    """An instruction that stays for the whole session."""

    type: Literal["system.message"]


class UserInterrupt(Event):
    """A request to stop the turn, discard queued messages and cancel tasks."""

    type: Literal["user.interrupt"]


class UserToolConfirmation(Event):
    """Permission for a tool call, given or denied."""

    type: Literal["user.tool_confirmation"]
    tool_use_id: str
    result: str = ""
    deny_message: str | None = None


class UserCustomToolResult(_ToolOutput):
    """The application's answer to a custom tool call."""

    type: Literal["user.custom_tool_result"]
    custom_tool_use_id: str


class UserToolResult(_ToolOutput):
    """A self-hosted worker's answer to a tool call."""

    type: Literal["user.tool_result"]
    tool_use_id: str


class UserDefineOutcome(Event):
    """A goal for the service to evaluate the agent's work against."""

    type: Literal["user.define_outcome"]
    description: str = ""


class AgentMessage(_WithContent):
    """Something the agent said. Remarks between tool calls are these too."""

    type: Literal["agent.message"]


class AgentThinking(_WithContent):
    """The agent's reasoning. It can be empty."""

    type: Literal["agent.thinking"]


class AgentToolUse(_ToolCall):
    """A call of a built-in tool."""

    type: Literal["agent.tool_use"]


class AgentToolResult(_ToolOutput):
    """What a built-in tool returned."""

    type: Literal["agent.tool_result"]
    tool_use_id: str = ""


class AgentMcpToolUse(_ToolCall):
    """A call of a tool on an MCP server."""

    type: Literal["agent.mcp_tool_use"]
    mcp_server_name: str = ""


class AgentMcpToolResult(_ToolOutput):
    """What an MCP tool returned. The vendor's sources disagree on which field names the call."""

    type: Literal["agent.mcp_tool_result"]
    mcp_tool_use_id: str = ""
    tool_use_id: str = ""


class AgentCustomToolUse(_ToolCall):
    """A call of one of the application's own tools."""

    type: Literal["agent.custom_tool_use"]


class ThreadMessageSent(_WithContent):
    """A message to another thread."""

    type: Literal["agent.thread_message_sent"]
    to_session_thread_id: str = ""
    to_agent_name: str = ""


class ThreadMessageReceived(_WithContent):
    """A message from another thread."""

    type: Literal["agent.thread_message_received"]
    from_session_thread_id: str = ""
    from_agent_name: str = ""


class ThreadContextCompacted(Event):
    """A thread's context was summarised to make room."""

    type: Literal["agent.thread_context_compacted"]


class SessionRunning(Event):
    """The session began work. It comes before the echo of the message that caused it."""

    type: Literal["session.status_running"]


class SessionIdle(Event):
    """The session stopped work. Tasks may still be running."""

    type: Literal["session.status_idle"]
    stop_reason: StopReason | None = None


class SessionRescheduled(Event):
    """The service is recovering. Keep listening, and do not send again."""

    type: Literal["session.status_rescheduled"]


class SessionTerminated(Event):
    """The session has ended and takes no more input."""

    type: Literal["session.status_terminated"]
    stop_reason: StopReason | None = None


class SessionDeleted(Event):
    """The session and its history are gone. Nothing follows."""

    type: Literal["session.deleted"]


class SessionErrorEvent(Event):
    """Something went wrong. This alone does not end a turn."""

    type: Literal["session.error"]
    error: ErrorDetail = Field(default_factory=ErrorDetail)


class SessionUsage(Event):
    """The session's totals so far."""

    type: Literal["session.usage"]
    usage: Usage


class ThreadCreated(_AboutThread):
    """A sub-agent's thread was made."""

    type: Literal["session.thread_created"]
    parent_thread_id: str | None = None


class ThreadRunning(_AboutThread):
    """One thread began work."""

    type: Literal["session.thread_status_running"]


class ThreadIdle(_AboutThread):
    """One thread stopped work. The session may go on."""

    type: Literal["session.thread_status_idle"]
    stop_reason: StopReason | None = None


class ThreadRescheduled(_AboutThread):
    """The service is recovering one thread."""

    type: Literal["session.thread_status_rescheduled"]


class ThreadTerminated(_AboutThread):
    """One thread has ended."""

    type: Literal["session.thread_status_terminated"]


class ModelRequestStart(Event):
    """A request to the model began."""

    type: Literal["span.model_request_start"]


class ModelRequestEnd(Event):
    """A request to the model ended, with the tokens that it used."""

    type: Literal["span.model_request_end"]
    model_request_start_id: str = ""
    is_error: StrictBool = False
    model_usage: Usage = Field(default_factory=Usage)


class OutcomeEvaluationStart(_AboutEvaluation):
    """An evaluation against a defined outcome began."""

    type: Literal["span.outcome_evaluation_start"]


class OutcomeEvaluationOngoing(_AboutEvaluation):
    """An evaluation is still under way."""

    type: Literal["span.outcome_evaluation_ongoing"]


class OutcomeEvaluationEnd(_AboutEvaluation):
    """An evaluation ended."""

    type: Literal["span.outcome_evaluation_end"]
    result: str = ""
    explanation: str = ""
