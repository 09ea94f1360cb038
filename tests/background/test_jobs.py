import asyncio
import functools
import gc
import json
import random
import sys
from collections import Counter

import pytest

from ark_tasks import (
    ClientClosedError,
    JobCancelledError,
    JobLimitError,
    JobNotFoundError,
    WaitTimeoutError,
)
from ark_tasks.background import BackgroundJobs


def with_jobs(test):
    """Runs an async test, whose first argument is an open BackgroundJobs."""

    @functools.wraps(test)
    def run(jobs, **fixtures):
        async def main():
            async with jobs:
                await test(jobs, **fixtures)
            assert len(asyncio.all_tasks()) == 1

        asyncio.run(main())

    return run


@pytest.fixture
def jobs(async_ark_client):
    return BackgroundJobs(client=async_ark_client)


async def value(result, turns=0):
    for _ in range(turns):
        await asyncio.sleep(0)
    if isinstance(result, Exception):
        raise result
    return result


def bodies(messages):
    return [json.loads(message.split("\n")[1]) for message in messages]


def take(jobs):
    with jobs.round() as current:
        return bodies(current.take())


@with_jobs
async def test_the_three_wait_modes(jobs):
    assert await jobs.submit(value(1, 5), wait_seconds=None) == 1
    assert await jobs.submit(value(2), wait_seconds=60) == 2
    with pytest.raises(KeyError):
        await jobs.submit(value(KeyError("k")), wait_seconds=None)
    assert (jobs.list(), await jobs.wait()) == ([], False)

    gate = asyncio.Event()
    first = await jobs.submit(value(3), wait_seconds=0, name="quick")
    second = await jobs.submit(gate.wait(), wait_seconds=0.01)
    assert second == {"status": "pending", "job_id": second["job_id"]}
    assert take(jobs) == [
        {"id": first["job_id"], "name": "quick", "status": "succeeded", "result": 3}
    ]
    gate.set()
    assert await jobs.wait()
    assert [body["result"] for body in take(jobs)] == [True]
    assert not await jobs.wait()


@pytest.mark.parametrize("turns", range(1, 7))
@with_jobs
async def test_a_caller_cancelled_at_any_moment_loses_nothing(jobs, turns):
    caller = asyncio.create_task(jobs.submit(value("x", 2), wait_seconds=None))
    await value(None, turns)
    caller.cancel()
    got = [x for x in await asyncio.gather(caller, return_exceptions=True) if x == "x"]
    while await jobs.wait():
        got += [body["result"] for body in take(jobs)]
    assert got == ["x"]


@with_jobs
async def test_a_quick_job_does_not_wait_for_a_slow_one(jobs):
    await jobs.submit(asyncio.Event().wait())
    await jobs.submit(value("quick", 3))
    waiting = asyncio.create_task(jobs.wait())
    await value(None, 10)  # A few turns of the loop, and no time.
    assert waiting.result()
    assert [body["result"] for body in take(jobs)] == ["quick"]
    with pytest.raises(WaitTimeoutError) as caught:
        await jobs.wait(timeout=0.01)
    assert jobs.get(*caught.value.pending).status == "pending"


@with_jobs
async def test_failures_and_cancellations_are_delivered(jobs):
    await jobs.submit(value(OSError("disk")))
    pending = await jobs.submit(asyncio.Event().wait())
    await value(None, 2)
    assert (await jobs.cancel(f" {pending['job_id'].upper()}\n")).status == "cancelled"
    failed, cancelled = take(jobs)
    assert (failed["status"], failed["error_type"], failed["error"]) == (
        "failed",
        "OSError",
        "disk",
    )
    assert cancelled["status"] == "cancelled"
    with pytest.raises(JobNotFoundError):
        jobs.get("job-nope")


@with_jobs
async def test_a_job_cancelled_under_an_inline_caller_is_an_ordinary_error(jobs):
    caller = asyncio.create_task(jobs.submit(asyncio.Event().wait(), wait_seconds=None))
    await value(None, 2)
    await jobs.cancel(jobs.list()[0].id)
    with pytest.raises(JobCancelledError):
        await caller
    assert not await jobs.wait()


@with_jobs
async def test_a_failed_round_puts_its_messages_back_in_order(jobs):
    await jobs.submit(value(1))
    await jobs.wait()
    steered = []
    with pytest.raises(ZeroDivisionError), jobs.round() as current:
        current.take()
        current.attach(steered.append)
        await jobs.submit(value(2))
        await value(None, 3)
        _ = 1 / 0
    assert [body["result"] for body in bodies(steered) + take(jobs)] == [2, 1, 2]


@with_jobs
async def test_requeue_takes_back_ours_and_returns_the_rest(jobs):
    await jobs.submit(value(1))
    await jobs.wait()
    with jobs.round() as current:
        unread = [{"role": "user", "content": text} for text in [*current.take(), "from the user"]]
        assert current.requeue(unread + unread[:1]) == unread[1:2]
    assert len(take(jobs)) == 1


@pytest.mark.parametrize("fails", [False, True])
@with_jobs
async def test_an_async_steer_that_outlasts_its_round_decides(jobs, fails):
    gate = asyncio.Event()

    async def steer(message):
        await gate.wait()
        await value(RuntimeError("ended") if fails else None)

    with jobs.round() as current:
        current.attach(steer)
        await jobs.submit(value(1))
        await value(None, 5)
    gate.set()
    assert await jobs.wait() == fails
    assert len(take(jobs)) == fails


