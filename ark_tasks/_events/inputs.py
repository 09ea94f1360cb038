"""Builds and checks the events that a client sends. Pure."""

import json
import os
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from .._api.arguments import check_flag, check_id
from ..models.base import Content, ContentBlock

Input = dict[str, Any]
ANSWER_TYPES = ("user.tool_confirmation", "user.custom_tool_result", "user.tool_result")
_BLOCK_FIELDS = {
    "text": {"type", "text"},
    "image": {"type", "source"},
    "video": {"type", "source"},
    "document": {"type", "source", "title", "context"},
    "search_result": {"type", "source", "title", "content", "citations"},
}
_SOURCE_TYPES = ("base64", "url", "file", "text")


def derived_id(*parts: str) -> str:
    """An id that is the same in every process."""
    return _id_from(blake2b(json.dumps(parts).encode(), digest_size=16).digest())


def random_id() -> str:
    return _id_from(os.urandom(16))


def _id_from(data: bytes) -> str:
    """The allowed syntax is not documented. This is the shape that the vendor's Go SDK sends."""
    return f"sevt-ch{data.hex()}"


def message(content: Content, system: str | None = None) -> list[Input]:
    events = [{"type": "user.message", "content": _blocks("content", content)}]
    if system is not None:
        events.append({"type": "system.message", "content": _blocks("system", system)})
    return events


def confirmation(tool_use_id: str, allow: bool, deny_message: str | None) -> Input:
    event = {
        "type": "user.tool_confirmation",
        "tool_use_id": check_id("tool call", tool_use_id),
        "result": "allow" if check_flag("allow", allow) else "deny",
    }
    if deny_message is not None:
        if allow:
            raise ValueError("deny_message goes with allow=False.")
        if not isinstance(deny_message, str):
            kind = type(deny_message).__name__
            raise TypeError(f"The reason for a denial must be a str, not {kind}.")
        event["deny_message"] = deny_message
    return event


def tool_result(call_id: str, result: object, is_error: bool) -> Input:
    """`result` is text, content blocks, or anything that pydantic can write as JSON."""
    parts = result if isinstance(result, list | tuple) else [result]
    if not isinstance(result, str) and not (
        any(map(_is_block, parts)) and all(isinstance(p, str) or _is_block(p) for p in parts)
    ):
        try:
            parts = [to_json(result, inf_nan_mode="null").decode()]
        except PydanticSerializationError as error:
            raise ValueError(f"The result cannot be written as JSON: {error}") from None
    return {
        "type": "user.custom_tool_result",
        "custom_tool_use_id": check_id("tool call", call_id),
        "content": [_block(part) for part in parts],
        "is_error": check_flag("is_error", is_error),
    }


def on_thread(answer: Input, thread_id: str | None) -> Input:
    """One edition of the service's docs calls the thread optional. The other says to copy it."""
    return answer | {"session_thread_id": check_id("thread", thread_id)} if thread_id else answer


def answered_call(event: Mapping[str, Any]) -> str | None:
    """The id of the tool call that an input answers."""
    found = event.get("tool_use_id") or event.get("custom_tool_use_id")
    return found if isinstance(found, str) and event["type"] in ANSWER_TYPES else None


def with_id(event: Mapping[str, Any]) -> Input:
    """An answer's id comes from its call, so that the service can tell a repeat from a conflict."""
    if not isinstance(event, Mapping) or not isinstance(event.get("type"), str):
        raise TypeError("Each event must be a dict with a 'type'.")
    if event["type"] == "user.message":
        event = {**event, "content": _blocks("content", event.get("content", ""))}
    if event.get("id") or event["type"] == "system.message":
        return dict(event)
    call = answered_call(event)
    return {**event, "id": derived_id(event["type"], call) if call else random_id()}


def _is_block(part: object) -> bool:
    """A tool's data may have a `type` too, so a dict must have just the shape of a block."""
    if not isinstance(part, Mapping):
        return isinstance(part, ContentBlock)
    kind, source = part.get("type"), part.get("source")
    if not (isinstance(kind, str) and part.keys() <= _BLOCK_FIELDS.get(kind, set())):
        return False
    if kind == "text":
        return isinstance(part.get("text"), str)
    if kind == "search_result":
        return isinstance(source, str) and isinstance(part.get("content"), list)
    return isinstance(source, Mapping) and source.get("type") in _SOURCE_TYPES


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
