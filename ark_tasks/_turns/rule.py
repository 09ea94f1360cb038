"""When a turn ends: one pure function from dated facts to the next step.

The end of each run after the echo is put to the checks in `_CHECKS`, in order. A check returns
`None` if it is content, and otherwise what to do first. The turn ends with the first run that
contents them all. The manual's page "When a turn ends" gives the reasons and the assumptions.
"""

import math

from .._api.outage import GIVE_UP
from .._api.server_time import DAWN, upper_bound
from .._events.stamps import OVERLAP, stamp_of
from .._events.transcript import Entry
from ..models.calls import tool_call_of
from ..models.sessions import SessionStatus
from ..models.turns import TurnOutcome
from .account import GRACE, Account, created_at, ended_at
from .facts import (
    Answer,
    Done,
    Facts,
    GoOn,
    Listen,
    NeverArrived,
    ReadEarlier,
    ReadHistory,
    ReadStatus,
    ReadTasks,
    Step,
)
from .waits import (
    Wish,
    again,
    has_lasted,
    history_until,
    is_stored,
    once,
    until_lasted,
    until_quiet,
    wait,
    with_each_check,
)
from .window import THREAD_IDLE, Run

_SAME_BURST = 1.0
"""Seconds within which events come that the service sends together."""


def next_step(facts: Facts, now: float) -> Step:
    start = facts.window.start
    turn = None if start is None else Account.so_far(facts, start)
    if turn is None:
        step = _await_echo(facts, now)
    elif (end := turn.run.end) is None:
        step = _await_idle(turn, now, "the agent")
    else:
        steps = (check(turn, end, now) for check in _CHECKS)
        step = next(filter(None, steps), None) or _done(turn, turn.run.outcome)
    if facts.is_gone and not isinstance(step, Done | GoOn):
        return _terminated(turn)
    if facts.status.has_ended and isinstance(step, Listen | Answer | NeverArrived):
        return _read_to_the_end(facts, turn, now) or _terminated(turn)
    return step


def _open_calls(facts: Facts, run: Run) -> list[str]:
    """The calls that await anyone's answer."""
    listed = run.awaited_calls if run.outcome is TurnOutcome.REQUIRES_ACTION else []
    return [c for c in listed if c not in facts.window.answered and not facts.is_answered(c)]


def _pending(facts: Facts, run: Run) -> list[str]:
    """Those of them that are not for a self-hosted worker."""
    calls = facts.window.calls
    return [c for c in _open_calls(facts, run) if c not in calls or tool_call_of(calls[c])]


def _done(turn: Account, outcome: TurnOutcome) -> Done:
    rise = turn.usage_rise if turn.needs_usage_rise else None
    pending = _pending(turn.facts, turn.run) if outcome is TurnOutcome.REQUIRES_ACTION else []
    return Done(outcome, turn.run.stop, turn.tasks, turn.is_shared, rise, pending)


def _awaits_tasks(turn: Account) -> bool:
    return turn.facts.wait_for_tasks and turn.run.outcome is TurnOutcome.END_TURN


def _list_after(facts: Facts, entry: Entry) -> Step | None:
    return None if facts.is_after(facts.tasks.read, entry) else ReadTasks()


# The checks.


def _is_the_session_at_rest(turn: Account, end: Entry, now: float) -> Step | None:
    """The main thread's idle event stands in for the session's only if a task holds that back."""
    facts, run = turn.facts, turn.run
    if end.event.type != THREAD_IDLE:
        return None
    if turn.after.began is None and now < end.seen.time + _SAME_BURST:
        return wait(facts, now, "the agent", (end.seen.time + _SAME_BURST, None))
    if step := _list_after(facts, end):
        return step
    for task in facts.tasks.tasks:
        if created_at(task) <= upper_bound(run.ended) and ended_at(task) > run.ended - GRACE:
            return None
    if turn.after.began is not None:
        return GoOn()
    relist = again(facts.tasks.read.time, end.seen.time, 2, 120), ReadTasks()
    return _await_idle(
        turn, now, "the session's idle event", history_until(facts, end.seen.time), relist
    )


