"""The poll that all waiters on one session share.

Nothing runs in the background. The poll holds the reads that are due, and any waiter that is
awake claims one, makes it under its own deadline, and posts the answer to everyone who wants it.
A waiter that times out or is cancelled gives its claim back, so it harms nobody.

On each tick, one list read covers all wanted tasks. A task that is not on the unfinished list is
then read singly, which also brings its result. With one wanted task, the list is skipped.
"""

import copy
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from .._api.pacing import Place
from .._api.retry import granted_delay, is_transient
from .._api.session import SessionRef
from .._io.clock import Deadline, Wakeup
from .._io.port import Port
from ..errors import ArkTasksError, ClientClosedError
from ..models.tasks import Task
from .reading import UNFINISHED, get_task, walk_tasks

AFTER_CANCEL = 3.0
"""The vendor's advice on when to read a task after a cancel."""


@dataclass(eq=False)
class Waiter:
    """One waiting call's place in the shared poll."""

    wakeup: Wakeup
    place: Place | None = None
    """For its reads at the pacer, if they are to give way to other work."""
    wanted: set[str] = field(default_factory=set)
    due: dict[str, None] = field(default_factory=dict)
    """The wanted ids that have a single read scheduled."""
    inbox: deque[tuple[str | None, Task | ArkTasksError]] = field(default_factory=deque)
    """A task and news of it. An error with no id is the list's."""


@dataclass
class _Entry:
    waiters: list[Waiter] = field(default_factory=list)
    task: Task | None = None
    due: float | None = None
    claimed: bool = False


class SharedPolls:
    """One client's polls, by session. A poll lasts only while someone waits on it."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self.open: dict[str, SharedPoll] = {}
        self.holds: dict[tuple[str, str], float] = {}
        """When a cancelled task may next be read, in order of that time."""
        port.on_reset.append(self.open.clear)

    def join(self, session: SessionRef, waiter: Waiter, ids: Iterable[str]) -> "SharedPoll":
        with self._port.lock:
            poll = self.open.get(session.id) or SharedPoll(session, self)
            poll.add(waiter, list(ids))
            return poll

    def cancel_sent(self, session_id: str, task_id: str, *, ended: bool) -> None:
        """Move the task's next read: to now if it has ended, or else to 3 s from now."""
        with self._port.lock:
            now = self._port.now()
            while self.holds and self.holds[oldest := next(iter(self.holds))] <= now:
                del self.holds[oldest]
            self.holds.pop((session_id, task_id), None)
            if not ended:
                self.holds[session_id, task_id] = now + AFTER_CANCEL
            if poll := self.open.get(session_id):
                poll.schedule(task_id, now if ended else now + AFTER_CANCEL)


