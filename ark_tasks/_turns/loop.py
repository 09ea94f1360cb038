"""The one loop that does a turn's I/O: ask the rule, do what it says, and ride out faults."""

import logging
import math
from collections import defaultdict

from .._api.backoff import Backoff
from .._api.outage import Outage
from .._api.pacing import GaveWay
from .._api.retry import granted_delay
from .._api.session import SessionRef
from .._io.clock import Deadline
from .._sessions.calls import is_gone
from .._tasks.shared_poll import SharedPolls
from .._tools.answering import Answerer
from ..errors import ArkTasksError, DeliveryUnknownError, StreamLostError
from ..models.events import SessionErrorEvent
from ..models.turns import Turn, TurnOutcome
from .facts import (
    Answer,
    Done,
    GoOn,
    Listen,
    NeverArrived,
    ReadEarlier,
    ReadHistory,
    ReadStatus,
    ReadTasks,
    Step,
)
from .message import Message
from .narration import Narration
from .reader import FactReader
from .result import build_turn
from .rule import next_step
from .updates import TaskUpdates

log = logging.getLogger("ark_tasks")

_AFTER_AN_ERROR = "the service, after an error"
_LONGEST_PHRASE = 200


class TurnLoop:
    def __init__(
        self,
        session: SessionRef,
        reader: FactReader,
        polls: SharedPolls,
        answerer: Answerer,
        narration: Narration,
        message: Message | None,
        deadline: Deadline,
    ) -> None:
        self._session = session
        self.reader = reader
        self._facts = reader.facts
        self._updates = TaskUpdates(session, polls, reader, deadline)
        self._answerer = answerer
        self._narration = narration
        self._message = message
        self._deadline = deadline
        # One for each kind of step, so that one read that works cannot hide another that does not.
        self._outages: dict[type[Step], Outage] = defaultdict(lambda: Outage(session.requester))
        self._retry = Backoff(0.25, 15, jitter=lambda pause: session.port.jitter(pause, 0.2))
        self.waiting_for = "the event stream to open"
        self._stage: object = None
        self.turn: Turn | None = None

    async def start(self) -> None:
        """Subscribe and send. A keyed message waits until no earlier try of it can turn up."""
        message, facts = self._message, self._facts
        if message is not None and await message.may_go_at_once(self._deadline):
            await self.reader.subscribe()
            return await self._send(message)
        await self.reader.reattach()
        while (
            message
            and message.is_due
            and not (facts.is_accepted or facts.window.start or self.turn)
        ):
            await self.advance()
        return None

    async def advance(self) -> None:
        """Do one step."""
        port = self._session.port
        step = next_step(self._facts, now := port.check(self._deadline))
        if now < self._retry.due and not (self._facts.is_gone or isinstance(step, GoOn)):
            step = Listen(self._retry.due, _AFTER_AN_ERROR)
        await self._prepare(step)
        try:
            try:
                await self._do(step)
            except GaveWay:
                return await self._listen(-math.inf)
        except ArkTasksError as error:
            port.check()
            return await self._bear(step, error)
        self._outages[type(step)].end()
        if not isinstance(step, Listen):
            self._retry.reset()
        return self._look_ahead()

    async def close(self) -> None:
        self._updates.close()
        await self.reader.follower.close()

    async def _send(self, message: Message) -> None:
        self._announce("its message to be sent")
        accepted = await message.send(self._deadline)
        self.reader.note_sent(message.id, accepted=accepted)
        self._now_waiting_for("its echo")

    async def _prepare(self, step: Step) -> None:
        """The parts of a step whose errors are not ridden out."""
        match step:
            case NeverArrived():
                await self._send_or_give_up()
            case Answer(calls):
                self._announce(_describe(step))
                try:
                    await self._answerer.prepare(calls, self._deadline)
                except Exception as error:
                    name = self._facts.window.message_id
                    error.add_note(f"The call is still open. Go on with follow_turn({name!r}).")
                    raise
            case Done(TurnOutcome.UNKNOWN) if refusals := list(self._answerer.refusals.values()):
                raise refusals[-1]  # The agent never went on, so nobody else had answered.

    async def _do(self, step: Step) -> None:
        reader = self.reader
        match step:
            case Listen(until, waiting_for):
                self._now_waiting_for(waiting_for)
                await self._listen(min(until, await self._report_tasks()))
            case ReadHistory(since):
                reader.follower.ask_for_audit(since)
                await self._listen(self._session.port.now() + 1)
            case ReadStatus():
                await reader.read_status()
            case ReadTasks():
                await reader.read_tasks()
            case ReadEarlier():
                await reader.read_earlier()
            case Answer(calls):
                await self._answerer.send(calls, self._deadline)
                reader.note_life()
            case GoOn():
                self._facts.passed += 1
                self._narrate()
            case Done():
                await self._finish(step)

    async def _listen(self, until: float) -> None:
        news = await self.reader.listen(until)
        for event in news:
            if isinstance(event, SessionErrorEvent) and (retry := event.error.retry_status):
                text = "Session %s: the service reports %.100r, with retry status %.100r."
                log.info(text, self._session.id, event.error.type, retry.type)
        if self._facts.is_streamed:
            self._narration.add(news)
            self._narrate()

    def _narrate(self) -> None:
        facts, narration = self._facts, self._narration
        if narration.after not in facts.window.places and facts.coverage.covers(facts.began):
            narration.after = None  # There is no such event. Too much is better than too little.
        if not facts.may_echo_move:
            run = facts.window.runs[facts.passed]
            narration.release(facts.window, run.stop if run.end else None)

    async def _report_tasks(self) -> float:
        """Returns when to come back."""
        if not self._facts.is_streamed:
            self._updates.close()
            return math.inf
        tasks, due = await self._updates.read()
        return -math.inf if self._narration.report(tasks) else due

    async def _finish(self, done: Done) -> None:
        reader, window = self.reader, self._facts.window
        tasks = done.tasks if self._facts.is_gone else await reader.tasks.with_results(done.tasks)
        self._narration.finish(window, done.stop, tasks)
        self.turn = build_turn(done, window, reader.transcript.events, tasks)
        self.waiting_for = ""
        name, outcome = _inert(window.message_id), done.outcome.value
        log.info("Turn %s of session %s ended as %r.", name, self._session.id, outcome)

    async def _send_or_give_up(self) -> None:
        if self._message is not None and self._message.is_due and not self._facts.is_accepted:
            return await self._send(self._message)
        name = self._facts.window.message_id
        raise DeliveryUnknownError(
            f"Session {self._session.id} has been at rest for {self._facts.coverage.lag:g} s "
            f"with no sign of message {name} being taken up. It was not sent again. It "
            "probably never arrived, or an interrupt discarded it.",
            message_id=name,
        )

    async def _bear(self, step: Step, error: ArkTasksError) -> None:
        session = self._session
        by_chance = isinstance(step, ReadTasks) and self.reader.tasks.may_be_refused_by_chance
        if not self.reader.stream_has_failed and (
            by_chance or self._outages[type(step)].is_bearable(error)
        ):
            self._retry.postpone(session.port.now(), at_least=granted_delay(error))
            return
        try:
            self._facts.is_gone = (await session.info(self._deadline)).ended
        except ArkTasksError as again:
            session.port.check()
            self._facts.is_gone = is_gone(again)
        if not self._facts.is_gone:
            name = self._facts.window.message_id
            raise StreamLostError(
                f"The turn of message {name} cannot be followed: {error} It may still be running. "
                "Call follow_turn() with this error's message_id.",
                checkpoint=self.reader.checkpoint(),
                message_id=name,
            ) from error

    def _look_ahead(self) -> None:
        """When a run begins or ends, the caller must not get its events beside the old wait.

        Only then is a read named. The routine ones during a long wait would fill the log.
        """
        facts, window = self._facts, self._facts.window
        stage = len(window.runs), window.runs[-1].began, facts.passed
        if stage == self._stage or window.start is None or self.turn:
            return
        self._stage = stage
        match next_step(facts, self._session.port.now()):
            case Listen(_, waiting_for):
                self._now_waiting_for(waiting_for)
            case _ if window.runs[-1].began is not None:
                self._now_waiting_for("the agent")
            case ReadStatus() | ReadTasks() | ReadHistory() | ReadEarlier():
                self._now_waiting_for("a reply from the service")

    def _now_waiting_for(self, what: str) -> None:
        if self.reader.follower.is_recovering:
            what = _AFTER_AN_ERROR
        elif self.reader.follower.is_bridging:
            what = "history"
        elif what == "its echo" and self._message is not None and self._message.is_due:
            what = "a sign of an earlier try with this key"
        self._announce(what)

    def _announce(self, what: str) -> None:
        if (what := _inert(what)) != self.waiting_for:
            self.waiting_for = what
            name = _inert(self._facts.window.message_id)
            log.info("Turn %s of session %s is waiting for %s.", name, self._session.id, what)


def _describe(step: Answer) -> str:
    """Any of the calls may be the one that takes long, so each is named."""
    phrases = (
        f"{'a confirmation of' if call.kind == 'confirmation' else 'the tool'} {call.name!r}"
        for call in sorted(step.calls, key=lambda call: call.kind)
    )
    return " and ".join(dict.fromkeys(phrases))


def _inert(text: str) -> str:
    """Names and ids come from the agent or the service, and go to logs and terminals."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return text if len(text) <= _LONGEST_PHRASE else text[:_LONGEST_PHRASE] + "..."
