"""Which events belong to a turn, and in what order. Pure.

Nothing links an event to the message that caused it but order, and events can reach us out of
order. So the log keeps history's order and the stream's apart, and merges them as they grow.
"""

from dataclasses import dataclass

from .._events.ending import TERMINATED
from .._events.ledger import is_input, key_of, stamp_of
from .._events.merging import merge
from .._events.outbox import PREVIEW_TYPES
from .._events.sending import answered_call
from ..models.events import AgentMessage, Event, ModelRequestEnd, Usage

IDLE = "session.status_idle"
RUNNING = "session.status_running"
MESSAGE = "user.message"
INTERRUPT = "user.interrupt"
TOOL_CALLS = ("agent.tool_use", "agent.mcp_tool_use", "agent.custom_tool_use")
WORK = ("agent.", "span.")
_THREAD_RUNNING = "session.thread_status_running"
_BULKY = (*TOOL_CALLS, "agent.tool_result", "agent.mcp_tool_result", "agent.thinking")


@dataclass
class Story:
    echo: Event
    events: list[Event]
    """What followed the echo."""
    foreign: set[str]
    """The keys of events that belong to earlier turns."""
    crowded: bool
    """The session was at other work before the echo."""


class TurnLog:
    def __init__(self, session_id: str) -> None:
        # That form of the main thread's id is only a convention, so events can add others.
        self._main_ids = {None, "", session_id.replace("sesn-", "sthr-", 1)}
        self._previous = ""
        self._stored: list[Event] = []
        self._pushed: dict[str, Event] = {}
        self._stored_keys: set[str] = set()
        self._story: Story | None = None
        self._stale = True
        self._trusting = False
        self.changes = 0
        """Grows whenever something comes that could change a verdict."""
        self.shows_ending = False
        """History has been read up to the session's termination."""
        self.interrupted = False
        self.interrupt_pushed = False

    def observe(self, events: list[Event], live: bool) -> None:
        kept = [
            _slim(event)
            for event in events
            if event.type not in PREVIEW_TYPES and (event.processed_at or not is_input(event))
        ]
        for event in kept:
            key = key_of(event)
            if event.type == MESSAGE or (self._previous, event.type) == (RUNNING, _THREAD_RUNNING):
                self._main_ids.add(event.session_thread_id)
            self._previous = event.type
            if not live:
                self._stored_keys.add(key)
                self.shows_ending |= event.type == TERMINATED
                self._stale = True
            elif key not in self._pushed:
                self._pushed[key] = event
                self._extend(event, is_new=key not in self._stored_keys)
            if event.type == INTERRUPT and self.is_main(event):
                self.interrupted = True
                self.interrupt_pushed |= live
            if not live or event.type.startswith((IDLE, RUNNING, "user.")):
                self.changes += 1
        if kept and not live:
            self._stored = _union(kept, self._stored)

    def _extend(self, event: Event, *, is_new: bool) -> None:
        """A new live event that is plainly later than the echo needs no fresh merge."""
        story = self._story
        if story and is_new and (stamp_of(event) or 0) > (stamp_of(story.echo) or 0):
            story.events.append(event)
        else:
            self._stale = True

    def is_stored(self, event: Event) -> bool:
        return key_of(event) in self._stored_keys

    def is_pushed(self, event: Event) -> bool:
        return key_of(event) in self._pushed

    def is_main(self, event: Event) -> bool:
        return event.session_thread_id in self._main_ids

    def story(self, message_id: str, *, trust_ties: bool = False) -> Story | None:
        """The turn so far, or `None` before the echo of the message has its stamp."""
        if message_id not in self._pushed and message_id not in self._stored_keys:
            return None
        if not self._stale and trust_ties == self._trusting:
            return self._story
        line = _union(self._stored, list(self._pushed.values()))
        at = [event.id for event in line].index(message_id)
        echo, start = line[at], at + 1
        since = stamp_of(echo) or 0
        earlier = [event for event in line[start:] if (stamp_of(event) or since) < since]
        busy = _was_busy(line[:at])
        if busy or any(event.type.startswith((*WORK, IDLE)) for event in earlier):
            start = self._true_start(line, at, since, trust_ties)
        events = [event for event in line[start:] if (stamp_of(event) or since) >= since]
        own = {key_of(event) for event in (echo, *events, *_lead(line[:at]))}
        foreign = {key for event in line if (key := key_of(event)) not in own}
        self._story = Story(echo, events, foreign, busy or bool(earlier) or start > at + 1)
        self._stale, self._trusting = False, trust_ties
        return self._story

    def _true_start(self, line: list[Event], at: int, since: float, trust_ties: bool) -> int:
        """History files a queued message early, so an idle with the same stamp may precede it."""
        for index in range(at + 1, len(line)):
            event = line[index]
            if (stamp_of(event) or since) > since:
                break
            if event.type == IDLE and stamp_of(event) == since:
                if self.is_pushed(event) and self.is_pushed(line[at]):
                    break  # The stream has them in their true order.
                after = next((e for e in line[index:] if e.type == RUNNING), None)
                if stamp_of(after) == since if after else not trust_ties:
                    return index + 1
                break
        return at + 1

    def text(self, story: Story, end: int) -> str:
        for event in reversed(story.events[:end]):
            if not self.is_main(event):
                continue
            if event.type in TOOL_CALLS:
                break
            if isinstance(event, AgentMessage) and event.text.strip():
                return event.text
        return ""


def usage_of(events: list[Event]) -> Usage:
    parts = [event.model_usage for event in events if isinstance(event, ModelRequestEnd)]
    return Usage(**{name: sum(getattr(p, name) for p in parts) for name in Usage.model_fields})


def answered_in(events: list[Event]) -> set[str | None]:
    return {answered_call(event.to_dict()) for event in events if is_input(event)}


def looks_whole(events: list[Event]) -> bool:
    """Whether each model request has both ends, and the last stretch of work has an output."""
    kinds = [event.type for event in events]
    if kinds.count("span.model_request_start") != kinds.count("span.model_request_end"):
        return False
    for kind in reversed(kinds):
        if kind == "agent.message":
            return True
        if kind in (RUNNING, "span.model_request_start", *TOOL_CALLS):
            break
    return False


def _union(history: list[Event], live: list[Event]) -> list[Event]:
    merged, taken = merge(history, live)
    return merged + live[taken:]


def _was_busy(before: list[Event]) -> bool:
    for event in reversed(before):
        if event.type in (IDLE, RUNNING):
            break
        if event.type.startswith((*WORK, MESSAGE)):
            return True
    return False


def _lead(before: list[Event]) -> list[Event]:
    """The status events that our message caused, which come before its echo."""
    lead = []
    for event in reversed(before):
        if event.type not in (RUNNING, _THREAD_RUNNING):
            break
        lead.append(event)
    return lead


def _slim(event: Event) -> Event:
    if event.type not in _BULKY or not event.id:
        return event
    return Event.model_construct(
        id=event.id,
        type=event.type,
        processed_at=event.processed_at,
        session_thread_id=event.session_thread_id,
    )
