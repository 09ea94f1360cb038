"""Divides a session's events into runs, and finds the echo of our message among them. Pure.

A *run* is a stretch of work that ends when the agent rests. A turn is the runs from its echo up to
one that the rule accepts as its last. An input's place comes from order, never from its stamp.
"""

from dataclasses import dataclass, field
from typing import Literal

from .._api.server_time import DAWN, ServerTime
from .._events.ending import DELETED, TERMINATED
from .._events.stamps import OVERLAP, first_stamp, key_of, stamp_of
from .._events.transcript import Entry
from ..models.events import (
    Event,
    SessionIdle,
    SessionUsage,
    StopReason,
    StopType,
    ThreadIdle,
    Usage,
)
from ..models.turns import TurnOutcome
from .requests import CALLS, RESULTS, Requests, Tally, call_id_of

MESSAGE = "user.message"
INTERRUPT = "user.interrupt"
IDLE = "session.status_idle"
THREAD_IDLE = "session.thread_status_idle"
_RUNNING = ("session.status_running", "session.thread_status_running")
_CHILD_STARTS = ("session.thread_created", "session.thread_status_running")
_CHILD_STOPS = (THREAD_IDLE, "session.thread_status_terminated")
_ANSWERS = ("user.tool_confirmation", "user.custom_tool_result", "user.tool_result")
_OUTCOMES = {
    StopType.END_TURN: TurnOutcome.END_TURN,
    StopType.REQUIRES_ACTION: TurnOutcome.REQUIRES_ACTION,
    StopType.RETRIES_EXHAUSTED: TurnOutcome.RETRIES_EXHAUSTED,
    StopType.USER_INTERRUPT: TurnOutcome.INTERRUPTED,
}


@dataclass
class Run:
    began: ServerTime | None = None
    """`None` while nothing has happened since the last run."""
    first: int = 0
    """The index of its first event."""
    cause: Literal["input", "wake-up"] | None = None
    """`None` while it has shown only that it is running."""
    is_announced: bool = False
    """A `running` event came before anything else."""
    is_interrupted: bool = False
    # The rest is set when it ends.
    end: Entry | None = None
    """The session's idle event; else the main thread's, an interrupt at rest, or the last event."""
    ended: ServerTime = DAWN
    stop: int = 0
    """The index after its last event."""
    tally: Tally = field(default_factory=Tally)
    has_company: bool = False
    """Another message has come since the echo."""
    had_children: bool = False
    totals: Usage | None = None
    """The session's usage, if the service reported it at this end."""

    @property
    def stop_reason(self) -> StopReason | None:
        event = self.end and self.end.event
        return event.stop_reason if isinstance(event, SessionIdle | ThreadIdle) else None

    @property
    def awaited_calls(self) -> list[str]:
        return reason.event_ids if (reason := self.stop_reason) else []

    @property
    def outcome(self) -> TurnOutcome:
        """That of a turn which ends with this run."""
        if self.end is not None and self.end.event.type in (TERMINATED, DELETED):
            return TurnOutcome.TERMINATED
        if self.is_interrupted:
            return TurnOutcome.INTERRUPTED
        reason = self.stop_reason
        return _OUTCOMES.get(reason.type, TurnOutcome.UNKNOWN) if reason else TurnOutcome.UNKNOWN


@dataclass(frozen=True)
class Start:
    """The echo, and how things stood when it came."""

    echo: Entry
    index: int
    lead: int
    """The index of the status events that the message caused, which come before its echo."""
    at: ServerTime
    was_at_work: bool
    is_announced: bool
    queued_until: ServerTime
    """The latest stamp of an earlier message that history shows at its place in the queue."""
    previous: Run | None
    follow_ups: list[ServerTime]
    last_result_at: ServerTime
    totals: Usage | None


