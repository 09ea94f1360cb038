"""A follower's events, each once, in the server's order as far as it is known. Pure.

A stream hands an event over when it is found. A transcript can still put it in its place, since it
keeps history's order and the live stream's apart and merges them afresh.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from ..models.events import Event
from .batch import Batch
from .drafts import PREVIEW_TYPES
from .merging import merge
from .stamps import is_input, key_of


class Moment(NamedTuple):
    """When we learnt something, by our clock. `order` tells apart what fell in one instant."""

    time: float
    order: int = 0


@dataclass(slots=True)
class Entry:
    event: Event
    seen: Moment
    after_gap: bool = False
    """The stream had had a gap by then."""
    pushed: bool = False
    """It came live. For an input, that means that its place is where it was taken up."""
    stored: bool = False
    """History has shown it."""


class Transcript:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.entries: dict[str, Entry] = {}
        self.revision = 0
        """Rises whenever `events` changes other than by growing at its end."""
        self._pushed: list[Event] = []
        self._stored: list[Event] = []
        self._merged = 0  # How many of `_pushed` the last merge had.
        self._order = itertools.count(1)

    def moment(self, now: float) -> Moment:
        return Moment(now, next(self._order))

    def entry_of(self, event: Event) -> Entry:
        return self.entries[key_of(event)]

    def add(self, batch: Batch, now: float, *, after_gap: bool) -> list[Event]:
        """Returns the batch's previews and new events. Inputs count only once they are taken up."""
        seen, news = self.moment(now), []
        # `events` lacks a stored input whose live copy is still held back.
        for event in (*batch.events, *batch.stored):
            if event.type in PREVIEW_TYPES:
                news.append(event)
            elif (event.processed_at or not is_input(event)) and key_of(event) not in self.entries:
                self.entries[key_of(event)] = Entry(event, seen, after_gap)
                news.append(event)
        pushed, stored = self._add_pushed(batch.live), self._add_stored(batch.stored)
        if stored or any(self.entry_of(event).stored for event in pushed):
            self._merge()
        else:
            self.events += pushed
        return news

    def add_earlier(self, events: list[Event], now: float) -> None:
        """Put stored events before all the others."""
        seen = self.moment(now)
        earlier = {key_of(e): e for e in events if e.processed_at and key_of(e) not in self.entries}
        self.entries |= {key: Entry(event, seen, stored=True) for key, event in earlier.items()}
        self._stored = [*earlier.values(), *self._stored]
        self._merge()

    def _entry(self, event: Event) -> Entry | None:
        is_queued = event.processed_at is None and is_input(event)
        return None if is_queued or event.type in PREVIEW_TYPES else self.entry_of(event)

    def _add_pushed(self, live: list[Event]) -> list[Event]:
        fresh = []
        for event in live:
            if (entry := self._entry(event)) is not None and not entry.pushed:
                entry.event, entry.pushed = event, True  # History's copy can lack the thread's id.
                fresh.append(event)
        self._pushed += fresh
        return fresh

    def _add_stored(self, page: list[Event]) -> bool:
        """Returns whether the order may have changed.

        An event that history filed late goes before the next one that it had already shown.
        """
        before: dict[str, list[Event]] = {}
        fresh: list[Event] = []
        for event in page:
            if (entry := self._entry(event)) is None:
                continue
            if not entry.stored:
                entry.stored = True
                fresh.append(event)
            elif fresh:
                before[key_of(event)], fresh = fresh, []
        if before:
            self._stored = [e for old in self._stored for e in (*before.get(key_of(old), ()), old)]
        self._stored += fresh
        # A page that only repeats live events moves none. Merging for each would take square time.
        is_repeat = self._merged == len(self._pushed) and all(
            self.entry_of(e).pushed for e in fresh
        )
        return bool(before or (fresh and not is_repeat))

    def _merge(self) -> None:
        merged, taken = merge(self._stored, self._pushed)
        events = merged + self._pushed[taken:]
        self.revision += events[: len(self.events)] != self.events
        self.events, self._merged = events, len(self._pushed)
