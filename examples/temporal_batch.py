"""A batch of videos on Temporal. Workers may die at any moment, and no video is paid for twice.

    pip install temporalio
    temporal server start-dev
    python temporal_batch.py work                # As many as you like, each with ARK_API_KEY.
    python temporal_batch.py run prompts.txt videos/ --agent A --env E > tokens.csv

`prompts.txt` has one prompt on each line, and every worker must reach `videos/` by the same path.
`TEMPORAL_ADDRESS` names a server other than the local one.
"""

import argparse
import asyncio
import contextlib
import csv
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict, dataclass, field, fields
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from ark_tasks import AsyncArkTasks

QUEUE = "ark-videos"
RETRY = RetryPolicy(
    maximum_attempts=30,
    maximum_interval=timedelta(minutes=1),
    non_retryable_error_types=["AuthenticationError", "BadRequestError", "NotFoundError"],
)


@dataclass
class Settings:
    agent: str
    environment: str
    folder: str
    at_once: int
    history_lag: float
    heartbeat_timeout: float


@dataclass
class Job:
    key: str
    number: int
    prompt: str
    settings: Settings


@dataclass
class Row:
    number: int
    input_tokens: int | None = None
    output_tokens: int | None = None
    videos: list[str] = field(default_factory=list)
    error: str = ""


@contextlib.asynccontextmanager
async def heartbeats(waiting_for: Callable[[], str]) -> AsyncIterator[None]:
    """On a timer: entering a keyed stream can take `history_lag`, and a stream can be quiet.

    Temporal takes a silent try for dead, and would start another beside it.
    """

    async def beat() -> None:
        while True:
            activity.heartbeat(waiting_for())
            await asyncio.sleep(1)

    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        beating.cancel()


@dataclass
class Studio:
    """The activities. They share the process's one client, and so its pace."""

    ark: AsyncArkTasks

    @activity.defn
    async def make_video(self, job: Job) -> Row:
        """Being cancelled stops nothing here, since a shutdown and a timeout cancel it too."""
        settings = job.settings
        async with heartbeats(lambda: "its session"):
            session = await self.ark.create_session(
                settings.agent, settings.environment, key=job.key, tags={"job": job.key}
            )
        stream = session.stream_turn(
            job.prompt,
            key=job.key,
            first_try=activity.info().attempt == 1,
            history_lag=settings.history_lag,
        )
        async with heartbeats(lambda: stream.waiting_for), stream:
            turn = await stream.result()

        row = Row(job.number, turn.usage.input_tokens, turn.usage.output_tokens)
        async with heartbeats(lambda: "its download"):
            for task in turn.tasks:
                if task.tool.name == "video_generate" and task.state == "succeeded":
                    path = Path(settings.folder, f"{job.number:04}-{task.task_id}.mp4")
                    if not path.exists():  # A download appears whole or not at all.
                        await session.download_video(task, path)
                    row.videos.append(path.name)
        if not row.videos:  # Not raised: another try would only find the same turn.
            row.error = f"No video. The turn ended as {turn.outcome}: {turn.text!r}"
        return row

    @activity.defn
    async def stop_job(self, key: str) -> None:
        """It looks for the session by its tag, since a key would create one that is not there."""
        async with heartbeats(lambda: "its tasks to stop"):
            async for info in self.ark.list_sessions(tags={"job": key}):
                session = self.ark.session(info.id)
                await session.interrupt()
                for result in await session.cancel_all(timeout=60):
                    if result.outcome == "error":
                        raise RuntimeError(f"A task could not be cancelled: {result}")


@workflow.defn
class VideoBatch:
    @workflow.run
    async def run(self, prompts: list[str], settings: Settings) -> list[Row]:
        slots, unfinished = asyncio.Semaphore(settings.at_once), list[str]()

        def execute(method, argument):
            return workflow.execute_activity_method(
                method,
                argument,
                start_to_close_timeout=timedelta(hours=1),
                heartbeat_timeout=timedelta(seconds=settings.heartbeat_timeout),
                retry_policy=RETRY,
                # So that no try can send its message after its job has been stopped.
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )

        async def make(number: int, prompt: str) -> Row:
            # Attempts count from 1 again in each run, so `first_try` needs the run in the key.
            key = f"videos-{workflow.info().run_id}-{number}"
            async with slots:
                unfinished.append(key)
                row = await execute(Studio.make_video, Job(key, number, prompt, settings))
                unfinished.remove(key)
                return row

        jobs = [make(number, prompt) for number, prompt in enumerate(prompts, 1)]
        try:
            results = await asyncio.gather(*jobs, return_exceptions=True)
        except asyncio.CancelledError:
            await asyncio.gather(*(execute(Studio.stop_job, key) for key in unfinished))
            raise
        return [
            result if isinstance(result, Row) else Row(number, error=str(result.__cause__))
            for number, result in enumerate(results, 1)
        ]


async def work(temporal: Client) -> None:
    stopped = asyncio.Event()
    for name in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(name, stopped.set)
    async with AsyncArkTasks() as ark:
        studio = Studio(ark)
        async with Worker(
            temporal,
            task_queue=QUEUE,
            workflows=[VideoBatch],
            activities=[studio.make_video, studio.stop_job],
            # News of a cancel comes in the reply to a heartbeat.
            max_heartbeat_throttle_interval=timedelta(seconds=2),
        ):
            await stopped.wait()


async def run(temporal: Client, args: argparse.Namespace) -> int:
    lines = args.prompts.read_text("utf-8-sig").splitlines()
    prompts, folder = [line.strip() for line in lines if line.strip()], args.folder.resolve()
    settings = Settings(
        args.agent, args.env, str(folder), args.at_once, args.history_lag, args.heartbeat_timeout
    )
    # Temporal refuses a second batch with this id while the first is running.
    batch = await temporal.start_workflow(
        VideoBatch.run, args=[prompts, settings], id=f"videos:{folder}", task_queue=QUEUE
    )
    print(f"To stop it: temporal workflow cancel -w {shlex.quote(batch.id)}", file=sys.stderr)
    try:
        rows = await batch.result()
    except WorkflowFailureError as error:
        print(f"The batch did not finish: {error.cause}", file=sys.stderr)
        return 1
    report = csv.DictWriter(sys.stdout, [column.name for column in fields(Row)])
    report.writeheader()
    report.writerows(asdict(row) | {"videos": " ".join(row.videos)} for row in rows)
    return int(any(row.error for row in rows))


async def main() -> int | None:
    parser = argparse.ArgumentParser(description="Make a batch of videos on Temporal.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("work", help="Be a worker")
    batch = commands.add_parser("run", help="Run a batch, and print each prompt's tokens as CSV")
    batch.add_argument("prompts", type=Path)
    batch.add_argument("folder", type=Path)
    batch.add_argument("--agent", required=True)
    batch.add_argument("--env", required=True)
    batch.add_argument("--at-once", type=int, default=8, help="jobs, over all workers")
    batch.add_argument("--history-lag", type=float, default=60, help="seconds")
    batch.add_argument("--heartbeat-timeout", type=float, default=30, help="seconds")
    args = parser.parse_args()
    if args.command == "run" and args.at_once < 1:
        parser.error("--at-once must be 1 or more")
    temporal = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    return await (work(temporal) if args.command == "work" else run(temporal, args))


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
