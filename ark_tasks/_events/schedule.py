"""When the next audit is due, and whether live events may pass. Pure timing, on our own clock."""

import math

from .._api.backoff import Backoff

HOLD = 5.0
"""The longest that a stream's live event waits for history to show what came before it."""
_AFTER_GAP = (0, HOLD, 20)
"""Seconds from the end of a gap to its audits. The last one, at `lag`, comes on top of these."""
_RAREST = 900.0


class Schedule:
    """With `routine`, audits also come once per `lag` while events flow, and then ever more rarely.

    They find the events that a healthy connection did not push, and they raise the floor.
    """

    def __init__(self, now: float, lag: float, *, routine: bool) -> None:
        self._lag = lag
        # A turn cannot be judged across a hole, so it gains nothing by getting events sooner.
        self._hold = min(HOLD, lag) if routine else lag
        self._period = max(lag, 1) if routine else math.inf
        self._routine = Backoff(self._period, max(self._period, _RAREST), due=now + self._period)
        self._bridging = Backoff(0.1, HOLD)
        self._planned: list[float] = []
        self._asked_at = math.inf
        self.gap_until = -math.inf
        """When the latest gap ended. Infinite while it lasts."""
        self.is_bridged = True
        """History has been read up to the live stream, so live events keep their order."""
        self.calm_until = -math.inf
        """Before this time nothing falls due, whatever events pass. Any new plan takes it back."""

    def note_calm(self, now: float, until: float) -> None:
        """Nothing is due before `until`, but an event would bring an audit within one period."""
        self.calm_until = min(until, now + self._period) if self.is_bridged else -math.inf

    def gap_opened(self) -> None:
        self.gap_until, self._planned, self.calm_until = math.inf, [], -math.inf

    def gap_ended(self, now: float) -> None:
        self.gap_until, self.is_bridged, self.calm_until = now, False, -math.inf
        self._planned = [now + delay for delay in _AFTER_GAP if delay < self._lag]
        self._planned.append(now + self._lag)
        self._bridging.reset()

    def ask(self, when: float) -> None:
        """Have a thorough audit begin at this time or later."""
        self._asked_at = min(self._asked_at, when)
        self.calm_until = min(self.calm_until, when)

    def note_events(self, now: float) -> None:
        self._routine.reset(min(self._routine.due, now + self._period))

    def due(self, *, holding: bool) -> float:
        bridging = self._bridging.due if holding and not self.is_bridged else math.inf
        return min(self._thorough_due, bridging)

    def wants_thorough(self, now: float) -> bool:
        return now >= self._thorough_due

    def is_urgent(self, now: float, *, holding: bool) -> bool:
        """Someone waits for it: the first audit after a gap, one for held events, one asked for."""
        is_bridge = holding and not self.is_bridged
        return self.gap_until in self._planned or is_bridge or now >= self._asked_at

    def finished(self, started: float, now: float, *, thorough: bool, holding: bool) -> None:
        """Note an audit that was read to its end."""
        if holding:
            self._bridging.postpone(now)
        self.is_bridged |= started >= self.gap_until + self._hold
        if thorough:
            self._planned = [time for time in self._planned if time > started]
            self._asked_at = math.inf if started >= self._asked_at else self._asked_at
            if started >= self._routine.due:
                self._routine.postpone(started)
            else:
                self._routine.due = max(self._routine.due, started + self._period)

    @property
    def _thorough_due(self) -> float:
        return min(self._asked_at, self._routine.due, *self._planned[:1])
