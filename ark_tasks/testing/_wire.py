"""Requests and replies as the fake sees them, whichever way it is reached."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

Operation = Literal[
    "create_session",
    "get_session",
    "list_sessions",
    "update_session",
    "archive_session",
    "delete_session",
    "list_tasks",
    "get_task",
    "cancel",
    "list_events",
    "stream",
    "send",
    "list_files",
    "get_file",
    "upload_file",
    "delete_file",
    "add_resource",
    "list_resources",
    "download",
    "other",
]
Json = dict[str, Any]


@dataclass(frozen=True)
class RecordedRequest:
    """One request that reached the fake."""

    operation: Operation
    method: str
    path: str
    params: dict[str, list[str]]
    headers: dict[str, str] = field(repr=False)
    """Names are in lower case."""
    body: bytes = field(repr=False)
    at: float
    """The clock's `elapsed` when it came."""
    throttled: bool = False
    """It was over the limit of `FakeArk.limit_rate`."""

    @property
    def json(self) -> Any:
        """The parsed body, or `None` without one."""
        return json.loads(self.body) if self.body else None

    def param(self, name: str, default: str = "") -> str:
        """The first value of a query parameter."""
        return self.params.get(name, [default])[0]


class Feed:
    """The bytes of one stream on their way to one subscriber. Guarded by the clock's lock."""

    def __init__(self, previews: list[str]) -> None:
        self.previews = previews
        self.chunks: deque[bytes] = deque()
        self.ending: Literal["eof", "cut"] | None = None
        self.subscribed = False
        self.stalled = False
        self.wake: Callable[[], None] = lambda: None

    def write(self, chunk: bytes) -> None:
        if chunk and self.ending is None and not self.stalled:
            self.chunks.append(chunk)
            self.wake()

    def end(self, how: Literal["eof", "cut"]) -> None:
        self.ending = self.ending or how
        self.wake()


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    feed: Feed | None = None
    delay: float = 0.0
    broken: Literal["refused", "lost", "cut"] | None = None
    """The connection is refused, closes before the reply, or closes half way through it."""


class Refusal(Exception):
    """Raised anywhere in the fake to answer with an error."""

    def __init__(self, status: int, code: str, message: str) -> None:
        self.reply = json_reply({"error": {"code": code, "message": message, "type": ""}}, status)


def invalid(message: str) -> Refusal:
    return Refusal(400, "InvalidParameter", message)


def object_of(request: RecordedRequest) -> Json:
    try:
        body = request.json
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise Refusal(400, "InvalidPayload", "The body must be a JSON object.")
    return body


def encode(value: object) -> bytes:
    """Half of a surrogate pair goes out as a JSON escape, as the service would send it."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def json_reply(value: object, status: int = 200) -> Reply:
    return Reply(status, encode(value), {"Content-Type": "application/json"})


def text_blocks(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]


def text_of(event: Json) -> str:
    return "".join(block.get("text", "") for block in event.get("content") or ())


def limit_of(request: RecordedRequest, default: int, most: int) -> int:
    text = request.param("limit", "0")
    if not text.isdecimal():
        raise invalid("limit must be a whole number.")
    return min(int(text) or default, most)
