"""Answers a turn's tool calls with the application's handlers."""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from .._api.arguments import check_callback
from .._api.session import SessionRef
from .._api.tracing import tool_span
from .._events import inputs
from .._events.sending import AnswerBook, InputBatch
from .._io.clock import Deadline
from ..errors import APIError, BadRequestError, ConflictError, ToolError
from ..models.calls import Approve, Deny, ToolCall
from .tool import Tool, tools_by_name

log = logging.getLogger("ark_tasks")

_OTHER_READER = 0.5
"""Seconds between looks at a call that another reader of the same turn is handling."""
_NOT_SENT = "The tool ran, but its result could not be sent. It may be too large, or malformed."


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
        if call.kind == "custom_tool":
            return call.name in self._tools
        return self._approve is not None and call.id not in self._left_open

    async def prepare(self, calls: list[ToolCall], deadline: Deadline) -> None:
        """Approvals go first and one at a time, since a person may give them or refuse to.

        When the wait ends early, a question is withdrawn. A tool goes on, since it would otherwise
        have to do again what it had already done.
        """
        port = self._session.port
        for call in calls:
            if call.kind == "confirmation":
                await port.run_together([self._once(call, self._decide)], deadline, cancel=True)
        jobs = [self._once(call, self._run_tool) for call in calls if call.kind == "custom_tool"]
        await port.run_together(jobs, deadline, cancel=False)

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
        for call in calls:
            if call.id in answers:
                try:
                    await self._post_alone(call, answers[call.id], deadline)
                except (BadRequestError, ConflictError) as error:
                    log.info("Call %s may have been answered by someone else: %s", call.id, error)
                    self.refusals[call.id] = error

    async def _post_alone(self, call: ToolCall, answer: dict[str, Any], deadline: Deadline) -> None:
        try:
            await self._post([answer], deadline)
        except BadRequestError as error:
            if call.kind != "custom_tool":
                raise
            # The service says the same of a bad result and of a second one. Only if it was bad is
            # the call still open to take this error, without which the agent would wait for ever.
            await self._post([self._result(call, _NOT_SENT, True)], deadline)
            log.error("Tool %s had its result for call %s refused: %s", call.name, call.id, error)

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
                    self._book.note_prepared(call.id, answer)

        return job

    async def _decide(self, call: ToolCall) -> dict[str, Any] | None:
        assert self._approve is not None
        decision = await self._call(self._approve, call)
        if decision is None:
            self._left_open.add(call.id)
            return None
        if isinstance(decision, Deny):
            return self._checked(call, inputs.confirmation(call.id, False, decision.reason or None))
        if not isinstance(decision, bool):
            raise TypeError(
                f"approve must return True, False, Deny(...) or None, not a "
                f"{type(decision).__name__}. Call {call.id} was left open."
            )
        return self._checked(call, inputs.confirmation(call.id, decision, None))

    async def _run_tool(self, call: ToolCall) -> dict[str, Any]:
        tool = self._tools[call.name]
        try:
            with tool_span(self._session.id, call):
                result = await self._call(tool.fn, **tool._signature.bind(call))
        except ToolError as error:
            return self._result(call, str(error) or "The tool failed.", True)
        except Exception as error:
            # Its text may hold secrets, and whatever the agent is told it may repeat.
            log.exception("Tool %s failed on call %s.", tool.name, call.id)
            return self._result(call, f"The tool failed with {type(error).__name__}.", True)
        return self._result(call, result, False)

    def _result(self, call: ToolCall, content: object, is_error: bool) -> dict[str, Any]:
        try:
            return self._checked(call, inputs.tool_result(call.id, content, is_error))
        except Exception:  # Writing it runs the application's code too.
            log.exception("The result of tool %s for call %s cannot be sent.", call.name, call.id)
            return self._checked(call, inputs.tool_result(call.id, _NOT_SENT, True))

    def _checked(self, call: ToolCall, answer: dict[str, Any]) -> dict[str, Any]:
        """The answer as it will be sent. One that no request can hold must not be kept."""
        return InputBatch(self._session, [inputs.on_thread(answer, call.thread_id)]).events[0]

    async def _call(self, fn: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        bound = functools.partial(fn, *args, **kwargs)
        return await self._session.port.call_handler(bound, inspect.iscoroutinefunction(fn))
