"""The part of the turn's rule for when the message has not been taken up. Pure."""

import math

from .._events.transcript import Entry
from ..models.sessions import SessionStatus
from ..models.turns import TurnOutcome
from .account import GRACE
from .facts import Done, Facts, NeverArrived, ReadEarlier, ReadHistory, ReadStatus, ReadTasks, Step
from .waits import (
    SAME_BURST,
    await_history,
    await_no_answer,
    await_worker,
    has_lasted,
    history_until,
    is_stored,
    until_lasted,
    wait,
)
from .window import Run


def await_echo(facts: Facts, now: float) -> Step:
    runs, status = facts.window.runs, facts.status
    is_at_rest = runs[-1].began is None
    last = runs[-2] if is_at_rest and len(runs) > 1 else Run()
    if last.end is not None and (step := _if_blocked(facts, last, last.end, now)):
        return step
    # An open task keeps the status at `running`, but an agent at rest takes a message at once.
    is_held_up = is_at_rest and status.value == SessionStatus.RUNNING
    rests_since = status.since if is_held_up else status.idle_since
    is_lost = has_lasted(facts, rests_since)
    if is_lost and is_held_up:
        if last.end is None and not facts.has_earlier:
            return ReadEarlier()
        if facts.tasks.read < status.read:
            return ReadTasks()
        is_lost = not all(task.done for task in facts.tasks.tasks)
    # An interrupt discards queued messages. One that only history shows may be older than ours.
    interrupt = facts.window.interrupt
    discarded_by = interrupt.seen.time + GRACE if interrupt and interrupt.pushed else math.inf
    may_be_discarded = interrupt is not None and (interrupt.pushed or facts.is_accepted)
    if facts.coverage.covers(discarded_by) or (is_lost and may_be_discarded):
        return Done(TurnOutcome.INTERRUPTED)
    if is_lost:
        return NeverArrived()
    wishes = [*until_lasted(facts, rests_since), (discarded_by + facts.coverage.lag, ReadHistory())]
    if facts.is_reattached:
        is_stale = is_at_rest and status.since == math.inf
        wishes += [(now if is_stale else math.inf, ReadStatus()), history_until(facts, facts.began)]
    elif last.end is not None:  # A whole run has passed, so the stream may have skipped the echo.
        wishes += [history_until(facts, max(facts.began, last.end.seen.time) + SAME_BURST)]
    return wait(facts, now, "its echo", *wishes)


def _if_blocked(facts: Facts, last: Run, end: Entry, now: float) -> Step | None:
    """The last run can have left the agent unable to take the message."""
    if last.outcome is TurnOutcome.TERMINATED:
        return (
            Done(TurnOutcome.TERMINATED) if end.stored else await_history(facts, now, facts.began)
        )
    if not (pending := facts.pending_calls(last)):
        return await_worker(facts, now) if facts.open_calls(last) else None
    # The calls may be our own, if the echo is only missing.
    gap_until = min(facts.coverage.gap_until, facts.time_of(end))
    if not (is_stored(facts, end) and facts.coverage.covers(gap_until)):
        return await_history(facts, now, facts.time_of(end))
    blocked = Done(TurnOutcome.REQUIRES_ACTION, shared=True, pending=pending)
    return await_no_answer(facts, now, last, end) or blocked
