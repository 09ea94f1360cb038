"""Decides whether a turn has ended. Pure: where it lacks a fact, it asks for it.

Only an idle event after the echo can end a turn, and only once three things are sure: that no
event before it is missing, that the turn's tasks have ended, and that no follow-up is coming.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from .._events.ledger import key_of, stamp_of
from ..models.events import Event, SessionIdle, StopType
from ..models.sessions import SessionInfo, SessionStatus
from ..models.tasks import Task
from ..models.turns import TurnOutcome
from .log import IDLE, INTERRUPT, MESSAGE, RUNNING, WORK, Story, TurnLog, answered_in, looks_whole
from .tasks import TurnTasks

WAKE_UP = 3.0
"""How long after a task's end we assume that the agent's follow-up may still begin."""


@dataclass(frozen=True)
class Verdict:
    outcome: TurnOutcome
    end: int
    """How many of the story's events belong to the turn."""
    tasks_until: float = math.inf
    pending: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Need:
    """A fact to fetch before asking again: `at_once`, or else with backoff."""

    fact: Literal["history", "tasks", "status", "time"]
    at_once: bool = False


@dataclass
class Facts:
    """What the enquiry knows. `sweeps`, `listings` and `statuses` count its reads."""

    lag: float
    wait_for_tasks: bool
    reattached: bool
    now: float = 0.0
    has_gap: bool = False
    floor: float = 0.0
    """By the server's clock, the time up to which no event is missing."""
    whole_until: float = -math.inf
    """The same by our clock."""
    over: bool = False
    """The session has ended, and nothing more can be learnt."""
    sweeps: int = 0
    listings: int = 0
    statuses: int = 0
    info: SessionInfo | None = None
    answered: set[str] = field(default_factory=set)