def _was_ours_taken_up(turn: Account, end: Entry, now: float) -> Step | None:
    """If the message may have queued, a run that begins around its stamp may be the one for it."""
    facts, echo = turn.facts, turn.start.echo
    taken_up_by = (stamp_of(echo.event) or DAWN) + OVERLAP
    if echo.pushed or turn.run.ended > taken_up_by:
        return None
    if step := _list_after(facts, echo):
        return step
    if not turn.may_have_queued or turn.run.outcome is TurnOutcome.TERMINATED:
        return None
    if turn.after.began is not None and turn.after.began <= taken_up_by:
        return GoOn()
    return until_quiet(facts, now, turn.run, facts.time_of(end) + _SAME_BURST)


def _are_calls_answered(turn: Account, end: Entry, now: float) -> Step | None:
    """The turn goes on through calls that anyone has answered, or that our handlers can."""
    facts, window, reason = turn.facts, turn.facts.window, turn.run.stop_reason
    if reason is None or turn.run.outcome is not TurnOutcome.REQUIRES_ACTION:
        return None
    if turn.after.began is not None:
        return GoOn()
    pending = _pending(facts, turn.run)
    if reason.event_ids and not pending:
        if _open_calls(facts, turn.run):
            audit = with_each_check(facts, facts.coverage.audited_at, ReadHistory())
            return wait(facts, now, "a self-hosted worker", audit)
        return _await_idle(turn, now, "the agent")
    if not (window.calls.keys() >= set(pending) or facts.coverage.covers(facts.time_of(end))):
        return wait(facts, now, "history", history_until(facts, facts.time_of(end)))
    # Another process may have answered, in a part of history that we cannot see yet.
    if not end.pushed and (
        step := until_quiet(facts, now, turn.run, max(facts.began, facts.time_of(end)))
    ):
        return step
    ours = [c for c in pending if window.places.get(c, -1) > turn.start.index]
    calls = [
        call for c in ours if (call := tool_call_of(window.calls[c])) and facts.can_answer(call)
    ]
    return Answer(calls) if calls else None


def _are_tasks_listed(turn: Account, end: Entry, now: float) -> Step | None:
    """With no tool call and no follow-up, no task can have had a part, and nothing is read."""
    facts, tally = turn.facts, turn.run.tally
    if not (tally.task_calls or tally.follow_ups) or facts.is_after(facts.tasks.read, end):
        return None
    # A listing is final if it follows an idle status, so the status goes first.
    wants_status = tally.task_calls and _awaits_tasks(turn) and turn.after.began is None
    return (
        ReadStatus() if wants_status and not facts.is_after(facts.status.read, end) else ReadTasks()
    )


def _have_tasks_ended(turn: Account, end: Entry, now: float) -> Step | None:
    """Their follow-ups are events, so they need no polling."""
    facts = turn.facts
    if not _awaits_tasks(turn) or turn.last_ending <= upper_bound(turn.run.ended):
        return None
    if turn.after.began is not None:
        return GoOn()
    if names := [task.task_id for task in turn.tasks if not task.done]:
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        listing = with_each_check(facts, facts.tasks.read.time, ReadTasks())
        return wait(facts, now, f"task {names[0]}{more}", listing)
    return None


def _is_whole(turn: Account, end: Entry, now: float) -> Step | None:
    """No event before the end may be missing."""
    facts, run, coverage = turn.facts, turn.run, turn.facts.coverage
    reason, tally, time = run.stop_reason, run.tally, facts.time_of(end)
    looks_whole = (
        tally.is_tidy
        and (tally.open_calls <= set(reason.event_ids) if reason else False)
        and (not tally.owes_reply or bool(tally.open_calls))
        and (tally.has_spans or run.totals is not None)
        and (turn.start.is_announced or turn.start.was_at_work)
        and (turn.is_balanced or (len(turn.tasks) == 1 and not tally.follow_ups))
    )
    hides_until = min(coverage.gap_until, time) if end.pushed else time
    if (end.after_gap or not end.pushed) and not coverage.covers(hides_until):
        # History can still file events of the gap late, unless the service's counters rule it out.
        if looks_whole and end.stored and tally.has_spans and run.totals is not None:
            if turn.usage_rise is None and not facts.has_earlier:
                return ReadEarlier()
            if turn.usage_rise and turn.usage_rise.output_tokens == tally.output_tokens:
                return None
        return wait(facts, now, "history", history_until(facts, hides_until))
    if is_stored(facts, end) or (looks_whole and not end.after_gap):
        return None
    return wait(facts, now, "history", history_until(facts, time))


