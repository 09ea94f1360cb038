"""One async client and several event loops. All over real sockets."""

import asyncio
import subprocess
import sys

import pytest

from ark_tasks import AsyncArkTasks, ConfigurationError
from tests.support import KEY


@pytest.mark.parametrize(
    "use",
    [
        lambda client, session: session.send_message("hi"),
        lambda client, session: session.run_turn("hi"),
        lambda client, session: session.wait_for("task-1"),
        lambda client, session: session.stream_events().__aenter__(),
        lambda client, session: client.create_session("agent-1", "env-1"),
        lambda client, session: client.close(),
    ],
)
def test_a_second_threads_loop_is_refused_before_any_request(served, remote, fake_ark, use):
    async def main():
        async with AsyncArkTasks(api_key=KEY, base_url=served) as client:
            session = client.session(remote.id)
            await session.info()
            with pytest.raises(ConfigurationError, match="another thread"):
                await asyncio.to_thread(asyncio.run, use(client, session))
            assert len(fake_ark.requests) == 1
            assert (await session.info()).id == remote.id

    asyncio.run(main())


# These run in a process of their own, since a loop that ends leaves its sockets unclosed.
PRELUDE = """
import asyncio, sys, httpx, httpx_aiohttp
from concurrent.futures import ThreadPoolExecutor
from ark_tasks import *

def session_over(http):
    retry = RetryPolicy(initial_delay=0.01)
    client = AsyncArkTasks(api_key="k", base_url=sys.argv[1], http_client=http, retry=retry)
    return client.session(sys.argv[2])
"""


@pytest.fixture
def run(served, remote):
    def run(program):
        command = [sys.executable, "-c", PRELUDE + program, served, remote.id]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_threads_that_race_either_send_or_are_refused(run, remote):
    remote.hold_messages = True
    sent = run("""
session = session_over(None)

def send(text):
    try:
        asyncio.run(session.send_message(text))
        return text
    except ConfigurationError:
        return ""

with ThreadPoolExecutor(4) as pool:
    print(*pool.map(send, map(str, range(100))))
print(send("after"), send("again"))
""").split()
    assert sorted(sent) == sorted(remote.messages)
    assert sent[-2:] == ["after", "again"]


@pytest.mark.parametrize("http", ["httpx.AsyncClient", "httpx_aiohttp.HttpxAiohttpClient"])
def test_a_callers_client_from_an_ended_loop_is_named(run, fake_ark, http):
    told = run(f"""
session = session_over({http}())
asyncio.run(session.info())
try:
    asyncio.run(session.cancel("task-1"))
except TransportError as error:
    print(error)
""")
    assert "http_client belongs to another event loop" in told
    assert len(fake_ark.requests_to("cancel")) <= 1
