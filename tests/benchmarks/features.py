"""What the library offers, at the usual size and ten times that.

They run in virtual time, and the times include the fake's own work. Arguments pick rows by name.
"""

import asyncio
import logging
import sys
import tempfile
import time
from pathlib import Path

from ark_tasks.background import BackgroundJobs
from ark_tasks.testing import AskConfirmation, CallCustomTool, Deliver, FakeArk, StartTask, Together
from tests.benchmarks.compare import header, row
from tests.benchmarks.worker import count, done, entered


class Stopwatch:
    def __enter__(self):
        self.began = time.process_time()
        return self

    def __exit__(self, *exc_info):
        self.seconds = time.process_time() - self.began


async def turn(client, remote, size, watch):
    remote.on_message(*["a remark"] * size, StartTask(then=["done"]))
    with watch:
        assert (await done(client.session(remote.id).run_turn("go"))).text == "done"


async def turn_of_tasks(client, remote, size, watch):
    remote.on_message(*[StartTask(states=[("running", 0.25), "succeeded"], then=["ok"])] * size)
    with watch:
        async with entered(client.session(remote.id).stream_turn("go")) as stream:
            assert await count(stream) > size


async def shared_poll(client, remote, size, watch):
    ids = [remote.add_task(states=["succeeded"]).task_id for _ in range(size - 32)]
    ids += [remote.add_task(states=[("running", 4 * n), "failed"]).task_id for n in range(32)]
    with watch:
        assert len(await done(client.session(remote.id).wait_for_all(ids))) == size


async def checkpoints(client, remote, size, watch):
    for _ in range(size):
        remote.say("x")
        remote._clock.advance(0.5)
    with watch:
        async with entered(client.session(remote.id).stream_events(start="beginning")) as events:
            for _ in range(size):
                await done(anext(events) if hasattr(events, "__anext__") else next(events))
                assert events.checkpoint.token


async def one_big_event(client, remote, size, watch):
    data = (
        b'data: {"id":"e","type":"agent.message","content":[{"type":"text","text":"%s"}]}\n\n'
        % (b"x" * int(size * 2**20))
    )
    async with entered(client.session(remote.id).stream_events()) as events:
        for at in range(0, len(data), 16384):
            remote.push_raw(data[at : at + 16384])
        with watch:
            assert await count(events, 1) == 1


async def download(client, remote, size, watch):
    task = remote.add_task(states=["succeeded"], video=bytes(size * 2**20))
    with tempfile.TemporaryDirectory() as folder, watch:
        await done(client.session(remote.id).download_video(task.task_id, folder))


async def long_wait(client, remote, size, watch):
    task = remote.add_task(states=[("running", 3600 * size), "succeeded"])
    with watch:
        await done(client.session(remote.id).wait_for(task.task_id))


async def jobs_of(store, size, watch):
    with watch:
        async with BackgroundJobs(store=store) as jobs:
            for _ in range(size):
                await jobs.submit(asyncio.sleep(0, "result"))
                await jobs.wait()
                with jobs.round() as current:
                    current.take()


async def jobs(client, remote, size, watch):
    await jobs_of(None, size, watch)


async def stored_jobs(client, remote, size, watch):
    with tempfile.TemporaryDirectory() as folder:
        await jobs_of(f"{folder}/jobs.db", size, watch)


def look_up(city: str) -> str:
    """The weather in a city."""
    return city


CALL = CallCustomTool("look_up", {"city": "北京"})


async def tool_rounds(client, remote, size, watch):
    remote.on_message(*[CALL] * size, "done")
    with watch:
        assert (
            await done(client.session(remote.id).run_turn("go", tools=[look_up]))
        ).text == "done"


async def parallel_tools(client, remote, size, watch):
    remote.on_message(Together([CALL] * size), "done")
    with watch:
        assert (
            await done(client.session(remote.id).run_turn("go", tools=[look_up]))
        ).text == "done"


async def approvals(client, remote, size, watch):
    remote.on_message(*[AskConfirmation()] * size, "done")
    with watch:
        assert (
            await done(client.session(remote.id).run_turn("go", approve=lambda call: True))
        ).text == "done"


async def previews(client, remote, size, watch):
    remote.on_message(*["a remark of some length"] * size)
    with watch:
        async with entered(client.session(remote.id).stream_turn("go", previews=True)) as stream:
            assert await count(stream) > 2 * size


