"""The way in to a session's events, inputs and turns.

The clients import this on first use, so that a script that only handles tasks starts sooner.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from .._api.arguments import check_flag, check_id, check_key
from .._api.paging import Walk
from .._api.session import SessionRef
from .._events import history, inputs
from .._events.drafts import Previews, previewed_types
from .._events.sending import AnswerBook, Answers, InputBatch
from .._events.stream import Stream
from .._events.subscription import Source
from .._tasks.shared_poll import SharedPolls
from .._tools.answering import Answerer
from .._tools.tool import Tool
from ..models.base import Content
from ..models.calls import Approve
from ..models.checkpoint import Checkpoint
from ..models.events import Event
from ..models.policies import check_seconds
from .message import Message
from .runner import TurnOptions, TurnRunner

if TYPE_CHECKING:
    from .._sessions.mounting import Source as FileSource

_STALL_TIMEOUT = 45.0


class Conversation:
    def __init__(self, session: SessionRef, polls: SharedPolls, answers: Answers) -> None:
        self._session = session
        self._polls = polls
        self._book = AnswerBook(session, answers)
        self._keyed_ids: set[str] = set()

    def history(
        self,
        types: str | Iterable[str] | None,
        order: str,
        since: datetime | None,
        until: datetime | None,
        page_size: int,
    ) -> Callable[[], Walk[Event, str]]:
        params = history.query(types, order, since, until)
        return lambda: history.walk_events(self._session, params, page_size)

    def stream(
        self,
        start: str | Checkpoint,
        types: str | Iterable[str] | None,
        previews: Previews,
        timeout: float | None,
        stall_timeout: float,
        lag: float,
    ) -> Stream:
        source = self._source(previews, stall_timeout, lag, routine=True)
        return Stream(self._session, source, start, types, timeout)

    async def send(self, events: Sequence[Mapping[str, object]]) -> list[Event]:
        return await InputBatch(self._session, events).send(self._book)

    async def send_message(self, content: Content, system: str | None) -> Event:
        return (await self.send(inputs.message(content, system)))[0]

    async def interrupt(self) -> Event:
        return (await self.send([{"type": "user.interrupt"}]))[0]

    async def confirm(
        self, tool_use_id: str, allow: bool, deny_message: str | None, thread_id: str | None
    ) -> Event:
        answer = inputs.confirmation(tool_use_id, allow, deny_message)
        return (await self.send([inputs.on_thread(answer, thread_id)]))[0]

    async def send_tool_result(
        self, call_id: str, content: object, is_error: bool, thread_id: str | None
    ) -> Event:
        answer = inputs.tool_result(call_id, content, is_error)
        return (await self.send([inputs.on_thread(answer, thread_id)]))[0]

    def message(
        self,
        content: Content,
        system: str | None,
        files: "Iterable[FileSource]",
        key: str | None,
        first_try: bool,
    ) -> Message:
        session, first_try = self._session, check_flag("first_try", first_try)
        if key is None:
            return Message(session, content, system, files, None, is_first_try=True)
        name = inputs.derived_id(session.id, check_key(key))
        with session.port.lock:
            first_try = (first_try or session.created_here) and name not in self._keyed_ids
            message = Message(session, content, system, files, name, is_first_try=first_try)
            self._keyed_ids.add(name)
        return message

    def turn(
        self,
        message: Message | str,
        tools: Iterable[Tool | Callable[..., object]],
        approve: Approve | None,
        timeout: float | None,
        wait_for_tasks: bool,
        lag: float,
        previews: Previews = False,
        after: str | None = None,
    ) -> TurnRunner:
        """`message` is one to send, or the id of one to follow."""
        if not isinstance(message, Message):
            message = check_id("message", message)
        source = self._source(previews, _STALL_TIMEOUT, lag, routine=False)
        after = check_id("event", after) if after else None
        options = TurnOptions(source, timeout, wait_for_tasks, after)
        answerer = Answerer(self._session, self._book, tools, approve)
        return TurnRunner(self._session, self._polls, answerer, message, options)

    def _source(
        self, previews: Previews, stall_timeout: float, lag: float, *, routine: bool
    ) -> Source:
        return Source(
            stream_path=f"{self._session.path}/events/stream",
            history_path=f"{self._session.path}/events",
            read_status=lambda deadline: self._session.info(deadline, once=True),
            previews=previewed_types(previews),
            stall_timeout=check_seconds("stall_timeout", stall_timeout),
            lag=check_seconds("history_lag", lag, zero=True),
            routine=routine,
        )
