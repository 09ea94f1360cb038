"""Counts the agent's model requests and tool calls from its events. Pure.

A model request is *prompted* if a message, a tool's result or a sub-agent's report comes before it.
Any other is a *follow-up*: the agent had nothing left to do, so news of a task must have caused it.
"""

from dataclasses import dataclass

from .._api.server_time import DAWN, ServerTime
from ..models.events import Event, ModelRequestEnd

TASK_CALLS = ("agent.tool_use", "agent.mcp_tool_use")
"""The calls that the service runs itself, and so those that can start a task."""
CALLS = (*TASK_CALLS, "agent.custom_tool_use")
RESULTS = (
    "agent.tool_result",
    "agent.mcp_tool_result",
    "user.custom_tool_result",
    "user.tool_result",
)
_PROMPTS = ("user.message", "agent.thread_message_received", *RESULTS)
_OUTPUTS = ("agent.message", "agent.thread_message_sent", *CALLS)


def call_id_of(answer: Event) -> str:
    """The tool call that a result or a confirmation is for."""
    names = ("custom_tool_use_id", "mcp_tool_use_id", "tool_use_id")
    return next((found for name in names if (found := getattr(answer, name, ""))), "")


@dataclass(frozen=True)
class Tally:
    """The main thread's work from the echo up to some event."""

    task_calls: int = 0
    first_call_at: ServerTime = DAWN
    last_result_at: ServerTime = DAWN
    last_request_at: ServerTime = DAWN
    follow_ups: int = 0
    has_spans: bool = False
    output_tokens: int = 0
    is_tidy: bool = True
    """Each model request has both ends and an output, and each result has its call."""
    owes_reply: bool = False
    open_calls: frozenset[str] = frozenset()


class Requests:
    def __init__(self) -> None:
        self.follow_ups: list[ServerTime] = []
        """When each began."""
        self.task_calls = self._output_tokens = 0
        self._first_call_at = self._last_result_at = self._last_request_at = DAWN
        self._open_calls: set[str] = set()
        self._has_spans = self._is_flawed = False
        self._is_prompted = self._in_span = self._lacks_output = self._may_add_call = False

    @property
    def is_plain(self) -> bool:
        """So far each request was prompted and is complete."""
        return not (self.follow_ups or self._is_flawed or self._in_span or self._lacks_output)

    def tally(self) -> Tally:
        return Tally(
            self.task_calls,
            self._first_call_at,
            self._last_result_at,
            self._last_request_at,
            len(self.follow_ups),
            self._has_spans,
            self._output_tokens,
            is_tidy=not (self._is_flawed or self._in_span or self._lacks_output),
            owes_reply=self._is_prompted,
            open_calls=frozenset(self._open_calls),
        )

    def add(self, event: Event, at: ServerTime) -> None:
        kind = event.type
        if kind == "span.model_request_start":
            self._is_flawed |= self._in_span
            self._begin(at)
            self._in_span = self._has_spans = True
        elif isinstance(event, ModelRequestEnd):
            self._is_flawed |= not self._in_span or (self._lacks_output and not event.is_error)
            self._is_prompted |= event.is_error  # The service's retry is no follow-up.
            self._output_tokens += event.model_usage.output_tokens
            self._in_span = self._lacks_output = self._may_add_call = False
        elif kind == "agent.thinking" and not self._in_span:
            self._begin(at)
        elif kind in _OUTPUTS:
            # With no spans, a request shows only in its thinking, its message and then its calls.
            if not (self._in_span or self._lacks_output or (self._may_add_call and kind in CALLS)):
                self._begin(at)
            self._lacks_output, self._may_add_call = False, True
        elif kind in _PROMPTS:
            self._is_prompted, self._may_add_call = True, False
        if kind in CALLS:
            self._open_calls.add(event.id)
        if kind in TASK_CALLS:
            self._first_call_at = self._first_call_at if self.task_calls else at
            self.task_calls += 1
        if kind in RESULTS:
            self._is_flawed |= call_id_of(event) not in self._open_calls
            self._open_calls.discard(call_id_of(event))
            self._last_result_at = at

    def note_rest(self) -> None:
        """The agent ended its work, perhaps without a word on the last prompt."""
        self._is_prompted = self._may_add_call = False

    def _begin(self, at: ServerTime) -> None:
        if not self._is_prompted:
            self.follow_ups.append(at)
        self._is_flawed |= self._lacks_output
        self._is_prompted, self._lacks_output, self._last_request_at = False, True, at
