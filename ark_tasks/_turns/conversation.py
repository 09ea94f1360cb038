"""The way in to a session's events, inputs and turns.

The clients import this on first use, so that a script that only handles tasks starts sooner.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime

from .._api.arguments import check_id
from .._api.paging import Walk
from .._api.session import SessionRef
from .._events import history, sending
from .._events.follower import Options
from .._events.sending import Answers, InputBatch
from .._events.stream import Stream
from ..models.base import Content
from ..models.checkpoint import Checkpoint
from ..models.events import Event
from .runner import TurnRunner


class Conversation:
    def __init__(self, session: SessionRef, answers: Answers) -> None:
        self._session = session
        self._answers = answers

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
        previews: bool,
        timeout: float | None,
        stall_timeout: float,
        lag: float,
    ) -> Stream:
        return Stream(self._session, start, timeout, Options(types, previews, stall_timeout, lag))

    async def send(self, events: Sequence[Mapping[str, object]]) -> list[Event]:
        return await InputBatch(self._session, events).send(self._answers)

    async def send_message(self, content: Content, system: str | None) -> Event:
        return (await self.send(sending.message(content, system)))[0]

    async def interrupt(self) -> Event:
        return (await self.send([{"type": "user.interrupt"}]))[0]

    async def confirm(self, tool_use_id: str, allow: bool, deny_message: str | None) -> Event:
        return (await self.send(sending.confirmation(tool_use_id, allow, deny_message)))[0]

    def new_turn(
        self,
        content: Content,
        system: str | None,
        timeout: float | None,
        wait: bool,
        lag: float,
        previews: bool = False,
    ) -> TurnRunner:
        batch = InputBatch(self._session, sending.message(content, system))
        options = Options(previews=previews, history_lag=lag)
        return TurnRunner(self._session, self._answers, batch, timeout, wait, options)

    def old_turn(
        self, message_id: str, timeout: float | None, wait: bool, lag: float
    ) -> TurnRunner:
        name, options = check_id("message", message_id), Options(history_lag=lag)
        return TurnRunner(self._session, self._answers, name, timeout, wait, options)
