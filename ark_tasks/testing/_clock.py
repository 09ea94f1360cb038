"""Virtual time: a heap of timers, which jumps ahead when everyone is waiting.

Only a wait with an end moves time. A stream's reader waits without one, so time stands still while
the test is busy between two events.
"""

import asyncio
import contextlib
import heapq
import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .. import Clock

_GRACE = 0.05
"""Real seconds for which a woken thread counts as busy, unless it waits again."""
_PASSES = 100
"""Turns of an event loop after which it counts as quiet, even if some task never rests."""
_STUCK_AFTER = 1200.0
"""Virtual seconds without change. It is past the client's longest backoff."""
_BYSTANDER_WAIT = 2.0
"""Real seconds for another thread or task to change something before a wait is failed."""


class StuckError(AssertionError):
    """A call with no timeout would wait for ever, since the fake has nothing more planned."""


@dataclass(eq=False)
class Timer:
    clock: "VirtualClock"
    action: Callable[[], object] | None
    routine: bool

    def cancel(self) -> None:
        with self.clock.lock:
            self.clock._planned -= self.action is not None and not self.routine
            self.action = None


class VirtualClock(Clock):
    """The fake's clock. It jumps whenever every caller is waiting, so an hour takes a moment."""

    def __init__(self, seed: int = 0) -> None:
        self.lock = threading.RLock()
        self._random = random.Random(seed)
        self._epoch = float(int(time.time()))
        self._elapsed = 0.0
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._planned = 0  # Timers that will change something, unlike heartbeats and wake-ups.
        self._calm_since = 0.0
        self._stuck_since: float | None = None
        self._sleepers: set[_Wakeup] = set()
        self._awake: dict[threading.Thread, float] = {}
        self._readers: set[threading.Thread] = set()
        self._thread_count = threading.active_count()
        self._strangers = set(threading.enumerate()) - {threading.current_thread()}
        self._hold_until = 0.0
        self._looked_at = time.monotonic()
        self._ticking: set[asyncio.AbstractEventLoop] = set()
        self._flow: tuple[float, float] | None = None  # The real start, and the speed.
        self._replanned = threading.Condition(self.lock)
        self._in_use = False

    @property
    def elapsed(self) -> float:
        """Virtual seconds since the fake was made."""
        with self.lock:
            flow = self._flow
            return self._elapsed + ((time.monotonic() - flow[0]) * flow[1] if flow else 0)

    def now(self) -> float:
        self._in_use = True
        return self.elapsed

    def time(self) -> float:
        return self._epoch + self.elapsed

    def random(self) -> float:
        return self._random.random()

    def call_later(
        self, seconds: float, action: Callable[[], object], *, routine: bool = False
    ) -> Timer:
        """Run `action` when that much virtual time has passed, even in the middle of a wait."""
        with self.lock:
            return self._call_at(self.elapsed + seconds, action, routine)

    def advance(self, seconds: float) -> None:
        """Jump ahead now, running what is planned on the way."""
        with self.lock:
            end = self.elapsed + seconds
            while self._timers and self._timers[0][0] <= end:
                self._fire_next()
            self._elapsed += max(end - self.elapsed, 0)

    def sleep(self, seconds: float) -> None:
        """Wait in virtual time, so that other threads' calls go on meanwhile."""
        self.bell(blocking=True).block(self.elapsed + seconds, None)

    async def asleep(self, seconds: float) -> None:
        """Wait in virtual time, so that other asyncio tasks go on meanwhile."""
        await self.bell(blocking=False).wait(self.elapsed + seconds)

    def bell(self, *, blocking: bool) -> "_Wakeup":
        if blocking:
            with self.lock:
                self._mark_awake(threading.current_thread())
        return _Wakeup(self, blocking)

    def start_thread(self, work: Callable[[], None]) -> threading.Thread:
        def reader() -> None:
            try:
                work()
            finally:
                with self.lock:
                    self._readers.discard(thread)
                    self._awake.pop(thread, None)
                    self._drive()

        with self.lock:
            thread = super().start_thread(reader)
            self._readers.add(thread)
            self._mark_awake(thread)
        return thread

    def _note_change(self) -> None:
        self._calm_since, self._stuck_since = self.elapsed, None

    @property
    def _is_flowing(self) -> bool:
        return self._flow is not None

    @contextlib.contextmanager
    def flowing(self, speed: float) -> Iterator[None]:
        """Follow real time, for callers that do not use this clock."""
        if self._flow is not None:
            yield
            return

        def keep_time() -> None:
            with self.lock:
                while self._flow is not None:
                    self.advance(0)
                    due = self._timers[0][0] if self._timers else math.inf
                    self._replanned.wait(min((due - self.elapsed) / speed, 60))

        self._flow = (time.monotonic(), speed)
        thread = threading.Thread(target=keep_time, name="fake-ark-clock", daemon=True)
        thread.start()
        try:
            yield
        finally:
            with self.lock:
                self._elapsed, self._flow = self.elapsed, None
                self._replanned.notify()
            thread.join()

    def _call_at(self, moment: float, action: Callable[[], object], routine: bool) -> Timer:
        timer = Timer(self, action, routine)
        self._planned += not routine
        heapq.heappush(self._timers, (moment, next(self._order), timer))
        if self._flow is not None:
            self._replanned.notify()
        return timer

    def _fire_next(self) -> None:
        moment, _, timer = heapq.heappop(self._timers)
        if (action := timer.action) is not None:
            timer.cancel()
            if self._flow is None:
                self._elapsed = max(self._elapsed, moment)
            else:
                self._elapsed += max(moment - self.elapsed, 0)
            if not timer.routine:
                self._note_change()
            action()

    def _mark_awake(self, thread: threading.Thread) -> None:
        self._awake[thread] = math.inf if thread in self._readers else time.monotonic() + _GRACE

    def _is_quiet(self) -> bool:
        """No thread but this one is about to do something."""
        real, me = time.monotonic(), threading.current_thread()
        if real - self._looked_at > _GRACE / 2:  # Everyone was held up, as by garbage collection.
            self._awake = {t: max(end, real + _GRACE / 2) for t, end in self._awake.items()}
        self._looked_at = real
        count = threading.active_count() - len(self._readers)
        if count > self._thread_count:  # A new thread may be on its way to a call.
            self._hold_until = real + _GRACE
        self._thread_count = count
        self._awake = {t: end for t, end in self._awake.items() if end > real and t.is_alive()}
        return real >= self._hold_until and not self._awake.keys() - {me}

    def _drive(self) -> None:
        """Jump until a thread has something to do."""
        me = threading.current_thread()
        while any(wakeup.blocking for wakeup in self._sleepers) and me not in self._awake:
            if not (self._is_quiet() and self._jump()):
                return

    def _jump(self) -> bool:
        if self._flow is not None or not self._sleepers:
            return False
        if not self._planned and self._elapsed > self._calm_since + _STUCK_AFTER:
            if not all(wakeup.endless for wakeup in self._sleepers):
                self._note_change()
            elif all(wakeup.since > self._calm_since + _STUCK_AFTER for wakeup in self._sleepers):
                return self._fail_stuck()
        self._fire_next()
        while self._timers and self._timers[0][0] <= self._elapsed:
            self._fire_next()
        return True

    def _fail_stuck(self) -> bool:
        callers = len(set(threading.enumerate()) - self._readers - self._strangers)
        if loops := {wakeup.loop for wakeup in self._sleepers if wakeup.loop is not None}:
            tasks = [task for loop in loops for task in asyncio.all_tasks(loop)]
            callers += sum(task.get_name() != "ark-tasks-reader" for task in tasks) - len(loops)
        self._stuck_since = self._stuck_since or time.monotonic()
        if callers > len(self._sleepers) and time.monotonic() < self._stuck_since + _BYSTANDER_WAIT:
            return False
        self._note_change()
        for wakeup in list(self._sleepers):
            wakeup.error = StuckError(
                f"This call would wait for ever for {wakeup.endless}: the fake has nothing more "
                "planned. Script an ending, or pass timeout=."
            )
            wakeup.ring()
        return True

    def _keep_ticking(self, loop: asyncio.AbstractEventLoop) -> None:
        def tick(passes: int) -> None:
            with self.lock:
                if self._flow is not None or not any(b.loop is loop for b in self._sleepers):
                    self._ticking.discard(loop)
                elif passes < _PASSES and getattr(loop, "_ready", True):
                    loop.call_soon(tick, passes + 1)
                else:
                    self._tick_jump(loop, tick)

        if loop not in self._ticking:
            self._ticking.add(loop)
            loop.call_soon(tick, 0)

    def _tick_jump(self, loop: asyncio.AbstractEventLoop, tick: Callable[[int], None]) -> None:
        try:
            moved = self._is_quiet() and self._jump()
        except Exception as error:  # From a planned action. The loop would only log it.
            moved = True
            for wakeup in list(self._sleepers):
                wakeup.error = error
                wakeup.ring()
        if moved:
            loop.call_soon(tick, 0)
        else:
            loop.call_later(0.005, tick, 0)


