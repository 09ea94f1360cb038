"""Puts a turn together from the rule's verdict and the events that it spans. Pure."""

from ..models.calls import tool_call_of
from ..models.events import AgentMessage, Event, ModelRequestEnd, SessionErrorEvent, Usage
from ..models.tasks import Task
from ..models.turns import Turn, TurnOutcome
from .facts import Done
from .requests import CALLS
from .window import Window


def build_turn(done: Done, window: Window, transcript: list[Event], tasks: list[Task]) -> Turn:
    events = transcript[window.start.index : done.stop] if window.start else []
    main = [event for event in events if window.is_main(event)]
    errors = [event.error for event in events if isinstance(event, SessionErrorEvent)]
    calls = [tool_call_of(window.calls[call]) for call in done.pending if call in window.calls]
    return Turn(
        outcome=done.outcome,
        message_id=window.message_id,
        text=_final_text(main),
        tasks=tasks,
        usage=_usage(events, done.usage_rise),
        pending_event_ids=done.pending,
        shared=done.shared,
        error=errors[-1] if errors and done.outcome is not TurnOutcome.END_TURN else None,
        messages=[event for event in main if isinstance(event, AgentMessage)],
        pending_calls=list(filter(None, calls)),
    )


def _final_text(events: list[Event]) -> str:
    for event in reversed(events):
        if event.type in CALLS:
            break
        if isinstance(event, AgentMessage) and event.text.strip():
            return event.text
    return ""


def _usage(events: list[Event], rise: Usage | None) -> Usage:
    spans = sum((e.model_usage for e in events if isinstance(e, ModelRequestEnd)), Usage())
    if rise is None:
        return spans
    # The session's totals always give zero for this count.
    return rise.model_copy(
        update={"cache_creation_input_tokens": spans.cache_creation_input_tokens}
    )
