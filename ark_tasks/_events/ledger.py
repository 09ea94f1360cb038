"""Which events have been handed over. Pure state: this is what a checkpoint stores.

Two things hold between any two hand-overs:

1. Every event stamped under `floor` has been handed over, or came before the start.
2. Every event handed over that is stamped at or above `floor` is in `seen`.

So history is owed from the floor up, less what is in `seen`.
"""

import bisect
from datetime import datetime
from hashlib import blake2b

from .._api.server_time import DAWN, ServerTime, server_time_of
from ..models.checkpoint import DIGEST_SIZE, RECORD_SIZE, TIME_SIZE, Checkpoint
from ..models.event_parsing import Head
from ..models.events import Event
from .stamps import MARGIN, key_of

QUEUE_LIFE = 86400.0
"""How long a queued input is remembered without a stamp. An interrupt can discard it for good."""

_UNDATED = ServerTime(2e11)  # Stands for the stamp of a queued input: later than any real one.


def _digest(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=DIGEST_SIZE).digest()


def _time(stamp: ServerTime | datetime) -> ServerTime:
    return server_time_of(stamp) if isinstance(stamp, datetime) else stamp


def _pack(stamp: ServerTime) -> bytes:
    return min(max(int(float(stamp) * 1000), 0), 256**TIME_SIZE - 1).to_bytes(TIME_SIZE)


def _unpack(data: bytes) -> ServerTime:
    return ServerTime(int.from_bytes(data[:TIME_SIZE]) / 1000)


class Ledger:
    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self.floor = DAWN
        self._seen: dict[str, ServerTime | datetime] = {}
        self._restored: dict[bytes, ServerTime] = {}  # From a token, which has digests for ids.
        self._size_after_forgetting = 0
        # The token's records, sorted. Kept only once a checkpoint has been asked for, so that a
        # caller who never asks pays nothing.
        self._records: list[bytes] | None = None
        self._unrecorded: list[str] = []

    @classmethod
    def restore(cls, checkpoint: Checkpoint) -> "Ledger":
        ledger, data = cls(checkpoint.session_id), checkpoint._position
        ledger.floor = _unpack(data)
        for at in range(TIME_SIZE, len(data), RECORD_SIZE):
            ledger._restored[data[at + TIME_SIZE : at + RECORD_SIZE]] = _unpack(
                data[at : at + TIME_SIZE]
            )
        return ledger

    def has(self, key: str) -> bool:
        return key in self._seen or (bool(self._restored) and _digest(key) in self._restored)

    def is_repeat(self, head: Head) -> bool:
        """Whether `admit` would refuse this event, and learn nothing from it."""
        key, moment = head.id, head.processed_at
        return self.has(key) and (moment is None or not self._is_kept_past(key, moment))

    def admit(self, event: Event) -> bool:
        """Record an event that is about to be handed over. False means that it already was."""
        key, moment = event.id or key_of(event), event.processed_at
        if key in self._seen or (self._restored and _digest(key) in self._restored):
            if moment is not None and self._is_kept_past(key, moment):  # It has left the queue.
                self._restored.pop(_digest(key), None)
                self._seen[key], self._records = moment, None
            return False
        if moment is None and self.has(f"{key} queued"):
            return False
        if event.type:  # History has no copy of an unreadable frame.
            # Making a number of the stamp is the dearest step, and is often never needed.
            self._seen[key] = moment or _UNDATED
            if self._records is not None:
                self._unrecorded.append(key)
        return True

    def skip(self, event: Event) -> None:
        """Count an event as before the start. A queued input's processed copy is still owed."""
        key = key_of(event) if event.processed_at else f"{key_of(event)} queued"
        self._seen[key], self._records = event.processed_at or _UNDATED, None

    def raise_floor(self, floor: ServerTime) -> None:
        self.floor = max(self.floor, floor)

    def forget(self, live_from: ServerTime, now: ServerTime) -> None:
        """Drop the ids under the floor, except those that the live stream may yet bring again.

        Queued inputs have no stamp. Each is forgotten a day after the server time `now`.
        """
        if len(self._seen) + len(self._restored) < self._size_after_forgetting * 3 // 2 > 256:
            return  # It would take more time than it saves memory.
        keep, expiry = min(self.floor, live_from) - MARGIN, now + QUEUE_LIFE
        seen = ((key, _time(at)) for key, at in self._seen.items())
        self._seen = {key: expiry if at == _UNDATED else at for key, at in seen if at >= keep}
        self._restored = {
            key: expiry if at == _UNDATED else at
            for key, at in self._restored.items()
            if at >= keep
        }
        self._size_after_forgetting = len(self._seen) + len(self._restored)
        self._records = None

    def checkpoint(self) -> Checkpoint:
        keep = self.floor - MARGIN
        if self._records is None:
            stamps = [(key, _time(at)) for key, at in self._seen.items()]
            self._records = sorted(
                [_pack(at) + digest for digest, at in self._restored.items() if at >= keep]
                + [_pack(at) + _digest(key) for key, at in stamps if at >= keep]
            )
        else:
            for key in self._unrecorded:
                bisect.insort(self._records, _pack(_time(self._seen[key])) + _digest(key))
            del self._records[: bisect.bisect(self._records, _pack(keep))]
        self._unrecorded.clear()
        return Checkpoint(self._session_id, _pack(self.floor) + b"".join(self._records))

    def _is_kept_past(self, key: str, moment: datetime) -> bool:
        kept = self._seen[key] if key in self._seen else self._restored[_digest(key)]
        return not isinstance(kept, datetime) and abs(kept - server_time_of(moment)) > MARGIN