@pytest.mark.parametrize("commits", [True, False])
@with_jobs
async def test_a_result_read_by_a_tool_is_not_delivered_once_the_round_commits(jobs, commits):
    tools = {tool.name: tool.function for tool in jobs.tools()}
    assert all("will report back" in tool.description for tool in jobs.tools())
    name = (await jobs.submit(value("x")))["job_id"]
    await jobs.wait()
    current = jobs.round().__enter__()
    assert (await tools["list_jobs"]())["jobs"][0]["id"] == name
    assert (await tools["get_job"](job_id=name))["result"] == "x"
    assert "no job" in (await tools["cancel_job"](job_id="nope"))["error"]
    assert current.take() == []
    current.__exit__(None if commits else KeyError)
    assert await jobs.wait() != commits


@with_jobs
async def test_run_until_done_drives_the_loop(jobs):
    rounds = []

    async def play(messages, current):
        rounds.append(messages)
        if messages == ["go"]:
            await jobs.submit(value("late", 3))
        return len(rounds)

    assert await jobs.run_until_done(play, "go") == 2
    assert bodies(rounds[1])[0]["result"] == "late"


@with_jobs
async def test_refused_work_is_closed(jobs):
    async def refused(error, **options):
        work = value(1)
        with pytest.raises(error):
            await jobs.submit(work, **options)
        assert work.cr_frame is None

    await refused(ValueError, wait_seconds=-1)
    await refused(ValueError, wait_seconds=float("nan"))
    for _ in range(32):
        await jobs.submit(asyncio.Event().wait())
    await refused(JobLimitError)
    assert [job.status for job in await jobs.close()] == ["cancelled"] * 32
    await refused(ClientClosedError)
    assert not await jobs.wait()


@with_jobs
async def test_watching_a_task_twice_gives_one_job(jobs, remote):
    task = remote.add_task(states=[("running", 500), "failed"], exit_code=2, video=b"v")
    first = await jobs.watch(remote.id, task.task_id)
    assert await jobs.watch(remote.id, f" {task.task_id}") == first
    assert await jobs.wait()
    (body,) = take(jobs)
    assert (body["status"], body["result"]["exit_code"]) == ("failed", 2)
    assert (await jobs.watch(remote.id, task.task_id)).state == "failed"
    assert not await jobs.wait()


@with_jobs
async def test_cancelling_a_watch_cancels_the_task_unless_ark_refuses(jobs, remote):
    for on_cancel, status in (("cancel", "cancelled"), ("refuse", "pending")):
        pending = await jobs.watch(remote.id, remote.add_task(on_cancel=on_cancel).task_id)
        assert (await jobs.cancel(pending["job_id"])).status == status


@pytest.mark.parametrize(("cancel_tasks", "state"), [(False, "running"), (True, "cancelled")])
@with_jobs
async def test_closing_leaves_ark_tasks_running_unless_asked(jobs, remote, cancel_tasks, state):
    task = remote.add_task()
    await jobs.watch(remote.id, task.task_id)
    (job,) = await jobs.close(cancel_tasks=cancel_tasks)
    assert (task.state, job.task_id, job.status == "pending") == (
        state,
        task.task_id,
        not cancel_tasks,
    )


@with_jobs
async def test_memory_is_flat_over_10000_delivered_jobs(jobs):
    blocks = []
    for count in (1000, 9000):
        for _ in range(count):
            await jobs.submit(value("x"))
            await jobs.wait()
            take(jobs)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 500


@pytest.mark.parametrize("seed", range(3))
@with_jobs
async def test_1000_results_are_committed_exactly_once_whatever_fails(jobs, seed):
    rng, history, started, failed_rounds = random.Random(seed), [], [], 0

    async def play(current):
        read, inbox, running = current.take(), [], [True]

        def steer(message):
            if not running or rng.random() < 0.2:
                raise RuntimeError("cannot take it")
            inbox.append(message)

        async def steer_slowly(message):
            await value(None, rng.randrange(3))
            steer(message)
            await value(None, rng.randrange(3))

        current.attach(rng.choice([steer, steer_slowly]))
        try:
            for _ in range(rng.randrange(1, 8)):
                pending = [job.id for job in jobs.list() if job.status == "pending"]
                if len(started) < 1000 and len(pending) < 32:
                    work = value(rng.choice(["ok", OSError()]), rng.randrange(40))
                    started.append((await jobs.submit(work))["job_id"])
                if pending and rng.random() < 0.1:
                    await jobs.cancel(rng.choice(pending))
                read += [inbox.pop() for _ in range(len(inbox)) if rng.random() < 0.7]
                await asyncio.sleep(0)
        finally:
            running.clear()
        if rng.random() < 0.2:
            raise ConnectionError
        current.requeue(inbox)
        history.extend(read)

    while len(started) < 1000 or await jobs.wait():
        try:
            with jobs.round() as current:
                await play(current)
        except ConnectionError:
            failed_rounds += 1
    assert Counter(body["id"] for body in bodies(history)) == Counter(started)
    assert {body["status"] for body in bodies(history)} == {"succeeded", "failed", "cancelled"}
    assert failed_rounds > 30
