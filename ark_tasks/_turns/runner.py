"""Runs one turn: subscribes, sends or re-attaches, and hands over what belongs to it."""

import logging
import math
from collections import deque

from .._api.arguments import check_timeout
from .._api.retry import is_unclear
from .._api.session import SessionRef
from .._events.follower import Follower, Options
from .._events.history import find_input
from .._events.ledger import OVERLAP, Ledger, key_of, stamp_of
from .._events.sending import Answers, InputBatch
from .._events.sweeping import anchor
from .._io.clock import NEVER, Expired
from ..errors import (
    ArkTasksError,
    ClientClosedError,
    DeliveryUnknownError,
    NotFoundError,
    StreamLostError,
    WaitTimeoutError,
)
from ..models.events import Event, SessionErrorEvent
from ..models.previews import PreviewDelta, PreviewStart
from ..models.sessions import SessionStatus
from ..models.turns import TaskUpdate, Turn, TurnOutcome
from .enquiry import Enquiry
from .log import MESSAGE, usage_of
from .referee import Facts, Verdict

log = logging.getLogger("ark_tasks")


class TurnRunner:
    """`message` is a batch to send, or the id of a message that was sent before."""

    def __init__(
        self,
        session: SessionRef,
        answers: Answers,
        message: InputBatch | str,
        timeout: float | None,
        wait_for_tasks: bool,
        options: Options,
    ) -> None:
        self._session = session
        self._answers = answers
        self._message = message
        self._timeout = check_timeout(timeout)
        reattached = isinstance(message, str)
        self._follower = Follower(session, "beginning" if reattached else "now", options, NEVER)
        self._facts = Facts(self._follower.lag, wait_for_tasks, reattached)
        self._entered = self._open = False
        self._failures = 0
        self._not_before = -math.inf
        self._unsorted: list[Event] = []  # Read before it is known whose they are.
        self._ready: deque[Event | TaskUpdate] = deque()
        self._turn: Turn | None = None
        self.text_so_far = self._follower.outbox.text_so_far

    @property
    def message_id(self) -> str:
        return self._message if isinstance(self._message, str) else self._message.id

    async def open(self) -> None:
        if self._entered:
            raise ClientClosedError("A turn can be entered once, so that it is not sent twice.")
        self._entered = True
        session, follower, message = self._session, self._follower, self._message
        follower.deadline = session.requester.deadline(
            self._timeout, f"a turn of {session.id} to end"
        )
        self._enquiry = Enquiry(session, follower, self._answers, self._facts)
        follower.observer = self._enquiry.log.observe
        try:
            await (self._reattach(message) if isinstance(message, str) else self._send(message))
        except BaseException as error:
            await follower.close()
            if isinstance(error, Expired):
                raise self._timed_out() from None
            raise
        self._open = True

    async def next(self) -> Event | TaskUpdate | None:
        """The turn's next event or update, or `None` once it has ended."""
        while not self._ready and self._turn is None:
            await self._step(streaming=True)
        return self._ready.popleft() if self._ready else None

    async def result(self) -> Turn:
        while self._turn is None:
            await self._step(streaming=False)
        return self._turn

    async def run(self) -> Turn:
        await self.open()
        try:
            return await self.result()
        finally:
            await self.close()

    async def close(self) -> None:
        self._open = False
        await self._follower.close()

    async def _send(self, batch: InputBatch) -> None:
        info = await self._follower.open()
        self._enquiry.crowded = info.status != SessionStatus.IDLE
        await self._enquiry.tasks.note_existing()
        try:
            await batch.post(self._follower.deadline)
            self._enquiry.stored = True
        except ArkTasksError as error:
            if not is_unclear(error):
                raise
            log.warning("Watching for message %s, which may have arrived: %s", batch.id, error)

    async def _reattach(self, message_id: str) -> None:
        session, follower = self._session, self._follower
        # Anchored first: a message that history shows only later is then above the floor.
        ledger = await anchor(session, follower.lag, follower.deadline, skip=False)
        echo = await find_input(session, message_id, MESSAGE, follower.deadline, pages=None)
        if echo is not None and (stamp := stamp_of(echo)) is not None:
            ledger = Ledger(session.id, follower.lag, min(stamp - OVERLAP, ledger.floor))
        self._enquiry.stored = echo is not None
        follower.outbox.ledger = ledger
        await follower.open()

    async def _step(self, *, streaming: bool) -> None:
        if not self._open:
            raise ClientClosedError("The turn is not open. Read it inside its `with` block.")
        self._enquiry.watch_tasks = streaming
        try:
            try:
                verdict = await self._read(streaming)
            except (ClientClosedError, DeliveryUnknownError):
                raise
            except ArkTasksError as error:
                verdict = await self._bear(error)
        except Expired:
            raise self._timed_out() from None
        if verdict is not None:
            self._turn = self._tell(verdict)
        if streaming:
            self._hand_over(verdict)
        if verdict is not None:
            await self.close()

    async def _read(self, streaming: bool) -> Verdict | None:
        follower, enquiry, port = self._follower, self._enquiry, self._session.port
        if follower.finished:
            await port.sleep_until(self._not_before, follower.deadline)
        else:
            await follower.refill(self._not_before if self._failures else enquiry.due)
        while (event := follower.outbox.poll()) is not None:
            enquiry.note(event)
            if streaming:
                self._unsorted.append(event)
        if port.now() < self._not_before:
            return None
        verdict = await enquiry.advance(self.message_id)
        self._failures = 0
        return verdict

    async def _bear(self, error: ArkTasksError) -> Verdict | None:
        session = self._session
        if self._enquiry.outage.is_bearable(error):
            pause = session.requester.pacer.pause_after(error, self._failures)
            self._failures += 1
            self._not_before = session.port.now() + pause
            return None
        try:
            ended = (await session.info(self._follower.deadline)).ended
        except ArkTasksError as again:
            ended = isinstance(again, NotFoundError) and again.code != "ManagedAgentNotOpen"
        if ended:
            return self._enquiry.conclude(self.message_id)
        cause = error.__cause__ if isinstance(error, StreamLostError) else error
        raise StreamLostError(
            f"The turn of message {self.message_id} cannot be followed: {cause} It may still be "
            "running. Call follow_turn() with this error's message_id.",
            checkpoint=self._follower.outbox.ledger.checkpoint(),
            message_id=self.message_id,
        ) from cause

    def _tell(self, verdict: Verdict) -> Turn:
        story = self._enquiry.story
        events = story.events[: verdict.end] if story else []
        errors = [event.error for event in events if isinstance(event, SessionErrorEvent)]
        return Turn(
            outcome=verdict.outcome,
            message_id=self.message_id,
            text=self._enquiry.log.text(story, verdict.end) if story else "",
            tasks=self._enquiry.tasks.made_by(verdict.tasks_until),
            usage=usage_of(events),
            pending_event_ids=verdict.pending,
            shared=any(event.type == MESSAGE for event in events),
            error=errors[-1] if errors and verdict.outcome is not TurnOutcome.END_TURN else None,
        )

    def _hand_over(self, verdict: Verdict | None) -> None:
        enquiry = self._enquiry
        story = enquiry.story if verdict else enquiry.log.story(self.message_id)
        if story is None:
            return
        foreign = story.foreign
        if verdict is not None:
            foreign = foreign | {key_of(event) for event in story.events[verdict.end :]}
        for event in self._unsorted:
            key = (
                event.event_id if isinstance(event, PreviewStart | PreviewDelta) else key_of(event)
            )
            if key not in foreign:
                self._ready.append(event)
        self._unsorted.clear()
        self._ready += enquiry.tasks.updates(verdict.tasks_until if verdict else math.inf)

    def _timed_out(self) -> WaitTimeoutError:
        sent = isinstance(self._message, str) or self._message.maybe_sent
        advice = (
            "Nothing was interrupted. Call follow_turn() with this error's message_id to go on."
            if sent
            else "The message was not sent."
        )
        return WaitTimeoutError(
            f"The turn in session {self._session.id} had not ended after {self._timeout:g} s. "
            + advice,
            pending=[task.task_id for task in self._enquiry.tasks.made_by() if not task.done],
            checkpoint=self._follower.outbox.ledger.checkpoint() if sent else None,
            message_id=self.message_id if sent else None,
        )