def play_long_turn(remote, events):
    remote.on_message(*["a remark"] * (events // 4), "done")
    message_id = remote.send("go")
    remote._clock.advance(events)
    return message_id


async def follow(client, remote, size, watch):
    message_id = play_long_turn(remote, size)
    with watch:
        assert (await done(client.session(remote.id).follow_turn(message_id))).text == "done"


async def follow_tool_rounds(client, remote, size, watch):
    remote.on_message(*[CALL] * size, "done")
    message_id = (await done(client.session(remote.id).run_turn("go", tools=[look_up]))).message_id
    with watch:
        assert (
            await done(client.session(remote.id).follow_turn(message_id, tools=[look_up]))
        ).text == "done"


async def keyed_turn(client, remote, size, watch):
    for _ in range(size):
        remote.send("earlier")
        remote._clock.advance(30)
    remote.on_message("done")
    with watch:
        for _ in range(2):
            assert (await done(client.session(remote.id).run_turn("go", key="job"))).text == "done"


async def create(client, size):
    keys = [f"job {number}" for number in range(size)]
    return {(await done(client.create_session("a", "e", key=key))).id for key in keys}


async def keyed_sessions(client, remote, size, watch):
    with watch:
        assert await create(client, size) == await create(client, size)


async def listing(client, remote, size, watch):
    for _ in range(size - 1):
        await done(client.create_session("a", "e"))
    with watch:
        assert await count(client.list_sessions()) == size


async def upload(client, remote, size, watch):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "data.bin")).write_bytes(bytes(size * 2**20))
        with watch:
            await done(client.upload_file(path))


async def outputs(client, remote, size, watch):
    remote.on_message(*[Deliver(f"{number}.txt", b"x") for number in range(size)])
    await done(client.session(remote.id).run_turn("go"))
    with tempfile.TemporaryDirectory() as folder, watch:
        assert len(await done(client.session(remote.id).download_outputs(folder))) == size


WORK = [
    ("A turn of {} messages", turn, 50),
    ("A streamed turn of {} tasks", turn_of_tasks, 10),
    ("wait_for_all of {} tasks, 32 of them running", shared_poll, 64),
    ("A token after each of {} events", checkpoints, 2000),
    ("One event of {} MiB", one_big_event, 3.2),
    ("A download of {} MiB", download, 20),
    ("A simulated wait of {} h", long_wait, 1),
    ("{} background jobs", jobs, 1000),
    ("{} background jobs with a store", stored_jobs, 100),
    ("A turn of {} tool rounds", tool_rounds, 20),
    ("A turn of {} parallel tool calls", parallel_tools, 20),
    ("A turn of {} approvals", approvals, 20),
    ("A streamed turn of {} previewed messages", previews, 50),
    ("follow_turn over {:,} events", follow, 2000),
    ("follow_turn over {} tool rounds", follow_tool_rounds, 20),
    ("A keyed turn and its rerun, after {} turns", keyed_turn, 50),
    ("{} keyed sessions, each asked for twice", keyed_sessions, 20),
    ("Listing {} sessions", listing, 200),
    ("An upload of {} MiB", upload, 10),
    ("Downloading {} outputs", outputs, 20),
]


def library_times(work, size, mode):
    async def once():
        fake, watch = FakeArk(), Stopwatch()
        remote, client = (
            fake.add_session(),
            (fake.client if mode == "sync" else fake.async_client)(),
        )
        await work(client, remote, size, watch)
        return watch.seconds

    return min(asyncio.run(once()) for _ in range(2))


def growth_header():
    header("Work", "Through", "CPU, ms", "At ten times the size", "Growth")


def growth_row(title, mode, small, large):
    row(title, mode, f"{1000 * small:.0f}", f"{1000 * large:.0f}", f"{large / small:.1f}x")


def main(*names):
    logging.disable()
    growth_header()
    for title, work, size in WORK:
        if work.__name__ in names or not names:
            for mode in ["async"] if "jobs" in title else ["sync", "async"]:
                times = (library_times(work, n, mode) for n in (size, 10 * size))
                growth_row(title.format(size), mode, *times)


if __name__ == "__main__":
    main(*sys.argv[1:])
