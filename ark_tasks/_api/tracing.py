"""OpenTelemetry spans, for applications that trace.

A span gets ids, outcomes and counts, and of an error only its type: an error's text can quote a
prompt, a key or a signed link.
"""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from .._io.clock import Expired
from .._version import __version__
from ..errors import WaitTimeoutError

if TYPE_CHECKING:
    from pathlib import Path

    from opentelemetry import trace

    from ..models.calls import ToolCall
    from ..models.tasks import CancelResult, TaskState
    from ..models.turns import Turn

Attributes = Mapping[str, str | int | Sequence[str]]

_MOST_TASKS = 100
"""Ids on one span. A collector drops a whole batch of spans that is too large."""
_FAILED_TURNS = ("retries_exhausted", "terminated", "unknown")


class Span:
    """`with span:` covers the whole work. Work that is done in steps uses `step` and `end`."""

    def __init__(self, name: str, attributes: Attributes, *, is_remote: bool = False) -> None:
        self._span = _start(name, attributes, is_remote)
        self._outcome: str | None = None
        self._error: str | None = None

    def __enter__(self) -> Self:
        self._whole = self.step()
        self._whole.__enter__()
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._whole.__exit__(*exc_info)
        del self._whole
        self.end(is_done=exc_info[0] is None)

    def step(self) -> contextlib.AbstractContextManager[None]:
        """Make the span current. The caller's code between two steps keeps its own span."""
        return _NOTHING if self._span is None else _Step(self, self._span)

    def note(self, attributes: Attributes) -> None:
        if self._span is not None:
            self._span.set_attributes(attributes)

    def note_tasks(self, states: "Mapping[str, TaskState | None]") -> None:
        """By task id. `None` is for a task that was not seen to end."""
        shown = dict(islice(states.items(), _MOST_TASKS))
        self.note(
            {
                "ark_tasks.task.count": len(states),
                "ark_tasks.task.ids": list(shown),
                "ark_tasks.task.states": [state.value if state else "" for state in shown.values()],
            }
        )

    def note_cancels(self, results: "Sequence[CancelResult]") -> None:
        self.note_tasks({result.task_id: result.state for result in results})
        self.note({"ark_tasks.cancel.outcomes": [r.outcome.value for r in results[:_MOST_TASKS]]})

    def note_saved(self, path: "Path") -> "Path":
        if self._span is not None:
            with contextlib.suppress(OSError):  # Another program may have moved it already.
                self.note({"ark_tasks.file.size": path.stat().st_size})
        return path

    def note_turn(self, turn: "Turn") -> None:
        usage, outcome = turn.usage, turn.outcome.value
        self.note_tasks({task.task_id: task.state for task in turn.tasks})
        self.note(
            {
                "ark_tasks.turn.shared": turn.shared,
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_input_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_creation_input_tokens,
            }
        )
        cause = (turn.error and turn.error.type) or outcome
        self._outcome, self._error = outcome, cause if outcome in _FAILED_TURNS else None

    def fail(self, error: BaseException) -> None:
        kind = WaitTimeoutError if isinstance(error, Expired) else type(error)
        self._outcome, self._error = "error", kind.__name__

    def end(self, *, is_done: bool = False) -> None:
        """Only the first call counts."""
        span, self._span = self._span, None
        if span is not None:
            from opentelemetry.trace import StatusCode

            span.set_attribute(
                "ark_tasks.outcome", self._outcome or ("ok" if is_done else "abandoned")
            )
            if self._error is not None:
                span.set_attribute("error.type", self._error)
                span.set_status(StatusCode.ERROR)
            span.end()


class _Step:
    def __init__(self, owner: Span, span: "trace.Span") -> None:
        self._owner = owner
        self._span = span

    def __enter__(self) -> None:
        from opentelemetry import context, trace

        self._token = context.attach(trace.set_span_in_context(self._span))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        from opentelemetry import context

        # A coroutine that is dropped is closed in whichever context the garbage collector runs.
        if not isinstance(error, GeneratorExit):
            context.detach(self._token)
        if isinstance(error, Exception):  # Being cancelled, or Ctrl-C, is no fault of the work.
            self._owner.fail(error)


_NOTHING = contextlib.nullcontext()


def _start(name: str, attributes: Attributes, is_remote: bool) -> "trace.Span | None":
    # Other packages install the API too. An application that has not imported it does not trace.
    if sys.modules.get("opentelemetry.trace") is None:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    kind = trace.SpanKind.CLIENT if is_remote else trace.SpanKind.INTERNAL
    tracer = provider.get_tracer("ark_tasks", __version__)
    return tracer.start_span(name, kind=kind, attributes=attributes)


def session_span(name: str, session_id: str, ids: Mapping[str, str]) -> Span:
    others = {f"ark_tasks.{kind}.id": value for kind, value in ids.items()}
    return Span(name, {"gen_ai.conversation.id": session_id, **others})


def tool_span(session_id: str, call: "ToolCall") -> Span:
    """The name is that of one of the application's tools, so it is not the agent's text."""
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.conversation.id": session_id,
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }
    return Span(f"execute_tool {call.name}", attributes)


def turn_span(session_id: str, message_id: str) -> Span:
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "ark",
        "gen_ai.conversation.id": session_id,
        "ark_tasks.message.id": message_id,
    }
    return Span("invoke_agent", attributes, is_remote=True)
