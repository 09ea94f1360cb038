"""Reads the tasks that bear on a turn. No event names them, so they are found by listing."""

import logging
import math

from .._api.pacing import Place
from .._api.server_time import ServerTime
from .._api.session import SessionRef
from .._events.transcript import Moment
from .._io.clock import Deadline
from .._tasks.reading import UNFINISHED, get_task, walk_tasks
from ..errors import BadRequestError, NotFoundError, PermissionDeniedError
from ..models.sessions import SessionInfo
from ..models.tasks import Task
from .account import created_at
from .facts import TaskList

log = logging.getLogger("ark_tasks")

REFUSALS = (BadRequestError, NotFoundError, PermissionDeniedError)
"""What the list may answer for a session that cannot have tasks. It is not documented."""
_REFUSALS_BELIEVED = 3


def may_have_tasks(info: SessionInfo) -> bool:
    """There are none in a self-hosted environment, or with a custom tool on the main agent."""
    match info.model_dump():
        case {"environment": {"config": {"type": "self_hosted"}}}:
            return False
        case {"agent": {"tools": [*tools]}}:
            return not any(isinstance(t, dict) and t.get("type") == "custom" for t in tools)
    return True


class TaskReader:
    def __init__(self, session: SessionRef, place: Place, deadline: Deadline) -> None:
        self._session = session
        self._place = place
        self._deadline = deadline
        self._known: dict[str, Task] = {}
        self._with_result: set[str] = set()
        self.refusals = 0
        """In a row."""
        self._is_complete = self._is_withheld = False
        self._last_ending_seen = -math.inf

    def listed(self, read: Moment) -> TaskList:
        tasks = sorted(self._known.values(), key=lambda task: task.created_at)
        return TaskList(tasks, read, self._is_complete, self._last_ending_seen, self._is_withheld)

    @property
    def may_be_refused_by_chance(self) -> bool:
        return 0 < self.refusals < _REFUSALS_BELIEVED

    async def read(self, since: ServerTime, *, may_have_tasks: bool) -> None:
        """Bring up to date all tasks created from `since` on, and all that are or were open."""
        try:
            listed = await self._list(since)
        except REFUSALS as error:
            self.refusals += 1
            if self._known or self.may_be_refused_by_chance:
                raise
            self._is_withheld = may_have_tasks and not isinstance(error, BadRequestError)
            log.warning(
                "Session %s lists no tasks, so the turn has none: %s", self._session.id, error
            )
            return
        self.refusals, self._is_withheld = 0, False
        for task in listed:
            self.note(task, has_result=False)
        names = {task.task_id for task in listed}
        await self._read_each(
            [t for t in self._known.values() if not t.done and t.task_id not in names]
        )

    async def with_results(self, tasks: list[Task]) -> list[Task]:
        """The list leaves results out."""
        await self._read_each([t for t in tasks if t.done and t.task_id not in self._with_result])
        return [self._known[task.task_id] for task in tasks]

    def note(self, task: Task, *, has_result: bool) -> None:
        if task.done and not ((before := self._known.get(task.task_id)) and before.done):
            self._last_ending_seen = self._session.port.now()
        if task.task_id not in self._with_result:
            self._known[task.task_id] = task
            if has_result and task.done:
                self._with_result.add(task.task_id)

    async def _list(self, since: ServerTime) -> list[Task]:
        """Oldest first. The list is newest first, so the cost does not grow with old tasks."""
        session, deadline, place = self._session, self._deadline, self._place
        walk = walk_tasks(session, deadline, polling=True, place=place)
        listed: list[Task] = []
        while not walk.done:
            listed += (await walk.next_page()).items
            if listed and (created_at(listed[-1]) < since or listed[-1].task_id in self._known):
                break
        if not walk.done:
            walk_open = walk_tasks(session, deadline, states=UNFINISHED, polling=True, place=place)
            listed += await walk_open.rest()
        self._is_complete |= walk.done
        return listed[::-1]

    async def _read_each(self, tasks: list[Task]) -> None:
        for task in tasks:
            await self._session.requester.pacer.admit(self._deadline, self._place)
            full = await get_task(self._session, task.task_id, self._deadline, once=True)
            self.note(full, has_result=True)
