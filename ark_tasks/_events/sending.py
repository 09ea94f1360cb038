"""Sending input to a session, never twice."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from .._api.arguments import check_id
from .._api.requester import encode_body, parse
from .._api.retry import is_unclear
from .._api.session import SessionRef
from .._io.clock import NEVER, Deadline, Expired
from ..errors import ArkTasksError, DeliveryUnknownError, InvalidResponseError
from ..models.base import Content, ContentBlock
from ..models.event_parsing import RawEvents, event_adapter
from ..models.events import Event
from .history import find_input

Answers = dict[tuple[str, str], None]
"""The sessions and tool calls that a client has answered, which history may not show yet."""

_LOOKS = (0.0, 1.0, 2.0)
"""Pauses before each look for an input whose fate is unclear."""
_ANSWERS_KEPT = 1024


def message(content: Content, system: str | None = None) -> list[dict[str, Any]]:
    events = [{"type": "user.message", "content": _blocks("content", content)}]
    if system is not None:
        events.append({"type": "system.message", "content": _blocks("system", system)})
    return events


def confirmation(tool_use_id: str, allow: bool, deny_message: str | None) -> list[dict[str, Any]]:
    if not isinstance(allow, bool):
        raise TypeError(f"allow must be True or False, not {allow!r}.")
    event = {
        "type": "user.tool_confirmation",
        "tool_use_id": check_id("tool call", tool_use_id),
        "result": "allow" if allow else "deny",
    }
    if deny_message is not None:
        if allow:
            raise ValueError("deny_message goes with allow=False.")
        event["deny_message"] = deny_message
    return [event]


def _blocks(name: str, content: Content) -> list[dict[str, Any]]:
    if isinstance(content, bytes | bytearray) or not isinstance(content, Sequence):
        raise TypeError(f"{name} must be a str or a list of blocks, not {type(content).__name__}.")
    blocks = [_block(part) for part in ([content] if isinstance(content, str) else content)]
    if all(block["type"] == "text" and not block["text"].strip() for block in blocks):
        raise ValueError(f"{name} is empty. The service would accept that and do nothing.")
    return blocks


def _block(part: object) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, ContentBlock):
        part = part.model_dump(mode="json", exclude_unset=True)
    if not isinstance(part, Mapping) or not isinstance(part.get("type"), str):
        raise TypeError("A content block is a str, a ContentBlock, or a dict with a 'type'.")
    if part["type"] == "text" and not isinstance(part.get("text"), str):
        raise TypeError("A text block needs a str as its 'text'.")
    return dict(part)


def answered_call(event: Mapping[str, Any]) -> str | None:
    """The id of the tool call that an input answers."""
    found = event.get("tool_use_id") or event.get("custom_tool_use_id")
    return found if isinstance(found, str) else None


class InputBatch:
    """Some inputs, checked and given their ids, to be sent once."""

    def __init__(self, session: SessionRef, events: Sequence[Mapping[str, Any]]) -> None:
        if isinstance(events, str | bytes) or not isinstance(events, Sequence):
            raise TypeError(f"events must be a list of dicts, not {type(events).__name__}.")
        if not events:
            raise ValueError("events is empty, so there is nothing to send.")
        self._session = session
        self._events = [_with_id(event) for event in events]
        self._body = encode_body({"events": self._events})
        self.id: str = self._events[0].get("id", "")
        self.maybe_sent = False

    async def post(self, deadline: Deadline) -> list[Event]:
        """The receipts. An error for which `is_unclear` holds leaves the batch's fate open."""
        requester, path = self._session.requester, f"{self._session.path}/events"

        async def attempt() -> list[Event]:
            requester.port.check(deadline)
            self.maybe_sent = True
            try:
                reply = await requester.call("POST", path, deadline, body=self._body, once=True)
            except ArkTasksError as error:
                self.maybe_sent = is_unclear(error)
                raise
            receipts = parse(RawEvents.model_validate_json, reply, f"POST {path}").data
            if not receipts:
                raise InvalidResponseError(f"POST {path} gave no receipt.", cause="shape")
            self.id = receipts[0].id or self.id
            return self._completed(receipts)

        return await requester.retrying(attempt, deadline, write=True)

    async def send(self, answers: Answers) -> list[Event]:
        try:
            receipts = await self.post(NEVER)
        except ArkTasksError as error:
            if not is_unclear(error):
                raise
            if (stored := await self._find()) is None:
                advice = (
                    "Watch for it"
                    if self._events[0]["type"] != "user.message"
                    else ("Call follow_turn() with this error's message_id to find out")
                )
                raise DeliveryUnknownError(
                    f"It is not known whether {self.id} reached session {self._session.id}: "
                    f"{error} It was not sent again, and may still be queued. {advice}.",
                    message_id=self.id,
                ) from error
            receipts = self._completed([stored])
        with self._session.port.lock:
            for call in filter(None, map(answered_call, self._events)):
                answers[self._session.id, call] = None
            while len(answers) > _ANSWERS_KEPT:
                del answers[next(iter(answers))]
        return receipts

    async def _find(self) -> Event | None:
        """One request stores all of its events, so the first stands for the rest."""
        port, kind = self._session.port, self._events[0]["type"]
        deadline = Deadline(port.now(), sum(_LOOKS) + self._session.requester.timeout)
        for pause in _LOOKS if self.id else ():
            try:
                await port.sleep_until(port.now() + pause, deadline)
                if found := await find_input(self._session, self.id, kind, deadline, pages=1):
                    return found
            except (ArkTasksError, Expired):
                break
        return None

    def _completed(self, receipts: list[Event]) -> list[Event]:
        """One receipt for each input, with the id that we gave it if the service names none."""
        done = []
        for index, sent in enumerate(self._events):
            if index >= len(receipts):
                done.append(event_adapter().validate_json(json.dumps(sent)))
            elif not receipts[index].id and "id" in sent:
                done.append(receipts[index].model_copy(update={"id": sent["id"]}))
            else:
                done.append(receipts[index])
        return done


def _with_id(event: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(event, Mapping) or not isinstance(event.get("type"), str):
        raise TypeError("Each event must be a dict with a 'type'.")
    if event["type"] == "user.message":
        event = {**event, "content": _blocks("content", event.get("content", ""))}
    if event.get("id") or event["type"] == "system.message":
        return dict(event)
    # The allowed syntax is not documented. This is the shape that the vendor's Go SDK sends.
    return {**event, "id": f"sevt-ch{os.urandom(16).hex()}"}
