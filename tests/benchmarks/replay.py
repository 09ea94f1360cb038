"""A loopback server that replays prepared bytes, so that its own cost stays out of the figures.

The session id picks the scenario. Run as a process, it prints its port.
"""

import asyncio
import functools
import json
import random
import time
from datetime import datetime, timedelta, timezone
from urllib.parse import parse_qs

EVENTS = 20_000
START = int(time.time()) - 10**6
WORDS = [
    "测试",
    "通过",
    "正在生成",
    "视频",
    "结果如下",
    "失败",
    "the",
    "build",
    "tests/test_api.py",
    "ok",
    "\n",
    "，",
]


def stamp(seconds):
    moment = datetime.fromtimestamp(START + seconds, timezone(timedelta(hours=8)))
    return moment.isoformat(timespec="microseconds").replace("+", "192+")


def event_bodies(rng):
    """Turns with tool calls. The mean event is about 1 KB, and tool results reach 20 KB."""

    def text(size):
        return [{"type": "text", "text": "".join(rng.choices(WORDS, k=size // 6 + 1))}]

    def request(output):
        usage = {"input_tokens": rng.randrange(9999), "output_tokens": 42, "speed": "standard"}
        yield {"type": "span.model_request_start"}
        yield {"type": "agent.thinking", "content": text(rng.randrange(1200))}
        yield output
        yield {
            "type": "span.model_request_end",
            "model_request_start_id": "sevt-1",
            "is_error": False,
            "model_usage": usage,
        }

    while True:
        yield {"type": "session.status_running"}
        yield {"type": "user.message", "content": text(150)}
        for _ in range(rng.randrange(1, 5)):
            command = {"command": "pytest -q tests/test_api.py", "timeout": 60}
            yield from request(
                {
                    "type": "agent.tool_use",
                    "name": "bash",
                    "input": command,
                    "evaluated_permission": "allow",
                }
            )
            content = text(min(int(rng.expovariate(1 / 4500)), 19_000))
            yield {
                "type": "agent.tool_result",
                "tool_use_id": "call_1",
                "content": content,
                "is_error": False,
            }
        yield from request({"type": "agent.message", "content": text(rng.randrange(2500))})
        yield {"type": "session.status_idle", "stop_reason": {"type": "end_turn"}}


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def dated(number, tail):
    """Two events a second."""
    return b'{"id":"sevt-20260926143025-%010d","processed_at":"%s",%s' % (
        number,
        stamp(number / 2).encode(),
        tail,
    )


def task(number, **more):
    tool = {
        "name": "video_generate",
        "tool_use_id": "toolu_02",
        "description": "Generate a city night video",
    }
    ids = {
        "task_id": f"task-20260910173330-{number:05}",
        "session_id": "sesn-1",
        "session_thread_id": "sthr-1",
    }
    times = {"created_at": 1789032810494, "started_at": 1789032813926, "finished_at": 1789032884862}
    return (
        ids | {"tool": tool, "state": "succeeded", "summary": "生成一段城市夜景视频"} | times | more
    )


def ok(body):
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (
        len(body),
        body,
    )


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Replay:
    def __init__(self):
        bodies = event_bodies(random.Random(1))
        self.tails = [encode(next(bodies))[1:] for _ in range(EVENTS)]
        frames = [self.frame(number) for number in range(EVENTS)]
        whole = b"".join(frames)
        self.streams = {
            "backlog": b"".join(
                chunk(whole[at : at + 65536]) for at in range(0, len(whole), 65536)
            ),
            "chunks": b"".join(map(chunk, frames)),
            "quiet": chunk(frames[3]),
        }
        self.sizes = {"history": EVENTS, "gap": EVENTS, "long": 200_000}
        result = {
            "status": "ok",
            "content": [{"type": "text", "text": "Saved to /workspace/out/city.mp4"}],
        }
        result["meta_info"] = {"task_id": "cgt-1", "output_path": "/workspace/out/city.mp4"}
        self.task = ok(encode(task(1, result=result)))
        self.tasks = ok(encode({"items": [task(number) for number in range(50)]}))
        self.mean = len(whole) // EVENTS
        self.page = functools.lru_cache(200)(self.page)

    def frame(self, number):
        return b"data: %s\n\n" % dated(number, self.tails[number % EVENTS])

    def page(self, size, order, start, limit, inputs):
        numbers = range(size)[:: -1 if order == "desc" else 1]
        if inputs:
            numbers = [n for n in numbers if self.tails[n % EVENTS].startswith(b'"type":"user.')]
        data = b",".join(dated(n, self.tails[n % EVENTS]) for n in numbers[start : start + limit])
        more = b',"next_page":"%d"' % (start + limit) if start + limit < len(numbers) else b""
        return ok(b'{"data":[%s]%s}' % (data, more))

    def answer(self, name, rest, query):
        if rest == ["events"]:
            start, limit = int(query.get("page", 0)), int(query.get("limit", 50))
            return self.page(
                self.sizes.get(name, 0), query.get("order"), start, limit, "types" in query
            )
        if rest == ["resize"]:
            self.sizes[name] = int(query["to"])
        if rest[:1] == ["tasks"]:
            return self.task if rest[1:] else self.tasks
        return ok(encode({"id": name, "status": "idle", "mean_event_bytes": self.mean}))

    async def stream(self, name, writer):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        writer.write(head + chunk(b": ready\n\n"))
        data = memoryview(self.streams.get(name, b""))
        for at in range(0, len(data), 2**18):
            writer.write(data[at : at + 2**18])
            await writer.drain()
        for number in range({"paced": 1000, "endless": 1_100_000}.get(name, 0)):
            writer.write(chunk(self.frame(number)))
            await (asyncio.sleep(0.001) if name == "paced" else writer.drain())

    async def serve(self, reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                path, _, query = head.split(b" ", 2)[1].decode().partition("?")
                name, *rest = path.split("/sessions/")[1].split("/")
                if rest == ["events", "stream"]:
                    await self.stream(name, writer)
                else:
                    if name == "slow":
                        await asyncio.sleep(0.05)
                    writer.write(
                        self.answer(name, rest, {k: v[0] for k, v in parse_qs(query).items()})
                    )
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


async def main():
    server = await asyncio.start_server(Replay().serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
