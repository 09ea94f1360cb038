"""The service's endpoints. Replies are plain JSON, so they cannot share a client's mistake."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from ._calls import ANSWER_TYPES
from ._files import Files
from ._lifecycle import Lifecycle
from ._session import FakeSession
from ._wire import Json, Operation, RecordedRequest, Refusal, Reply, json_reply, limit_of, object_of

if TYPE_CHECKING:
    from ._fake import FakeArk

T = TypeVar("T")
_SESSION = "/sessions/([^/]+)"
_ROUTES: list[tuple[str, re.Pattern[str], Operation]] = [
    ("GET", re.compile(f"{_SESSION}/tasks/([^/]+)$"), "get_task"),
    ("GET", re.compile(f"{_SESSION}/tasks$"), "list_tasks"),
    ("POST", re.compile(f"{_SESSION}/tasks/([^/]+)/cancel$"), "cancel"),
    ("GET", re.compile(f"{_SESSION}/events$"), "list_events"),
    ("POST", re.compile(f"{_SESSION}/events$"), "send"),
    ("GET", re.compile(f"{_SESSION}/events/stream$"), "stream"),
    ("GET", re.compile(f"{_SESSION}$"), "get_session"),
    ("DELETE", re.compile(f"{_SESSION}$"), "delete_session"),
    ("POST", re.compile(f"{_SESSION}$"), "update_session"),
    ("POST", re.compile(f"{_SESSION}/archive$"), "archive_session"),
    ("POST", re.compile(f"{_SESSION}/resources$"), "add_resource"),
    ("GET", re.compile(f"{_SESSION}/resources$"), "list_resources"),
    ("POST", re.compile("/sessions$"), "create_session"),
    ("GET", re.compile("/sessions$"), "list_sessions"),
    ("GET", re.compile("/files$"), "list_files"),
    ("POST", re.compile("/files$"), "upload_file"),
    ("GET", re.compile("/files/([^/]+)$"), "get_file"),
    ("DELETE", re.compile("/files/([^/]+)$"), "delete_file"),
]
_DOWNLOAD = re.compile(r"/downloads/(\d+)$")
_INPUT_TYPES = (
    "user.message",
    "system.message",
    "user.interrupt",
    "user.define_outcome",
    *ANSWER_TYPES,
)
_RESULT_BLOCKS = ("text", "image", "video", "document", "search_result")
_MAX_BODY = 10 * 1024 * 1024


def route(method: str, path: str, prefixes: Iterable[str]) -> tuple[Operation, tuple[str, ...]]:
    """`prefixes` are the paths of the base URLs at which the fake answers."""
    if method == "GET" and (found := _DOWNLOAD.match(path)):
        return "download", found.groups()
    for prefix in filter(path.startswith, prefixes):
        for verb, pattern, operation in _ROUTES:
            if verb == method and (found := pattern.match(path, len(prefix))):
                return operation, found.groups()
    return "other", ()


class Routes:
    """Each method named after an operation answers it, here or in `Lifecycle` or `Files`."""

    def __init__(self, fake: "FakeArk") -> None:
        self._fake = fake
        self.files = Files(fake)
        self._parts = (self, Lifecycle(fake, self.files), self.files)

    def answer(self, request: RecordedRequest, ids: tuple[str, ...], download_host: str) -> Reply:
        self.files.download_host = download_host
        try:
            if request.operation != "download":
                self._check_key(request)
            if len(request.body) > _MAX_BODY and request.operation != "upload_file":
                raise Refusal(413, "RequestBodyTooLarge", "The request body is over 10 MiB.")
            part = next(part for part in self._parts if hasattr(part, request.operation))
            answer: Reply | Json = getattr(part, request.operation)(request, *ids)
        except Refusal as refusal:
            return refusal.reply
        return answer if isinstance(answer, Reply) else json_reply(answer)

    def other(self, request: RecordedRequest) -> Json:
        raise Refusal(404, "PathNotFound", f"The fake has no {request.method} {request.path}.")

    def list_tasks(self, request: RecordedRequest, session_id: str) -> Json:
        session = self._session(session_id)
        tasks, limit = session.tasks, limit_of(request, 20, 50)
        if not (cursor := request.param("cursor", "0")).isdecimal():
            raise Refusal(400, "InvalidParameter", "cursor must be a whole number.")
        states, thread = request.param("state"), request.param("session_thread_id")
        items: list[Json] = []
        for index in reversed(range(min(int(cursor) or len(tasks), len(tasks)))):
            if states and tasks[index].state not in states.split(","):
                continue
            if tasks[index] in session._unlisted:
                continue
            item = tasks[index]._to_json(None)
            if thread in ("", item["session_thread_id"]):
                if len(items) == limit:
                    return {"items": items, "next_cursor": index + 1}
                items.append(item)
        return {"items": items}

    def get_task(self, request: RecordedRequest, session_id: str, task_id: str) -> Json:
        return _found(self._session(session_id)._by_id.get, task_id)._to_json(self.files.link)

    def cancel(self, request: RecordedRequest, session_id: str, task_id: str) -> Json:
        return _found(self._session(session_id)._by_id.get, task_id)._cancel()

    def list_events(self, request: RecordedRequest, session_id: str) -> Json:
        session = self._session(session_id)
        return session._history.page(request, session.filter_by_filing_time)

    def stream(self, request: RecordedRequest, session_id: str) -> Reply:
        session = self._session(session_id)
        previews = ",".join(request.params.get("event_deltas", [])).split(",")
        feed = session._streams.add(previews, session.ready_delay, session.send_ready)
        return Reply(headers={"Content-Type": "text/event-stream"}, feed=feed)

    def send(self, request: RecordedRequest, session_id: str) -> Json:
        session = self._session(session_id)
        events = object_of(request).get("events")
        if not events or not isinstance(events, list):
            raise Refusal(400, "EmptyEvents", "events must hold at least one event.")
        _check_inputs(events)
        if session._ending is not None:
            raise Refusal(403, "OperationDenied.SessionTerminated", "The session has ended.")
        events = [event | {"id": event.get("id") or session._new_id("sevt")} for event in events]
        groups = [[event] for event in events]
        if events[-1]["type"] == "system.message":
            groups[-2:] = [events[-2:]]
        for first, *_ in groups if session.atomic_sends else ():
            session._agent.check(first)
        receipts: list[Json] = []
        for group in groups:
            if (earlier := session._agent.check(group[0])) is not None:
                receipts.append(earlier)
                continue
            session.inputs += group
            receipts += [e | {"id": ""} if e["type"] == "system.message" else e for e in group]
            if group[0]["type"] != "user.message" or group[0]["content"]:
                session._agent.receive(group)
        return {"data": receipts}

    def _check_key(self, request: RecordedRequest) -> None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme != "Bearer" or not key or self._fake.api_key not in (None, key):
            raise Refusal(401, "AuthenticationError", "The API key is missing or invalid.")

    def _session(self, session_id: str) -> FakeSession:
        return self._fake._find(session_id)


def _found(look_up: Callable[[str], T | None], name: str) -> T:
    if (found := look_up(name)) is None:
        raise Refusal(404, "ResourceNotFound", f"{name} does not exist.")
    return found


def _check_inputs(events: list[Json]) -> None:
    kinds = [event.get("type") if isinstance(event, dict) else None for event in events]
    for index, kind in enumerate(kinds):
        if kind not in _INPUT_TYPES:
            raise Refusal(400, "InvalidPayload", "Each event needs the type of an input.")
        if kind == "system.message" and kinds[max(index - 1, 0) :] != ["user.message", kind]:
            raise Refusal(400, "InvalidPayload", "system.message must be last, after a message.")
        content = events[index].get("content")
        if kind in ("user.message", "system.message") and not (
            isinstance(content, list) and all(isinstance(block, dict) for block in content)
        ):
            raise Refusal(400, "InvalidPayload", "content must be a list of blocks.")
        if kind in ANSWER_TYPES:
            _check_answer(events[index])


def _check_answer(event: Json) -> None:
    if event["type"] == "user.tool_confirmation" and event.get("result") not in ("allow", "deny"):
        raise Refusal(400, "InvalidPayload", "result must be allow or deny.")
    blocks = event.get("content") or []
    if not isinstance(blocks, list) or not all(
        isinstance(block, dict) and block.get("type") in _RESULT_BLOCKS for block in blocks
    ):
        raise Refusal(400, "InvalidPayload", "content must be a list of a result's blocks.")
