"""What the asyncio client returns to be iterated. It mirrors `_sync_iterators.py`.

There are no async generators here: one that is cancelled is dead, and one that is left early waits
for the garbage collector.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Generic, Self

from ._api.paging import Walk
from ._tasks.waiting import Completions
from .models.base import CursorT, ItemT, Page
from .models.tasks import Task

if TYPE_CHECKING:
    from ._events.stream import Stream
    from ._turns.runner import TurnRunner
    from .models.checkpoint import Checkpoint
    from .models.events import Event
    from .models.previews import StreamNotice
    from .models.turns import TaskUpdate, Turn


class AsyncListing(Generic[ItemT, CursorT]):
    """Items over all pages. Nothing is read until it is iterated, and each loop starts afresh."""

    def __init__(self, start: Callable[[], Walk[ItemT, CursorT]]) -> None:
        self._start = start
        start()  # Checks the arguments now.

    def __aiter__(self) -> AsyncIterator[ItemT]:
        return _Items(self._start())

    def pages(self) -> AsyncIterator[Page[ItemT, CursorT]]:
        """The same items, one request's worth at a time."""
        walk = self._start()

        async def next_page() -> Page[ItemT, CursorT] | None:
            return None if walk.done else await walk.next_page()

        return _Pull(next_page)


class _Items(AsyncIterator[ItemT], Generic[ItemT, CursorT]):
    def __init__(self, walk: Walk[ItemT, CursorT]) -> None:
        self._walk = walk
        self._items: deque[ItemT] = deque()

    async def __anext__(self) -> ItemT:
        while not self._items:
            if self._walk.done:
                raise StopAsyncIteration
            self._items += (await self._walk.next_page()).items
        return self._items.popleft()


class _Pull(AsyncIterator[ItemT]):
    def __init__(self, pull: Callable[[], Awaitable[ItemT | None]]) -> None:
        self._pull = pull

    async def __anext__(self) -> ItemT:
        if (item := await self._pull()) is None:
            raise StopAsyncIteration
        return item


def completions(source: Completions) -> AsyncIterator[Task]:
    iterator = _Pull(source.next)
    weakref.finalize(iterator, source.close)  # A loop that is left early leaves the shared poll.
    return iterator


class AsyncEventStream:
    """A session's events. Enter it to subscribe, then iterate. It has one consumer at a time."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def __aenter__(self) -> Self:
        await self._stream.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stream.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while (event := self._stream.poll()) is None:
            if not await self._stream.refill():
                raise StopAsyncIteration
        return event

    def with_notices(self) -> AsyncIterator[Event | StreamNotice]:
        """The same events, with news of heartbeats and reconnects among them."""
        return _Pull(self._stream.next_or_notice)

    @property
    def checkpoint(self) -> Checkpoint:
        """Covers exactly the events handed over so far."""
        return self._stream.checkpoint()

    def text_so_far(self, event_id: str) -> str:
        """The previewed text of a message under way. Empty once the complete event has come."""
        return self._stream.text_so_far(event_id)


class AsyncTurnStream:
    """One turn as it happens. Enter it to send, then iterate. Leaving early interrupts nothing."""

    def __init__(self, runner: TurnRunner) -> None:
        self._runner = runner

    async def __aenter__(self) -> Self:
        await self._runner.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._runner.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event | TaskUpdate:
        if (item := await self._runner.next()) is None:
            raise StopAsyncIteration
        return item

    def with_notices(self) -> AsyncIterator[Event | TaskUpdate | StreamNotice]:
        """The same items, with news of heartbeats and reconnects among them."""
        return _Pull(self._runner.next_or_notice)

    @property
    def waiting_for(self) -> str:
        """In a few words, what the turn awaits now. Empty once it has ended."""
        return self._runner.waiting_for

    @property
    def message_id(self) -> str:
        """The id to give `follow_turn` after a restart."""
        return self._runner.message_id

    async def result(self) -> Turn:
        """Follow the turn to its end, if it has not ended, and return it."""
        return await self._runner.result()

    def text_so_far(self, event_id: str) -> str:
        """The previewed text of a message under way. Empty once the complete event has come."""
        return self._runner.text_so_far(event_id)
