"""The real clock's wake-up for asyncio tasks."""

import asyncio
import math
import time

_LONGEST_TIMER = 30.0
"""A timer outlives the wait that set it, so this is how long it can linger after the last one."""


class LoopWakeup:
    """A busy stream waits afresh for each event. One timer serves all those waits: it is replaced
    only by an earlier one, and is set again if it goes off too soon.
    """

    def __init__(self) -> None:
        self._rung = False
        self._waiter: asyncio.Future[None] | None = None
        self._until = math.inf
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def ring(self) -> None:
        self._rung = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, until: float = math.inf, endless: str | None = None) -> None:
        if not self._rung:
            if (loop := asyncio.get_running_loop()) is not self._loop:
                self._loop, self._timer_at = loop, math.inf
            self._waiter, self._until = loop.create_future(), until
            if until < self._timer_at:
                self._set_timer(loop)
            try:
                await self._waiter
            finally:
                self._waiter, self._until = None, math.inf
        self._rung = False

    def _set_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._timer is not None:
            self._timer.cancel()
        now = time.monotonic()
        self._timer_at = min(self._until, now + _LONGEST_TIMER)
        self._timer = loop.call_later(self._timer_at - now, self._go_off, loop)

    def _go_off(self, loop: asyncio.AbstractEventLoop) -> None:
        is_time = self._until <= self._timer_at
        self._timer, self._timer_at = None, math.inf
        if is_time:
            self.ring()
        elif self._until < math.inf:
            self._set_timer(loop)
