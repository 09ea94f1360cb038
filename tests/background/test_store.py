import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ark_tasks import ConfigurationError, JobStoreError, PermissionDeniedError
from ark_tasks.background import BackgroundJobs

DIES = """
import asyncio, os, sys
from ark_tasks import AsyncArkTasks
from ark_tasks.background import BackgroundJobs

async def main(path, url, session_id, task_id):
    jobs = BackgroundJobs(client=AsyncArkTasks(api_key="k", base_url=url), store=path)
    await jobs.submit(asyncio.sleep(0, "delivered"))
    await jobs.wait()
    with jobs.round() as current:
        current.take()
    ids = [await jobs.submit(asyncio.sleep(0, "in a round"))]
    await jobs.wait()
    with jobs.round() as current:
        current.take()
        ids += [await jobs.submit(asyncio.sleep(99)), await jobs.watch(session_id, task_id)]
        print(*(pending["job_id"] for pending in ids), flush=True)
        os.kill(os.getpid(), 9)

asyncio.run(main(*sys.argv[1:]))
"""

# A store as the first release wrote it. Every release must open it.
FORMAT_1 = """
PRAGMA application_id = 1095912266;
PRAGMA user_version = 1;
CREATE TABLE jobs (id TEXT PRIMARY KEY, name TEXT NOT NULL, status TEXT NOT NULL, error TEXT,
                   session_id TEXT, task_id TEXT, message TEXT NOT NULL);
INSERT INTO jobs VALUES ('job-a', 'a', 'succeeded', NULL, NULL, NULL, '[background job finished]
{"id": "job-a", "name": "a", "status": "succeeded", "result": 7}');
INSERT INTO jobs VALUES ('job-b', 'b', 'pending', NULL, NULL, NULL, '');
INSERT INTO jobs VALUES ('job-c', 'c', 'pending', NULL, 'sesn-1', 'task-20260101000000-00001', '');
"""


def everything(path, client=None):
    async def main():
        messages = []
        async with BackgroundJobs(client=client, store=path) as jobs:
            while await jobs.wait():
                with jobs.round() as current:
                    messages += current.take()
        return {b["id"]: b["status"] for b in (json.loads(m.split("\n")[1]) for m in messages)}

    return asyncio.run(main())


