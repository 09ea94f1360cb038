"""Nothing is left behind, whatever ends a call. All over real sockets."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ark_tasks import (
    ArkTasks,
    AsyncArkTasks,
    ClientClosedError,
    NotFoundError,
    RetryPolicy,
    TransportError,
    WaitTimeoutError,
)
from ark_tasks.testing import StartTask
from tests.support import KEY, eventually


def server_threads():
    """The fake has one thread for each open connection."""
    return sum("process_request" in thread.name for thread in threading.enumerate())


def test_calls_reuse_one_connection_while_streams_are_open(live, remote):
    with contextlib.ExitStack() as streams:
        for _ in range(5):
            streams.enter_context(live.stream_events())
        for _ in range(20):
            live.info()
        assert server_threads() == 6
    eventually(lambda: server_threads() == 1)


def test_an_error_reply_leaves_no_connection(clients, served, remote, fake_ark):
    client = clients.at(served)
    fake_ark.fail(404, on="stream")
    with pytest.raises(NotFoundError), client.session(remote.id).stream_events():
        pass
    eventually(lambda: server_threads() == 1)
    client.close()
    eventually(lambda: server_threads() == 0)
    for use in (client.session(remote.id).info, client.__enter__):
        with pytest.raises(ClientClosedError, match="closed"):
            use()


def test_one_sync_client_serves_32_threads(served, remote):
    tasks = [remote.add_task(states=["succeeded"], output=str(n)) for n in range(48)]
    with ArkTasks(api_key=KEY, base_url=served) as client, ThreadPoolExecutor(48) as pool:
        session = client.session(remote.id)

        def read(task):
            return {
                call(task.task_id).result.text for call in [session.get_task, session.wait_for] * 4
            }

        assert list(pool.map(read, tasks)) == [{str(n)} for n in range(48)]
        assert server_threads() <= 32


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_each_forked_child_has_its_own_connections(served, remote, fake_ark):
    tasks = [remote.add_task(states=["succeeded"], output=str(n)) for n in range(4)]
    with ArkTasks(api_key=KEY, base_url=served) as client:
        session = client.session(remote.id)
        with session.stream_events(timeout=30) as events:
            children = []
            for number, task in enumerate(tasks):
                if (child := os.fork()) == 0:
                    status = 1
                    try:
                        seen = {
                            session.wait_for(task.task_id, timeout=9).result.text for _ in range(20)
                        }
                        events.__exit__()
                        client.close()
                        status = seen != {str(number)}
                    finally:
                        os._exit(status)
                children.append(child)
            assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
            remote.say("the parent's stream is whole")
            assert next(events).text.endswith("whole")
    assert len(fake_ark.requests_to("stream")) == 1


ASYNC_FORK = """
import asyncio, os, sys
from ark_tasks import AsyncArkTasks

url, session_id, *ids = sys.argv[1:]
session = AsyncArkTasks(api_key="k", base_url=url).session(session_id)

async def reads_right(number):
    return {(await session.get_task(ids[number])).result.text for _ in range(20)} == {str(number)}

loop = asyncio.new_event_loop()
loop.run_until_complete(reads_right(0))
children = []
for number in range(len(ids)):
    if (child := os.fork()) == 0:
        os._exit(not asyncio.run(reads_right(number)))
    children.append(child)