def _is_nothing_owed(turn: Account, end: Entry, now: float) -> Step | None:
    """No task of ours may be unlisted, and no follow-up on one may be yet to come."""
    facts, run, after, status = turn.facts, turn.run, turn.after, turn.facts.status
    if not (run.tally.task_calls and _awaits_tasks(turn)):
        return None
    ended_by = min(facts.clock.our_time(turn.last_ending), facts.tasks.last_ending_seen)
    since = max(facts.time_of(end), ended_by if turn.last_ending > run.ended else -math.inf)
    if after.began is None:
        if not facts.is_after(status.read, end) or status.read.time < since:
            return ReadStatus()
        if status.value == SessionStatus.IDLE:  # The service's promise: no notice is pending.
            if facts.tasks.read < status.read and len(turn.tasks) < run.tally.task_calls:
                return ReadTasks()
            return None if turn.is_answered else until_quiet(facts, now, run, status.read.time)
        is_foreign_open = not all(task.done for task in turn.foreign)
        if not (turn.is_followed_up if status.has_ended else is_foreign_open):
            if status.read.time >= since + GIVE_UP:
                return _done(turn, TurnOutcome.UNKNOWN)
            recheck = again(status.read.time, since, 0.25, 30), ReadStatus()
            relist = again(facts.tasks.read.time, since, 2, 30), ReadTasks()
            audit = again(facts.coverage.audited_at, since + GRACE, GRACE, 120), ReadHistory()
            return wait(facts, now, "a follow-up", recheck, relist, audit)
    # The status is about other work, so time must tell.
    if turn.tasks and after.began is not None and _may_follow_up(turn):
        return (
            GoOn()
            if after.cause
            else wait(facts, now, "the agent", *until_lasted(facts, facts.status.idle_since))
        )
    listed_by = facts.clock.our_time(run.tally.last_result_at) + GRACE
    if len(turn.tasks) < run.tally.task_calls and facts.tasks.read.time < listed_by:
        recheck = again(status.read.time, since, 1, GRACE), ReadStatus()
        return wait(facts, now, "tasks that are listed late", (listed_by, ReadTasks()), recheck)
    return None if turn.is_answered else until_quiet(facts, now, run, since + GRACE)


def _may_follow_up(turn: Account) -> bool:
    """Whether the run that has begun after this one may bring news of our tasks."""
    began, run = turn.after.began or DAWN, turn.run
    # Notices wait while the agent works, but not through a run that began after they were due.
    is_past = (run.began or DAWN) > turn.last_ending + GRACE
    is_late = began > max(turn.last_ending, DAWN if is_past else run.ended) + GRACE
    if turn.after.cause == "input":
        return not (turn.is_answered or (is_late and turn.is_followed_up))
    explained = any(began - GRACE <= ended_at(task) <= upper_bound(began) for task in turn.foreign)
    return not (is_late and explained)


def _is_the_past_known(turn: Account, end: Entry, now: float) -> Step | None:
    """Whether the turn is shared, and its usage, can hang on what came before the echo."""
    facts, echo = turn.facts, turn.start.echo
    lacks_totals = turn.needs_usage_rise and turn.run.totals and turn.start.totals is None
    if (turn.may_hold_earlier_news or lacks_totals) and not is_stored(facts, echo):
        return wait(facts, now, "history", history_until(facts, facts.time_of(echo)))
    return ReadEarlier() if lacks_totals and not facts.has_earlier else None


