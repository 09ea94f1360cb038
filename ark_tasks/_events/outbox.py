"""The events that are ready to be handed over, and the hand-over itself. Pure."""

from collections import deque

from .._api.server_time import DAWN
from ..models.checkpoint import Checkpoint
from ..models.events import Event
from .batch import Batch
from .drafts import PREVIEW_TYPES, Drafts
from .ledger import Ledger
from .stamps import OVERLAP, first_stamp, stamp_of


class Outbox:
    """The ledger changes as events are handed over, never as they are read."""

    def __init__(self, ledger: Ledger, types: list[str] | None, drafts: Drafts) -> None:
        self._ledger = ledger
        self._types = None if types is None else frozenset(types)
        self._drafts = drafts
        self._events: deque[Event] = deque()
        self._audited: Batch | None = None  # The batch being handed over, if it raises the floor.

    @property
    def is_empty(self) -> bool:
        return not self._events

    def add(self, batch: Batch) -> None:
        """Call it only when `poll` has nothing more."""
        self._events += batch.events
        self._audited = batch if batch.floor > DAWN else None

    def poll(self) -> Event | None:
        events, types, ledger, drafts = self._events, self._types, self._ledger, self._drafts
        while events:
            event = events.popleft()
            kind = event.type
            if kind in PREVIEW_TYPES:
                is_late = ledger.has(getattr(event, "event_id", ""))
                if not is_late and (preview := drafts.take(event)) is not None:
                    return preview
            elif ledger.admit(event):
                if drafts.open:
                    drafts.open.pop(event.id, None)
                if types is None or kind in types:
                    return event
        if (batch := self._audited) is not None:
            self._audited = None
            ledger.raise_floor(batch.floor)
            ledger.forget(batch.live_from, batch.read_at)
        return None

    def checkpoint(self) -> Checkpoint:
        """Within a page of history, the floor follows closely, so that the token stays small."""
        if (batch := self._audited) is not None:
            floor = batch.floor
            for event in self._events:
                if (stamp := stamp_of(event)) is not None:
                    floor = min(floor, stamp - OVERLAP)
                if first_stamp([event]) is not None:
                    break
            self._ledger.raise_floor(floor)
        return self._ledger.checkpoint()

    def discard(self) -> None:
        self._events.clear()
        self._audited = None
