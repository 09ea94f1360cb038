"""How the turn's rule waits: which read is due next, worked out from the dates of the last ones."""

import math

from .._api.outage import GIVE_UP
from .._events.subscription import QUIET
from .._events.transcript import Entry
from ..models.sessions import SessionStatus
from .facts import Facts, Listen, Read, ReadHistory, ReadStatus, ReadTasks
from .window import Run

Wish = tuple[float, Read | None]
"""When to make a read. With `None`, when to think again."""

SAME_BURST = 1.0
"""Seconds within which events come that the service sends together."""
_SLOWEST_CHECK = 120.0
_HINT_SPACING = 0.25


def again(last: float, since: float, first: float, longest: float) -> float:
    """When to repeat a read that is wanted from `since` on. Each pause is as long as all before."""
    return since if last < since else last + min(max(last - since, first), longest)


def once(last: float, due: float, read: Read) -> Wish:
    """A read that must begin at `due` or later."""
    return (due if last < due else math.inf), read


def wait(facts: Facts, now: float, waiting_for: str, *wishes: Wish) -> Read | Listen:
    """The first read that is due, or else to listen until one is.

    Whatever is awaited, the status is read now and then while no event comes, since a session that
    fails sends none.
    """
    wishes += (
        (
            again(facts.status.read.time, facts.quiet_since + QUIET, 2 * QUIET, _SLOWEST_CHECK),
            ReadStatus(),
        ),
    )
    hint = facts.window.task_hint
    may_have_tasks = facts.window.start and facts.window.requests.task_calls
    if facts.is_streamed and may_have_tasks and hint and not facts.is_after(facts.tasks.read, hint):
        wishes += ((facts.tasks.read.time + _HINT_SPACING, ReadTasks()),)
    for due, read in wishes:
        if due <= now and read is not None:
            return ReadHistory(due) if isinstance(read, ReadHistory) else read
    return Listen(min(due for due, _ in wishes if due > now), waiting_for)


def with_each_check(facts: Facts, last: float, read: Read) -> Wish:
    """Make a read after each of those status checks."""
    checked = facts.status.read.time
    return once(last, checked if checked >= facts.quiet_since + QUIET else math.inf, read)


def history_until(facts: Facts, time: float) -> Wish:
    """Read history ever more rarely, and once more when it must show all up to `time`."""
    last, sure_at = facts.coverage.audited_at, time + facts.coverage.lag
    due = again(last, time, 0.25, 20 if last < sure_at else _SLOWEST_CHECK)
    return min(due, sure_at if last < sure_at else math.inf), ReadHistory()


def await_history(facts: Facts, now: float, time: float) -> Read | Listen:
    return wait(facts, now, "history", history_until(facts, time))


def await_worker(facts: Facts, now: float) -> Read | Listen:
    """The status is `idle` meanwhile, and that may last for days."""
    audit = with_each_check(facts, facts.coverage.audited_at, ReadHistory())
    return wait(facts, now, "a self-hosted worker", audit)


def is_stored(facts: Facts, entry: Entry) -> bool:
    """History has come as far as an event. One that it never shows must not hang the turn."""
    return entry.stored or facts.coverage.audited_at >= facts.time_of(entry) + GIVE_UP


def has_lasted(facts: Facts, since: float) -> bool:
    """The status has stood since that time for so long that history can be hiding nothing."""
    return min(facts.status.read.time, facts.coverage.audited_at) >= since + facts.coverage.lag


def until_lasted(facts: Facts, since: float) -> tuple[Wish, ...]:
    sure_at = since + facts.coverage.lag
    return (
        once(facts.status.read.time, sure_at, ReadStatus()),
        once(facts.coverage.audited_at, sure_at, ReadHistory()),
        with_each_check(facts, facts.coverage.audited_at, ReadHistory()),
    )


def await_quiet(facts: Facts, now: float, run: Run, time: float) -> Read | Listen | None:
    """`None` once it is sure that we have every event from the end of `run` up to `time`.

    Silence proves nothing, since the stream may be stalled.
    """
    coverage, status = facts.coverage, facts.status
    is_alive = coverage.covers(coverage.gap_until) and coverage.heard_at > time
    is_unchanged = (
        status.value == SessionStatus.IDLE
        and status.read.time >= time
        and run.totals is not None
        and status.output_tokens == run.totals.output_tokens
    )
    if coverage.covers(time) or is_alive or is_unchanged:
        return None
    check = once(status.read.time, time if run.totals else math.inf, ReadStatus())
    audit = once(coverage.audited_at, time + coverage.lag, ReadHistory())
    if not coverage.covers(coverage.gap_until):
        audit = history_until(facts, time)
    return wait(facts, now, "proof that nothing followed", check, audit)


def await_no_answer(facts: Facts, now: float, run: Run, end: Entry) -> Read | Listen | None:
    """If only history shows that calls are open, it may not yet show that someone has answered."""
    time = max(facts.began, facts.time_of(end))
    return None if end.pushed else await_quiet(facts, now, run, time)
