"""Builds and checks the events that a client sends. Pure."""

import json
import os
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from pydantic_core import to_json

from .._api.arguments import check_flag, check_id
from ..models.base import Content, ContentBlock

Input = dict[str, Any]
ANSWER_TYPES = ("user.tool_confirmation", "user.custom_tool_result", "user.tool_result")
_MEDIA = ("image", "video", "document")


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
        event["deny_message"] = deny_message
    return event


def tool_result(call_id: str, result: object, is_error: bool) -> Input:
    """`result` is text, content blocks, or anything that pydantic can write as JSON."""
    parts = result if isinstance(result, list | tuple) else [result]
    if not isinstance(result, str) and not (
        any(map(_is_block, parts)) and all(isinstance(p, str) or _is_block(p) for p in parts)
    ):
        parts = [to_json(result, inf_nan_mode="null").decode()]
    return {
        "type": "user.custom_tool_result",
        "custom_tool_use_id": check_id("tool call", call_id),
        "content": [_block(part) for part in parts],
        "is_error": check_flag("is_error", is_error),
    }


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
    """A tool's data may have a `type` too, so a dict must have the whole shape of a block."""
    if not isinstance(part, Mapping):
        return isinstance(part, ContentBlock)
    if part.get("type") == "text":
        return part.keys() == {"type", "text"} and isinstance(part["text"], str)
    if part.get("type") == "search_result":
        return isinstance(part.get("source"), str) and isinstance(part.get("content"), list)
    return part.get("type") in _MEDIA and isinstance(part.get("source"), Mapping)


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
