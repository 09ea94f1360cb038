"""Picks the class for an event. A JSON value always gives an event, at worst an unknown one."""

import contextlib
import json
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Union, get_args

from pydantic import (
    AfterValidator,
    AwareDatetime,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    with_config,
)

from . import events, previews
from .base import Model, without_nulls
from .events import Event, UnknownEvent

CLASSES: dict[str, type[Event]] = {
    literal: cls
    for cls in (*vars(events).values(), *vars(previews).values())
    if isinstance(cls, type) and issubclass(cls, Event)
    for literal in get_args(cls.model_fields["type"].annotation)
}


def _without_any_nulls(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_any_nulls(value) for key, value in without_nulls(data).items()}
    return [_without_any_nulls(item) for item in data] if isinstance(data, list) else data


def _tidy_or_unknown(data: Any) -> Event:
    """The slow path. Accepts `null` for an absent field, and `input` as a JSON string."""
    kind = data.get("type") if isinstance(data, dict) else None
    if isinstance(kind, str) and kind in CLASSES:
        with contextlib.suppress(ValueError, ValidationError, RecursionError):
            tidy = _without_any_nulls(data)
            if "input" in tidy:
                given = data["input"]
                tidy["input"] = json.loads(given) if isinstance(given, str) else given
            event = CLASSES[kind].model_validate_json(json.dumps(tidy))
            object.__setattr__(event, "__pydantic_private__", data)
            return event
    return UnknownEvent.model_validate(data)


_Known: Any = Annotated[Union[*CLASSES.values()], Field(discriminator="type")]
_Other: Any = Annotated[Any, AfterValidator(_tidy_or_unknown)]
_AnyEvent: Any = Annotated[_Known | _Other, Field(union_mode="left_to_right")]


class RawEvents(Model):
    """The envelope of a history page or a receipt."""

    data: list[_AnyEvent] | None = None
    next_page: str | None = None


@with_config(ConfigDict(extra="ignore", cache_strings="keys"))
@dataclass(slots=True)
class Head:
    """What identifies an event and gives its place. It costs half as much to read as the whole."""

    id: str
    type: str
    processed_at: AwareDatetime | None = None


class RawHeads(Model):
    """A history page, of whose events only the heads are read."""

    data: list[Head]
    next_page: str | None = None


@cache
def event_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(_AnyEvent, config={"cache_strings": "keys"})
