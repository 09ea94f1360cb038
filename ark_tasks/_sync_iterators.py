"""What the sync client returns to be iterated. `_async_iterators.py` mirrors it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic, Self

from ._api.paging import Walk
from ._io.blocking import run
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


class Listing(Generic[ItemT, CursorT]):
    """Items over all pages. Nothing is read until it is iterated, and each loop starts afresh."""

    def __init__(self, start: Callable[[], Walk[ItemT, CursorT]]) -> None:
        self._start = start
        start()  # Checks the arguments now.

    def __iter__(self) -> Iterator[ItemT]:
        for page in self.pages():
            yield from page.items

    def pages(self) -> Iterator[Page[ItemT, CursorT]]:
        """The same items, one request's worth at a time."""
        walk = self._start()
        while not walk.done:
            yield run(walk.next_page())


def completions(source: Completions) -> Iterator[Task]:
    def pull() -> Task | None:
        return run(source.next())

    weakref.finalize(pull, source.close)  # A loop that is left early leaves the shared poll.
    return iter(pull, None)  # A generator would be dead after one task's error.


class EventStream:
    """A session's events. Enter it to subscribe, then iterate. It has one consumer at a time."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __enter__(self) -> Self:
        run(self._stream.open())
        return self

    def __exit__(self, *exc_info: object) -> None:
        run(self._stream.close())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while (event := self._stream.poll()) is None:
            if not run(self._stream.refill()):
                raise StopIteration
        return event

    def with_notices(self) -> Iterator[Event | StreamNotice]:
        """The same events, with news of heartbeats and reconnects among them."""
        while (item := run(self._stream.next_or_notice())) is not None:
            yield item

    @property
    def checkpoint(self) -> Checkpoint:
        """Covers exactly the events handed over so far."""
        return self._stream.checkpoint()

    def text_so_far(self, event_id: str) -> str:
        """The previewed text of a message under way. Empty once the complete event has come."""
        return self._stream.text_so_far(event_id)


class TurnStream:
    """One turn as it happens. Enter it to send, then iterate. Leaving early interrupts nothing."""

    def __init__(self, runner: TurnRunner) -> None:
        self._runner = runner

    def __enter__(self) -> Self:
        run(self._runner.open())
        return self

    def __exit__(self, *exc_info: object) -> None:
        run(self._runner.close())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event | TaskUpdate:
        if (item := run(self._runner.next())) is None:
            raise StopIteration
        return item

    def with_notices(self) -> Iterator[Event | TaskUpdate | StreamNotice]:
        """The same items, with news of heartbeats and reconnects among them."""
        return iter(lambda: run(self._runner.next_or_notice()), None)

    @property
    def waiting_for(self) -> str:
        """In a few words, what the turn awaits now. Empty once it has ended."""
        return self._runner.waiting_for

    @property
    def message_id(self) -> str:
        """The id to give `follow_turn` after a restart."""
        return self._runner.message_id

    def result(self) -> Turn:
        """Follow the turn to its end, if it has not ended, and return it."""
        return run(self._runner.result())

    def text_so_far(self, event_id: str) -> str:
        """The previewed text of a message under way. Empty once the complete event has come."""
        return self._runner.text_so_far(event_id)
