"""The server's clock, which is not ours.

A time on our own clock is a plain `float`. A `ServerTime` is a float too at run time, but the type
checker lets it meet only durations and other server times. `ServerClock` converts between the two.
"""

import math
from datetime import datetime
from typing import TYPE_CHECKING, overload

if TYPE_CHECKING:

    class ServerTime:
        """Unix seconds by the server's clock."""

        def __init__(self, seconds: float) -> None: ...
        def __float__(self) -> float: ...
        def __add__(self, seconds: float) -> "ServerTime": ...
        @overload
        def __sub__(self, other: float) -> "ServerTime": ...
        @overload
        def __sub__(self, other: "ServerTime") -> float: ...
        def __sub__(self, other: "float | ServerTime") -> "float | ServerTime": ...
        def __lt__(self, other: "ServerTime") -> bool: ...
        def __le__(self, other: "ServerTime") -> bool: ...
        def __gt__(self, other: "ServerTime") -> bool: ...
        def __ge__(self, other: "ServerTime") -> bool: ...

else:
    ServerTime = float

DAWN = ServerTime(0)
"""Before every event."""
DUSK = ServerTime(math.inf)
"""After every event."""


def server_time_of(moment: datetime) -> ServerTime:
    return ServerTime(moment.timestamp())


def upper_bound(stamp: ServerTime) -> ServerTime:
    """The latest that a stamp can stand for. Some are cut to milliseconds or whole seconds."""
    return stamp + (1 if float(stamp).is_integer() else 0.001)


class ServerClock:
    """What the server's clock shows at the least, from `Date` headers or else from stamps.

    Our own clock adds only durations, so it may be set to any time.
    """

    def __init__(self) -> None:
        self._ahead = -math.inf  # Of our clock.
        self.has_date = False

    def note_date(self, date: ServerTime | None, now: float) -> None:
        if date is not None:
            self._ahead, self.has_date = float(date) - now, True

    def note_stamp(self, stamp: ServerTime, now: float) -> None:
        if not self.has_date:
            self._ahead = max(self._ahead, float(stamp) - now)

    def server_time(self, ours: float) -> ServerTime:
        """The least that the server's clock showed at this time of ours."""
        return max(ServerTime(ours + self._ahead), DAWN)

    def our_time(self, theirs: ServerTime) -> float:
        """The time of ours by which the server's clock had passed a stamp."""
        return float(upper_bound(theirs)) - self._ahead
