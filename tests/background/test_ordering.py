"""Results that are put back keep their order, ahead of any that came since."""

import asyncio
import contextlib
import json

import pytest

from ark_tasks.background import BackgroundJobs


async def finish(jobs, *results):
    for result in results:
        job_id = (await jobs.submit(asyncio.sleep(0, result)))["job_id"]
        while jobs.get(job_id).status == "pending":
            await asyncio.sleep(0)


@pytest.mark.parametrize("how", ["requeue", "failed_round"])
def test_results_that_are_put_back_come_again_oldest_first(how):
    async def main():
        async with BackgroundJobs() as jobs:
            await finish(jobs, 1, 2, 3)
            with contextlib.suppress(ConnectionError), jobs.round() as current:
                unread = current.take()
                await finish(jobs, 4)
                if how == "failed_round":
                    raise ConnectionError
                current.requeue(unread)
            with jobs.round() as current:
                return current.take()

    messages = asyncio.run(main())
    assert [json.loads(message.split("\n")[1])["result"] for message in messages] == [1, 2, 3, 4]
