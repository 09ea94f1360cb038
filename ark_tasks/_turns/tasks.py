"""The tasks that appeared during a turn. No event names them, so they are found by listing."""

import logging
import math

from .._api.session import SessionRef
from .._io.clock import Deadline
from .._tasks.reading import get_task, walk_tasks
from ..errors import BadRequestError, NotFoundError, PermissionDeniedError
from ..models.tasks import Task, TaskState
from ..models.turns import TaskUpdate

log = logging.getLogger("ark_tasks")

# What the task endpoints say for a session without tasks, or an ended one, is not documented.
_REFUSALS = (BadRequestError, NotFoundError, PermissionDeniedError)


class TurnTasks:
    def __init__(self, session: SessionRef, deadline: Deadline) -> None:
        self._session = session
        self._deadline = deadline
        self._before: set[str] = set()
        self._before_is_all = True
        self._tasks: dict[str, Task] = {}
        self._full: set[str] = set()
        self._reported: dict[str, TaskState] = {}
        self._ever_listed = False
        self._unavailable = False
        self.others_open = False
        """A task of another turn is unfinished, which keeps the session `running`."""

    async def note_existing(self) -> None:
        """Before sending. The list is newest first, so its first page marks where ours begin."""
        walk = walk_tasks(self._session, self._deadline)
        try:
            self._before = {task.task_id for task in (await walk.next_page()).items}
            self._before_is_all = walk.done
            self._ever_listed = True
        except _REFUSALS as error:
            self._note_unavailable(error)

    async def look(self, since: float) -> None:
        """List the tasks made at or after `since`, by the server's clock."""
        walk = walk_tasks(self._session, self._deadline, polling=True)
        found: list[Task] = []
        past = others_open = False
        try:
            while not (walk.done or past or self._unavailable):
                for task in (await walk.next_page()).items:
                    old = task.task_id in self._before or task.created_at.timestamp() < since
                    if old or (past and not self._before_is_all):
                        past, others_open = True, others_open or not task.done
                    else:
                        found.append(task)
        except _REFUSALS as error:
            if self._ever_listed:
                raise
            self._note_unavailable(error)
        self._ever_listed, self.others_open = True, others_open
        self._tasks |= {t.task_id: t for t in reversed(found) if t.task_id not in self._full}

    def made_by(self, until: float = math.inf) -> list[Task]:
        tasks = [task for task in self._tasks.values() if task.created_at.timestamp() <= until]
        return sorted(tasks, key=lambda task: task.created_at)

    async def complete(self, until: float = math.inf) -> None:
        """Read the results of the tasks that have ended, which the list leaves out."""
        for task in self.made_by(until):
            if task.done and task.task_id not in self._full:
                await self._session.requester.pacer.admit(self._deadline)
                full = await get_task(self._session, task.task_id, self._deadline, once=True)
                self._tasks[task.task_id] = full
                if full.done:
                    self._full.add(task.task_id)

    def updates(self, until: float = math.inf) -> list[TaskUpdate]:
        news = [
            TaskUpdate(task, self._reported.get(task.task_id))
            for task in self.made_by(until)
            if task.state != self._reported.get(task.task_id)
        ]
        self._reported |= {update.task.task_id: update.task.state for update in news}
        return news

    def _note_unavailable(self, error: Exception) -> None:
        self._unavailable = True
        log.warning("Session %s lists no tasks, so the turn has none: %s", self._session.id, error)