class Window:
    def __init__(self, session_id: str, message_id: str, *, totals: Usage | None = None) -> None:
        """`totals` is the session's usage before the first event, if that is known."""
        self.message_id = message_id
        self.start: Start | None = None
        self.runs = [Run()]
        """From the echo on, once there is one. The last has not ended."""
        self.requests = Requests()
        self.places: dict[str, int] = {}
        self.calls: dict[str, Event] = {}
        self.answered: set[str] = set()
        self.interrupt: Entry | None = None
        """The latest."""
        self.task_hint: Entry | None = None
        """The latest event that suggests a change of the tasks."""
        self.last_plain: Entry | None = None
        """The last event before the first follow-up or flaw since the echo."""
        # That form of the main thread's id is only a convention, so a message can add another.
        self._main_ids = {None, "", session_id.replace("sesn-", "sthr-", 1)}
        self._children: set[str | None] = set()
        self.has_company = self._had_children = False
        self._time = self._queued_until = DAWN
        self._totals = totals

    def is_main(self, event: Event) -> bool:
        return event.session_thread_id in self._main_ids

    def add(self, entry: Entry) -> None:
        event, kind, index = entry.event, entry.event.type, len(self.places)
        self.places[key_of(event)] = index
        self._time = max(self._time, first_stamp([event]) or DAWN)
        if kind == MESSAGE:
            self._main_ids.add(event.session_thread_id)
            self._children.discard(event.session_thread_id)
            if event.id == self.message_id:
                self._start_at(entry, index)
        elif kind in CALLS:
            self.calls[event.id] = event
        elif kind in _ANSWERS or kind in RESULTS:
            self.answered.add(call_id_of(event))
        if isinstance(event, SessionUsage):
            self._totals = event.usage
        elif kind in (IDLE, TERMINATED, DELETED):
            self._end_run(entry, index)
        elif self.is_main(event):
            self._add_main(entry, index)
        elif kind in _CHILD_STARTS:
            self._children.add(event.session_thread_id)
            self._begin_run(index, None)
        elif kind in _CHILD_STOPS:
            self._children.discard(event.session_thread_id)
        self._had_children |= bool(self._children)
        if self.requests.is_plain:
            self.last_plain = entry

    def _add_main(self, entry: Entry, index: int) -> None:
        event, kind, run = entry.event, entry.event.type, self.runs[-1]
        is_childs = kind in RESULTS and not self.is_main(self.calls.get(call_id_of(event), event))
        if not is_childs:
            self.requests.add(event, self._time)
        if kind in _RUNNING:
            if run.began is None and len(self.runs) > 1 and not self.runs[-2].awaited_calls:
                self.requests.note_rest()
            run.is_announced |= run.cause is None
            self._begin_run(index, None)
            self.task_hint = entry
        elif kind == MESSAGE:
            if not entry.pushed and (run.cause is not None or not run.is_announced):
                self._queued_until = max(self._queued_until, stamp_of(event) or DAWN)
            self.has_company |= event.id != self.message_id
            self._begin_run(index, "input")
        elif kind == INTERRUPT:
            at_rest, run.is_interrupted, self.interrupt = run.began is None, True, entry
            self._begin_run(index, "input")
            if at_rest:  # It may bring no idle event.
                run.began = self._time = max(self._time, stamp_of(event) or DAWN)
                self._end_run(entry, index)
        elif kind == THREAD_IDLE and run.began is not None and not self._children:
            self._end_run(entry, index)
        elif kind.startswith(("agent.", "span.")):
            self._begin_run(index, "wake-up")
            self._totals = None
            self._had_children |= kind.startswith("agent.thread_message")
            self.task_hint = entry if kind in RESULTS else self.task_hint

    def _begin_run(self, index: int, cause: Literal["input", "wake-up"] | None) -> None:
        run = self.runs[-1]
        if run.began is None:
            run.began, run.first = self._time, index
        run.cause = run.cause or cause

    def _end_run(self, entry: Entry, index: int) -> None:
        if entry.event.type == IDLE and self.runs[-1].began is None and len(self.runs) > 1:
            self.runs.pop()  # The session's idle event completes the main thread's.
        run = self.runs[-1]
        if run.began is not None and run.cause is None and not self._had_children:
            self.requests.follow_ups.append(run.began)  # With no spans, a silent one shows no more.
        self._begin_run(index, "input" if entry.event.type in (TERMINATED, DELETED) else "wake-up")
        if run.end is None or run.end.event.type != INTERRUPT:
            run.end = entry
        run.ended, run.stop, run.tally = self._time, index + 1, self.requests.tally()
        run.has_company, run.had_children = self.has_company, self._had_children
        run.totals = self._totals
        self.runs.append(Run())

    def _start_at(self, echo: Entry, index: int) -> None:
        run, previous = self.runs[-1], self.runs[-2] if len(self.runs) > 1 else None
        at_work = run.cause is not None or bool(self._children)
        # With no event to mark the moment, the echo's own stamp is the best that there is.
        if not (at_work or run.is_announced):
            self._time = max(self._time, (stamp_of(echo.event) or DAWN) - OVERLAP)
        lead = index if at_work or run.began is None else run.first
        self.start = Start(
            echo,
            index,
            lead,
            self._time,
            at_work,
            run.is_announced,
            self._queued_until,
            previous,
            self.requests.follow_ups,
            self.requests.tally().last_result_at,
            self._totals,
        )
        self.runs, self.requests = [Run()], Requests()
        self.has_company = self._had_children = False
