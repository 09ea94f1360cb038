"""A user's program. It is only type-checked, against the installed package."""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, assert_type

from pydantic import BaseModel, Field

from ark_tasks import (
    AgentMessage,
    AgentToolUse,
    ArkTasks,
    AsyncArkTasks,
    CancelOutcome,
    Checkpoint,
    Deny,
    Event,
    PreviewDelta,
    SessionIdle,
    StopReason,
    StreamLostError,
    StreamNotice,
    Task,
    TaskUpdate,
    Tool,
    ToolCall,
    ToolError,
    Turn,
)
from ark_tasks.background import BackgroundJobs, Pending
from ark_tasks.testing import AskConfirmation, CallCustomTool, FakeArk, StartTask, Together


def blocking(client: ArkTasks) -> None:
    session = client.session("sesn-1")
    for task in session.list_tasks(state=["queued"]):
        done = session.wait_for(task, on_update=lambda task: print(task.state))
        assert_type(done.created_at, datetime)
        if done.result:
            assert_type(done.result.meta_info.exit_code, int | None)
        assert_type(session.cancel(task).outcome, CancelOutcome)
        assert_type(session.download_video(task, "."), Path)
    assert_type(next(session.list_tasks().pages()).next_cursor, int | None)
    try:
        with session.stream_events(start=Checkpoint.parse("")) as events:
            for event in events:
                match event:
                    case AgentMessage():
                        assert_type(event.text, str)
                    case AgentToolUse(name=name):
                        assert_type(name, str)
                    case SessionIdle():
                        assert_type(event.stop_reason, StopReason | None)
                    case _:
                        assert_type(event.id, str)
    except StreamLostError as error:
        assert_type(error.checkpoint.token, str)


async def concurrent(client: AsyncArkTasks) -> None:
    session = client.session("sesn-1")
    async for task in session.as_completed():
        assert_type(task, Task)
    async with session.stream_events() as events:
        async for news in events.with_notices():
            assert_type(news, Event | StreamNotice)
    async with session.stream_turn(["look", {"type": "image"}]) as stream:
        async for item in stream:
            assert_type(item, Event | TaskUpdate)
        assert_type(await stream.result(), Turn)
    async with BackgroundJobs(client=client) as jobs:
        assert_type(await jobs.submit(session.run_turn("a"), wait_seconds=None), Turn)
        assert_type(await jobs.watch("sesn-1", "task-1", wait_seconds=5), Task | Pending)


class Order(BaseModel):
    id: str


def look_up(order_id: Annotated[str, Field(description="As on the invoice")]) -> Order:
    if not order_id:
        raise ToolError("The id is empty.")
    return Order(id=order_id)


async def refund(customer: str, order: Order, call: ToolCall) -> str:
    return f"{customer} {order.id} {call.id}"


def only_ls(call: ToolCall) -> bool:
    return call.input.get("command") == "ls"


async def ask_a_person(call: ToolCall) -> bool | Deny | None:
    return None if call.mcp_server else Deny("Not now.")


def blocking_tools(client: ArkTasks) -> None:
    session = client.session("sesn-1")
    tool = Tool(partial(refund, "c-1"), name="refund", description="Refund an order.")
    assert_type(tool.definition, dict[str, Any])
    turn = session.run_turn(
        "a", files=["a.pdf", Path("b.pdf")], tools=[look_up, refund, tool], approve=only_ls
    )
    for call in turn.pending_calls:
        assert_type(call.kind, Literal["confirmation", "custom_tool"])
        assert_type(session.send_tool_result(call.id, Order(id="1"), is_error=False), Event)
    session.follow_turn(turn.message_id, approve=lambda call: call.name == "read" or Deny("No."))
    # mypy fails on an ignore that is not needed, so these two must be errors.
    session.run_turn("a", approve=look_up)  # type: ignore[arg-type]
    session.run_turn("a", tools=look_up)  # type: ignore[arg-type]


async def concurrent_tools(client: AsyncArkTasks) -> None:
    session, tools = client.session("sesn-1"), (look_up, refund, Tool(look_up, name="find"))
    turn = await session.run_turn("a", tools=tools, approve=ask_a_person)
    async with session.follow_turn_stream(
        turn.message_id, after="sevt-1", tools=tools, approve=only_ls, previews="all"
    ) as stream:
        async for item in stream.with_notices():
            assert_type(item, Event | TaskUpdate | StreamNotice)
            if isinstance(item, PreviewDelta):
                assert_type(item.event_type, str)


def scenario(fake: FakeArk) -> None:
    remote = fake.add_session()
    remote.on_message(StartTask(then=["done"]), "started")
    remote.on_message(Together([CallCustomTool("t", then=lambda text: [text]), AskConfirmation()]))
    assert_type(remote.add_task(states=[("running", 1), "failed"]).task_id, str)
    assert_type(fake.client(), ArkTasks)
