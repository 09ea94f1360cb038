"""The pace of all of one client's polling."""

import math

from .._io.clock import Deadline
from .._io.port import Port
from ..models.policies import PollPolicy, grown
from .retry import LONGEST_PAUSE, asked_delay

_CALM = 60.0
"""The service counts requests by the minute, so a 429 is forgiven after one."""


class Pacer:
    def __init__(self, port: Port, policy: PollPolicy) -> None:
        self._port = port
        self._policy = policy
        self._next_slot = -math.inf
        self._paused_until = -math.inf
        self._strikes = 0

    def interval(self, polls: int) -> float:
        """The pause after so many polls."""
        policy = self._policy
        seconds = grown(policy.initial_interval, 1.5, polls, policy.max_interval)
        if self._port.now() < self._paused_until + _CALM:
            seconds = grown(seconds, 2, min(self._strikes, 3), math.inf)
        return self._port.jitter(seconds, 0.2)

    def pause_after(self, error: BaseException, failures: int) -> float:
        """The pause after a failed read, when so many had failed before it."""
        return min(max(self.interval(failures), asked_delay(error)), LONGEST_PAUSE)

    def throttled(self, retry_after: float | None) -> None:
        """Note a 429 from any call. The replies of one burst count as one."""
        with self._port.lock:
            now = self._port.now()
            if now >= self._paused_until:
                self._strikes = 1 + (self._strikes if now < self._paused_until + _CALM else 0)
            pause = retry_after or grown(1, 2, self._strikes, 30)
            self._paused_until = max(self._paused_until, now + min(pause, LONGEST_PAUSE))

    async def admit(self, deadline: Deadline) -> None:
        """Wait until one more polling request may go."""
        port, cap = self._port, self._policy.max_per_minute
        while True:
            with port.lock:
                now = port.now()
                slot = max(now, self._next_slot)
                if slot < self._paused_until:  # Spread out, so that no burst follows the pause.
                    slot = self._paused_until + port.jitter(0 if cap else 0.5, 1)
                if cap and slot < deadline.at:
                    self._next_slot = slot + 60 / cap
            await port.sleep_until(slot, deadline)
            if port.now() >= self._paused_until:
                return
