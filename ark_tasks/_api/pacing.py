"""One budget for all of a client's requests.

Requests that the library makes on its own initiative queue here, most urgent first, and leave no
faster than `max_per_minute`. After a 429 the user's own calls queue too, ahead of the rest, and all
leave at a rate that is found by trial: each accepted request raises it a little, and each refusal
cuts it. A minute without a refusal lifts that limit.
"""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from .._io.clock import Deadline, Wakeup
from .._io.port import Port
from ..models.policies import PollPolicy, grown
from .backoff import Backoff
from .retry import LONGEST_PAUSE, asked_delay

_CALM = 60.0
"""The service counts requests by the minute, so a 429 is forgiven after one."""
_CUT = 0.85
_GAIN = 0.1
"""Requests a second. With the cut, about one request in fifty is spent on finding the limit."""
_FIRST_RATE = 4.0
"""The least that a first 429 leaves. Other processes of the account may have caused it."""
_LEAST_RATE = 0.2


class Urgency(Enum):
    """The value is a handicap in seconds, so that a long wait makes up for low urgency."""

    OWN_CALL = -3600
    GAP = 0
    POLL = 120
    AUDIT = 600


class GaveWay(Exception):
    """A request left the queue, since its sender has something better to do first."""


@dataclass
class Place:
    """A sender's place in the queue, which it keeps while it gives way."""

    urgency: Urgency
    wakeup: Wakeup
    gives_way: Callable[[], bool] = bool
    """Asked whenever `wakeup` rings."""
    since: float = math.inf


class Pacer:
    def __init__(self, port: Port, policy: PollPolicy) -> None:
        self._port = port
        self._policy = policy
        self._queue: list[tuple[float, int, Wakeup]] = []
        self._tickets = itertools.count()
        self._cap_allows_at = -math.inf
        self._rate_allows_at = -math.inf
        self._rate = math.inf
        self._pause = Backoff(first=1, longest=10)
        self._refused_at = -math.inf
        self._accepted_at: deque[float] = deque([-math.inf], maxlen=1024)
        self.accepted = 0
        """How many requests the service has let through."""
        port.on_reset.append(self._queue.clear)

    @property
    def is_throttled(self) -> bool:
        if (
            self._rate < math.inf
            and self._port.now() > max(self._refused_at, self._pause.due) + _CALM
        ):
            self._rate = math.inf
        return self._rate < math.inf

    def interval(self, polls: int) -> float:
        """The pause after so many polls."""
        policy = self._policy
        return self._port.jitter(
            grown(policy.initial_interval, 1.5, polls, policy.max_interval), 0.2
        )

    def pause_after(self, error: BaseException, failures: int) -> float:
        """The pause after a failed read, when so many had failed before it."""
        return min(max(self.interval(failures), asked_delay(error)), LONGEST_PAUSE)

    def note_accepted(self) -> None:
        with self._port.lock:
            self.accepted += 1
            self._accepted_at.append(self._port.now())
            self._rate += min(_GAIN, self._rate / 20)

    def note_refused(self, sent_at: float, retry_after: float | None) -> None:
        """Note a 429. Requests that were already on their way at the last one add nothing to it."""
        with self._port.lock:
            now, pause = self._port.now(), self._pause
            asked_until = max(pause.due, now + min(retry_after or 0, LONGEST_PAUSE))
            if not self.is_throttled:
                last_second = sum(moment > now - 1 for moment in self._accepted_at)
                self._rate = max(last_second * _CUT, _FIRST_RATE)
                pause.reset()
            elif sent_at <= self._refused_at:
                now = self._refused_at
            elif self._accepted_at[-1] > self._refused_at:
                self._rate = max(self._rate * _CUT, _LEAST_RATE)
                pause.reset()
            else:  # Nothing gets through, so there is no rate to find until something does.
                pause.postpone(now)
            self._refused_at, pause.due = now, max(pause.due, asked_until)
            self._rate_allows_at = max(self._rate_allows_at, now + 1 / self._rate)

    async def admit(self, deadline: Deadline, place: Place | None = None) -> None:
        """Wait until one more request may go. Without a `place`, it is a poll."""
        port = self._port
        if not (self._queue or self._policy.max_per_minute or self.is_throttled):
            port.check(deadline)
            return
        place = place or Place(Urgency.POLL, port.wakeup())
        place.since = min(place.since, port.now())
        ticket = (place.since + place.urgency.value, next(self._tickets), place.wakeup)
        try:
            with port.lock:
                bisect.insort(self._queue, ticket)
            while (due := self._take_slot(ticket, place.urgency, port.check(deadline))) is not None:
                if place.gives_way():
                    raise GaveWay
                await port.wait(place.wakeup, due, deadline)
            place.since = math.inf
        finally:
            self._leave(ticket)

    def _take_slot(
        self, ticket: tuple[float, int, Wakeup], urgency: Urgency, now: float
    ) -> float | None:
        """`None` if the ticket's request may go now, and otherwise when to ask again."""
        with self._port.lock:
            own, cap = urgency is Urgency.OWN_CALL, self._policy.max_per_minute
            due = self._rate_allows_at
            if not own:
                due = max(due, self._cap_allows_at, self._pause.due)
            if self._queue[0] is not ticket:
                return math.inf
            if now < due:
                return due
            if self.is_throttled:
                self._rate_allows_at = now + 1 / self._rate
            if cap and not own:
                self._cap_allows_at = now + 61 / cap  # A request can be a second late in leaving.
            return None

    def _leave(self, ticket: tuple[float, int, Wakeup]) -> None:
        """Only the first in the queue watches the time, so its successor must be woken."""
        with self._port.lock:
            queue, index = self._queue, bisect.bisect_left(self._queue, ticket[:2])
            if index < len(queue) and queue[index] is ticket:
                del queue[index]
                if index == 0 and queue:
                    queue[0][2].ring()
