"""Turns the steps of a script into events, in the order that the service is reported to use."""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from ._steps import (
    AskConfirmation,
    CallCustomTool,
    Delegate,
    Deliver,
    Fail,
    Pause,
    Say,
    StartTask,
    Step,
    Together,
    ToolStep,
    UseTool,
)
from ._streams import preview_frames
from ._wire import Json, text_blocks, text_of
from ._work import FakeWork

if TYPE_CHECKING:
    from ._agent import Agent

MAX_TASKS = 32
TOKENS = {"input_tokens": 100, "output_tokens": 20, "cache_read_input_tokens": 0}
"""What each model request uses."""

Steps = Sequence[Step | str]
Playing = Generator[float | None, None, None]
"""Yields seconds to wait, or `None` to wait for the client's answers."""


class Failed(Exception):
    """A `Fail` step ended the script."""


class Player:
    """Plays on one thread, and puts all that it does down to one message."""

    def __init__(self, agent: "Agent", work: FakeWork, child: Json | None = None) -> None:
        self._agent = agent
        self._session = agent.session
        self._work = work
        self._child = child  # A sub-agent's thread id and name.

    def play(self, steps: Steps) -> Playing:
        left: list[Step | str] = [steps] if isinstance(steps, str) else list(steps)[::-1]
        while left:
            match step := left.pop():
                case str():
                    left.append(Say(step))
                    continue
                case Pause(seconds):
                    yield seconds
                    continue
                case Deliver():
                    self._session.add_output(step.name, step.content, delay=step.delay)
                    continue
                case Say(text, thinking=thinking, seconds=seconds):
                    yield from self.ask_model([_message(text)], thinking, seconds)
                case Together(calls, remark=remark):
                    yield from self._call_tools(calls, remark, left)
                case StartTask() | UseTool() | AskConfirmation() | CallCustomTool():
                    yield from self._call_tools([step], "", left)
                case Delegate():
                    yield from self._delegate(step)
                case Fail():
                    yield from self._fail(step)
                case _:
                    raise TypeError(f"{step!r} is not a step of a script.")
            if left and self._child is None:
                yield from self._agent.between_steps()

    def ask_model(
        self, outputs: list[Json], thinking: str = "", writing_time: float = 0
    ) -> Playing:
        """One model request. Each output is given its id."""
        session, work = self._session, self._work
        shown = self._child is None
        start = session.emit("span.model_request_start") if shown and session.send_spans else None
        yield session.model_time
        if outputs:
            thought = {
                "type": "agent.thinking",
                "content": text_blocks(thinking) if thinking else [],
            }
            yield from self._output(thought, 0)
            for output in outputs:
                yield from self._output(output, writing_time)
        work.input_tokens += TOKENS["input_tokens"]
        work.output_tokens += TOKENS["output_tokens"]
        self._agent.requests += 1
        if start is not None:
            end: Json = {"model_request_start_id": start, "is_error": False, "model_usage": TOKENS}
            session.emit("span.model_request_end", **end)

    def _output(self, event: Json, writing_time: float) -> Playing:
        session, work, is_call = self._session, self._work, "name" in event
        event["id"] = session._new_id("call" if is_call else "sevt")
        if self._child is not None:
            if _answer_type(event):
                session._publish(event | {"session_thread_id": self._child["session_thread_id"]})
            return
        if writing_time:
            frames = list(preview_frames(event))
            for data in frames:
                session._streams.push_preview(event["type"], data)
                yield writing_time / len(frames)
        elif event.get("content"):
            session._streams.preview(event)
        session._publish(event)
        if is_call:
            work.text = ""
        elif event["type"] == "agent.message":
            work.messages.append(event["id"])
            work.text = text if (text := text_of(event)).strip() else work.text

    def _call_tools(
        self, steps: Sequence[ToolStep], remark: str, left: list[Step | str]
    ) -> Playing:
        """An answer can change what is `left` of the script, which is held last step first."""
        calls = [_call_event(step) for step in steps]
        yield from self.ask_model([_message(remark), *calls] if remark else calls)
        awaited: list[tuple[ToolStep, Json]] = []
        for step, call in zip(steps, calls, strict=True):
            if isinstance(step, StartTask):
                self._start_task(step, call)
            elif isinstance(step, UseTool) and not step.self_hosted:
                yield step.seconds
                self._result(call, "Done.")
            else:
                awaited.append((step, call))
        if not awaited:
            return
        types = {call["id"]: _answer_type(call) or "user.tool_result" for _, call in awaited}
        self._work.calls += types
        yield from self._agent.await_answers(types, self._child)
        for step, call in awaited:
            answer = self._agent.calls.answer_to(call["id"])
            if isinstance(step, CallCustomTool) and step.then is not None:
                left += list(step.then(text_of(answer)))[::-1]
            elif isinstance(step, AskConfirmation) and answer.get("result") == "allow":
                self._result(call, "Done.")
            elif isinstance(step, AskConfirmation):
                self._result(call, answer.get("deny_message", "Denied."), is_error=True)
                left[:] = list(step.if_denied)[::-1]

    def _start_task(self, plan: StartTask, call: Json) -> None:
        if self._child is not None:
            raise ValueError("A sub-agent cannot start a background task.")
        if len(self._session._open_tasks) >= MAX_TASKS:
            self._result(call, "ToolTaskLimitExceeded", is_error=True)
        else:
            self._agent.start_task(plan, self._work)
            # The wording of the real result is not documented, so this one names no task.
            self._result(call, "Running in the background.")

    def _result(self, call: Json, text: str, *, is_error: bool = False) -> None:
        mcp = "mcp_" if "mcp_server_name" in call else ""
        fields: Json = {f"{mcp}tool_use_id": call["id"], "content": text_blocks(text)}
        if self._child is None:
            self._session.emit(f"agent.{mcp}tool_result", is_error=is_error, **fields)

    def _delegate(self, step: Delegate) -> Playing:
        session, thread = self._session, self._session._new_id("sthr")
        child: Json = {"session_thread_id": thread, "agent_name": step.name}
        order = {"to_session_thread_id": thread, "to_agent_name": step.name}
        yield from self.ask_model([{"type": "agent.thread_message_sent", **order}])
        session.emit("session.thread_created", **child)
        session.emit("session.thread_status_running", **child)
        result = {"from_session_thread_id": thread, "from_agent_name": step.name}
        report: Json = {"type": "agent.thread_message_received", **result}

        def as_child() -> Playing:
            yield from Player(self._agent, self._work, child).play(step.steps)
            session.emit("session.thread_status_idle", stop_reason={"type": "end_turn"}, **child)

        if step.then is None:
            yield from as_child()
            session._publish(report)
        else:
            self._agent.start_child(as_child(), report, step.then, self._work)

    def _fail(self, step: Fail) -> Playing:
        session = self._session
        yield session.model_time
        retry = {"type": "terminal" if step.terminal else "exhausted"}
        error = {"type": "model_request_failed_error", "message": step.message}
        session.emit("session.error", error=error | {"retry_status": retry})
        self._work.outcome = "retries_exhausted"
        if step.terminal:
            session.terminate()
        raise Failed


def _message(text: str) -> Json:
    return {"type": "agent.message", "content": text_blocks(text)}


def _call_event(step: ToolStep) -> Json:
    name = "GenVideo" if step.tool == "video_generate" else step.tool  # As the vendor's events do.
    arguments: dict[str, Any] = {} if isinstance(step, StartTask) else dict(step.input)
    call: Json = {"type": "agent.tool_use", "name": name, "input": arguments}
    if isinstance(step, CallCustomTool):
        return call | {"type": "agent.custom_tool_use"}
    if isinstance(step, AskConfirmation) and step.mcp_server is not None:
        call |= {"type": "agent.mcp_tool_use", "mcp_server_name": step.mcp_server}
    return call | {"evaluated_permission": "ask" if isinstance(step, AskConfirmation) else "allow"}


def _answer_type(call: Json) -> str | None:
    """What the application must send in answer to a call."""
    if call["type"] == "agent.custom_tool_use":
        return "user.custom_tool_result"
    return "user.tool_confirmation" if call.get("evaluated_permission") == "ask" else None
