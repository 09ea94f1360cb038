"""When a turn ends: one pure function from dated facts to the next step.

The end of each run after the echo is put to the `CHECKS`, in order. The turn ends with the first
run that contents them all. The manual's page "When a turn ends" gives the reasons and assumptions.
"""

from ..models.turns import TurnOutcome
from .account import Account
from .checks import CHECKS, await_idle
from .echo import await_echo
from .facts import Answer, Done, Facts, GoOn, Listen, NeverArrived, ReadTasks, Step
from .waits import await_history


def next_step(facts: Facts, now: float) -> Step:
    start = facts.window.start
    turn = None if start is None else Account.so_far(facts, start)
    if turn is None:
        step = await_echo(facts, now)
    elif (end := turn.run.end) is None:
        step = await_idle(turn, now, "the agent")
    else:
        objections = (check(turn, end, now) for check in CHECKS)
        step = next(filter(None, objections), None) or turn.verdict(turn.run.outcome)
    if facts.is_gone and not isinstance(step, Done | GoOn):
        return _terminated(turn)
    if facts.status.has_ended and isinstance(step, Listen | Answer | NeverArrived):
        return _read_what_is_left(facts, turn, now) or _terminated(turn)
    return step


def _read_what_is_left(facts: Facts, turn: Account | None, now: float) -> Step | None:
    """The status says that the session has ended, and the events do not say that the turn has."""
    coverage, ended_by = facts.coverage, facts.status.since
    if coverage.audited_at < ended_by or not coverage.covers(min(coverage.gap_until, ended_by)):
        return await_history(facts, now, ended_by)
    has_calls = turn is not None and turn.run.tally.task_calls
    return ReadTasks() if has_calls and facts.tasks.read.time < ended_by else None


def _terminated(turn: Account | None) -> Done:
    return turn.verdict(TurnOutcome.TERMINATED) if turn else Done(TurnOutcome.TERMINATED)
