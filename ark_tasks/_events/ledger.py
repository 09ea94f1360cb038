"""Which events have been handed over. Pure state: this is what a checkpoint stores.

Times are the server's, in Unix seconds. Two things hold between any two hand-overs:

1. Every event stamped under `floor` has been handed over, or came before the start.
2. Every event handed over that is stamped at or above `floor` is in `seen`.

So history is owed from the floor up, less what is in `seen`. The follower says how far the floor
may rise (`open_batch`), and the ledger raises it as events are handed over, never as they are read.
"""

import bisect
import json
import math
from datetime import datetime
from hashlib import blake2b

from ..models.checkpoint import DIGEST_SIZE, RECORD_SIZE, TIME_SIZE, Checkpoint
from ..models.events import INPUT_PREFIXES, Event

OVERLAP = 5.0
"""How far we assume that stamps can disagree with the order of events."""
MARGIN = 1.0
"""Ids are kept this far under the floor, in case two copies of an event differ in precision."""
QUEUE_LIFE = 86400.0
"""How long a queued input is remembered without a stamp. An interrupt can discard it for good."""
SPARE = 256
"""Ids kept in memory beyond need: over a page, as the service may send old events again."""

_UNDATED = 2e11  # Stands for the stamp of a queued input: later than any real one.

# An input gets its stamp long after it takes its place in history, so raising the floor to that
# time would skip the events in between. An error may be the notice that we were dropped as a slow
# subscriber, which is stamped later than the events that it replaces.
_NO_RAISE = (*INPUT_PREFIXES, "session.error")


def stamp_of(event: Event) -> float | None:
    return None if event.processed_at is None else event.processed_at.timestamp()


def is_input(event: Event) -> bool:
    return event.type.startswith(INPUT_PREFIXES)


def key_of(event: Event) -> str:
    """The id. An event without one is known by its content, less what its copies differ in."""
    if event.id:
        return event.id
    content = event.to_dict() | {"session_id": None, "session_thread_id": None, "id": None}
    return _digest(json.dumps(content, sort_keys=True)).hex()


def _digest(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=DIGEST_SIZE).digest()


def _seconds(stamp: float | datetime) -> float:
    return stamp.timestamp() if isinstance(stamp, datetime) else stamp


def _pack(stamp: float) -> bytes:
    return min(max(int(stamp * 1000), 0), 256**TIME_SIZE - 1).to_bytes(TIME_SIZE)


def _unpack(data: bytes) -> float:
    return int.from_bytes(data[:TIME_SIZE]) / 1000