class Referee:
    def __init__(self, log: TurnLog, tasks: TurnTasks, facts: Facts) -> None:
        self._log = log
        self._tasks = tasks
        self._facts = facts
        self._passed: set[tuple[str, int]] = set()  # Idles that the turn has outlived.
        self._marks: dict[tuple[str, str], float] = {}

    def judge(self, story: Story) -> Verdict | Need | None:
        """`None` means that the turn simply goes on."""
        idles = [index for index, event in enumerate(story.events) if event.type == IDLE]
        for index in idles:
            place = (key_of(story.events[index]), index)
            if place not in self._passed:
                if (found := self._weigh(story, index)) is not None:
                    return found
                if index != idles[-1]:
                    self._passed.add(place)
        return None

    def _since(self, idle: Event, what: str, value: float) -> float:
        """How far a counter or the time has moved since this was first asked about this idle."""
        return value - self._marks.setdefault((key_of(idle), what), value)

    def _weigh(self, story: Story, index: int) -> Verdict | Need | None:
        facts, idle = self._facts, story.events[index]
        before, after = story.events[:index], story.events[index + 1 :]
        seen_at = facts.now - self._since(idle, "seen", facts.now)
        recent = facts.floor <= (stamp_of(idle) or math.inf) and facts.whole_until < seen_at
        unsure = facts.has_gap and recent and not facts.over
        if unsure and not (self._since(idle, "sweeps", facts.sweeps) and self._log.is_stored(idle)):
            return Need("history")
        stop = idle.stop_reason if isinstance(idle, SessionIdle) else None
        until = self._tasks_until(idle, after)
        if self._interrupts(before) or (stop and stop.type == StopType.USER_INTERRUPT):
            return Verdict(TurnOutcome.INTERRUPTED, index + 1, until)
        if stop is None or stop.type not in list(StopType):
            return Verdict(TurnOutcome.UNKNOWN, index + 1, until)
        if stop.type == StopType.RETRIES_EXHAUSTED:
            return Verdict(TurnOutcome.RETRIES_EXHAUSTED, index + 1, until)
        if stop.type == StopType.REQUIRES_ACTION:
            return self._weigh_action(story, index, stop.event_ids, seen_at)
        verdict: Verdict | Need | None = Verdict(TurnOutcome.END_TURN, index + 1, until)
        if facts.wait_for_tasks:
            if not (self._since(idle, "listings", facts.listings) or facts.over):
                return Need("tasks", at_once=True)
            if tasks := self._tasks.made_by(until):
                verdict = self._weigh_follow_up(story, index, tasks, until)
        # History may yet file an event behind the idle, and the stream may be stalled.
        unproven = unsure or (recent and not facts.over and not self._log.is_pushed(idle))
        if isinstance(verdict, Verdict) and unproven and not looks_whole(before):
            return Need("time")
        return verdict

    def _weigh_action(
        self, story: Story, index: int, calls: list[str], seen_at: float
    ) -> Verdict | Need | None:
        facts, idle, after = self._facts, story.events[index], story.events[index + 1 :]
        answered = answered_in(story.events) | facts.answered
        pending = [call for call in calls if call not in answered]
        moved_on = any(event.type in (RUNNING, IDLE, INTERRUPT) for event in after)
        if moved_on or facts.over or (calls and not pending):
            return None
        if facts.reattached and facts.whole_until < seen_at and not self._log.is_pushed(idle):
            # Another process may have answered, in a part of history that we cannot see yet.
            if not self._since(idle, "statuses", facts.statuses) or facts.info is None:
                return Need("status", at_once=True)
            changed = facts.info.updated_at.timestamp() if facts.info.updated_at else 0
            lately = changed > max((stamp_of(idle) or changed) + 2, facts.floor)
            if facts.info.status != SessionStatus.IDLE or lately:
                return Need("time")
        return Verdict(TurnOutcome.REQUIRES_ACTION, index + 1, pending=pending)

    def _weigh_follow_up(
        self, story: Story, index: int, tasks: list[Task], until: float
    ) -> Verdict | Need | None:
        facts, idle, after = self._facts, story.events[index], story.events[index + 1 :]
        if not all(task.done for task in tasks):
            return None
        finished = max(t.finished_at.timestamp() if t.finished_at else math.inf for t in tasks)
        followed = _was_followed_up(story.events[:index], len(tasks), finished)
        resumed = next((e for e in after if e.type.startswith((RUNNING, IDLE, *WORK))), None)
        quiet = after[: after.index(resumed)] if resumed else after
        cut_short = not followed and self._interrupts(quiet)
        verdict = Verdict(
            TurnOutcome.INTERRUPTED if cut_short else TurnOutcome.END_TURN, index + 1, until
        )
        if resumed is not None:
            cause = next((e for e in after if e.type.startswith((MESSAGE, IDLE, *WORK))), None)
            if cause is None and not facts.over:
                return Need("time")
            began = stamp_of(resumed) or 0
            if cause is not None and cause.type == MESSAGE:  # Someone else's turn has begun.
                return verdict if followed or began > finished + WAKE_UP else None
            return verdict if followed and began > (stamp_of(idle) or began) + WAKE_UP else None
        if facts.over:
            return verdict if followed else None
        if not self._since(idle, "statuses", facts.statuses) or facts.info is None:
            return Need("status", at_once=True)
        waited = self._since(idle, "time", facts.now)
        if facts.info.status == SessionStatus.IDLE:
            followed = followed or finished + WAKE_UP < facts.floor  # Or it never will be.
            patience = 0 if followed else WAKE_UP
        else:  # A completion notice may be pending, or another turn's task may be the reason.
            patience = WAKE_UP if followed and self._tasks.others_open else facts.lag + WAKE_UP
        if waited < patience:
            return Need("status")
        if followed:
            return verdict
        # That no follow-up came is sure only once a heartbeat shows that the stream is not
        # stalled, or history has had time to show one.
        if facts.whole_until < facts.now - waited + WAKE_UP:
            return Need("history" if waited > facts.lag + WAKE_UP else "time")
        return verdict if self._since(idle, "last sweep", facts.sweeps) else Need("history")

    def _tasks_until(self, idle: Event, after: list[Event]) -> float:
        """Tasks made after this belong to a later turn, if there can be one."""
        stamp = stamp_of(idle)
        later = (
            self._facts.reattached or self._facts.has_gap or any(e.type == MESSAGE for e in after)
        )
        if stamp is None or not later:
            return math.inf
        return stamp + (1 if stamp.is_integer() else 0.001)

    def _interrupts(self, events: list[Event]) -> bool:
        return any(e.type == INTERRUPT and self._log.is_main(e) for e in events)


def _was_followed_up(events: list[Event], tasks: int, finished: float) -> bool:
    """Whether the agent went to work after the last task's end.

    Counting its wake-ups needs no clocks to agree. Where it did not sleep, times must do.
    """
    marks = [e.type for e in events if e.type.startswith((IDLE, RUNNING, "user.", *WORK))]
    triples = zip(marks, marks[1:], marks[2:], strict=False)
    wake_ups = sum(a == IDLE and b == RUNNING and c.startswith(WORK) for a, b, c in triples)
    return wake_ups >= tasks or any(
        event.type in (RUNNING, "span.model_request_start") and (stamp_of(event) or 0) >= finished
        for event in events
    )
