"""Answers a turn's tool calls with the application's handlers."""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from .._api.arguments import check_callback
from .._api.requester import encode_body
from .._api.session import SessionRef
from .._events import inputs
from .._events.sending import AnswerBook, InputBatch
from .._io.clock import Deadline
from ..errors import APIError, BadRequestError, ConflictError, ToolError
from ..models.calls import Approve, Deny, ToolCall
from .tool import Tool, tools_by_name

log = logging.getLogger("ark_tasks")

_OTHER_READER = 0.5
"""Seconds between looks at a call that another reader of the same turn is handling."""


class Answerer:
    """An answer is kept from when it is made until it is sent, so a handler runs once per call."""

    def __init__(
        self,
        session: SessionRef,
        book: AnswerBook,
        tools: Iterable[Tool | Callable[..., object]],
        approve: Approve | None,
    ) -> None:
        check_callback("approve", approve)
        self._session = session
        self._book = book
        self._tools = tools_by_name(tools)
        self._approve = approve
        self._left_open: set[str] = set()
        self.refusals: dict[str, APIError] = {}
        """By call. Each means that someone answered first, or else that the answer is bad."""

    def is_answered(self, call_id: str) -> bool:
        return self._book.is_sent(call_id) or call_id in self.refusals

    def can_answer(self, call: ToolCall) -> bool:
        has_handler = call.name in self._tools if call.kind == "custom_tool" else self._approve
        return bool(has_handler) and call.id not in self._left_open

    async def prepare(self, calls: list[ToolCall], deadline: Deadline) -> None:
        """Approvals go first and one at a time, since a person may give them or refuse to."""
        port = self._session.port
        for call in calls:
            if call.kind == "confirmation" and self._approve is not None:
                await port.run_together([self._once(call, self._decide)], deadline)
        jobs = [self._once(call, self._run_tool) for call in calls if call.kind == "custom_tool"]
        await port.run_together(jobs, deadline)

    async def send(self, calls: list[ToolCall], deadline: Deadline) -> None:
        answers = {c.id: answer for c in calls if (answer := self._book.prepared(c.id)) is not None}
        if not answers and any(self._book.is_claimed(call.id) for call in calls):
            await self._session.port.sleep_until(self._session.port.now() + _OTHER_READER, deadline)
        if len(answers) > 1:
            try:
                await self._post(list(answers.values()), deadline)
                return
            except (BadRequestError, ConflictError, ValueError):
                pass  # One was refused, or all are too much for one request. Each now goes alone.
        for call_id, answer in answers.items():
            try:
                await self._post([answer], deadline)
            except (BadRequestError, ConflictError) as error:
                log.info("Call %s may have been answered by someone else: %s", call_id, error)
                self.refusals[call_id] = error

    async def _post(self, answers: list[dict[str, Any]], deadline: Deadline) -> None:
        await InputBatch(self._session, answers).post(deadline)
        self._book.note_sent(answers)

    def _once(
        self, call: ToolCall, make: Callable[[ToolCall], Awaitable[dict[str, Any] | None]]
    ) -> Callable[[], Awaitable[None]]:
        async def job() -> None:
            if self._book.claim(call.id):
                answer = None
                try:
                    answer = await make(call)
                finally:
                    thread = {"session_thread_id": call.thread_id} if call.thread_id else {}
                    self._book.note_prepared(call.id, answer and answer | thread)

        return job

    async def _decide(self, call: ToolCall) -> dict[str, Any] | None:
        assert self._approve is not None
        decision = await self._call(self._approve, call)
        if decision is None:
            self._left_open.add(call.id)
            return None
        if isinstance(decision, Deny):
            return inputs.confirmation(call.id, False, decision.reason or None)
        if not isinstance(decision, bool):
            raise TypeError(
                f"approve must return True, False, Deny(...) or None, not a "
                f"{type(decision).__name__}. Call {call.id} was left open."
            )
        return inputs.confirmation(call.id, decision, None)

    async def _run_tool(self, call: ToolCall) -> dict[str, Any]:
        tool = self._tools[call.name]
        try:
            answer = inputs.tool_result(
                call.id, await self._call(tool.fn, **tool._bind(call)), False
            )
            encode_body(answer)
        except ToolError as error:
            return inputs.tool_result(call.id, str(error), True)
        except Exception as error:
            # Its text may hold secrets, and whatever the agent is told it may repeat.
            log.exception("Tool %s failed on call %s.", tool.name, call.id)
            return inputs.tool_result(
                call.id, f"The tool failed with {type(error).__name__}.", True
            )
        return answer

    async def _call(self, fn: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        bound = functools.partial(fn, *args, **kwargs)
        return await self._session.port.call_handler(bound, inspect.iscoroutinefunction(fn))