class _Wakeup:
    def __init__(self, clock: VirtualClock, blocking: bool) -> None:
        self._clock = clock
        self._rung = False
        self._wake: Callable[[], object] | None = None
        self.blocking = blocking
        self.loop: asyncio.AbstractEventLoop | None = None
        self.endless: str | None = None
        self.since = 0.0
        self.error: Exception | None = None

    def ring(self) -> None:
        with self._clock.lock:
            self._rung = True
            self._clock._sleepers.discard(self)
            wake, self._wake = self._wake, None
            if wake is not None:
                wake()

    async def wait(self, until: float = math.inf, endless: str | None = None) -> None:
        if self.blocking:
            return self.block(until, endless)
        loop = self.loop = asyncio.get_running_loop()
        woken, thread = asyncio.Event(), threading.current_thread()

        def wake() -> None:
            if threading.current_thread() is thread:
                woken.set()
            elif not loop.is_closed():
                loop.call_soon_threadsafe(woken.set)

        with self._asleep(until, endless, wake):
            if not self._rung:
                with self._clock.lock:
                    self._clock._keep_ticking(loop)
                await woken.wait()
        return None

    def block(self, until: float, endless: str | None) -> None:
        clock, thread = self._clock, threading.current_thread()
        woken = threading.Condition(clock.lock)

        def wake() -> None:
            clock._mark_awake(thread)
            woken.notify()

        with clock.lock, self._asleep(until, endless, wake):
            while not self._rung:
                clock._awake.pop(thread, None)
                clock._drive()
                if not self._rung:
                    woken.wait(0.005 if until < math.inf and not clock._is_flowing else None)

    @contextlib.contextmanager
    def _asleep(
        self, until: float, endless: str | None, wake: Callable[[], object]
    ) -> Iterator[None]:
        clock, timer = self._clock, None
        with clock.lock:
            if not self._rung:
                self._wake, self.endless, self.since = wake, endless, clock.elapsed
                if until < math.inf:
                    clock._sleepers.add(self)
                    timer = clock._call_at(until, self.ring, True)
        try:
            yield
        finally:
            with clock.lock:
                self._rung, self._wake = False, None
                clock._sleepers.discard(self)
                if timer is not None:
                    timer.cancel()
        error, self.error = self.error, None
        if error is not None:
            raise error