def write(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    return path


def test_after_a_kill_watches_resume_and_local_work_is_lost(fake_ark, remote, tmp_path):
    path, task = (
        tmp_path / "new" / "jobs.db",
        remote.add_task(states=[("running", 900), "succeeded"]),
    )
    with fake_ark.serve() as url:
        command = [sys.executable, "-c", DIES, path, url, remote.id, task.task_id]
        ids = subprocess.run(command, capture_output=True, text=True).stdout.split()
    expected = dict(zip(ids, ["succeeded", "lost", "succeeded"], strict=True))
    assert everything(path, fake_ark.async_client()) == expected
    assert everything(path) == {}
    assert path.stat().st_mode & 0o077 == 0


def test_format_1_is_frozen(fake_ark, tmp_path):
    path = write(tmp_path / "jobs.db", FORMAT_1)
    fake_ark.add_session("sesn-1").add_task(states=["failed"])
    with pytest.raises(ConfigurationError, match="client="):
        everything(path)
    expected = {"job-a": "succeeded", "job-b": "lost", "job-c": "failed"}
    assert everything(path, fake_ark.async_client()) == expected


def test_a_clean_close_keeps_watches_and_undelivered_results(fake_ark, remote, tmp_path):
    task = remote.add_task(states=[("running", 900), "succeeded"])

    async def main():
        async with BackgroundJobs(client=fake_ark.async_client(), store=tmp_path / "db") as jobs:
            await jobs.watch(remote.id, task.task_id)
            await jobs.submit(asyncio.sleep(99))
            with pytest.raises(JobStoreError, match="has it open"):
                BackgroundJobs(store=tmp_path / "db").list()

    asyncio.run(main())
    statuses = everything(tmp_path / "db", fake_ark.async_client()).values()
    assert sorted(statuses) == ["cancelled", "succeeded"]


DAMAGE = {
    "not a database": lambda path: path.write_text("{} and much other text"),
    "malformed": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "format 2": lambda path: write(path, "PRAGMA user_version = 2"),
    "not a job store": lambda path: write(path, "PRAGMA application_id = 0"),
    "job-a": lambda path: write(path, "UPDATE jobs SET message = 'x' WHERE id = 'job-a'"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_store_is_named_and_left_alone(tmp_path, cause):
    DAMAGE[cause](path := write(tmp_path / "jobs.db", FORMAT_1))
    before = path.read_bytes()
    with pytest.raises(JobStoreError, match=cause):
        everything(path)
    assert path.read_bytes() == before


def fill_the_disk(jobs):
    """File modes would not stop a test that runs as root."""
    jobs._store._db.execute("PRAGMA query_only = ON")


@pytest.mark.parametrize("wait_seconds", [0, 0.01, None])
def test_a_job_that_the_store_refuses_does_not_run(fake_ark, remote, tmp_path, wait_seconds):
    ran, task = [], remote.add_task(states=["succeeded"])

    async def work():
        ran.append(True)
        await asyncio.sleep(0.02)

    async def main():
        async with BackgroundJobs(client=fake_ark.async_client(), store=tmp_path / "db") as jobs:
            fill_the_disk(jobs)
            for _ in range(3):
                with pytest.raises(JobStoreError, match=r"cannot be written.*not started"):
                    await jobs.submit(work(), wait_seconds=wait_seconds)
                with pytest.raises(JobStoreError, match="not started"):
                    await jobs.watch(remote.id, task.task_id, wait_seconds=wait_seconds)
            assert (await jobs.wait(), jobs.list()) == (False, [])

    asyncio.run(main())
    assert (ran, fake_ark.requests) == ([], [])


def test_a_job_that_has_started_is_not_refused_when_the_store_fails(tmp_path, caplog):
    async def main():
        async with BackgroundJobs(store=tmp_path / "db") as jobs:

            async def work():
                fill_the_disk(jobs)
                await asyncio.sleep(0.02)

            pending = await jobs.submit(work(), wait_seconds=0.001)
            assert await jobs.wait()
            assert jobs.get(pending["job_id"]).status == "succeeded"

    asyncio.run(main())
    assert "cannot be written" in caplog.text


def test_what_was_returned_inline_or_never_started_is_not_in_the_store(fake_ark, remote, tmp_path):
    async def main():
        async with BackgroundJobs(client=fake_ark.async_client(), store=tmp_path / "db") as jobs:
            await jobs.submit(asyncio.sleep(0), wait_seconds=None)
            with pytest.raises(TypeError, match="awaitable, not function"):
                await jobs.submit(asyncio.sleep)
            fake_ark.fail(403)
            with pytest.raises(PermissionDeniedError):
                await jobs.watch(remote.id, remote.add_task().task_id, wait_seconds=None)

    asyncio.run(main())
    assert everything(tmp_path / "db") == {}


@pytest.mark.parametrize("then", ["at once", "after its delivery", "after a restart"])
def test_watching_again_after_a_failed_watch_starts_a_new_one(fake_ark, remote, tmp_path, then):
    task = remote.add_task(states=[("running", 50), "succeeded"])

    async def main():
        jobs = BackgroundJobs(client=fake_ark.async_client(), store=tmp_path / "db")
        fake_ark.fail(403)
        first = await jobs.watch(remote.id, task.task_id)
        await jobs.wait()
        assert "says nothing of how the task went" in jobs.get(first["job_id"]).message
        if then == "after its delivery":
            with jobs.round() as current:
                current.take()
        elif then == "after a restart":
            await jobs.close()
            jobs = BackgroundJobs(client=fake_ark.async_client(), store=tmp_path / "db")
        async with jobs:
            second = await jobs.watch(remote.id, task.task_id)
            assert first != second == await jobs.watch(remote.id, task.task_id)
            assert (await jobs.watch(remote.id, task.task_id, wait_seconds=None)).succeeded
            assert [job.status for job in jobs.list()] == ["failed", "succeeded"]

    asyncio.run(main())
