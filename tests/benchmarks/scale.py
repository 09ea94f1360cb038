"""The stated bounds, and each command at the usual size and ten times that.

Arguments pick rows: `bounds`, or the first word of a command.
"""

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
from ark_tasks.testing import AskConfirmation, Deliver, FakeArk, Pause
from tests.benchmarks.compare import child_cpu, replay_server
from tests.benchmarks.features import growth_header, growth_row
from tests.benchmarks.worker import done, entered


def cli_times(command, size):
    fake = FakeArk()
    remote = fake.add_session()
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

    return min(once() for _ in range(2))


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
    options = {"start": "beginning"} if name != "endless" else {"history_lag": 0.1}
    with (
        ArkTasks(api_key="k", base_url=url) as client,
        client.session(name).stream_events(**options) as events,
    ):
        sizes = []
        for _ in range(10):
            assert sum(1 for _ in islice(events, total // 10)) == total // 10
            sizes.append(resident_mb())
    print(
        f"Memory over {total:,} {'live' if name == 'endless' else 'replayed'} events: {sizes[0]:.0f} MB after a tenth, {sizes[-1]:.0f} MB at the end"
    )


def bounds():
    with replay_server() as url:
        memory(url, "still.200000", 200_000)
        memory(url, "endless", 1_000_000)
    for mode in ("sync", "async"):
        asyncio.run(real_time_bounds(mode))
    asyncio.run(delivery_delay())


def main(*names):
    logging.disable()
    if "bounds" in names or not names:
        bounds()
    growth_header()
    commands = {
        "list": "50 tasks",
        "get ID": "5,000 lines",
        "wait -": "50 tasks",
        "cancel -": "50 tasks",
        "events": "1,000 events",
        "events --checkpoint position": "1,000 events",
        "download ID": "12 MiB",
    }
    jobs = {
        "run go": "50 messages",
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
    for table, measure in ((commands, cli_times), (jobs, cli_job_times)):
        for command, size in table.items():
            if command.split()[0] in names or not names:
                growth_row(f"`{command}`, {size}", "CLI", *(measure(command, n) for n in (50, 500)))


if __name__ == "__main__":
    main(*sys.argv[1:])
