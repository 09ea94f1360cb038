"""Everything else that users call, at the usual size and ten times that; and the stated bounds."""

import asyncio
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from ark_tasks import ArkTasks, AsyncArkTasks, WaitTimeoutError
from ark_tasks.background import BackgroundJobs
from ark_tasks.testing import AskConfirmation, Deliver, FakeArk, Pause, StartTask
from tests.benchmarks.compare import child_cpu, replay_server
from tests.benchmarks.worker import count, done, entered


class Stopwatch:
    def __enter__(self):
        self.began = time.process_time()
        return self

    def __exit__(self, *exc_info):
        self.seconds = time.process_time() - self.began


async def turn(remote, session, size, watch):
    remote.on_message(*["a remark"] * size, StartTask(then=["done"]))
    with watch:
        assert (await done(session.run_turn("go"))).text == "done"


async def turn_of_tasks(remote, session, size, watch):
    remote.on_message(*[StartTask(states=[("running", 0.25), "succeeded"], then=["ok"])] * size)
    with watch:
        async with entered(session.stream_turn("go")) as stream:
            assert await count(stream) > size


async def shared_poll(remote, session, size, watch):
    ids = [remote.add_task(states=["succeeded"]).task_id for _ in range(size - 32)]
    ids += [remote.add_task(states=[("running", 4 * n), "failed"]).task_id for n in range(32)]
    with watch:
        assert len(await done(session.wait_for_all(ids))) == size


async def checkpoints(remote, session, size, watch):
    for _ in range(size):
        remote.say("x")
        remote._clock.advance(0.5)
    with watch:
        async with entered(session.stream_events(start="beginning")) as events:
            for _ in range(size):
                await done(anext(events) if hasattr(events, "__anext__") else next(events))
                assert events.checkpoint.token


async def one_big_event(remote, session, size, watch):
    data = (
        b'data: {"id":"e","type":"agent.message","content":[{"type":"text","text":"%s"}]}\n\n'
        % (b"x" * int(size * 2**20))
    )
    async with entered(session.stream_events()) as events:
        for at in range(0, len(data), 16384):
            remote.push_raw(data[at : at + 16384])
        with watch:
            assert await count(events, 1) == 1


async def download(remote, session, size, watch):
    task = remote.add_task(states=["succeeded"], video=bytes(size * 2**20))
    with tempfile.TemporaryDirectory() as folder, watch:
        await done(session.download_video(task.task_id, folder))


async def long_wait(remote, session, size, watch):
    task = remote.add_task(states=[("running", 3600 * size), "succeeded"])
    with watch:
        await done(session.wait_for(task.task_id))


async def jobs_of(store, size, watch):
    with watch:
        async with BackgroundJobs(store=store) as jobs:
            for _ in range(size):
                await jobs.submit(asyncio.sleep(0, "result"))
                await jobs.wait()
                with jobs.round() as current:
                    current.take()


async def jobs(remote, session, size, watch):
    await jobs_of(None, size, watch)


async def stored_jobs(remote, session, size, watch):
    with tempfile.TemporaryDirectory() as folder:
        await jobs_of(f"{folder}/jobs.db", size, watch)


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
]


def library_times(work, size, mode):
    async def once():
        fake, watch = FakeArk(), Stopwatch()
        remote, client = (
            fake.add_session(),
            (fake.client if mode == "sync" else fake.async_client)(),
        )
        await work(remote, client.session(remote.id), size, watch)
        return watch.seconds

    return statistics.median(asyncio.run(once()) for _ in range(3))


def cli_times(command, size):
    fake = FakeArk()
    remote = fake.add_session()
    remote.model_time = 0
    remote.on_message(*["a remark"] * size)
    ids = [remote.add_task(states=["succeeded"]).task_id for _ in range(size)]
    video = remote.add_task(
        states=["succeeded"], video=bytes(size * 2**18), output="line\n" * size * 100
    )
    for _ in range(size * 20):
        remote.say("你好" * 100)
        fake.clock.advance(0.5)
    with fake.serve() as url, tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"ARK_API_KEY": "k", "ARK_BASE_URL": url, "SESSION_ID": remote.id}
        args = [sys.executable, "-m", "ark_tasks", *command.replace("ID", video.task_id).split()]
        options = {
            "env": env,
            "cwd": folder,
            "input": "\n".join(ids).encode(),
            "stdout": subprocess.DEVNULL,
        }
        return child_cpu(args, **options)


