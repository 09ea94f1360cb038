"""What must hold for a turn to end with a given run. Pure.

A check returns `None` if it is content, and otherwise what to do first.
"""

from .._api.outage import GIVE_UP
from .._api.server_time import DAWN, upper_bound
from .._events.stamps import OVERLAP, stamp_of
from .._events.transcript import Entry
from ..models.calls import tool_call_of
from ..models.sessions import SessionStatus
from ..models.turns import TurnOutcome
from .account import GRACE, Account, created_at, ended_at
from .facts import Answer, GoOn, ReadEarlier, ReadHistory, ReadStatus, ReadTasks, Step
from .waits import (
    SAME_BURST,
    Wish,
    again,
    await_history,
    await_no_answer,
    await_quiet,
    await_worker,
    has_lasted,
    history_until,
    is_stored,
    until_lasted,
    wait,
    with_each_check,
)
from .window import THREAD_IDLE


def _is_the_session_at_rest(turn: Account, end: Entry, now: float) -> Step | None:
    """The main thread's idle event stands in for the session's only if a task holds that back."""
    facts, ended, seen_at = turn.facts, turn.run.ended, end.seen.time
    if end.event.type != THREAD_IDLE:
        return None
    if not turn.is_overtaken and now < seen_at + SAME_BURST:
        return wait(facts, now, "the agent", (seen_at + SAME_BURST, None))
    if not facts.is_after(facts.tasks.read, end):
        return ReadTasks()
    for task in facts.tasks.tasks:
        if created_at(task) <= upper_bound(ended) and ended_at(task) > ended - GRACE:
            return None
    if turn.is_overtaken:
        return GoOn()
    relist = again(facts.tasks.read.time, seen_at, 2, 120), ReadTasks()
    return await_idle(turn, now, "the session's idle event", history_until(facts, seen_at), relist)


def _was_ours_taken_up(turn: Account, end: Entry, now: float) -> Step | None:
    """If the message may have queued, a run that begins around its stamp may be the one for it."""
    facts, echo, began = turn.facts, turn.start.echo, turn.after.began
    taken_up_by = (stamp_of(echo.event) or DAWN) + OVERLAP
    if echo.pushed or turn.run.ended > taken_up_by or turn.run.outcome is TurnOutcome.TERMINATED:
        return None
    if not facts.is_after(facts.tasks.read, echo):
        return ReadTasks()
    if not turn.may_have_queued:
        return None
    if began is not None and began <= taken_up_by:
        return GoOn()
    return await_quiet(facts, now, turn.run, facts.time_of(end) + SAME_BURST)


def _are_calls_answered(turn: Account, end: Entry, now: float) -> Step | None:
    """The turn goes on through calls that anyone has answered, or that our handlers can."""
    facts, run, window = turn.facts, turn.run, turn.facts.window
    if run.outcome is not TurnOutcome.REQUIRES_ACTION:
        return None
    if turn.is_overtaken:
        return GoOn()
    pending = facts.pending_calls(run)
    if run.awaited_calls and not pending:
        return (
            await_worker(facts, now)
            if facts.open_calls(run)
            else await_idle(turn, now, "the agent")
        )
    if not (window.calls.keys() >= set(pending) or facts.coverage.covers(facts.time_of(end))):
        return await_history(facts, now, facts.time_of(end))
    after_echo = [name for name in pending if window.places.get(name, -1) > turn.start.index]
    calls = filter(None, (tool_call_of(window.calls[name]) for name in after_echo))
    ours = list(filter(facts.can_answer, calls))
    return await_no_answer(facts, now, run, end) or (Answer(ours) if ours else None)


def _are_tasks_listed(turn: Account, end: Entry, now: float) -> Step | None:
    """With no tool call and no follow-up, no task can have had a part, and nothing is read."""
    facts, tally = turn.facts, turn.run.tally
    if not (tally.task_calls or tally.follow_ups) or facts.is_after(facts.tasks.read, end):
        return None
    # A listing is final if it follows an idle status, so the status goes first.
    if turn.awaits_tasks and not (turn.is_overtaken or facts.is_after(facts.status.read, end)):
        return ReadStatus()
    return ReadTasks()


def _have_tasks_ended(turn: Account, end: Entry, now: float) -> Step | None:
    """Their follow-ups are events, so they need no polling."""
    facts = turn.facts
    if not turn.awaits_tasks or turn.last_ending <= upper_bound(turn.run.ended):
        return None
    if turn.is_overtaken:
        return GoOn()
    if names := [task.task_id for task in turn.tasks if not task.done]:
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        listing = with_each_check(facts, facts.tasks.read.time, ReadTasks())
        return wait(facts, now, f"task {names[0]}{more}", listing)
    return None