print([os.waitpid(child, 0)[1] for child in children], loop.run_until_complete(reads_right(0)))
"""


def test_an_async_client_has_its_own_connections_in_each_forked_child(served, remote):
    ids = [remote.add_task(states=["succeeded"], output=str(n)).task_id for n in range(4)]
    command = [sys.executable, "-c", ASYNC_FORK, served, remote.id, *ids]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout == "[0, 0, 0, 0] True\n", done.stderr


def test_closing_a_sync_client_ends_its_streams_waits_and_calls(served, remote, fake_ark):
    fake_ark.delay(60, on="list_files")
    with ArkTasks(api_key=KEY, base_url=served) as client, ThreadPoolExecutor() as pool:
        session = client.session(remote.id)
        with session.stream_events() as events:
            calls = [
                (next, events),
                (session.wait_for, remote.add_task().task_id),
                (session.list_outputs,),
            ]
            running = [pool.submit(*call) for call in calls]
            eventually(
                lambda: fake_ark.requests_to("list_files") and fake_ark.requests_to("get_task")
            )
            client.close()
            assert [type(call.exception(5)) for call in running] == [ClientClosedError] * 3
    eventually(lambda: remote.open_streams == 0)


def test_closing_an_async_client_ends_its_streams_waits_and_calls(served, remote, fake_ark):
    fake_ark.delay(60, on="list_files")

    async def main():
        client = AsyncArkTasks(api_key=KEY, base_url=served)
        session = client.session(remote.id)
        events = await session.stream_events().__aenter__()
        calls = anext(events), session.wait_for(remote.add_task().task_id), session.list_outputs()
        running = asyncio.gather(*calls, return_exceptions=True)
        while not (fake_ark.requests_to("list_files") and fake_ark.requests_to("get_task")):
            await asyncio.sleep(0.01)
        await client.close()
        assert [type(e) for e in await asyncio.wait_for(running, 5)] == [ClientClosedError] * 3
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())
    eventually(lambda: remote.open_streams == 0)


def test_cancellation_at_any_await_leaves_nothing(served, remote, tmp_path):
    remote.model_time = remote.wake_up_time = 0
    remote.on_message(StartTask(states=["succeeded"], video=b"v"))

    class CancelledAfter:
        """Cancels its task just as the work suspends for the nth time."""

        def __init__(self, work, count):
            self.work, self.count = work, count

        def __await__(self):
            while True:
                try:
                    waiting_on = self.work.send(None)
                except StopIteration:
                    return
                if (count := self.count) == 0:
                    asyncio.current_task().cancel()
                self.count = count - 1
                while True:
                    try:
                        yield waiting_on
                        break
                    except asyncio.CancelledError as error:
                        try:
                            waiting_on = self.work.throw(error)
                        except StopIteration:
                            return

    async def job(session):
        turn = await session.run_turn("go", timeout=20, wait_for_tasks=False)
        await session.download_video(turn.tasks[0], tmp_path / "v", overwrite=True)

    async def attempt(count):
        async def run():
            await CancelledAfter(job(client.session(remote.id)), count)

        remote._history.records.clear()
        async with AsyncArkTasks(api_key=KEY, base_url=served) as client:
            await asyncio.wait([task := asyncio.create_task(run())])
            assert (await client.session(remote.id).info()).id == remote.id
        await asyncio.sleep(0)
        assert len(asyncio.all_tasks()) == 1
        return task.cancelled() or task.result()

    async def main():
        count = 0
        while await attempt(count):
            count += 1
        return count

    assert asyncio.run(main()) > 30
    gc.collect()
    eventually(lambda: server_threads() == 0)
    assert [path.name for path in tmp_path.iterdir()] == ["v"]


@pytest.mark.parametrize("blocked_in", ["a read", "a call"])
def test_ctrl_c_leaves_nothing(served, remote, fake_ark, blocked_in):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    remote.hold_messages = True
    fake_ark.delay(60 * (blocked_in == "a call"), on="send")

    def press():
        eventually(lambda: remote.messages)
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with ArkTasks(api_key=KEY, base_url=served) as client, ThreadPoolExecutor() as pool:
        with pytest.raises(KeyboardInterrupt):
            pool.submit(press)
            client.session(remote.id).run_turn("go", timeout=30)
        eventually(lambda: remote.open_streams == 0)
        assert client.session(remote.id).info().id == remote.id


@pytest.mark.parametrize(
    "start", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n"], ids=["headers", "body"]
)
@pytest.mark.parametrize("own_client", [False, True])
def test_a_reply_that_trickles_for_ever_cannot_outlast_a_timeout(clients, start, own_client):
    def trickle():
        for _ in range(2):
            with listener.accept()[0] as connection, contextlib.suppress(OSError):
                connection.sendall(start or b"HTTP/1.1 200 OK\r\nX: ")
                for _ in range(500):
                    connection.sendall(b" ")
                    time.sleep(0.02)
                return "outlasted"
        return "cut"

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        server = pool.submit(trickle)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        options = {"http_client": clients.http_client() if own_client else None}
        with pytest.raises(WaitTimeoutError):
            clients.at(url, **options).session("s").wait_for("t", timeout=0.15)
        with pytest.raises(TransportError, match="ReadTimeout"):
            clients.at(url, timeout=0.15, retry=RetryPolicy(attempts=1), **options).session(
                "s"
            ).info()
        assert server.result() == "cut"
