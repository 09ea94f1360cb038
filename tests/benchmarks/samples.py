"""What the replay server sends: events, previews and tasks like those of a working agent."""

import functools
import json
import random
from datetime import datetime, timedelta, timezone

EVENTS = 20_000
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


@functools.cache
def tails():
    """Each event's JSON after its id and stamp."""
    bodies = event_bodies(random.Random(1))
    return [encode(next(bodies))[1:] for _ in range(EVENTS)]


@functools.lru_cache(2 * EVENTS)
def stamp(seconds):
    moment = datetime.fromtimestamp(seconds, timezone(timedelta(hours=8)))
    return moment.isoformat(timespec="microseconds").replace("+", "192+").encode()


def event_id(number):
    return b"sevt-20260926143025-%010d" % number


def dated(name, seconds, tail):
    return b'{"id":"%s","processed_at":"%s",%s' % (name, stamp(seconds), tail)


def preview(name, piece):
    """The first piece announces the message."""
    if piece == 0:
        return encode({"type": "event_start", "event": {"id": name, "type": "agent.message"}})
    content = {"type": "text", "text": WORDS[piece % len(WORDS)] * 3}
    delta = {"type": "content_delta", "index": 0, "content": content}
    return encode({"type": "event_delta", "event_id": name, "delta": delta})


def plain_turn(message):
    usage = {"input_tokens": 100, "output_tokens": 20}
    rest = {"stop_reason": {"type": "end_turn"}}
    return [
        {"type": "session.status_running"},
        {"type": "session.thread_status_running"},
        message,
        {"type": "span.model_request_start", "id": "sevt-request"},
        {"type": "agent.message", "content": [{"type": "text", "text": "done"}]},
        {
            "type": "span.model_request_end",
            "model_request_start_id": "sevt-request",
            "model_usage": usage,
        },
        {"type": "session.thread_status_idle"} | rest,
        {"type": "session.usage", "usage": usage},
        {"type": "session.status_idle"} | rest,
    ]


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
