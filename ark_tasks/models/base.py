"""What all models share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict

ItemT = TypeVar("ItemT")
CursorT = TypeVar("CursorT")


class Model(BaseModel):
    """Frozen, and keeps the fields that it does not know."""

    # Validators are built on first use, so that a script pays only for the models it meets.
    # Values are mostly unique ids and times, which would only churn pydantic's string cache.
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True, cache_strings="keys")


class OpenEnum(StrEnum):
    """A string enum that keeps values it does not list, since no list of the service is closed."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, value)
        member._name_ = value.upper()
        member._value_ = value
        return member

    def __reduce_ex__(self, protocol: object) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._value_,)


class ContentBlock(Model):
    """One part of a message or result: `text`, `image`, `video`, `document` or `search_result`.

    Fields of the other kinds, such as `source`, are kept in `model_extra`.
    """

    type: str = ""
    """Empty if the service sent none. The block's `text` then counts as text."""
    text: str = ""


Content = str | Sequence[str | ContentBlock | Mapping[str, Any]]
"""A message: text, or a list of texts and content blocks."""


@dataclass(frozen=True)
class Page(Generic[ItemT, CursorT]):
    """One page of a listing. It can be empty and still have a next page."""

    items: list[ItemT]
    next_cursor: CursorT | None
    """`None` on the last page."""


def text_of(blocks: Iterable[ContentBlock]) -> str:
    return "".join([block.text for block in blocks if block.type in ("text", "")])


def without_nulls(data: Any) -> Any:
    """The service may write `null` for an empty list or object. That means the same as absent."""
    if isinstance(data, dict):
        return {key: value for key, value in data.items() if value is not None}
    return data