def _is_whole(turn: Account, end: Entry, now: float) -> Step | None:
    """No event before the end may be missing."""
    facts, run, time = turn.facts, turn.run, turn.facts.time_of(end)
    gap_until = min(facts.coverage.gap_until, time) if end.pushed else time
    if (end.pushed and not end.after_gap) or facts.coverage.covers(gap_until):
        is_sure = is_stored(facts, end) or (turn.looks_whole and not end.after_gap)
        return None if is_sure else await_history(facts, now, time)
    # History can still file events of the gap late, unless the service's counters rule that out.
    if turn.gap_looks_whole and end.stored and run.tally.has_spans and run.totals is not None:
        if turn.usage_rise is None and not facts.has_earlier:
            return ReadEarlier()
        if turn.usage_rise and turn.usage_rise.output_tokens == run.tally.output_tokens:
            return None
    return await_history(facts, now, gap_until)


def _is_the_past_known(turn: Account, end: Entry, now: float) -> Step | None:
    """Whether the turn is shared, and its usage, can hang on what came before the echo."""
    facts, echo = turn.facts, turn.start.echo
    lacks_totals = turn.needs_usage_rise and turn.run.totals and turn.start.totals is None
    is_in_doubt = turn.may_hold_earlier_news or turn.has_borderline_task or lacks_totals
    if is_in_doubt and not is_stored(facts, echo):
        return await_history(facts, now, facts.time_of(echo))
    return ReadEarlier() if lacks_totals and not facts.has_earlier else None


def _is_nothing_owed(turn: Account, end: Entry, now: float) -> Step | None:
    """No task of ours may be unlisted, and no follow-up on one may be yet to come."""
    facts, status = turn.facts, turn.facts.status
    if not turn.awaits_tasks:
        return None
    since = facts.time_of(end)
    if turn.last_ending > turn.run.ended:
        since = max(
            since, min(facts.clock.our_time(turn.last_ending), facts.tasks.last_ending_seen)
        )
    if turn.is_overtaken:
        if not turn.may_be_followed_up_next:
            return _let_time_tell(turn, since, now)
        return GoOn() if turn.after.cause else await_idle(turn, now, "the agent")
    if not facts.is_after(status.read, end) or status.read.time < since:
        return ReadStatus()
    if status.value == SessionStatus.IDLE:  # The service's promise: no notice is pending.
        if turn.may_lack_tasks and facts.tasks.read < status.read:
            return ReadTasks()
        return None if turn.is_answered else await_quiet(facts, now, turn.run, status.read.time)
    if turn.is_followed_up if status.has_ended else not all(task.done for task in turn.foreign):
        return _let_time_tell(turn, since, now)
    if status.read.time >= since + GIVE_UP:
        return turn.verdict(TurnOutcome.UNKNOWN)
    recheck = again(status.read.time, since, 0.25, 30), ReadStatus()
    relist = again(facts.tasks.read.time, since, 2, 30), ReadTasks()
    audit = again(facts.coverage.audited_at, since + GRACE, GRACE, 120), ReadHistory()
    return wait(facts, now, "a follow-up", recheck, relist, audit)


def _let_time_tell(turn: Account, since: float, now: float) -> Step | None:
    """The status says nothing about our tasks, because it is about other work."""
    facts = turn.facts
    listed_by = facts.clock.our_time(turn.run.tally.last_result_at) + GRACE
    if turn.may_lack_tasks and facts.tasks.read.time < listed_by:
        return wait(facts, now, "tasks that are listed late", (listed_by, ReadTasks()))
    return None if turn.is_answered else await_quiet(facts, now, turn.run, since + GRACE)


CHECKS = (
    _is_the_session_at_rest,
    _was_ours_taken_up,
    _are_calls_answered,
    _are_tasks_listed,
    _have_tasks_ended,
    _is_whole,
    _is_the_past_known,
    _is_nothing_owed,
)


def await_idle(turn: Account, now: float, waiting_for: str, *wishes: Wish) -> Step:
    """Wait for the run to end. If the session is idle for long and never says so, give up."""
    facts, idle_since = turn.facts, turn.facts.status.idle_since
    if not has_lasted(facts, idle_since):
        return wait(facts, now, waiting_for, *wishes, *until_lasted(facts, idle_since))
    if turn.run.tally.task_calls and facts.tasks.read < facts.status.read:
        return ReadTasks()
    if facts.wait_for_tasks and turn.last_ending > facts.clock.server_time(now) - GRACE:
        return wait(facts, now, "a task")
    return turn.verdict(TurnOutcome.UNKNOWN)
