"""The task list and the single-task read."""

from collections.abc import Iterable
from operator import attrgetter

from .._api.arguments import check_id, check_names, segment
from .._api.pacing import Place
from .._api.paging import Walk, read_envelope
from .._api.session import SessionRef
from .._io.clock import NEVER, Deadline
from ..models.base import Model, Page
from ..models.policies import check_count
from ..models.tasks import FINAL_STATES, Task, TaskState

MAX_PAGE = 50
UNFINISHED = [state.value for state in TaskState if state not in FINAL_STATES]


class _TaskList(Model):
    items: list[Task] | None = None
    next_cursor: int | None = None


def id_of(task: Task | str) -> str:
    return check_id("task", task.task_id if isinstance(task, Task) else task)


def ids_of(tasks: Iterable[Task | str] | None) -> list[str] | None:
    if isinstance(tasks, str | Task):  # Both can be iterated, but not to any purpose.
        tasks = [tasks]
    return None if tasks is None else [id_of(task) for task in tasks]


def check_states(given: str | Iterable[str] | None) -> list[str] | None:
    states = check_names("state", given)
    for name in states or ():
        if name not in list(TaskState):
            raise ValueError(f"{name!r} is not a task state. Use {', '.join(TaskState)}.")
    return states


def task_path(session: SessionRef, task_id: str) -> str:
    return f"{session.path}/tasks/{segment(task_id)}"


async def get_task(
    session: SessionRef, task_id: str, deadline: Deadline = NEVER, *, once: bool = False
) -> Task:
    return await session.requester.get(Task, task_path(session, task_id), deadline, once=once)


def walk_tasks(
    session: SessionRef,
    deadline: Deadline = NEVER,
    *,
    states: list[str] | None = None,
    thread_id: str | None = None,
    page_size: int = MAX_PAGE,
    cursor: int | None = None,
    polling: bool = False,
    place: Place | None = None,
) -> Walk[Task, int]:
    """With `polling`, each page waits for the pacer, in `place` if given, and gets one attempt."""
    if cursor is not None and (isinstance(cursor, bool) or not isinstance(cursor, int)):
        raise TypeError(f"cursor must be a page's next_cursor, not {type(cursor).__name__}.")
    path = f"{session.path}/tasks"
    params = {
        "state": ",".join(states) if states else None,
        "session_thread_id": None if thread_id is None else check_id("thread", thread_id),
        "limit": min(check_count("page_size", page_size), MAX_PAGE),
    }

    async def fetch(cursor: int | None) -> Page[Task, int]:
        if polling:
            await session.requester.pacer.admit(deadline, place)
        query = {**params, "cursor": cursor}
        page = await read_envelope(
            session.requester, _TaskList, "items", path, query, deadline, once=polling
        )
        return Page(page.items or [], page.next_cursor or None)  # Cursor 0 is the first page.

    return Walk(fetch, identify=attrgetter("task_id"), cursor=cursor or None)
