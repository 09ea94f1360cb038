"""What a turn is to its caller: a loop with a lifetime, and errors that say how to go on."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .._api.arguments import check_timeout
from .._api.session import SessionRef
from .._api.tracing import Span, turn_span
from .._events.drafts import Drafts
from .._events.subscription import Source
from .._io.clock import Expired
from .._tasks.shared_poll import SharedPolls
from .._tools.answering import Answerer
from ..errors import ClientClosedError, WaitTimeoutError
from ..models.events import Event
from ..models.previews import StreamNotice
from ..models.turns import TaskUpdate, Turn
from .account import Account
from .loop import TurnLoop
from .message import Message
from .narration import Narration
from .reader import FactReader


@dataclass(frozen=True)
class TurnOptions:
    source: Source
    timeout: float | None
    wait_for_tasks: bool
    after: str | None = None

    def __post_init__(self) -> None:
        check_timeout(self.timeout)


class TurnRunner:
    """`message` is one to send, or the id of one that was sent before."""

    def __init__(
        self,
        session: SessionRef,
        polls: SharedPolls,
        answerer: Answerer,
        message: Message | str,
        options: TurnOptions,
    ) -> None:
        self._session = session
        self._polls = polls
        self._answerer = answerer
        self._message = message
        self._options = options
        drafts = Drafts(options.source.previews)
        self._narration = Narration(drafts, options.after)
        self._loop: TurnLoop | None = None
        self._span: Span
        self._is_open = False
        self.text_so_far = drafts.text_so_far

    @property
    def message_id(self) -> str:
        return self._message if isinstance(self._message, str) else self._message.id

    @property
    def waiting_for(self) -> str:
        return self._loop.waiting_for if self._loop else ""

    async def open(self, *, streaming: bool = True) -> None:
        if self._loop is not None:
            raise ClientClosedError("A turn can be entered once, so that it is not sent twice.")
        session, options, answerer = self._session, self._options, self._answerer
        message = None if isinstance(self._message, str) else self._message
        deadline = session.requester.deadline(options.timeout, f"a turn of {session.id} to end")
        reader = FactReader(
            session, options.source, self.message_id, options.wait_for_tasks, answerer, deadline
        )
        reader.facts.is_streamed = streaming
        loop = TurnLoop(session, reader, self._polls, answerer, self._narration, message, deadline)
        self._loop, self._span = loop, turn_span(session.id, self.message_id)
        try:
            await self._explained(loop.start)
            self._is_open = True
        except BaseException:
            await self.close()
            raise

    async def next(self) -> Event | TaskUpdate | None:
        """The turn's next event or update, or `None` once it has ended."""
        while (item := self._narration.poll()) is None and not (self._loop and self._loop.turn):
            await self._advance()
        return item

    async def next_or_notice(self) -> Event | TaskUpdate | StreamNotice | None:
        while (item := self._narration.poll()) is None and not (self._loop and self._loop.turn):
            if self._loop is not None and (notices := self._loop.reader.follower.notices):
                return notices.popleft()
            await self._advance()
        return item

    async def result(self) -> Turn:
        while self._loop is None or self._loop.turn is None:
            if self._loop is not None:
                self._loop.reader.facts.is_streamed = False
            await self._advance()
        return self._loop.turn

    async def run(self) -> Turn:
        try:
            await self.open(streaming=False)
            return await self.result()
        except BaseException:  # Also when Ctrl-C strikes in the closing that ends a good turn.
            await self.close()
            raise

    async def close(self) -> None:
        self._is_open = False
        if self._loop is not None:
            try:
                await self._loop.close()
            finally:
                if self._loop.turn is not None:
                    self._span.note_turn(self._loop.turn)
                self._span.end()

    async def _advance(self) -> None:
        if self._loop is None or not self._is_open:
            raise ClientClosedError("The turn is not open. Read it inside its `with` block.")
        await self._explained(self._loop.advance)
        if self._loop.turn is not None:
            await self.close()

    async def _explained(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            with self._span.step():
                await work()
        except Expired:
            raise self._timed_out() from None
        except ClientClosedError as error:
            raise ClientClosedError(f"{error} {self._way_on}", message_id=self._sent_id) from None

    @property
    def _sent_id(self) -> str | None:
        """The message's id, unless it was certainly not sent."""
        message = self._message
        is_sent = isinstance(message, str) or message.maybe_sent or not message.is_first_try
        return self.message_id if is_sent else None

    @property
    def _way_on(self) -> str:
        if self._sent_id is None:
            return "The message was not sent."
        if isinstance(self._message, Message) and not self._message.maybe_sent:
            return "This call sent nothing. Call it again with the same key to go on."
        return "Nothing was interrupted. Call follow_turn() with this error's message_id to go on."

    def _timed_out(self) -> WaitTimeoutError:
        assert self._loop is not None
        reader, sent_id = self._loop.reader, self._sent_id
        start = reader.facts.window.start
        tasks = Account.so_far(reader.facts, start).tasks if start else []
        return WaitTimeoutError(
            f"The turn in session {self._session.id} had not ended after "
            f"{self._options.timeout:g} s. It was waiting for {self.waiting_for}. {self._way_on}",
            pending=[task.task_id for task in tasks if not task.done],
            checkpoint=reader.checkpoint() if sent_id else None,
            message_id=sent_id,
        )
