"""Turns JSON bytes into typed values, or into an error that names the fault."""

import json
from collections.abc import Callable
from typing import TypeVar

from pydantic import ValidationError

from ..errors import InvalidResponseError

T = TypeVar("T")

MAX_BYTES = 64 * 1024 * 1024
"""The most that one reply or event may hold."""


def too_large(what: str) -> InvalidResponseError:
    return InvalidResponseError(f"{what} is over the limit of 64 MiB.", cause="too_large")


def decode(validate: Callable[[bytes], T], data: bytes, what: str) -> T:
    """Parse `data` with one of pydantic's JSON validators. `what` names it in an error."""
    try:
        return validate(data)
    except ValidationError as error:
        fault = _describe(error, what)
    if fault.cause == "not_json" and (mended := _mend(data)) is not None:
        try:
            return validate(mended)
        except ValidationError as error:
            fault = _describe(error, what)
    raise fault


def _mend(data: bytes) -> bytes | None:
    """Put U+FFFD for broken characters. A tool's output cut inside an emoji leaves half of one."""
    try:
        text = json.dumps(json.loads(data.decode("utf-8-sig", "replace")), ensure_ascii=False)
    except ValueError:
        return None
    except RecursionError:
        return b"[" * 1000  # Fails again, now for the true reason.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _describe(error: ValidationError, what: str) -> InvalidResponseError:
    first = error.errors(include_input=False, include_url=False)[0]
    if "recursion limit" in first["msg"]:
        return InvalidResponseError(f"{what} is nested over 200 levels deep.", cause="too_deep")
    if first["type"] == "json_invalid":
        return InvalidResponseError(f"{what} is not JSON ({first['msg']}).", cause="not_json")
    place = ".".join(map(str, first["loc"])) or "the body"
    text = f"{what} has an unexpected shape at {place!r}: {first['msg']}."
    return InvalidResponseError(text, cause="shape")
