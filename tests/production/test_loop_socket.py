"""The socket under the async client's own transport."""

import asyncio
import contextlib
import gc
import socket
import ssl
import struct

import httpcore
import pytest

from ark_tasks import AsyncArkTasks
from ark_tasks._io import loop_socket
from ark_tasks._io.loop_backend import _Backend
from tests.support import KEY, eventually


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    def run(work):
        with asyncio.Runner(loop_factory=pytest.importorskip(request.param).new_event_loop) as loop:
            return loop.run(asyncio.wait_for(work, 20))

    return run


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


@contextlib.asynccontextmanager
async def connected(listener, host="127.0.0.1"):
    """Our end as httpcore sees it, and the peer's plain socket."""
    stream = await _Backend().connect_tcp(host, listener.getsockname()[1], timeout=5)
    try:
        with listener.accept()[0] as peer:
            yield stream, peer
    finally:
        await stream.aclose()


def resolve_to(*addresses):
    async def getaddrinfo(host, port, **options):
        families = {False: socket.AF_INET, True: socket.AF_INET6}
        return [(families[":" in one], socket.SOCK_STREAM, 6, "", (one, port)) for one in addresses]

    return getaddrinfo


@pytest.mark.parametrize("where", ["served", "secure"])
def test_the_client_does_all_its_work_on_it(run, where, request, remote, tmp_path, monkeypatch):
    url, hosts, connect = request.getfixturevalue(where), [], loop_socket._addresses
    monkeypatch.setattr(loop_socket, "_addresses", lambda *to: hosts.append(to) or connect(*to))
    video = bytes(range(256)) * 8000
    task = remote.add_task(states=["succeeded"], video=video)

    async def main():
        async with AsyncArkTasks(api_key=KEY, base_url=url) as client:
            session = client.session(remote.id)
            async with session.stream_events() as events:
                remote.say("live")
                assert (await anext(events)).text == "live"
            saved = await session.download_video(task.task_id, tmp_path)
            assert (await client.upload_file(saved)).filename == saved.name
            return saved

    assert run(main()).read_bytes() == video
    assert len(hosts) == 4  # Calls share one. The stream, download and upload have their own.


def test_what_came_before_a_reset_is_read_first(run, listener):
    async def main():
        async with connected(listener) as (stream, peer):
            peer.sendall(b"abcdef")
            await asyncio.sleep(0.05)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            peer.close()
            await asyncio.sleep(0.05)
            assert [await stream.read(4), await stream.read(4)] == [b"abcd", b"ef"]
            with pytest.raises(httpcore.ReadError, match="reset"):
                await stream.read(4)
            with pytest.raises(httpcore.WriteError):
                await stream.write(b"more")

    run(main())


def test_a_peer_that_has_said_all_can_still_be_written_to(run, listener):
    async def main():
        async with connected(listener) as (stream, peer):
            peer.shutdown(socket.SHUT_WR)
            assert await stream.read(10) == b""
            await stream.write(b"the rest")
            assert peer.recv(10) == b"the rest"

    run(main())


def test_an_idle_connection_is_seen_to_be_closed_before_the_loop_has_run(run, listener):
    """A message written to it could not be proved unsent."""

    async def main():
        async with connected(listener) as (stream, peer):
            assert not stream.get_extra_info("is_readable")
            peer.close()
            eventually(lambda: stream.get_extra_info("is_readable"))

    run(main())


def test_unread_bytes_stay_with_the_sender_and_all_come_later(run, listener):
    data = bytes(range(256)) * 250_000

    async def main():
        async with connected(listener) as (stream, peer):
            peer.setblocking(False)
            sending = asyncio.create_task(asyncio.get_running_loop().sock_sendall(peer, data))
            await asyncio.sleep(0.3)
            assert not sending.done()
            got = bytearray()
            while len(got) < len(data):
                got += await stream.read(65536)
            await sending
            assert got == data

    run(main())


def test_sockets_that_are_read_in_one_turn_of_the_loop_keep_their_own_bytes(run, listener):
    async def main():
        async with contextlib.AsyncExitStack() as stack:
            pairs = [await stack.enter_async_context(connected(listener)) for _ in range(20)]
            sent = [bytes([number]) * 1000 for number in range(20)]
            for (_, peer), data in zip(pairs, sent, strict=True):
                peer.sendall(data)
            await asyncio.sleep(0.05)
            assert [await stream.read(65536) for stream, _ in pairs] == sent

    run(main())


def test_each_step_keeps_its_timeout(run, listener):
    async def main():
        async with connected(listener) as (stream, _):
            with pytest.raises(httpcore.ReadTimeout):
                await stream.read(10, timeout=0.05)
            with pytest.raises(httpcore.WriteTimeout):
                await stream.write(bytes(64_000_000), timeout=0.05)
        async with connected(listener) as (stream, peer):
            with pytest.raises(httpcore.ConnectTimeout):
                await stream.start_tls(ssl.create_default_context(), "127.0.0.1", timeout=0.05)
            peer.settimeout(2)
            assert peer.recv(65536) and not peer.recv(65536)  # A greeting, and then the end.

    run(main())


def test_a_connection_that_is_dropped_unclosed_is_closed(run, listener):
    async def main():
        await _Backend().connect_tcp(*listener.getsockname())
        await asyncio.sleep(0)
        gc.collect()
        await asyncio.sleep(0.05)
        with listener.accept()[0] as peer:
            peer.settimeout(2)
            assert peer.recv(1) == b""

    run(main())


def test_a_host_is_found_by_its_name(run, listener):
    async def main():
        async with connected(listener, "localhost") as (stream, peer):
            await stream.write(b"hello")
            assert peer.recv(10) == b"hello"

    run(main())


def test_a_silent_address_does_not_hold_up_the_others(listener):
    tried, given_up = [], []

    async def main():
        loop = asyncio.get_running_loop()
        loop.getaddrinfo, create = resolve_to("::1", "::2", "127.0.0.1"), loop.create_connection

        async def create_connection(protocol, host, port):
            tried.append(host)
            if host == "127.0.0.1":
                return await create(protocol, host, port)
            try:
                await asyncio.Event().wait()
            finally:
                given_up.append(host)

        loop.create_connection = create_connection
        async with connected(listener, "service.invalid"):
            await asyncio.sleep(0)
            assert (tried, given_up) == (["::1", "127.0.0.1"], ["::1"])

    asyncio.run(main())


def test_a_host_is_refused_only_when_all_its_addresses_are():
    tried = []

    async def refuse(protocol, host, port):
        tried.append(host)
        raise ConnectionRefusedError(f"{host} refused")

    async def main():
        loop = asyncio.get_running_loop()
        loop.getaddrinfo, loop.create_connection = resolve_to("::1", "127.0.0.1"), refuse
        with pytest.raises(httpcore.ConnectError, match="refused"):
            await _Backend().connect_tcp("service.invalid", 443)

    asyncio.run(main())
    assert tried == ["::1", "127.0.0.1"]