_CHECKS = (
    _is_the_session_at_rest,
    _was_ours_taken_up,
    _are_calls_answered,
    _are_tasks_listed,
    _have_tasks_ended,
    _is_whole,
    _is_nothing_owed,
    _is_the_past_known,
)


# Where there is no end to check.


def _await_echo(facts: Facts, now: float) -> Step:
    window, coverage = facts.window, facts.coverage
    *earlier, latest = window.runs
    last = earlier[-1] if earlier and latest.began is None else None
    if last is not None and last.end is not None and _open_calls(facts, last):
        if not (pending := _pending(facts, last)):
            audit = with_each_check(facts, coverage.audited_at, ReadHistory())
            return wait(facts, now, "a self-hosted worker", audit)
        sure_at = max(facts.began, facts.time_of(last.end))
        step = None if last.end.pushed else until_quiet(facts, now, last, sure_at)
        return step or Done(TurnOutcome.REQUIRES_ACTION, shared=True, pending=pending)
    if last is not None and last.outcome is TurnOutcome.TERMINATED:
        return (
            Done(TurnOutcome.TERMINATED)
            if last.end and last.end.stored
            else wait(facts, now, "history", history_until(facts, facts.began))
        )
    # An open task keeps the status at `running`, but an agent at rest takes a message at once.
    is_held_up = facts.status.value == SessionStatus.RUNNING and latest.began is None
    rests_since = facts.status.since if is_held_up else facts.status.idle_since
    if (is_lost := has_lasted(facts, rests_since)) and is_held_up:
        if not (earlier or facts.has_earlier):
            return ReadEarlier()
        if facts.tasks.read < facts.status.read:
            return ReadTasks()
        is_lost = not all(task.done for task in facts.tasks.tasks)
    wishes = until_lasted(facts, rests_since)
    # An interrupt that only history shows may be older than the message.
    if (interrupt := window.interrupt) and (interrupt.pushed or facts.is_accepted):
        # Others may keep the agent from ever resting.
        sure_at = interrupt.seen.time + GRACE if interrupt.pushed else math.inf
        if is_lost or coverage.covers(sure_at):
            return Done(TurnOutcome.INTERRUPTED)
        wishes += ((sure_at + coverage.lag, ReadHistory()),)
    elif is_lost:
        return NeverArrived()
    if facts.is_reattached:
        first_check = once(facts.status.read.time, facts.began, ReadStatus())
        wishes += (first_check, history_until(facts, facts.began))
    elif last is not None and last.end is not None:  # The echo may have been skipped.
        wishes += (history_until(facts, max(facts.began, last.end.seen.time) + _SAME_BURST),)
    return wait(facts, now, "its echo", *wishes)


def _await_idle(turn: Account, now: float, waiting_for: str, *wishes: Wish) -> Step:
    facts = turn.facts
    if not has_lasted(facts, facts.status.idle_since):
        return wait(facts, now, waiting_for, *wishes, *until_lasted(facts, facts.status.idle_since))
    if turn.run.tally.task_calls and facts.tasks.read < facts.status.read:
        return ReadTasks()
    if facts.wait_for_tasks and turn.last_ending > facts.clock.server_time(now) - GRACE:
        return wait(facts, now, "a task")
    return _done(turn, TurnOutcome.UNKNOWN)


def _read_to_the_end(facts: Facts, turn: Account | None, now: float) -> Step | None:
    """The status says that the session has ended, and the events do not say that the turn has."""
    coverage, ended_by = facts.coverage, facts.status.since
    if coverage.audited_at < ended_by or not coverage.covers(min(coverage.gap_until, ended_by)):
        return wait(facts, now, "history", history_until(facts, ended_by))
    has_calls = turn is not None and turn.run.tally.task_calls
    return ReadTasks() if has_calls and facts.tasks.read.time < ended_by else None


def _terminated(turn: Account | None) -> Done:
    return _done(turn, TurnOutcome.TERMINATED) if turn else Done(TurnOutcome.TERMINATED)
