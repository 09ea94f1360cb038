"""Closing a client says nothing about the tasks that were watched through it."""

import asyncio
import contextlib

from ark_tasks import WaitTimeoutError
from ark_tasks.background import BackgroundJobs


def test_a_watch_whose_client_closed_first_resumes_after_a_restart(fake_ark, remote, tmp_path):
    task, store = remote.add_task(), tmp_path / "jobs.db"

    async def shut_down_client_first():
        client = fake_ark.async_client()
        async with BackgroundJobs(client=client, store=store) as jobs:
            pending = await jobs.watch(remote.id, task.task_id)
            await fake_ark.clock.asleep(10)
            await client.close()
            with contextlib.suppress(WaitTimeoutError):
                await jobs.wait(timeout=0.2)  # Lets the watch meet the closed client.
        return pending["job_id"]

    async def restart(job_id):
        async with (
            fake_ark.async_client() as client,
            BackgroundJobs(client=client, store=store) as jobs,
        ):
            assert await jobs.wait(timeout=10)
            return jobs.get(job_id)

    job_id = asyncio.run(shut_down_client_first())
    task.set_state("succeeded")
    job = asyncio.run(restart(job_id))
    assert (job.status, job.error) == ("succeeded", None)
