"""A loopback server that plays set scenes cheaply, so that it keeps ahead of any client.

A session's id is `SCENE.OLD.ANYTHING`: what its stream plays, and how many old events it starts
with. Whatever is pushed is also in history a second later. Run as a process, it prints its port.
"""

import asyncio
import bisect
import collections
import contextlib
import functools
import json
import random
import re
import time
from datetime import datetime
from email.utils import formatdate
from urllib.parse import parse_qs

from tests.benchmarks import samples
from tests.benchmarks.samples import EVENTS, encode

LONG_AGO = time.time() - 10**6
HISTORY_LAG = 1
LATENCY = {"slow": 0.05, "far": 0.1}
"""Seconds added to each request of these scenes."""
BUSY_PAUSE = 0.2
"""Between two frames of a busy stream."""
BUSY_PIECES = 50
"""The previews of each message on a busy stream."""


@functools.cache
def old_stamps(count):
    """Two events a second."""
    return [LONG_AGO + number / 2 for number in range(count)]


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def frame(body):
    return b"data: %s\n\n" % body


class Session:
    def __init__(self, name):
        self.name = name
        self.scene, old, *_ = [*name.split("."), 0]
        self.stamps = old_stamps(int(old))  # Shared, until something is added.
        self.own = {}  # The ids and JSON of the events that are not samples, by number.
        self.is_shared = True
        self.writer = None
        self.marks = {}

    def now(self):
        """A scene that hurries through hours of events takes the service's clock with it."""
        return max([time.time(), *self.stamps[-1:]])

    def parts(self, number):
        return self.own.get(number) or (samples.event_id(number), samples.tails()[number % EVENTS])

    def event(self, number):
        name, tail = self.parts(number)
        return samples.dated(name, self.stamps[number], tail)

    def add(self, body=None, *, ahead=0):
        """Store the next sample, or `body`, and return its frame."""
        if self.is_shared:
            self.stamps, self.is_shared = self.stamps.copy(), False
        number = len(self.stamps)
        if body is not None:
            rest = {key: value for key, value in body.items() if key != "id"}
            name = body.get("id", "").encode() or samples.event_id(number)
            self.own[number] = name, encode(rest)[1:]
        self.stamps.append(self.now() + ahead)
        return frame(self.event(number))

    def page(self, query):
        numbers = range(bisect.bisect(self.stamps, self.now() - HISTORY_LAG))
        for bound, find, is_lower in (
            ("gte", bisect.bisect_left, True),
            ("gt", bisect.bisect_right, True),
            ("lt", bisect.bisect_left, False),
            ("lte", bisect.bisect_right, False),
        ):
            for text in query.get(f"created_at[{bound}]", []):
                at = find(self.stamps, datetime.fromisoformat(text).timestamp())
                start, stop = numbers.start, numbers.stop
                numbers = range(max(start, at), stop) if is_lower else range(start, min(stop, at))
        if query.get("order") == ["desc"]:
            numbers = numbers[::-1]
        for token in query.get("page", []):
            numbers = range(int(token), numbers.stop, numbers.step)
        types = tuple(b'"type":"%s"' % kind.encode() for kind in query.get("types", []))
        wanted = (n for n in numbers if not types or self.parts(n)[1].startswith(types))
        limit = min(int(query.get("limit", [50])[0]), 200)
        data = b",".join(
            self.event(number) for _, number in zip(range(limit), wanted, strict=False)
        )
        more = b',"next_page":"%d"' % after if (after := next(wanted, None)) is not None else b""
        return b'{"data":[%s]%s}' % (data, more)


