"""What a `TurnStream` hands over: the turn's own events and previews, and news of its tasks."""

from collections import deque

from .._events.drafts import PREVIEW_TYPES, Drafts
from .._events.stamps import key_of
from ..models.events import Event
from ..models.tasks import Task, TaskState
from ..models.turns import TaskUpdate
from .window import Window


class Narration:
    """Events wait here until it is known that they fall inside the turn. Pure."""

    def __init__(self, drafts: Drafts, after: str | None) -> None:
        self._drafts = drafts
        self.after = after
        """The caller already has the events up to the one with this id."""
        self._waiting: list[tuple[Event, str]] = []  # Each with the last complete event's key.
        self._keys: dict[str, None] = {}
        self._ready: deque[Event | TaskUpdate] = deque()
        self._reported: dict[str, TaskState] = {}

    def add(self, news: list[Event]) -> None:
        for event in news:
            if event.type not in PREVIEW_TYPES:
                self._keys[key_of(event)] = None
            elif getattr(event, "event_id", "") in self._keys:
                continue  # History brought the complete event first.
            self._waiting.append((event, next(reversed(self._keys), "")))

    def release(self, window: Window, stop: int | None) -> None:
        """`stop` is the index after the last event known to be the turn's, or `None` for all."""
        if window.start is None or (self.after and self.after not in window.places):
            return
        first = max(window.start.lead, window.places[self.after] + 1 if self.after else 0)
        waiting, self._waiting = self._waiting, []
        for event, key in waiting:
            # A preview stands between the last complete event and the next.
            place = window.places.get(key, -1) + (0.5 if event.type in PREVIEW_TYPES else 0)
            if stop is not None and place > stop - 1:
                self._waiting.append((event, key))
            elif place >= first - 0.5:
                self._ready.append(event)

    def report(self, tasks: list[Task]) -> bool:
        """Returns whether any has changed."""
        changed = [task for task in tasks if task.state != self._reported.get(task.task_id)]
        for task in changed:
            self._ready.append(TaskUpdate(task, self._reported.get(task.task_id)))
            self._reported[task.task_id] = task.state
        return bool(changed)

    def finish(self, window: Window, stop: int, tasks: list[Task]) -> None:
        self.after = self.after if self.after in window.places else None
        self.release(window, stop)
        self.report(tasks)

    def poll(self) -> Event | TaskUpdate | None:
        while self._ready:
            item = self._ready.popleft()
            if isinstance(item, TaskUpdate):
                return item
            if item.type not in PREVIEW_TYPES:
                self._drafts.open.pop(item.id, None)
                return item
            if (preview := self._drafts.take(item)) is not None:
                return preview
        return None
