"""Fetches what the referee needs, at a modest pace, and sees to it that no turn hangs."""

import math

from .._api.outage import Outage
from .._api.session import SessionRef
from .._events.follower import QUIET, Follower
from .._events.ledger import stamp_of
from .._events.sending import Answers
from ..errors import DeliveryUnknownError
from ..models.events import Event
from ..models.policies import grown
from ..models.sessions import SessionStatus
from ..models.turns import TurnOutcome
from .log import IDLE, RUNNING, TOOL_CALLS, Story, TurnLog
from .referee import Facts, Need, Referee, Verdict
from .tasks import TurnTasks

_HINTS = (*TOOL_CALLS, "agent.tool_result", RUNNING, IDLE)
"""Events after which the tasks are likely to have changed."""
_HINT_SPACING = 0.25


class Enquiry:
    def __init__(
        self, session: SessionRef, follower: Follower, answers: Answers, facts: Facts
    ) -> None:
        self._session = session
        self._port = session.port
        self._follower = follower
        self._answers = answers
        self._facts = facts
        self.log = TurnLog(session.id)
        self.tasks = TurnTasks(session, follower.deadline)
        self.outage = Outage(session.requester)
        self._referee = Referee(self.log, self.tasks, facts)
        self.story: Story | None = None
        self.watch_tasks = False
        """Poll the tasks throughout, and not only once the turn's end hangs on them."""
        self.crowded = True
        """Another turn may be making tasks, so ours are told from theirs by time."""
        self.stored = False
        """The service is known to have taken the message."""
        self._judged: object = None
        self._judge_at = math.inf
        self._asks = 0
        self._ask_at = -math.inf
        self._looks = 0
        self._looked_at = -math.inf
        self._look_at = math.inf
        self._quiet_at = self._port.now() + QUIET
        self._idle_since = math.inf
        self._checked_at = -math.inf
        self._sweeps_at_check = math.inf
        self._discarded_at = math.inf

    @property
    def due(self) -> float:
        """When `advance` has something to do, if no event comes first."""
        return min(self._judge_at, self._look_at, self._quiet_at)

    def note(self, event: Event) -> None:
        self._quiet_at = self._port.now() + QUIET
        self._idle_since = self._sweeps_at_check = math.inf
        if event.type in _HINTS:
            self._asks = self._looks = 0
            self._ask_at = -math.inf
            if self._look_at < math.inf:
                self._look_at = min(self._look_at, self._looked_at + _HINT_SPACING)

    async def advance(self, message_id: str) -> Verdict | None:
        facts, follower = self._facts, self._follower
        if self._port.now() >= self._quiet_at and not follower.finished:
            await self._check_quiet()
        # Nothing is concluded from a status until history has been read after it.
        checked = follower.sweeps > self._sweeps_at_check
        failed = checked and facts.info is not None and facts.info.status == SessionStatus.FAILED
        facts.over = follower.finished or self.log.shows_ending or failed
        stopped = checked and self._checked_at >= self._idle_since + facts.lag
        state = (self.log.changes, follower.sweeps, follower.has_gap, facts.over)
        if state == self._judged and self._port.now() < self.due:
            return None
        listings = facts.listings
        story = self.story = self.log.story(message_id, trust_ties=stopped or facts.over)
        self._judge_at = math.inf
        if story is None:
            verdict = self._without_echo(message_id, stopped)
        else:
            first = self.watch_tasks and not listings
            if first or stopped or facts.over or self._port.now() >= self._look_at:
                await self._look(story)
            verdict = await self._consult(story) or self._without_idle(story, stopped)
            if verdict is not None:
                if facts.listings == listings:
                    await self._look(story)
                await self.tasks.complete(verdict.tasks_until)
        self._judged = state
        return verdict

    def conclude(self, message_id: str) -> Verdict:
        """The verdict on what is known, for a session that answers no more."""
        self._facts.over = True
        story = self.story = self.log.story(message_id, trust_ties=True)
        found = self._referee.judge(story) if story else None
        if isinstance(found, Verdict):
            return found
        return Verdict(TurnOutcome.TERMINATED, len(story.events) if story else 0)

    def _without_idle(self, story: Story, stopped: bool) -> Verdict | None:
        if self._facts.over:
            return Verdict(TurnOutcome.TERMINATED, len(story.events))
        waiting = self._facts.wait_for_tasks and not all(t.done for t in self.tasks.made_by())
        if stopped and not waiting and self._judge_at == math.inf:
            return Verdict(TurnOutcome.UNKNOWN, len(story.events))
        return None

    def _without_echo(self, message_id: str, stopped: bool) -> Verdict | None:
        if self._facts.over:
            return Verdict(TurnOutcome.TERMINATED, 0)
        # An interrupt that only history showed may be older than the message.
        if self.log.interrupt_pushed or (self.log.interrupted and self.stored):
            now = self._port.now()
            # Others may keep the session from ever being idle for long.
            self._discarded_at = min(self._discarded_at, now + self._facts.lag + QUIET)
            if stopped or (now >= self._discarded_at and not self._follower.has_gap):
                return Verdict(TurnOutcome.INTERRUPTED, 0)
            self._judge_at = self._discarded_at if now < self._discarded_at else math.inf
        elif stopped:
            raise DeliveryUnknownError(
                f"Session {self._session.id} has been idle for {self._facts.lag:g} s with no sign "
                f"of message {message_id}. It was not sent again. It probably never arrived, but "
                "may be queued behind a tool call that awaits an answer.",
                message_id=message_id,
            )
        return None

    async def _consult(self, story: Story) -> Verdict | None:
        facts, follower = self._facts, self._follower
        facts.sweeps, facts.has_gap = follower.sweeps, follower.has_gap
        facts.floor, facts.whole_until = follower.outbox.ledger.floor, follower.whole_until
        if facts.reattached:  # An old turn should not have to wait for history that it has.
            facts.floor = max(facts.floor, follower.stored_until)
        with self._port.lock:
            facts.answered = {call for of, call in self._answers if of == self._session.id}
        while True:
            facts.now = self._port.now()
            need = self._referee.judge(story)
            if not isinstance(need, Need):
                return need
            if not need.at_once:
                if facts.now < self._ask_at:
                    self._judge_at = self._ask_at
                    return None
                self._ask_at = facts.now + grown(0.25, 2, self._asks, 1 if self._asks < 6 else 5)
                self._asks += 1
            if need.fact == "tasks":
                await self._look(story)
            elif need.fact == "status":
                await self._read_status()
            elif need.fact == "history":
                follower.look_again()

    async def _check_quiet(self) -> None:
        await self._read_status()
        now = self._checked_at = self._port.now()
        self._sweeps_at_check = self._follower.sweeps
        self._follower.look_again()
        stops_at = self._idle_since + self._facts.lag
        self._quiet_at = min(now + QUIET, stops_at if stops_at > now else math.inf)

    async def _read_status(self) -> None:
        info = self._facts.info = await self._session.info(self._follower.deadline, once=True)
        self._facts.statuses += 1
        self.outage.end()
        idle = info.status == SessionStatus.IDLE
        self._idle_since = min(self._idle_since, self._port.now()) if idle else math.inf

    async def _look(self, story: Story) -> None:
        # On a session that was idle, every new task is ours, and no two clocks need to agree.
        since = stamp_of(story.echo) if self.crowded or story.crowded else None
        await self.tasks.look(-math.inf if since is None else since - 0.001)
        if self.watch_tasks:
            await self.tasks.complete()
        self.outage.end()
        self._facts.listings += 1
        self._looked_at = self._port.now()
        self._look_at = self._looked_at + self._session.requester.pacer.interval(self._looks)
        self._looks += 1
