import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from ark_tasks import NotFoundError, PollPolicy, WaitTimeoutError
from tests.support import times


@pytest.fixture(params=["threads", "tasks"])
def together(request, fake_ark):
    """Runs `wait_for` calls at once on one client. Gives each result or error, and its time."""

    def in_threads(calls, **options):
        def one(session_id, task_id, timeout):
            try:
                result = client.session(session_id).wait_for(task_id, timeout=timeout)
            except Exception as error:
                result = error
            return result, fake_ark.clock.elapsed

        with fake_ark.client(**options) as client, ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(lambda call: one(*call), calls))

    async def in_tasks(calls, **options):
        async def one(session_id, task_id, timeout):
            try:
                result = await client.session(session_id).wait_for(task_id, timeout=timeout)
            except Exception as error:
                result = error
            return result, fake_ark.clock.elapsed

        async with fake_ark.async_client(**options) as client:
            return await asyncio.gather(*(one(*call) for call in calls))

    if request.param == "threads":
        return in_threads
    return lambda calls, **options: asyncio.run(in_tasks(calls, **options))


@pytest.mark.parametrize("old", [0, 2000])
def test_32_waiters_take_a_tenth_of_the_requests_however_many_old_tasks(
    together, fake_ark, remote, old
):
    for _ in range(old):
        remote.add_task(states=["succeeded"])
    ends = [120 * (n + 1) / 32 for n in range(32)]
    tasks = [remote.add_task(states=[("running", end), "succeeded"], output="x") for end in ends]
    results = together([(remote.id, task.task_id, None) for task in tasks])
    assert len(fake_ark.requests) <= 100 < sum(ends) / 10
    for end, (task, seen_at) in zip(ends, results, strict=True):
        assert task.result.text == "x"
        assert end <= seen_at <= end + 5


def test_wait_for_all_of_32_reads_old_tasks_only_once(session, fake_ark, remote):
    for _ in range(2000):
        remote.add_task(states=["succeeded"])
    for n in range(32):
        remote.add_task(states=[("running", 120 * (n + 1) / 32), "succeeded"])
    assert len(session.wait_for_all()) == 32
    assert len(fake_ark.requests) <= 68 + 2000 // 50


def test_many_waiters_for_one_task_share_its_reads(together, fake_ark, remote):
    task = remote.add_task(states=[("running", 20), "succeeded"])
    results = together([(remote.id, task.task_id, None)] * 20)
    assert all(task.succeeded for task, _ in results)
    assert len(fake_ark.requests) <= 11


def test_a_timeout_or_a_bad_id_harms_no_other_waiter(together, fake_ark, remote):
    slow, quick = (remote.add_task(states=[("running", s), "succeeded"]) for s in (60, 30))
    fake_ark.delay(20, on="list_tasks")  # Whoever makes this read may time out in the middle of it.
    calls = [(slow.task_id, 2), ("task-nope", None), (quick.task_id, None), (slow.task_id, None)]
    results = [result for result, _ in together([(remote.id, *call) for call in calls])]
    assert [type(result) for result in results[:2]] == [WaitTimeoutError, NotFoundError]
    assert [task.succeeded for task in results[2:]] == [True, True]


def test_cancelling_the_waiter_that_is_reading_harms_no_other(fake_ark, remote):
    tasks = [remote.add_task(states=[("running", 30), "succeeded"]) for _ in range(3)]

    async def main():
        session = fake_ark.async_client().session(remote.id)
        fake_ark.delay(25, on="list_tasks")
        first = asyncio.create_task(session.wait_for_all([task.task_id for task in tasks[:2]]))
        second = asyncio.create_task(session.wait_for_all([task.task_id for task in tasks]))
        await fake_ark.clock.asleep(1)
        first.cancel()
        return await second

    assert all(task.succeeded for task in asyncio.run(main()))
    assert times(fake_ark, "list_tasks")[:2] == [0, 1]


def many_sessions(fake_ark, count, seconds):
    sessions = [fake_ark.add_session() for _ in range(count)]
    return [
        (s.id, s.add_task(states=[("running", seconds), "failed"]).task_id, None) for s in sessions
    ]


def test_a_429_pauses_the_polling_of_every_session_and_no_burst_follows(together, fake_ark):
    fake_ark.clock.call_later(60, lambda: fake_ark.fail(429, retry_after=20))
    together(many_sessions(fake_ark, 4, 200))
    at = times(fake_ark, "get_task")
    throttled = next(moment for moment in at if moment >= 60)
    assert not [moment for moment in at if throttled < moment < throttled + 20]
    assert len([moment for moment in at if throttled + 20 <= moment < throttled + 20.4]) <= 2


def test_the_cap_per_minute_holds_over_all_sessions(together, fake_ark):
    results = together(many_sessions(fake_ark, 10, 100), poll=PollPolicy(max_per_minute=30))
    assert all(task.done for task, _ in results)
    assert min(b - a for a, b in pairwise(times(fake_ark, "get_task"))) >= 2 - 1e-9


def test_a_running_wait_reads_next_three_seconds_after_a_cancel(fake_ark, remote):
    task = remote.add_task(on_cancel="accept")

    async def main():
        session = fake_ark.async_client().session(remote.id)
        waiting = asyncio.create_task(session.wait_for(task.task_id))
        await fake_ark.clock.asleep(0.6)
        await session.cancel(task.task_id)
        return await waiting

    assert asyncio.run(main()).state == "cancelled"
    assert [at for at in times(fake_ark, "get_task") if at > 0.6] == [3.6]


def test_a_thread_that_waits_reads_next_three_seconds_after_a_cancel(ark_client, fake_ark, remote):
    task, session = remote.add_task(on_cancel="accept"), ark_client.session(remote.id)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(session.wait_for, task.task_id)
        fake_ark.clock.sleep(40)
        session.cancel(task.task_id)
        assert waiting.result().state == "cancelled"
    (cancelled_at,) = times(fake_ark, "cancel")
    assert [at for at in times(fake_ark, "get_task") if at > cancelled_at] == [cancelled_at + 3]
