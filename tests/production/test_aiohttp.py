"""The async client over httpx-aiohttp, which has no sync twin. All over real sockets."""

import asyncio
import subprocess
import sys

import httpx
import pytest
from httpx_aiohttp import HttpxAiohttpClient

from ark_tasks import (
    AsyncArkTasks,
    ClientClosedError,
    RetryPolicy,
    TransportError,
    WaitTimeoutError,
)
from ark_tasks.testing import StartTask
from tests.production import proxies
from tests.support import KEY, Clients, eventually

QUICKLY = RetryPolicy(initial_delay=0.01)


@pytest.fixture
def over_aiohttp():
    with Clients("async") as clients:

        def make(url, timeout=5, **options):
            http = HttpxAiohttpClient(**options)
            clients.callback(lambda: clients.loop.run_until_complete(http.aclose()))
            return clients.at(url, http_client=http, timeout=timeout, retry=QUICKLY)

        yield make


@pytest.mark.parametrize("target", ["served", "secure"])
def test_calls_streams_and_downloads(over_aiohttp, request, use_everything, target):
    use_everything(over_aiohttp(request.getfixturevalue(target)))


@pytest.mark.parametrize("target", ["served", "secure"])
def test_through_a_proxy(over_aiohttp, request, use_everything, monkeypatch, target):
    with proxies.running("http", login=True) as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        use_everything(over_aiohttp(request.getfixturevalue(target)))
    assert proxy.connections >= 2


def test_with_a_hook_that_reads_the_body(over_aiohttp, served, use_everything):
    use_everything(over_aiohttp(served, event_hooks={"response": [httpx.Response.aread]}))


def test_a_turn_with_a_task(over_aiohttp, fake_ark, remote):
    remote.on_message(StartTask(states=["succeeded"]), "Started.")
    with fake_ark.serve(speed=20) as url:
        turn = over_aiohttp(url).session(remote.id).run_turn("go", timeout=30)
    assert [task.succeeded for task in turn.tasks] == [True]
    assert remote.messages == ["go"]


@pytest.mark.parametrize("midway", [False, True])
def test_a_write_whose_reply_is_lost_is_stored_once(over_aiohttp, served, remote, fake_ark, midway):
    client = over_aiohttp(served)
    fake_ark.lose_reply(on="send", times=None, midway=midway)
    client.session(remote.id).send_message("hi")
    assert remote.messages == ["hi"]
    fake_ark.lose_reply(on="create_session", times=None, midway=midway)
    created = client.create_session("agent-1", "env-1")
    assert list(fake_ark.sessions) == [remote.id, created.id]


def test_a_refused_connection_is_proof_that_nothing_left(over_aiohttp, unheard):
    with pytest.raises(TransportError, match="It was not sent"):
        over_aiohttp(f"http://{unheard}").create_session("agent-1", "env-1")


def test_a_refused_tunnel_is_proof_too(over_aiohttp, secure, remote):
    with proxies.running("http") as proxy:
        proxy.faults.append(b"HTTP/1.1 502 Bad gateway\r\nContent-Length: 0\r\n\r\n")
        over_aiohttp(secure, proxy=proxy.url).session(remote.id).send_message("hi")
    assert (remote.messages, proxy.connections) == (["hi"], 2)


def test_a_reply_that_is_not_http_is_our_error_and_shows_no_query(over_aiohttp):
    with proxies.running("http") as server:
        server.faults += [b"SSH-2.0\r\n\r\n"] * 3
        with pytest.raises(TransportError) as caught:
            over_aiohttp(server.url).request("GET", "/x", params={"signature": "hunter2"})
    assert "hunter2" not in str(caught.value)


def test_a_cut_stream_reconnects_and_loses_nothing(over_aiohttp, served, remote):
    with over_aiohttp(served).session(remote.id).stream_events(timeout=10) as events:
        remote.drop_streams()
        remote.say("in the gap")
        assert next(events).text == "in the gap"


def test_a_quiet_stream_outlasts_the_clients_timeout(over_aiohttp, served, remote, fake_ark):
    session = over_aiohttp(served, timeout=0.3).session(remote.id)
    with session.stream_events(timeout=1.5) as events, pytest.raises(WaitTimeoutError):
        next(events)
    assert len(fake_ark.requests_to("stream")) == 1


def test_timeouts_bound_calls_and_the_opening_of_streams(over_aiohttp, served, remote, fake_ark):
    fake_ark.delay(60, on="get_task", times=None)
    fake_ark.delay(60, on="stream", times=None)
    session = over_aiohttp(served, timeout=0.2).session(remote.id)
    with pytest.raises(TransportError, match=r"took over 0\.2 s"):
        session.get_task("task-1")
    with pytest.raises(TransportError, match=r"took over 0\.2 s"), session.stream_events():
        pass
    with pytest.raises(WaitTimeoutError):
        session.wait_for("task-1", timeout=0.1)


def test_a_pool_that_streams_have_filled_is_named(over_aiohttp, served, remote):
    client = over_aiohttp(served, timeout=0.3, limits=httpx.Limits(max_connections=1))
    session = client.session(remote.id)
    with (
        session.stream_events(start="beginning"),
        pytest.raises(TransportError, match=r"not sent\. The pool"),
    ):
        session.send_message("hi")


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_cancelling_or_closing_frees_every_connection(served, remote, fake_ark, ending):
    remote.hold_messages = True
    fake_ark.delay(60, on="list_files")

    async def main():
        async with HttpxAiohttpClient(limits=httpx.Limits(max_connections=3)) as http:
            client = AsyncArkTasks(api_key=KEY, base_url=served, http_client=http)
            session = client.session(remote.id)
            tasks = [*map(asyncio.create_task, [session.run_turn("go"), session.list_outputs()])]
            while not (remote.messages and fake_ark.requests_to("list_files")):
                await asyncio.sleep(0.01)
            if ending == "close":
                await client.close()
            else:
                for task in tasks:
                    task.cancel()
            errors = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 5)
            expected = ClientClosedError if ending == "close" else asyncio.CancelledError
            assert [type(error) for error in errors] == [expected] * 2
            assert len(asyncio.all_tasks()) == 1
            await asyncio.to_thread(eventually, lambda: remote.open_streams == 0)
            # All three places in the pool are free, and the caller's client is still open.
            async with AsyncArkTasks(api_key=KEY, base_url=served, http_client=http) as other:
                session = other.session(remote.id)
                async with session.stream_events(timeout=5), session.stream_events(timeout=5):
                    assert (await session.info()).id == remote.id

    asyncio.run(main())


def test_it_is_never_picked_by_itself(served, remote):
    program = (
        "import asyncio, sys, ark_tasks\n"
        "client = ark_tasks.AsyncArkTasks(api_key='k', base_url=sys.argv[1])\n"
        "asyncio.run(client.session(sys.argv[2]).info())\n"
        "sys.exit('aiohttp' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, served, remote.id], check=True, timeout=60)
