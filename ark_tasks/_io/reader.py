"""Timed reads of an open stream.

A timed-out or cancelled httpx read kills its connection, yet deadlines, audits and task updates
all need a read that can return nothing. So one thread or task reads ahead into a bounded buffer.
"""

from collections import deque
from collections.abc import Awaitable, Callable

from .channel import Channel
from .clock import Wakeup
from .faults import lost
from .port import Port

READ_AHEAD = 512 * 1024
"""Past this the reader pauses, and the service may in time drop us as a slow subscriber."""


class Reader:
    """`wakeup` rings when there is something to take. A reader must be closed, started or not."""

    def __init__(self, port: Port, wakeup: Wakeup) -> None:
        self._port = port
        self._channel: Channel | None = None
        self._stop: Callable[[], Awaitable[None]] | None = None
        self._pieces: deque[bytes] = deque()
        # Each counter has one writer, so no lock is needed.
        self._put = 0
        self._taken = 0
        self._data = wakeup
        self._room = port.wakeup()
        self._closing = False
        self._ended = False
        self.error: Exception | None = None

    def start(self, channel: Channel) -> None:
        self._channel = channel
        self._port.cleanups.add(self.close)
        self._stop = self._port.spawn(self._pump(channel), channel)

    @property
    def over(self) -> bool:
        """The stream has ended, and all of it has been taken."""
        return self._ended and not self._pieces

    @property
    def has_news(self) -> bool:
        return bool(self._pieces) or self._ended

    def take(self, most: int) -> bytes:
        """What has come, stopping once it passes `most` bytes."""
        pieces, taken, size = self._pieces, [], 0
        while pieces and size < most:
            taken.append(piece := pieces.popleft())
            size += len(piece)
        self._taken += size
        left = self._put - self._taken
        if left <= READ_AHEAD // 2 < left + size:  # Each wake-up then brings a good deal.
            self._room.ring()
        return b"".join(taken)

    async def close(self) -> None:
        self._closing = True
        self._room.ring()
        if (channel := self._channel) is None:
            return
        try:
            if self._stop is not None:
                await self._stop()
            else:  # Ctrl-C struck in `start`, which may have got as far as starting the thread.
                channel.abort()
        except KeyboardInterrupt:
            channel.abort()  # Once the channel is discarded, nothing could wake its reader.
            raise
        finally:
            self._port.cleanups.discard(self.close)
            await self._port.discard(channel)

    async def _pump(self, channel: Channel) -> None:
        pieces = self._pieces
        try:
            while not self._closing and (piece := await channel.read()):
                pieces.append(piece)
                self._put += len(piece)
                if len(pieces) <= 1:  # With more, the caller has yet to look, and will not wait.
                    self._data.ring()
                while self._put - self._taken >= READ_AHEAD and not self._closing:
                    await self._room.wait()
        except Exception as error:
            self.error = lost(error)
        finally:
            self._ended = True
            self._data.ring()
