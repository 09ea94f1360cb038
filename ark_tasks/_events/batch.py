"""All that a follower tells its reader: events, and what they are known to cover."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .._api.server_time import DAWN, ServerTime
from ..models.events import Event


class Batch(NamedTuple):
    events: list[Event]
    """`live` and `stored` in one order."""
    live: list[Event]
    stored: list[Event]
    floor: ServerTime = DAWN
    """Given with a page of history. Nothing under it is missing from this and earlier batches."""
    live_from: ServerTime = DAWN
    """No live event that is still to come is stamped under this."""
    read_at: ServerTime = DAWN


@dataclass(frozen=True)
class Coverage:
    """All times are by our clock."""

    gap_until: float = -math.inf
    """When the latest gap ended. Infinite while it lasts."""
    heard_at: float = -math.inf
    """When the present connection last showed that it is alive."""
    audited_at: float = -math.inf
    """When the latest thorough audit began."""
    floor_at: float = -math.inf
    """The floor, which rises during an audit, before `audited_at` does."""
    lag: float = 60

    def covers(self, time: float) -> bool:
        """History has been read when it must have held every event up to this time."""
        return self.audited_at >= time + self.lag or self.floor_at > time
