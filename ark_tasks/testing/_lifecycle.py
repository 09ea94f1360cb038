"""The endpoints that create, list, change, archive and delete sessions."""

import json
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ._files import Files
from ._session import FakeSession
from ._wire import Json, RecordedRequest, Refusal, invalid, limit_of, object_of

if TYPE_CHECKING:
    from ._fake import FakeArk

_TAG_KEY = re.compile(r"[\w .:/=+@-]{1,128}")
_TAG_FILTERS = ("brackets", "json", "ignored")


class Lifecycle:
    """Each method named after an operation answers it."""

    def __init__(self, fake: "FakeArk", files: Files) -> None:
        self._fake = fake
        self._files = files
        self._listed_at: dict[str, float] = {}

    def create_session(self, request: RecordedRequest) -> Json:
        fake, body = self._fake, object_of(request)
        record = {"agent": _agent(body)} | _environment(body) | _labels(body)
        record["vault_ids"] = body.get("vault_ids")
        messages = _initial_events(body)
        resources = self._files.check_resources(body.get("resources") or [], record)
        session = fake.add_session()
        session._record = record
        self._files.attach(session, resources)
        self._listed_at[session.id] = fake.clock.elapsed + fake.listing_lag
        if fake.startup_time:
            record["status"] = "initializing"
            fake.clock.call_later(fake.startup_time, lambda: record.pop("status"))
        reply = session._to_json()
        for message in messages:
            event = message | {"id": message.get("id") or session._new_id("sevt")}
            session._agent.receive([event])
            session.inputs.append(event)
        return reply

    def get_session(self, request: RecordedRequest, session_id: str) -> Json:
        return self._fake._find(session_id)._to_json()

    def update_session(self, request: RecordedRequest, session_id: str) -> Json:
        session = self._fake._find(session_id)
        if session.status == "terminated":
            raise Refusal(400, "InvalidAction", "The session is terminated.")
        session._record |= _labels(object_of(request))
        return session._to_json()

    def list_sessions(self, request: RecordedRequest) -> Json:
        fake, limit = self._fake, limit_of(request, 20, 100)
        tags, statuses = self._tag_filter(request), request.params.get("status")
        sessions = list(fake.sessions.values())[:: 1 if request.param("order") == "asc" else -1]
        if token := request.param("page"):
            names = [f"after-{session.id}" for session in sessions]
            if token not in names:
                raise invalid("The page token is not valid.")
            sessions = sessions[names.index(token) + 1 :]
        hidden = ["deleted"] + ["terminated"] * (request.param("include_archived") != "true")
        items: list[Json] = []
        for session in sessions:
            if session.status in hidden or self._listed_at.get(session.id, 0) > fake.clock.elapsed:
                continue
            own = session.tags
            if not all(key in own and value in ("", own[key]) for key, value in tags.items()):
                continue
            item = session._to_json()
            if statuses and item["status"] not in statuses:
                continue
            if request.param("agent_id") in ("", item["agent"]["id"]):
                if len(items) == limit:
                    return {"data": items, "next_page": f"after-{items[-1]['id']}"}
                items.append(item)
        return {"data": items}

    def archive_session(self, request: RecordedRequest, session_id: str) -> Json:
        session = self._at_rest(session_id)
        if session.status != "terminated":
            if any(task.state in ("queued", "running") for task in session.tasks):
                raise Refusal(400, "InvalidAction", "The session has unfinished tasks.")
            if self._fake.announce_archiving:
                session.terminate()
            else:
                session._end("terminated")
        now = datetime.fromtimestamp(self._fake.clock.time(), UTC)
        session._record.setdefault("archived_at", now.isoformat())
        session._files.clear()
        return session._to_json()

    def delete_session(self, request: RecordedRequest, session_id: str) -> Json:
        self._at_rest(session_id).delete()
        return {"id": session_id, "type": "session_deleted"}

    def _at_rest(self, session_id: str) -> FakeSession:
        session = self._fake._find(session_id)
        status = session._to_json()["status"]
        if status not in ("idle", "terminated"):
            raise Refusal(400, "InvalidAction", f"The session is {status}.")
        if status == "idle" and self._fake.open_calls_block_removal and _awaits_answer(session):
            raise Refusal(400, "InvalidAction", "A tool call awaits an answer.")
        return session

    def _tag_filter(self, request: RecordedRequest) -> dict[str, str]:
        syntax = self._fake.tag_filter
        if syntax not in _TAG_FILTERS:
            raise ValueError(f"tag_filter must be one of {_TAG_FILTERS}, not {syntax!r}.")
        given: dict[str, dict[str, str]] = {"brackets": {}, "json": {}, "ignored": {}}
        for name in request.params:
            if found := re.fullmatch(r"tags\[(.+)\]", name):
                given["brackets"][found[1]] = request.param(name)
        try:
            given["json"] = _tags(json.loads(request.param("tags", "[]")))
        except ValueError:
            raise invalid("tags must be a JSON array.") from None
        if self._fake.refuse_other_tag_syntax and any(given[s] for s in given if s != syntax):
            raise invalid("The tags parameter is not valid.")
        return given[syntax]


