"""Two ways in which the service might count an account's requests."""

import math


class RateLimit:
    def __init__(self, requests: int, per: float, fixed_window: bool) -> None:
        if not (requests >= 1 and 0 < per < math.inf):
            raise ValueError("A rate limit needs 1 or more requests, and a period above 0.")
        self._most = requests
        self._per = per
        self._fixed_window = fixed_window
        self._left = float(requests)
        self._counted_at = 0.0

    def allows(self, now: float) -> bool:
        """Count a request, if there is room for it."""
        if self._fixed_window:
            periods = now // self._per - self._counted_at // self._per
        else:
            periods = (now - self._counted_at) / self._per
        self._left, self._counted_at = min(self._left + periods * self._most, self._most), now
        if self._left < 1 - 1e-9:
            return False
        self._left -= 1
        return True
