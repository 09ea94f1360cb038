"""A user's program. It is only type-checked, against the installed package."""

from datetime import datetime
from pathlib import Path
from typing import assert_type

from ark_tasks import (
    AgentMessage,
    AgentToolUse,
    ArkTasks,
    AsyncArkTasks,
    CancelOutcome,
    Checkpoint,
    Event,
    SessionIdle,
    StopReason,
    StreamLostError,
    StreamNotice,
    Task,
    TaskUpdate,
    Turn,
)
from ark_tasks.background import BackgroundJobs, Pending
from ark_tasks.testing import FakeArk, StartTask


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


def scenario(fake: FakeArk) -> None:
    remote = fake.add_session()
    remote.on_message(StartTask(then=["done"]), "started")
    assert_type(remote.add_task(states=[("running", 1), "failed"]).task_id, str)
    assert_type(fake.client(), ArkTasks)
