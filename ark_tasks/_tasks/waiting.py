"""Waiting for one task or for many."""

import logging
import math
from collections.abc import Callable, Iterable

from .._api.arguments import check_callback
from .._api.outage import Outage
from .._api.paging import Walk
from .._api.session import SessionRef
from .._io.clock import Deadline, Expired
from ..errors import ArkTasksError, WaitTimeoutError
from ..models.tasks import Task, TaskState
from .reading import ids_of, walk_tasks
from .shared_poll import SharedPoll, SharedPolls, Waiter

log = logging.getLogger("ark_tasks")

OnUpdate = Callable[[Task], object]
_UNKNOWN_WARNING = 60.0
_NOTHING_CANCELLED = "Nothing was cancelled; wait again or call cancel()."


class Watch:
    """One call's view of some tasks. It must be closed."""

    def __init__(
        self,
        session: SessionRef,
        polls: SharedPolls,
        deadline: Deadline,
        on_update: OnUpdate | None = None,
    ) -> None:
        check_callback("on_update", on_update)
        self._session = session
        self._polls = polls
        self._deadline = deadline
        self._on_update = on_update
        self._outage = Outage(session.requester)
        self._waiter = Waiter(session.port.wakeup())
        self._poll: SharedPoll | None = None
        self._warn_at: dict[str, float] = {}
        self.pending: dict[str, Task | None] = {}

    def add(self, ids: Iterable[str]) -> None:
        fresh = {task_id: None for task_id in ids if task_id not in self.pending}
        if fresh:
            self.pending |= fresh
            self._poll = self._polls.join(self._session, self._waiter, fresh)

    async def add_unfinished(self) -> None:
        """The whole list is read, since no filter can ask for a state that we do not know."""
        tasks = await self._read(walk_tasks(self._session, self._deadline, polling=True))
        self.add(task.task_id for task in tasks if not task.done)

    async def next(self, until: float = math.inf) -> tuple[str, Task | ArkTasksError] | None:
        """The next task to end or to become unreadable. `None` at `until`, or with none left."""
        inbox = self._waiter.inbox
        while self.pending and self._poll is not None:
            if not inbox:
                if self._session.port.now() >= until:
                    break
                await self._poll.work(self._waiter, until, self._deadline)
                continue
            task_id, news = inbox.popleft()
            if task_id is not None and task_id not in self.pending:
                continue
            task_id = task_id or next(iter(self.pending))
            if isinstance(news, Task):
                try:
                    await self._note(task_id, news)
                except BaseException:  # From `on_update`. The poll tells of an ending only once.
                    inbox.appendleft((task_id, news))
                    raise
            if news.done if isinstance(news, Task) else not self._outage.is_bearable(news):
                del self.pending[task_id]
                self._poll.drop(self._waiter, [task_id])
                return task_id, news
        return None

    def close(self) -> None:
        if self._poll is not None:
            self._poll.drop(self._waiter, list(self.pending))

    def timed_out(self, advice: str = _NOTHING_CANCELLED) -> WaitTimeoutError:
        after = f"after {self._deadline.timeout:g} s"
        ids = list(self.pending)
        task = self.pending[ids[0]] if len(ids) == 1 else None
        if task is not None:
            text = f"Task {ids[0]} was still {task.state.value!r} {after}."
        elif ids:
            shown = ", ".join(ids[:5]) + (", ..." if len(ids) > 5 else "")
            text = (
                f"{len(ids)} task{'s' * (len(ids) > 1)} had not been seen to end {after}: {shown}."
            )
        else:
            text = f"The tasks of session {self._session.id} had not been listed {after}."
        return WaitTimeoutError(f"{text} {advice}", task=task, pending=ids)

    async def _read(self, walk: Walk[Task, int]) -> list[Task]:
        """A listing's tasks. After a passing fault, only the page that failed is read again."""
        port, failures = self._session.port, 0
        tasks: list[Task] = []
        while not walk.done:
            try:
                tasks += (await walk.next_page()).items
            except ArkTasksError as error:
                if not self._outage.is_bearable(error):
                    raise
                pause = self._session.requester.pacer.pause_after(error, failures)
                failures += 1
                await port.sleep_until(port.now() + pause, self._deadline)
            else:
                self._outage.end()
                failures = 0
        return tasks

    async def _note(self, task_id: str, task: Task) -> None:
        self._outage.end()
        now = self._session.port.now()
        if task.state != TaskState.UNKNOWN:
            self._warn_at.pop(task_id, None)
        elif now >= self._warn_at.setdefault(task_id, now + _UNKNOWN_WARNING):
            self._warn_at[task_id] = math.inf
            log.warning("Task %s has been in state 'unknown' for a minute. Polling on.", task_id)
        before, self.pending[task_id] = self.pending[task_id], task
        if self._on_update is not None and (before is None or before.state != task.state):
            await self._session.port.notify(self._on_update, task)


class Completions:
    """Gives each of some tasks as it ends. `ids` of `None` means all that are unfinished.

    One task's error leaves the others to come. An error of the whole wait, such as its timeout,
    ends it, so that a loop which catches errors and goes on cannot spin.
    """

    def __init__(
        self,
        session: SessionRef,
        polls: SharedPolls,
        ids: Iterable[Task | str] | None,
        timeout: float | None,
        on_update: OnUpdate | None,
    ) -> None:
        self._ids = ids_of(ids)
        what = f"task {', '.join(self._ids[:5])}" if self._ids else "its tasks"
        deadline = session.requester.deadline(timeout, f"{what} to end in session {session.id}")
        self._watch = Watch(session, polls, deadline, on_update)
        self._started = False
        self._over = False
        self._last = ""
        self._states: dict[str, TaskState] = {}
        self._span = session.span("wait_for_tasks")

    async def next(self) -> Task | None:
        try:
            with self._span.step():
                return await self._next()
        finally:
            if self._over or (self._started and not self._watch.pending):
                self.close()

    async def _next(self) -> Task | None:
        watch = self._watch
        if self._over:
            return None
        try:
            if not self._started:
                if self._ids is None:
                    await watch.add_unfinished()
                    self._ids = list(watch.pending)
                watch.add(self._ids)
                self._started = True
            found = await watch.next()
        except Expired:
            self._over = True
            raise watch.timed_out() from None
        except ArkTasksError:
            self._over = True
            raise
        if found is None:
            return None
        if isinstance(found[1], ArkTasksError):
            raise found[1]
        self._states[found[0]] = found[1].state
        self._last = found[0]
        return found[1]

    async def all(self) -> list[Task]:
        ended: dict[str, Task] = {}
        try:
            while task := await self.next():
                ended[self._last] = task
        finally:
            self.close()
        return [ended[task_id] for task_id in self._ids or ()]

    def close(self) -> None:
        self._over = True
        self._watch.close()
        ids, states = self._ids or [], self._states
        self._span.note_tasks({task_id: states.get(task_id) for task_id in ids})
        self._span.end(is_done=self._started and not self._watch.pending)
