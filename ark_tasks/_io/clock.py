"""Time, and waiting for it. Tests replace all of this with a virtual clock."""

import math
import random
import threading
import time
from collections.abc import Callable
from typing import Protocol


class Wakeup(Protocol):
    """Wakes one waiter. A ring with nobody waiting ends the next wait at once."""

    def ring(self) -> None: ...

    async def wait(self, until: float = math.inf, endless: str | None = None) -> None:
        """Return on a ring, or at the time `until`.

        `endless` names what the caller is after, if it has no deadline and will keep waiting.
        """


class Clock:
    """The source of time, waiting and jitter. Pass `FakeArk.clock` for virtual time."""

    def now(self) -> float:
        """Seconds on a clock that never goes back."""
        return time.monotonic()

    def time(self) -> float:
        """Unix time. Used only for a `Retry-After` date in a reply that has no `Date` header."""
        return time.time()

    def random(self) -> float:
        """A number from 0 up to 1, for jitter."""
        return random.random()

    def bell(self, *, blocking: bool) -> Wakeup:
        """Something to wait on: by blocking the thread, or by suspending an asyncio task."""
        if blocking:
            return _ThreadWakeup()
        from .loop_wakeup import LoopWakeup  # The sync client should not pay for importing asyncio.

        return LoopWakeup()

    def start_thread(self, work: Callable[[], None]) -> threading.Thread:
        """Start a stream's reader."""
        thread = threading.Thread(target=work, name="ark-tasks-reader", daemon=True)
        thread.start()
        return thread


class _ThreadWakeup:
    """A bare lock, which is released to ring. `threading.Event` costs several times as much."""

    def __init__(self) -> None:
        self._silent = threading.Lock()
        self._silent.acquire()

    def ring(self) -> None:
        if self._silent.locked():
            try:  # noqa: SIM105 (`suppress` costs three calls for each event of a stream.)
                self._silent.release()
            except RuntimeError:
                pass  # Another thread rang first.

    async def wait(self, until: float = math.inf, endless: str | None = None) -> None:
        self._silent.acquire(timeout=min(max(until - time.monotonic(), 0), threading.TIMEOUT_MAX))


class Expired(Exception):
    """The deadline passed. Each public call turns this into a `WaitTimeoutError`."""


class Deadline:
    """The time by which a whole call must return."""

    __slots__ = ("at", "endless", "timeout")

    def __init__(self, now: float, timeout: float | None, purpose: str | None = None) -> None:
        self.timeout = math.inf if timeout is None else timeout
        self.at = now + self.timeout
        self.endless = purpose if self.at == math.inf else None


NEVER = Deadline(0, None)
