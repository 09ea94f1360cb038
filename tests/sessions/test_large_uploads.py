"""Uploads over a real socket, to a host that keeps nothing of them."""

import asyncio
import contextlib
import io
import json
import socket
import threading
import time
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from ark_tasks import (
    AsyncArkTasks,
    AuthenticationError,
    ClientClosedError,
    RetryPolicy,
    TransportError,
    WaitTimeoutError,
)

MB = 10**6
ONCE = RetryPolicy(attempts=1)


class Sink(ThreadingHTTPServer):
    daemon_threads = False
    pause = 0.0
    """Seconds between two reads of 1 MB."""
    reply_after = 0.0
    refuses = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Drain)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 256 * 1024)
        self.url = f"http://127.0.0.1:{self.server_port}/api/v3"
        self.stopping = threading.Event()
        self.received = []


class Drain(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.send_error(401 if self.server.refuses else 404)

    def do_POST(self):
        sink, size, done = self.server, int(self.headers["Content-Length"]), 0
        with contextlib.suppress(OSError):
            while done < size and not sink.refuses:
                if sink.stopping.wait(sink.pause):
                    return
                if not (count := len(self.rfile.read(min(size - done, MB)))):
                    return
                done += count
            sink.received.append(done)
            sink.stopping.wait(sink.reply_after)
            body = json.dumps({"id": "file-1", "status": "active"}).encode()
            self.send_response(401 if sink.refuses else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


@pytest.fixture
def sink():
    with Sink() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.stopping.set()
        server.shutdown()


@pytest.fixture
def sparse(tmp_path):
    def make(size):
        with (tmp_path / "big.bin").open("wb") as file:
            file.truncate(size)
        return file.name

    return make


@pytest.fixture(params=["own", "hooked"])
def connect(request, clients, sink):
    """Clients with our own transport, and with a caller's httpx client that has a hook."""

    def make(**options):
        if request.param == "hooked":
            hook = (lambda response: response.aread()) if clients.loop else (lambda r: r.read())
            options["http_client"] = clients.http_client(event_hooks={"response": [hook]})
        return clients.at(sink.url, **options)

    return make


def test_500_mb_go_in_flat_memory_with_progress(clients, sink, sparse):
    client, last = clients.at(sink.url), {}
    client.upload_file(sparse(1))  # Imports and certificates are not the upload's memory.
    tracemalloc.start()
    try:
        client.upload_file(sparse(500 * MB), on_progress=lambda n, total: last.update({total: n}))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert last == {500 * MB: 500 * MB}
    assert 500 * MB < sink.received[1] < 500 * MB + 1000
    assert peak < 10 * MB


def test_a_slow_upload_outlasts_the_clients_timeout(connect, sink, sparse):
    sink.pause = 0.03
    assert connect(timeout=0.5, retry=ONCE).upload_file(sparse(25 * MB)).id == "file-1"


def test_the_reply_to_a_large_upload_may_take_longer(connect, sink, sparse):
    sink.reply_after = 0.5
    assert connect(timeout=0.3, retry=ONCE).upload_file(sparse(5 * MB)).id == "file-1"


def test_time_in_the_callback_is_not_the_networks_silence(connect, sparse):
    client = connect(timeout=0.3, retry=ONCE)
    assert client.upload_file(sparse(10), on_progress=lambda *_: time.sleep(0.4)).id == "file-1"


def test_a_stalled_upload_fails_and_says_that_nothing_was_stored(connect, sink, sparse):
    sink.pause = 60
    with pytest.raises(TransportError, match="was not uploaded") as caught:
        connect(timeout=0.2, retry=ONCE).upload_file(sparse(500 * MB))
    assert "may have taken effect" not in str(caught.value)


@pytest.mark.parametrize("pause", [0.05, 60])
def test_the_deadline_holds_whether_or_not_bytes_move(connect, sink, sparse, pause):
    sink.pause, started = pause, time.monotonic()
    with pytest.raises(WaitTimeoutError, match="of its 500,000,000 bytes"):
        connect().upload_file(sparse(500 * MB), timeout=0.3)
    assert time.monotonic() - started < 5
    assert not sink.received


def test_the_deadline_holds_while_the_reply_is_awaited(connect, sink, sparse):
    sink.reply_after, started = 60, time.monotonic()
    with pytest.raises(WaitTimeoutError, match="had not answered"):
        connect().upload_file(sparse(10), timeout=0.3)
    assert time.monotonic() - started < 5


def test_a_refusal_that_comes_early_is_the_error(clients, sink, sparse):
    sink.refuses = True
    with pytest.raises(AuthenticationError):
        clients.at(sink.url).upload_file(sparse(50 * MB))


def test_auth_that_sends_the_request_twice_sends_it_whole(clients, sink, sparse):
    class Twice(httpx.Auth):
        def auth_flow(self, request):
            yield request
            yield request

    client = clients.at(sink.url, http_client=clients.http_client(auth=Twice()))
    client.upload_file(sparse(2 * MB))
    assert [size // MB for size in sink.received] == [2, 2]


def test_closing_the_client_ends_the_upload(clients, sink, sparse):
    client = clients.at(sink.url)
    close = getattr(client, "_target", client).close
    with pytest.raises(ClientClosedError):
        client.upload_file(sparse(500 * MB), on_progress=lambda *_: close())
    assert not sink.received


def test_the_async_client_reads_the_disk_off_its_loop(sink):
    async def main():
        loop = asyncio.get_running_loop()

        class SlowDisk(io.BytesIO):
            def read(self, size):
                if size:  # Returns only if the loop is free to run this meanwhile.
                    asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(5)
                return super().read(size)

        async with AsyncArkTasks(api_key="k", base_url=sink.url) as client:
            return await client.upload_file(SlowDisk(bytes(3 * MB)), name="a")

    assert asyncio.run(main()).id == "file-1"


def test_a_cancelled_upload_stops(sink, sparse):
    async def main():
        async with AsyncArkTasks(api_key="k", base_url=sink.url) as client, asyncio.timeout(0.2):
            await client.upload_file(sparse(500 * MB))

    sink.pause = 0.05
    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert not sink.received


def test_an_upload_over_aiohttp(served, fake_ark, remote):
    aiohttp = pytest.importorskip("httpx_aiohttp")
    content = bytes(range(256)) * 9000

    async def main():
        async with (
            aiohttp.HttpxAiohttpClient() as http,
            AsyncArkTasks(api_key="k", base_url=served, http_client=http) as client,
        ):
            with pytest.raises(ZeroDivisionError):
                await client.upload_file(
                    io.BytesIO(content), name="a", on_progress=lambda *_: 1 / 0
                )
            return await client.session(remote.id).add_file(io.BytesIO(content), mount_path="a")

    path = asyncio.run(main()).mount_path
    assert remote.mounts == {path: content}
    assert len(fake_ark.requests_to("upload_file")) == 1