class SharedPoll:
    def __init__(self, session: SessionRef, polls: SharedPolls) -> None:
        self._session = session
        self._polls = polls
        self._port = session.port
        self._pacer = session.requester.pacer
        self._entries: dict[str, _Entry] = {}
        self._waiters: set[Waiter] = set()
        self._ticks = 0
        self._tick_at = math.inf
        self._listing = False

    def add(self, waiter: Waiter, ids: list[str]) -> None:
        now = self._port.now()
        self._polls.open[self._session.id] = self
        self._waiters.add(waiter)
        if self._tick_at == math.inf:
            self._plan_tick()
        for task_id in ids:
            waiter.wanted.add(task_id)
            entry = self._entries.setdefault(task_id, _Entry())
            entry.waiters.append(waiter)
            if (hold := self._hold(task_id)) > now:
                self.schedule(task_id, hold)
            elif entry.due is not None:
                waiter.due[task_id] = None
            elif entry.task is not None:
                waiter.inbox.append((task_id, entry.task))
            elif len(ids) == 1:
                self.schedule(task_id, now)
            else:
                self._tick_at = now

    def drop(self, waiter: Waiter, ids: Iterable[str]) -> None:
        with self._port.lock:
            for task_id in waiter.wanted.intersection(ids):
                waiter.wanted.discard(task_id)
                waiter.due.pop(task_id, None)
                waiters = self._entries[task_id].waiters
                waiters.remove(waiter)
                if not waiters:
                    del self._entries[task_id]
            if not waiter.wanted:
                self._waiters.discard(waiter)
            if not self._waiters and self._polls.open.get(self._session.id) is self:
                del self._polls.open[self._session.id]

    def schedule(self, task_id: str, due: float | None) -> None:
        if entry := self._entries.get(task_id):
            entry.due = due
            for waiter in entry.waiters:
                if due is None:
                    waiter.due.pop(task_id, None)
                else:
                    waiter.due[task_id] = None
                waiter.wakeup.ring()

    async def work(self, waiter: Waiter, until: float, deadline: Deadline) -> None:
        """Make one read that is due, or wait until there may be one."""
        if (due := await self.read_if_due(waiter, deadline)) is not None:
            await self._port.wait(waiter.wakeup, min(due, until), deadline)

    async def read_if_due(self, waiter: Waiter, deadline: Deadline) -> float | None:
        """Make one read. If none is due and there is no news, return when one will be."""
        now = self._port.check(deadline)
        with self._port.lock:
            if waiter.inbox:
                return None
            task_id, entry, next_due = self._claim(waiter, now)
            if entry is None:
                if self._listing:
                    return next_due
                if now < self._tick_at:
                    return min(next_due, self._tick_at)
                self._listing = True
        if entry is not None:
            await self._read(task_id, entry, waiter.place, deadline)
        else:
            await self._tick(waiter.place, deadline)
        return None

    def _claim(self, waiter: Waiter, now: float) -> tuple[str, _Entry | None, float]:
        next_due = math.inf
        for task_id in waiter.due:
            entry = self._entries[task_id]
            if entry.due is not None and not entry.claimed:
                if entry.due <= now:
                    entry.claimed = True
                    return task_id, entry, now
                next_due = min(next_due, entry.due)
        return "", None, next_due

    async def _read(
        self, task_id: str, entry: _Entry, place: Place | None, deadline: Deadline
    ) -> None:
        news: Task | ArkTasksError | None = None
        try:
            await self._pacer.admit(deadline, place)
            if self._hold(task_id) <= self._port.now():  # A cancel may have come meanwhile.
                news = await get_task(self._session, task_id, deadline, once=True)
        except ClientClosedError:
            raise
        except ArkTasksError as error:
            news = error
        finally:
            with self._port.lock:
                entry.claimed = False
                due = entry.due
                if news is not None:
                    self._post(task_id, entry, news)
                    due = hold if (hold := self._hold(task_id)) > self._port.now() else None
                    if len(self._entries) == 1:
                        self._plan_tick(news)
                    elif isinstance(news, ArkTasksError) and (delay := granted_delay(news)):
                        due = self._port.now() + delay
                self.schedule(task_id, due)

    async def _tick(self, place: Place | None, deadline: Deadline) -> None:
        try:
            with self._port.lock:
                ids = [name for name, entry in self._entries.items() if entry.due is None]
            listed: dict[str, Task] = {}
            fault = None
            if len(ids) > 1:
                walk = walk_tasks(
                    self._session, deadline, states=UNFINISHED, polling=True, place=place
                )
                try:
                    listed = {task.task_id: task for task in await walk.rest() if not task.done}
                except ClientClosedError:
                    raise
                except ArkTasksError as error:
                    # After a lasting fault, single reads tell each waiter how it is affected.
                    fault = error if is_transient(error) else None
            with self._port.lock:
                self._ticks += 1
                self._plan_tick(fault)
                if fault is None:
                    self._apply(ids, listed)
                else:
                    for waiter in self._waiters:
                        waiter.inbox.append((None, copy.copy(fault)))
        finally:
            with self._port.lock:
                self._listing = False
                for waiter in list(self._waiters):
                    waiter.wakeup.ring()

    def _apply(self, ids: list[str], listed: dict[str, Task]) -> None:
        for task_id in ids:
            entry = self._entries.get(task_id)
            if entry is not None and entry.due is None:
                if task_id in listed:
                    self._post(task_id, entry, listed[task_id])
                else:
                    self.schedule(task_id, self._port.now())

    def _post(self, task_id: str, entry: _Entry, news: Task | ArkTasksError) -> None:
        if isinstance(news, Task):
            entry.task = news
        for waiter in entry.waiters:
            # A waiter whose caller is busy elsewhere needs to hear of changes only.
            if len(waiter.inbox) < 8 * len(waiter.wanted) or (isinstance(news, Task) and news.done):
                waiter.inbox.append((task_id, news if isinstance(news, Task) else copy.copy(news)))
        if isinstance(news, Task) and news.done:
            for waiter in list(entry.waiters):
                waiter.wakeup.ring()
                self.drop(waiter, [task_id])

    def _plan_tick(self, after: Task | ArkTasksError | None = None) -> None:
        asked = granted_delay(after) if isinstance(after, ArkTasksError) else 0
        self._tick_at = self._port.now() + max(self._pacer.interval(self._ticks), asked)

    def _hold(self, task_id: str) -> float:
        return self._polls.holds.get((self._session.id, task_id), -math.inf)
