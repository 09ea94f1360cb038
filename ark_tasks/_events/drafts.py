"""The messages that are being written, as previews show them. Pure."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from ..models.events import Event
from ..models.previews import PreviewDelta, PreviewStart

Previews = bool | Literal["all"]
PREVIEW_TYPES = frozenset({"event_start", "event_delta"})
_REPLY = "agent.message"
_MOST_OPEN = 64
"""Previews whose complete event never comes are forgotten beyond this many."""


def previewed_types(previews: Previews) -> list[str]:
    """The model's reasoning is not meant for an application's users, so it must be asked for."""
    if isinstance(previews, str) and previews.strip().lower() == "all":
        return [_REPLY, "agent.thinking"]
    if not isinstance(previews, bool):
        raise ValueError(f"previews must be True, False or 'all', not {previews!r}.")
    return [_REPLY] if previews else []


@dataclass
class _Draft:
    event_type: str
    blocks: dict[int, list[str]] = field(default_factory=dict)


class Drafts:
    def __init__(self, asked: list[str], types: Collection[str] | None = None) -> None:
        self._wanted = [kind for kind in asked if types is None or kind in types]
        # A piece does not say what it is a piece of. If its start was missed, it is known to be of
        # the reply only when nothing else was asked for.
        self._assumed = _REPLY if asked == [_REPLY] else ""
        self.open: dict[str, _Draft] = {}
        """By the id that the complete event will have. Remove it when that comes."""

    def take(self, event: Event) -> Event | None:
        """Note a preview frame, and return what to hand over for it."""
        if isinstance(event, PreviewDelta):
            draft = self.open.get(event.event_id) or self._start(event.event_id, self._assumed)
            if draft.event_type not in self._wanted:
                return None
            piece = event.delta
            draft.blocks.setdefault(piece.index, []).append(piece.content.text)
            if event.event_type != draft.event_type:
                return event.model_copy(update={"event_type": draft.event_type})
            return event
        if isinstance(event, PreviewStart):
            kind = event.event.type or self._assumed
            draft = self.open.get(event.event_id) or self._start(event.event_id, kind)
            return event if draft.event_type in self._wanted else None
        return event if self._wanted else None  # An odd shape, which is an UnknownEvent.

    def text_so_far(self, event_id: str) -> str:
        blocks = draft.blocks if (draft := self.open.get(event_id)) else {}
        for pieces in blocks.values():
            pieces[:] = ["".join(pieces)]
        return "".join(blocks[index][0] for index in sorted(blocks))

    def _start(self, event_id: str, event_type: str) -> _Draft:
        draft = self.open[event_id] = _Draft(event_type)
        if len(self.open) > _MOST_OPEN:
            del self.open[next(iter(self.open))]
        return draft