class Scenes:
    """What each stream plays after `: ready`."""

    def __init__(self):
        self.starts = collections.defaultdict(asyncio.Event)

    async def backlog(self, session, writer):
        whole = b"".join(session.add() for _ in range(EVENTS))
        await pour(writer, [whole[at : at + 65536] for at in range(0, len(whole), 65536)])

    async def chunks(self, session, writer):
        await pour(writer, [session.add() for _ in range(EVENTS)])

    async def paced(self, session, writer):
        for _ in range(1000):
            await asyncio.sleep(0.001)
            writer.write(chunk(session.add()))

    async def endless(self, session, writer):
        await asyncio.sleep(0.5)
        while True:
            await pour(writer, [session.add(ahead=0.5) for _ in range(100)])
            await asyncio.sleep(0)

    async def busy(self, session, writer):
        """Each stream is at its own place in the samples, and keeps its own beat."""
        *_, group, place = session.name.split(".")
        await self.starts[group].wait()
        rng = random.Random(place)
        due = time.monotonic() + BUSY_PAUSE * rng.random()
        for data in busy_frames(session, rng.randrange(EVENTS // 2)):
            writer.write(chunk(data))
            due += BUSY_PAUSE
            await asyncio.sleep(due - time.monotonic())
            await writer.drain()


def busy_frames(session, first):
    for tail in samples.tails()[first:]:
        body = json.loads(b"{" + tail)
        if body["type"] == "agent.message":
            name = samples.event_id(len(session.stamps)).decode()
            for piece in range(BUSY_PIECES):
                yield frame(samples.preview(name, piece))
        yield session.add(body)


async def pour(writer, pieces):
    data = memoryview(b"".join(map(chunk, pieces)))
    for at in range(0, len(data), 2**18):
        writer.write(data[at : at + 2**18])
        await writer.drain()


class Replay:
    def __init__(self):
        self.sessions = functools.cache(Session)
        self.scenes = Scenes()
        self.counts = collections.Counter()
        result = {
            "status": "ok",
            "content": [{"type": "text", "text": "Saved to /workspace/out/city.mp4"}],
            "meta_info": {"task_id": "cgt-1", "output_path": "/workspace/out/city.mp4"},
        }
        self.task = encode(samples.task(1, result=result))
        self.tasks = encode({"items": [samples.task(number) for number in range(50)]})

    def answer(self, session, route, query):
        match route:
            case ["events"]:
                return session.page(query)
            case ["tasks"]:
                return self.tasks
            case ["tasks", _]:
                return self.task
            # The rest of these are the benchmark's own controls.
            case ["grow"]:
                session.stamps = old_stamps(int(query["to"][0]))
            case ["start"]:
                self.scenes.starts[session.name].set()
            case ["counts"]:
                return encode({**self.counts, **session.marks})
        return encode({"id": session.name, "type": "session", "status": "idle"})

    def take_message(self, session, body):
        session.marks["sent_at"] = time.monotonic()
        message = json.loads(body)["events"][0]

        def reply():
            frames = b"".join(map(session.add, samples.plain_turn(message)))
            session.marks["idle_at"] = time.monotonic()
            if session.writer is not None:
                session.writer.write(chunk(frames))

        asyncio.get_running_loop().call_later(2 * LATENCY.get(session.scene, 0), reply)
        return encode({"data": [{"id": "sevt-message"} | message]})

    def write(self, writer, session, headers, body):
        date = formatdate(session.now(), usegmt=True).encode()
        data = b"HTTP/1.1 200 OK\r\nDate: %s\r\n%s\r\n\r\n%s" % (date, headers, body)
        self.counts["bytes"] += len(data)
        writer.write(data)

    async def stream(self, session, writer):
        headers = b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked"
        self.write(writer, session, headers, chunk(b": ready\n\n"))
        self.counts["streams"] += 1
        session.writer = writer
        with contextlib.suppress(ConnectionError):
            if play := getattr(self.scenes, session.scene, None):
                await play(session, writer)
            while True:
                await asyncio.sleep(15)
                writer.write(chunk(b": heartbeat\n\n"))

    async def serve(self, reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                path, _, query = head.split(b" ", 2)[1].decode().partition("?")
                name, *route = path.split("/sessions/")[1].split("/")
                session, body = self.sessions(name), None
                if head.startswith(b"POST"):
                    size = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
                    body = self.take_message(session, await reader.readexactly(size))
                if session.scene in LATENCY:
                    await asyncio.sleep(LATENCY[session.scene])
                if route == ["events", "stream"]:
                    playing = asyncio.create_task(self.stream(session, writer))
                    try:
                        await reader.read()
                    finally:
                        playing.cancel()
                    break
                body = body or self.answer(session, route, parse_qs(query))
                headers = b"Content-Type: application/json\r\nContent-Length: %d" % len(body)
                self.write(writer, session, headers, body)
        writer.close()


async def main():
    samples.tails()
    server = await asyncio.start_server(Replay().serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