def _awaits_answer(session: FakeSession) -> bool:
    idles = [event for event in session.events if event["type"] == "session.status_idle"]
    return bool(idles) and idles[-1].get("stop_reason", {}).get("type") == "requires_action"


def _agent(body: Json) -> Json:
    agent = body.get("agent")
    if not isinstance(agent, dict):
        agent = {"type": "agent", "id": agent}
    if not agent.get("id"):
        raise Refusal(400, "MissingParameter", "agent is required.")
    if agent.get("type") not in ("agent", "agent_with_overrides"):
        raise invalid("agent.type must be agent or agent_with_overrides.")
    return {"version": 1} | agent | {"type": "agent"}


def _environment(body: Json) -> Json:
    name, override = body.get("environment_id"), body.get("environment")
    if override is None:
        if not name:
            raise Refusal(400, "MissingParameter", "environment_id or environment is required.")
        return {"environment_id": name}
    match override:
        case {"type": "environment_with_overrides", "id": str(base), "config": {"type": str()}}:
            if name not in (None, base):
                raise invalid("environment_id and environment.id differ.")
            snapshot = {"id": base, "config": override["config"]}
            return {"environment_id": base, "environment": snapshot}
    raise invalid("environment needs its type, an id and config.type.")


def _labels(body: Json) -> Json:
    """The title and the tags, where the body sets them."""
    labels: Json = {}
    if (title := body.get("title")) is not None:
        if not isinstance(title, str) or len(title) > 255:
            raise invalid("title has at most 255 characters.")
        labels["title"] = title if title.strip() else None
    if body.get("tags") is not None:
        labels["tags"] = [
            {"key": key, "value": value} if value else {"key": key}
            for key, value in _tags(body["tags"]).items()
        ]
    return labels


def _tags(given: Any) -> dict[str, str]:
    if not isinstance(given, list) or len(given) > 20:
        raise invalid("tags must be a list of at most 20.")
    tags: dict[str, str] = {}
    for tag in given:
        key = tag.get("key") if isinstance(tag, dict) else None
        if not isinstance(key, str) or not _TAG_KEY.fullmatch(key) or key in tags:
            raise invalid("Each tag needs a valid key of its own.")
        tags[key] = tag.get("value") or ""
    return tags


def _initial_events(body: Json) -> list[Json]:
    events = body.get("initial_events") or []
    if not isinstance(events, list) or len(events) > 50:
        raise invalid("initial_events must be a list of at most 50.")
    for event in events:
        match event:
            case {"type": "user.message", "content": [dict(), *rest]} if all(
                isinstance(block, dict) for block in rest
            ):
                continue
        raise invalid("Each of initial_events must be a user.message with content.")
    return events
