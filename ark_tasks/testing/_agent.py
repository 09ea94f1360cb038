"""Plays a script in the order of events that the service is reported to use."""

from collections import deque
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from ._clock import Timer
from ._history import Record
from ._steps import AskConfirmation, Fail, Pause, Say, Script, StartTask, Step
from ._tasks import FakeTask
from ._wire import Json, Refusal, text_blocks

if TYPE_CHECKING:
    from ._session import FakeSession

MAX_TASKS = 32
_USAGE = {"input_tokens": 100, "output_tokens": 20}

Work = Generator[float | None, None, str]
"""Yields seconds to wait, or `None` to wait for an answer. Returns the stop reason."""


class Agent:
    def __init__(self, session: "FakeSession") -> None:
        self._session = session
        self._clock = session._clock
        self._queue: deque[tuple[list[Json], list[Record]]] = deque()
        self._wake_ups: deque[Sequence[Step | str]] = deque()
        self._own_tasks: set[FakeTask] = set()
        self._work: Work | None = None
        self._timer: Timer | None = None
        self._announced = False  # `status_running` was sent, and no idle since.
        self._awaiting: str | None = None
        self._answer: Json = {}
        self._requests = 0
        self.script: Script = ["OK."]

    @property
    def busy(self) -> bool:
        return self._awaiting is None and (self._announced or bool(self._wake_ups))

    def receive(self, events: list[Json]) -> None:
        session, first = self._session, events[0]
        if first["type"] == "user.message":
            if self._awaiting is not None:
                raise Refusal(400, "RequiresActionRejected", "A tool call awaits an answer.")
            if len(self._queue) >= session.queue_limit:
                raise Refusal(409, "SessionBusy", "The session's queue is full.")
            queued = self._work is not None or bool(self._queue) or session.hold_messages
            self._queue.append((events, [session._enqueue(e) for e in events] if queued else []))
            self.look_for_work()
        elif first["type"] == "user.interrupt":
            self._interrupt(first)
        elif first["type"] == "user.tool_confirmation":
            if self._awaiting is None or first.get("tool_use_id") != self._awaiting:
                raise Refusal(400, "InvalidPayload", "No such tool call awaits confirmation.")
            self._awaiting, self._answer = None, first
            self._proceed()
        else:
            session._publish(first)

    def task_ended(self, task: FakeTask) -> None:
        if task in self._own_tasks:
            self._own_tasks.remove(task)
            self._wake_ups.append(task.plan.then)
            self._clock.call_later(self._session.wake_up_time, self.look_for_work)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._work = self._awaiting = None
        self._queue.clear()
        self._wake_ups.clear()
        self._own_tasks.clear()

    def look_for_work(self) -> None:
        if self._work is None and self._wake_ups:
            self._work = self._follow_up(self._wake_ups.popleft())
        elif self._work is None and self._queue and not self._session.hold_messages:
            self._work = self._turn(*self._queue.popleft())
        else:
            return
        self._proceed()

    def _proceed(self) -> None:
        if (work := self._work) is None:
            return
        try:
            seconds = next(work)
        except StopIteration as end:
            self._work = None
            if self._session._ending is not None:
                return
            held = not self._session.idle_while_tasks_run and (self._own_tasks or self._wake_ups)
            self._rest({"type": end.value}, session_too=not held or end.value != "end_turn")
            self.look_for_work()
        else:
            if seconds is not None:
                self._timer = self._clock.call_later(seconds, self._proceed)

    def _interrupt(self, event: Json) -> None:
        working = self._announced or self._awaiting is not None
        self.stop()
        self._session._publish(event)
        for task in self._session.tasks:
            task._cancel()
        if working:
            self._rest({"type": "end_turn"}, session_too=True)

    def _begin(self) -> None:
        if not self._announced:
            self._announced = True
            self._session.emit("session.status_running")
        self._session.emit("session.thread_status_running", **self._thread())

    def _rest(self, reason: Json, *, session_too: bool) -> None:
        session = self._session
        session.emit("session.thread_status_idle", stop_reason=reason, **self._thread())
        if session_too:
            self._announced = False
            totals = {name: count * self._requests for name, count in _USAGE.items()}
            session.emit("session.usage", usage=totals)
            session.emit("session.status_idle", stop_reason=reason)

    def _thread(self) -> Json:
        thread = self._session.id.replace("sesn-", "sthr-", 1)
        return {"session_thread_id": thread, "agent_name": "fake-agent"}

    def _turn(self, events: list[Json], records: list[Record]) -> Work:
        self._begin()
        for index, event in enumerate(events):
            self._session._publish(event, records[index] if records else None)
        text = "".join(block.get("text", "") for block in events[0]["content"])
        return (yield from self._play(self.script(text) if callable(self.script) else self.script))

    def _follow_up(self, steps: Sequence[Step | str]) -> Work:
        self._begin()
        if not steps:
            yield from self._ask_model(None)
        return (yield from self._play(steps))

    def _play(self, steps: Sequence[Step | str]) -> Work:
        session = self._session
        for step in [steps] if isinstance(steps, str) else steps:
            match Say(step) if isinstance(step, str) else step:
                case Say(text):
                    yield from self._ask_model("agent.message", content=text_blocks(text))
                case Pause(seconds):
                    yield seconds
                case StartTask() as plan:
                    yield from self._start_task(plan)
                case AskConfirmation() as ask:
                    if not (yield from self._ask_permission(ask.tool)):
                        return (yield from self._play(ask.if_denied))
                case Fail(message, terminal=terminal):
                    yield session.model_time
                    retry = {"type": "terminal" if terminal else "exhausted"}
                    error = {"type": "model_request_failed_error", "message": message}
                    session.emit("session.error", error=error | {"retry_status": retry})
                    if terminal:
                        session.terminate()
                    return "retries_exhausted"
                case other:
                    raise TypeError(f"{other!r} is not a step of a script.")
        return "end_turn"

    def _ask_model(self, kind: str | None, **fields: Any) -> Generator[float, None, str]:
        """One model request with at most one output, whose id is returned."""
        session = self._session
        start = session.emit("span.model_request_start")
        name = session._new_id("call" if kind == "agent.tool_use" else "sevt")
        yield session.model_time
        if kind is not None:
            session.emit("agent.thinking", content=[])
            session._preview({"id": name, "type": kind, **fields})
            session.emit(kind, id=name, **fields)
        self._requests += 1
        usage: Json = {"model_request_start_id": start, "is_error": False, "model_usage": _USAGE}
        session.emit("span.model_request_end", **usage)
        return name

    def _call_tool(self, name: str, permission: str) -> Generator[float, None, str]:
        name = "GenVideo" if name == "video_generate" else name  # As the vendor's events name it.
        fields = {"name": name, "input": {}, "evaluated_permission": permission}
        return (yield from self._ask_model("agent.tool_use", **fields))

    def _tool_result(self, call: str, text: str, *, is_error: bool) -> None:
        content = text_blocks(text)
        self._session.emit(
            "agent.tool_result", tool_use_id=call, content=content, is_error=is_error
        )

    def _start_task(self, plan: StartTask) -> Generator[float, None, None]:
        call = yield from self._call_tool(plan.tool, "allow")
        if sum(not task.done for task in self._session.tasks) >= MAX_TASKS:
            self._tool_result(call, "ToolTaskLimitExceeded", is_error=True)
        else:
            # The wording of the real result is not documented, so this one names no task.
            self._session._add_task(plan, {}, self._own_tasks.add)
            self._tool_result(call, "Running in the background.", is_error=False)

    def _ask_permission(self, tool: str) -> Generator[float | None, None, bool]:
        call = self._awaiting = yield from self._call_tool(tool, "ask")
        self._rest({"type": "requires_action", "event_ids": [call]}, session_too=True)
        yield None
        self._begin()
        self._session._publish(self._answer)
        allowed: bool = self._answer.get("result") == "allow"
        text = "Done." if allowed else self._answer.get("deny_message", "Denied.")
        self._tool_result(call, text, is_error=not allowed)
        return allowed
