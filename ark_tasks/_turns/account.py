"""Whose work the events and tasks are, if the turn ends with a given run. Pure.

Nothing links an event or a task to a message but order and time.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from .._api.server_time import DAWN, DUSK, ServerTime, server_time_of, upper_bound
from .._events.stamps import OVERLAP, stamp_of
from ..models.events import Usage
from ..models.tasks import Task
from ..models.turns import TurnOutcome
from .facts import Done, Facts
from .window import THREAD_IDLE, Run, Start

GRACE = 15.0
"""How long we assume that a new task can take to be listed, and an ended one to wake the agent."""


def created_at(task: Task) -> ServerTime:
    return server_time_of(task.created_at)


def ended_at(task: Task) -> ServerTime:
    return server_time_of(task.finished_at or task.created_at) if task.done else DUSK


def count_unanswered(tasks: list[Task], follow_ups: list[ServerTime]) -> int:
    """How many tasks are left when each is given a follow-up of its own from after its end."""
    endings = sorted(map(ended_at, tasks), reverse=True)
    for began in follow_ups:
        if endings and endings[-1] <= upper_bound(began):
            endings.pop()
    return len(endings)


@dataclass
class Account:
    facts: Facts
    start: Start
    run: Run
    after: Run
    """The next run, which may not have begun."""

    @classmethod
    def so_far(cls, facts: Facts, start: Start) -> "Account":
        """For the run under judgement. One that is under way counts as ending now."""
        window = facts.window
        run, *later = window.runs[facts.passed : facts.passed + 2]
        if run.end is None:
            run = replace(run, ended=DUSK, stop=len(window.places), tally=window.requests.tally())
            run.has_company = window.has_company
        return cls(facts, start, run, later[0] if later else Run())

    def verdict(self, outcome: TurnOutcome) -> Done:
        rise = self.usage_rise if self.needs_usage_rise else None
        is_pending = outcome is TurnOutcome.REQUIRES_ACTION
        pending = self.facts.pending_calls(self.run) if is_pending else []
        return Done(outcome, self.run.stop, self.tasks, self.is_shared, rise, pending)

    @property
    def is_overtaken(self) -> bool:
        """Another run has begun since."""
        return self.after.began is not None

    @property
    def awaits_tasks(self) -> bool:
        is_normal = self.run.outcome is TurnOutcome.END_TURN
        return self.facts.wait_for_tasks and is_normal and self.run.tally.task_calls > 0

    @property
    def may_lack_tasks(self) -> bool:
        return len(self.tasks) < self.run.tally.task_calls

    @cached_property
    def tasks(self) -> list[Task]:
        """Those created inside the window. Any other is *foreign*."""
        tally, listed = self.run.tally, self.facts.tasks.tasks
        if not tally.task_calls:
            return []
        # A model request lies between the echo and the first call, and nobody starts a task
        # during one. So its middle divides the tasks even if their clock is a little off.
        opens = self.start.at + (tally.first_call_at - self.start.at) / 2 - 0.001
        if not self.start.echo.pushed:  # History files it as queued, but stamps it as taken up.
            opens = max(opens, (stamp_of(self.start.echo.event) or DAWN) - OVERLAP)
        closes = upper_bound(self.run.ended)
        inside = [task for task in listed if opens <= created_at(task) <= closes]
        if len(inside) >= tally.task_calls or not self.facts.wait_for_tasks:
            return inside
        # A task that is listed late may be dated late too.
        closes = max(closes, min(self.after.began or DUSK, tally.last_result_at + GRACE))
        return [task for task in listed if opens <= created_at(task) <= closes]

    @cached_property
    def foreign(self) -> list[Task]:
        ours = {task.task_id for task in self.tasks}
        return [task for task in self.facts.tasks.tasks if task.task_id not in ours]

    @property
    def last_ending(self) -> ServerTime:
        return max(map(ended_at, self.tasks), default=DAWN)

    @property
    def follow_ups(self) -> list[ServerTime]:
        return self.facts.window.requests.follow_ups[: self.run.tally.follow_ups]

    @cached_property
    def is_answered(self) -> bool:
        """Each of our tasks has had a follow-up that can only have been for it."""
        return not self.tasks or not (
            count_unanswered(self.tasks, self.follow_ups) or self._is_mixed
        )

    @property
    def is_followed_up(self) -> bool:
        """A model request began after our last task had ended."""
        return upper_bound(self.run.tally.last_request_at) >= self.last_ending

    @property
    def may_be_followed_up_next(self) -> bool:
        """Whether the run that has begun after this one may bring news of our tasks."""
        began, run = self.after.began or DAWN, self.run
        # Notices wait while the agent works, but not through a run that began after they were due.
        has_waited = (run.began or DAWN) <= self.last_ending + GRACE
        is_late = began > max(self.last_ending, run.ended if has_waited else DAWN) + GRACE
        if not self.tasks or self.after.cause == "input":
            return not (self.is_answered or (is_late and self.is_followed_up))
        is_explained = any(began - GRACE <= ended_at(t) <= upper_bound(began) for t in self.foreign)
        return not (is_late and is_explained)

    @property
    def looks_whole(self) -> bool:
        """Nothing in the events or their counts leaves room for one that we did not see.

        With several tasks the counts prove nothing, since one follow-up can cover two.
        """
        run, tally, start = self.run, self.run.tally, self.start
        return (
            run.stop_reason is not None
            and tally.is_tidy
            and tally.open_calls <= set(run.awaited_calls)
            and (not tally.owes_reply or bool(tally.open_calls))
            and (tally.has_spans or run.totals is not None)
            and (start.is_announced or start.was_at_work)
            and tally.follow_ups <= len(self.tasks) <= min(tally.task_calls, 1)
        )

    @property
    def gap_looks_whole(self) -> bool:
        """Whatever keeps the run from looking whole came live, after the gap."""
        tally, last = self.run.tally, self.facts.window.last_plain
        is_live = last and last.pushed and last.seen.time >= self.facts.coverage.gap_until
        is_plain = tally.is_tidy and not tally.follow_ups
        return self.looks_whole or (self.start.is_announced and bool(is_live or is_plain))

    @cached_property
    def just_ended(self) -> list[Task]:
        """Foreign tasks that ended so shortly before the echo that a follow-up may be owed."""
        since, previous = self.start.at, self.start.previous
        # Notices wait while the agent works.
        if previous is not None and since - previous.ended < OVERLAP:
            since = (previous.is_announced and previous.began) or DAWN
        until = upper_bound(self.start.at)
        return [task for task in self.foreign if since - GRACE < ended_at(task) <= until]

    @property
    def may_hold_earlier_news(self) -> bool:
        """The agent takes news between steps or as a follow-up, and this turn had room for it."""
        return bool(self.just_ended) and bool(self.run.tally.task_calls or self.follow_ups)

    @property
    def has_borderline_task(self) -> bool:
        """One was created so near the echo that coarse stamps cannot tell on which side."""
        return bool(self.tasks) and created_at(self.tasks[0]) < upper_bound(self.start.at)

    @cached_property
    def may_have_queued(self) -> bool:
        """Only history shows the echo, and it files a queued message ahead of earlier work."""
        start = self.start
        return not start.echo.pushed and (
            self._was_busy or count_unanswered(self.just_ended, start.follow_ups) > 0
        )

    @cached_property
    def usage_rise(self) -> Usage | None:
        before, after = self.start.totals, self.run.totals
        if before is None or after is None:
            return None
        return Usage(**{n: getattr(after, n) - getattr(before, n) for n in Usage.model_fields})

    @property
    def needs_usage_rise(self) -> bool:
        """A sub-agent's spans are not on this stream, and the service may send none at all."""
        run = self.run
        is_held_back = run.end is not None and run.end.event.type == THREAD_IDLE
        return run.had_children or (not run.tally.has_spans and (bool(run.totals) or is_held_back))

    @property
    def is_shared(self) -> bool:
        """Also when the usage or the tasks cannot be told, since false promises them exact."""
        lacks_usage = self.needs_usage_rise and self.usage_rise is None
        lacks_tasks = self.facts.tasks.is_withheld and self.run.tally.task_calls > 0
        return self._is_mixed or lacks_usage or lacks_tasks

    @cached_property
    def _is_mixed(self) -> bool:
        """Other work may have had a hand in the turn."""
        run, began = self.run, upper_bound(self.start.at)
        return (
            run.has_company
            or self._was_busy
            or len(self.tasks) > run.tally.task_calls
            or any(began < ended_at(t) <= upper_bound(run.ended) for t in self.foreign)
            or self._holds_earlier_news
            or (self.has_borderline_task and self.start.last_result_at >= self.start.at)
            or (self._has_spare_follow_up and not self.facts.tasks.is_complete)
        )

    @property
    def _was_busy(self) -> bool:
        start = self.start
        others_turn = not start.is_announced or start.queued_until > start.at - OVERLAP
        return start.was_at_work or (others_turn and not start.echo.pushed)

    @property
    def _has_spare_follow_up(self) -> bool:
        used = len(self.tasks) - count_unanswered(self.tasks, self.follow_ups)
        return len(self.follow_ups) > used

    @property
    def _holds_earlier_news(self) -> bool:
        """One follow-up before the echo can have covered several tasks, but then none is spare."""
        earlier = self.start.follow_ups
        if not self.may_hold_earlier_news or not count_unanswered(self.just_ended, earlier):
            return False
        return self._has_spare_follow_up or any(
            count_unanswered([task], earlier) for task in self.just_ended
        )