def cli_job_times(command, size):
    """Each run gets a fake of its own, since these commands use up what they work on."""

    def script(text):
        files = [Deliver(f"{n}.txt", b"x") for n in range(size)] if text == "deliver" else []
        ask = [AskConfirmation(), Pause(1)] if text == "ask" else []  # So that the end comes live.
        return [*ask, *files, *["a remark"] * size]

    def once():
        fake = FakeArk(agent=script)
        remote, ids = fake.add_session(), [fake.add_session().id for _ in range(size)]
        remote.model_time = 0
        message = remote.send("ask" if "CALL" in command else "go")
        fake.clock.advance(120)
        call = "".join(remote.work_of(message).calls)
        with fake.serve() as url, tempfile.TemporaryDirectory() as folder:
            Path(folder, "data.bin").write_bytes(bytes(size * 2**17))
            env = os.environ | {"ARK_API_KEY": "k", "ARK_BASE_URL": url, "SESSION_ID": remote.id}
            words = [{"MESSAGE": message, "CALL": call}.get(word, word) for word in command.split()]
            args, piped = [sys.executable, "-m", "ark_tasks", *words], "\n".join(ids).encode()
            return child_cpu(args, env=env, cwd=folder, input=piped, capture_output=True)

    return statistics.median(once() for _ in range(3))


def row(title, mode, small, large):
    print(
        f"| {title} | {mode} | {1000 * small:.0f} | {1000 * large:.0f} | {large / small:.1f}x |",
        flush=True,
    )


async def real_time_bounds(mode):
    fake = FakeArk()
    remote = fake.add_session()
    remote.model_time = 0
    with fake.serve() as url:
        async with entered(
            (ArkTasks if mode == "sync" else AsyncArkTasks)(api_key="k", base_url=url)
        ) as client:
            session, took = client.session(remote.id), []
            for _ in range(21):
                began = time.perf_counter()
                await done(session.run_turn("go"))
                took.append(time.perf_counter() - began)
            fake.delay(5)
            began = time.perf_counter()
            try:
                await done(session.wait_for("task-1", timeout=1))
            except WaitTimeoutError:
                late = time.perf_counter() - began - 1
    print(
        f"{mode}: a whole run_turn on a warm client {1000 * statistics.median(took[1:]):.0f} ms; a 1 s deadline is {1000 * late:.0f} ms late"
    )


async def delivery_delay():
    async def quick():
        await asyncio.sleep(0.3)
        return time.perf_counter()

    async with BackgroundJobs() as manager:
        await manager.submit(asyncio.sleep(5))
        await manager.submit(quick())
        await manager.wait()
        with manager.round() as current:
            ended = json.loads(current.take()[0].split("\n")[1])["result"]
        print(
            f"A 0.3 s job beside a 5 s job is delivered {1000 * (time.perf_counter() - ended):.1f} ms after it ends"
        )


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def memory(url, name, total):
    """The stream arrives far faster than it is stamped, so history_lag is cut to match."""
    options = {"start": "beginning"} if name == "long" else {"history_lag": 0.1}
    with (
        ArkTasks(api_key="k", base_url=url) as client,
        client.session(name).stream_events(**options) as events,
    ):
        sizes = []
        for _ in range(10):
            assert sum(1 for _ in islice(events, total // 10)) == total // 10
            sizes.append(resident_mb())
    print(
        f"Memory over {total:,} {'replayed' if name == 'long' else 'live'} events: {sizes[0]:.0f} MB after a tenth, {sizes[-1]:.0f} MB at the end"
    )


def main():
    logging.disable()
    with replay_server() as url:
        memory(url, "long", 200_000)
        memory(url, "endless", 1_000_000)
    for mode in ("sync", "async"):
        asyncio.run(real_time_bounds(mode))
    asyncio.run(delivery_delay())
    print("\n| Work | Through | CPU, ms | At ten times the size | Growth |\n" + "|---" * 5 + "|")
    for title, work, size in WORK:
        for mode in ["async"] if "jobs" in title else ["sync", "async"]:
            row(
                title.format(size), mode, *(library_times(work, n, mode) for n in (size, 10 * size))
            )
    commands = {
        "list": "50 tasks",
        "get ID": "5,000 lines",
        "wait -": "50 tasks",
        "cancel -": "50 tasks",
        "events": "1,000 events",
        "events --checkpoint position": "1,000 events",
        "run go": "50 messages",
        "download ID": "12 MiB",
    }
    for command, size in commands.items():
        row(f"`{command}`, {size}", "CLI", cli_times(command, 50), cli_times(command, 500))
    jobs = {
        "run go --file data.bin": "6 MiB",
        "run deliver --outputs out --outputs-wait 0 --delete": "50 outputs",
        "follow MESSAGE": "50 messages",
        "confirm CALL --follow MESSAGE": "50 messages",
        "interrupt": "50 messages",
        "upload data.bin": "6 MiB",
        "sessions list": "50 sessions",
        "sessions create --agent a --env e --key k": "50 sessions",
        "sessions archive -": "50 sessions",
        "sessions delete -": "50 sessions",
    }
    for command, size in jobs.items():
        row(f"`{command}`, {size}", "CLI", *(cli_job_times(command, n) for n in (50, 500)))


if __name__ == "__main__":
    main()
