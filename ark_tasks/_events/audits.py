"""When history must be read, and when live events may pass. Pure timing, on our own clock.

A gap is a stretch in which events may have passed us by. History shows all of a gap only `lag`
after the stream is live again, and until then the connection is not *settled*.
"""

import math

from ..models.policies import grown

HOLD = 5.0
"""The longest that a live event waits for history to show what came before it."""
AUDITS = (HOLD, 20.0)
"""Seconds after subscribing. The last audit, at `lag`, comes on top of these."""


class Audits:
    def __init__(self, now: float, lag: float, *, gap: bool) -> None:
        self._since = now
        self._lag = lag
        self._times = [now + delay for delay in AUDITS if delay < lag] + [now + lag]
        self._asked = True
        self._bridge_tries = 0
        self._last_end = now
        self.gap = gap
        self.bridged = not gap
        """History has been read up to the live stream, so live events keep their order."""
        self.swept = False

    @property
    def settled(self) -> bool:
        return not self._times

    def disconnected(self) -> None:
        """A gap has opened. No audit can close it before the next connection."""
        self.gap = True
        self._times = [math.inf]

    def ask(self) -> None:
        """Make a thorough sweep due now."""
        self._asked = True

    def due(self, *, holding: bool) -> float:
        if self._asked:
            return -math.inf
        due = self._times[0] if self._times else math.inf
        if holding and not self.bridged:
            pause = grown(0.1, 2, self._bridge_tries - 1, HOLD) if self._bridge_tries else 0
            due = min(due, self._last_end + pause)
        return due

    def wants_thorough(self, now: float) -> bool:
        return self._asked or now >= self._since + self._lag

    def finished(self, started: float, now: float, *, thorough: bool, holding: bool) -> None:
        """Note a sweep that was read to its end."""
        self.swept = True
        self._asked = self._asked and not thorough
        self._last_end = now
        self._bridge_tries += holding
        self._times = [time for time in self._times if time > started]
        if started >= self._since + min(HOLD, self._lag):
            self.bridged = True
