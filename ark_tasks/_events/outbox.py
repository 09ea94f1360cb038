"""The events that are ready to be handed over, and the hand-over itself. Pure."""

from collections import deque

from ..models.events import Event
from ..models.previews import PreviewDelta, PreviewStart
from .ledger import Ledger, is_input, key_of

PREVIEW_TYPES = frozenset({"event_start", "event_delta"})
_OPEN_PREVIEWS = 64
"""Previews whose complete event never comes are forgotten beyond this many."""


class Outbox:
    def __init__(self, ledger: Ledger, types: list[str] | None, previews: bool) -> None:
        self.ledger = ledger
        self.events: deque[Event] = deque()
        self._types = None if types is None else frozenset(types)
        self._previews = previews
        self._drafts: dict[str, dict[int, list[str]]] = {}
        self._unwanted: dict[str, None] = {}
        self._nameless: set[str] = set()

    def add_stored(self, events: list[Event], live: list[Event]) -> None:
        """Queue events from history, among which are the `live` ones."""
        # An input that we have may still bring its stamp.
        self.events += [e for e in events if is_input(e) or not (e.id and self.ledger.has(e.id))]
        if nameless := {key_of(event) for event in events if not event.id}:
            self._nameless = (self._nameless | nameless) - {key_of(event) for event in live}

    def without_stored_copies(self, live: list[Event]) -> list[Event]:
        """An event with no id bypasses the ledger, so one that history gave is caught here."""
        if not self._nameless:
            return live
        copies = {key_of(event) for event in live} & self._nameless
        self._nameless -= copies
        return [event for event in live if key_of(event) not in copies]

    def poll(self) -> Event | None:
        events, types = self.events, self._types
        while events:
            event = events.popleft()
            kind = event.type
            if kind in PREVIEW_TYPES:
                if self._previews and self._take_preview(event):
                    return event
            elif self.ledger.admit(event):
                if self._drafts:
                    self._drafts.pop(event.id, None)
                if types is None or kind in types:
                    return event
        return None

    def text_so_far(self, event_id: str) -> str:
        blocks = self._drafts.get(event_id, {})
        for pieces in blocks.values():
            pieces[:] = ["".join(pieces)]
        return "".join(blocks[index][0] for index in sorted(blocks))

    def _take_preview(self, event: Event) -> bool:
        if not isinstance(event, PreviewStart | PreviewDelta):
            return True  # An odd shape, which arrives as an UnknownEvent.
        target = event.event_id
        if isinstance(event, PreviewStart) and self._types and event.event.type not in self._types:
            self._unwanted[target] = None
        if isinstance(event, PreviewDelta) and target not in self._unwanted:
            if self.ledger.has(target):
                return False
            self._drafts.setdefault(target, {}).setdefault(event.delta.index, []).append(event.text)
        for kept in (self._drafts, self._unwanted):
            if len(kept) > _OPEN_PREVIEWS:
                del kept[next(iter(kept))]
        return target not in self._unwanted and not self.ledger.has(target)