class Ledger:
    def __init__(self, session_id: str, lag: float, floor: float = 0.0) -> None:
        self._session_id = session_id
        self._lag = lag
        self._floor = max(floor, 0.0)
        self._ceiling = -math.inf
        self._last: datetime | None = None  # The latest stamp of this batch to raise the floor.
        self._may_forget = False
        self._seen: dict[str, float | datetime] = {}
        self._restored: dict[bytes, float] = {}  # From a token, which has digests and not ids.
        self._has_undated = False
        self._prune_at = SPARE
        self._pruned_to = self._floor
        # The token's records, sorted. Kept only from one request for a checkpoint to the next
        # pruning, so that a caller who never asks pays nothing.
        self._records: list[bytes] | None = None
        self._unrecorded: list[str] = []

    @classmethod
    def restore(cls, checkpoint: Checkpoint, lag: float) -> "Ledger":
        data = checkpoint._position
        ledger = cls(checkpoint.session_id, lag, _unpack(data))
        for at in range(TIME_SIZE, len(data), RECORD_SIZE):
            record = data[at : at + RECORD_SIZE]
            ledger._restored[record[TIME_SIZE:]] = _unpack(record)
        ledger._has_undated = _UNDATED in ledger._restored.values()
        return ledger

    @property
    def floor(self) -> float:
        """0 means that all history is owed."""
        if self._ceiling > self._floor:
            self._floor = max(self._floor, min(self._top, self._ceiling) - OVERLAP)
        return self._floor

    @property
    def _top(self) -> float:
        return -math.inf if self._last is None else self._last.timestamp()

    def open_batch(self, ceiling: float, *, may_forget: bool) -> None:
        """Start on events that lack nothing stamped up to `ceiling`.

        `may_forget` is false when they may be ahead of the live stream, whose copies of them are
        still to come and must be recognised.
        """
        if self._has_undated and self._ceiling == math.inf and self._top > 0:
            self._date_the_undated()
        risen = self.floor > self._pruned_to
        if risen and self._may_forget and self._last and len(self._seen) > self._prune_at:
            self._prune()
        self._last, self._ceiling, self._may_forget = None, ceiling, may_forget

    def close_batch(self) -> None:
        """All that is stamped up to the ceiling has now been handed over."""
        self._floor = max(self._floor, self._ceiling - OVERLAP)

    def has(self, key: str) -> bool:
        return key in self._seen or (bool(self._restored) and _digest(key) in self._restored)

    def is_owed(self, event: Event) -> bool:
        """Whether an event from history, known not to be under the floor, is still to be given."""
        key = key_of(event)
        if event.processed_at is None:
            return not (self.has(key) or self.has(f"{key} queued"))
        return not self.has(key)

    def skip(self, event: Event) -> None:
        """Count an event as before the start. A queued input's processed copy is still owed."""
        key = key_of(event) if event.processed_at else f"{key_of(event)} queued"
        if not self.has(key):
            self._store(key, event)

    def admit(self, event: Event) -> bool:
        """Record an event that is about to be handed over. False means that it already was."""
        key, moment, seen = event.id, event.processed_at, self._seen
        if moment is None or not key or event.type.startswith(_NO_RAISE):
            return self._admit_special(event)
        self._last = moment
        if key in seen or (self._restored and _digest(key) in self._restored):
            return False
        seen[key] = moment  # Making a number of it is the dearest step, and is often never needed.
        if self._records is not None:
            self._unrecorded.append(key)
        return True

    def _admit_special(self, event: Event) -> bool:
        key, stamp = event.id, stamp_of(event)
        known = self._seen.get(key, self._restored.get(_digest(key)) if self._restored else None)
        if known is None:
            self._store(key_of(event), event)  # With no id it is always given, but not by history.
            return True
        if stamp is not None and abs(_seconds(known) - stamp - self._linger(event)) > MARGIN:
            self._restored.pop(_digest(key), None)  # It has left the queue.
            self._records = None
            self._store(key, event)
        return False

    def checkpoint(self) -> Checkpoint:
        floor = self.floor
        keep = floor - MARGIN
        if self._records is None:
            stamps = [(key, _seconds(at)) for key, at in self._seen.items()]
            self._records = sorted(
                [_pack(at) + digest for digest, at in self._restored.items() if at >= keep]
                + [_pack(at) + _digest(key) for key, at in stamps if at >= keep]
            )
        else:
            for key in self._unrecorded:
                bisect.insort(self._records, _pack(_seconds(self._seen[key])) + _digest(key))
            del self._records[: bisect.bisect(self._records, _pack(keep))]
        self._unrecorded.clear()
        return Checkpoint(self._session_id, _pack(floor) + b"".join(self._records))

    def _linger(self, event: Event) -> float:
        """History can show a message as still queued for `lag` after it has been taken up."""
        return self._lag if event.type in ("user.message", "system.message") else 0

    def _date_the_undated(self) -> None:
        """A settled stream has just told us the server's time, so their clocks can start."""
        until = self._top + QUEUE_LIFE
        self._seen = {k: until if at == _UNDATED else at for k, at in self._seen.items()}
        self._restored = {k: until if at == _UNDATED else at for k, at in self._restored.items()}
        self._has_undated, self._records = False, None

    def _store(self, key: str, event: Event) -> None:
        if event.type:  # History has no copy of an unreadable frame.
            stamp = stamp_of(event)
            self._seen[key] = _UNDATED if stamp is None else stamp + self._linger(event)
            self._has_undated |= stamp is None
            if self._records is not None:
                self._unrecorded.append(key)

    def _prune(self) -> None:
        keep = min(self.floor, self._top - OVERLAP) - MARGIN
        entries = list(self._seen.items())
        self._seen = {key: time for key, at in entries[:-SPARE] if (time := _seconds(at)) >= keep}
        self._seen.update(entries[-SPARE:])
        self._restored = {digest: at for digest, at in self._restored.items() if at >= keep}
        self._prune_at = len(self._seen) * 3 // 2
        self._pruned_to = self._floor
        self._records = None
        self._unrecorded.clear()
