"""Cancelling, and finding out what really happened."""

import logging
import math
from dataclasses import replace

from .._api.requester import parse
from .._api.retry import is_unclear
from .._api.session import SessionRef
from .._io.clock import NEVER, Deadline, Expired
from ..errors import ArkTasksError, ClientClosedError, WaitTimeoutError
from ..models.base import Model
from ..models.tasks import FINAL_STATES, CancelOutcome, CancelResult, Task, TaskState
from .reading import get_task, task_path, walk_tasks
from .shared_poll import SharedPolls
from .waiting import Watch

log = logging.getLogger("ark_tasks")

_UNCONFIRMED = CancelOutcome.UNCONFIRMED
_PASSES = 3
_BETWEEN_PASSES = 10.0
"""How long a slow cancel may keep `cancel_all` from looking for newcomers."""
_NONE_TOOK = "No cancel was seen to take effect, so expect the task to run on. Cancel it again."


class _CancelReply(Model):
    state: TaskState
    message: str | None = None


def _outcome(state: TaskState, message: str | None = None) -> CancelOutcome:
    if state == TaskState.CANCELLED:
        return CancelOutcome.CANCELLED
    if state in FINAL_STATES:
        return CancelOutcome.ALREADY_FINISHED
    if state in (TaskState.QUEUED, TaskState.RUNNING):
        return CancelOutcome.REFUSED if message else CancelOutcome.ACCEPTED
    return CancelOutcome.UNCONFIRMED


def _settled(result: CancelResult, task: Task) -> CancelResult:
    refused = result.outcome is CancelOutcome.REFUSED
    outcome = result.outcome if refused else _outcome(task.state)
    return replace(result, state=task.state, outcome=outcome, task=task)


async def cancel(
    session: SessionRef, polls: SharedPolls, task_id: str, deadline: Deadline = NEVER
) -> CancelResult:
    path = f"{task_path(session, task_id)}/cancel"
    reply = await session.requester.call("POST", path, deadline, body=b"{}")
    answer = parse(_CancelReply.model_validate_json, reply, f"POST {path}")
    outcome = _outcome(answer.state, answer.message)
    if outcome is not CancelOutcome.REFUSED:
        polls.cancel_sent(session.id, task_id, ended=answer.state in FINAL_STATES)
    return CancelResult(task_id, answer.state, outcome, answer.message or None)


async def _recover(
    session: SessionRef, polls: SharedPolls, task_id: str, deadline: Deadline, error: ArkTasksError
) -> CancelResult:
    """After a cancel that may not have arrived: read the task, and ask again if need be."""
    requester = session.requester
    for tries in range(requester.retry.attempts):
        if not is_unclear(error):
            break
        await session.port.sleep_until(
            session.port.now() + requester.pacer.interval(tries), deadline
        )
        task = await get_task(session, task_id, deadline)
        if task.done:
            return CancelResult(task_id, task.state, _outcome(task.state), task=task)
        try:
            return await cancel(session, polls, task_id, deadline)
        except ArkTasksError as again:
            error = again
    raise error


async def cancel_and_wait(
    session: SessionRef, polls: SharedPolls, task_id: str, timeout: float | None
) -> CancelResult:
    deadline = session.requester.deadline(timeout, f"task {task_id} to end after its cancel")
    with session.span("cancel_tasks") as span:
        span.note_tasks({task_id: None})
        result = await _cancel_and_wait(session, polls, task_id, deadline)
        span.note_cancels([result])
        return result


async def _cancel_and_wait(
    session: SessionRef, polls: SharedPolls, task_id: str, deadline: Deadline
) -> CancelResult:
    watch = Watch(session, polls, deadline)
    result = None
    try:
        try:
            result = await cancel(session, polls, task_id, deadline)
        except ArkTasksError as error:
            result = await _recover(session, polls, task_id, deadline, error)
        if result.task is not None:
            return result
        watch.add([task_id])
        found = await watch.next()
    except Expired:
        watch.pending.setdefault(task_id)
        raise watch.timed_out(_what_came_of(result)) from None
    finally:
        watch.close()
    assert found is not None
    if isinstance(found[1], ArkTasksError):
        raise found[1]
    return _settled(result, found[1])


def _what_came_of(result: CancelResult | None) -> str:
    if result is None:
        return _NONE_TOOK
    if result.outcome is CancelOutcome.REFUSED:
        return f"The service refused the cancel ({result.message!r}), so the task runs to its end."
    if result.state in FINAL_STATES:
        return f"The cancel's reply gave it as {result.state.value!r}; get_task() has its result."
    return "A cancel was asked for but not confirmed; wait again to learn the ending."


class CancelAll:
    def __init__(self, session: SessionRef, polls: SharedPolls, timeout: float | None) -> None:
        self._session = session
        self._polls = polls
        self._deadline = session.requester.deadline(timeout, f"the tasks of {session.id} to stop")
        self._watch = Watch(session, polls, self._deadline)
        self._results: dict[str, CancelResult] = {}
        self._listed: set[str] = set()

    async def run(self, ids: list[str] | None) -> list[CancelResult]:
        with self._session.span("cancel_tasks") as span:
            span.note_cancels(results := await self._run(ids))
            return results

    async def _run(self, ids: list[str] | None) -> list[CancelResult]:
        try:
            if ids is None:
                await self._cancel_unfinished()
            else:
                await self._ask(dict.fromkeys(ids, TaskState.UNKNOWN))
                await self._wait(math.inf)
        except Expired:
            if not self._results:  # An empty list would claim that nothing is running.
                raise self._watch.timed_out() from None
        finally:
            self._watch.close()
        for task_id, last in self._watch.pending.items():
            result = self._results[task_id]
            if result.state not in FINAL_STATES:
                state = last.state if last else result.state
                self._update(task_id, replace(result, state=state, outcome=_UNCONFIRMED))
        return list(self._results.values())

    async def _cancel_unfinished(self) -> None:
        tasks = await self._list_new()
        passes = 0
        while True:
            new = {t.task_id: t.state for t in tasks if not (t.done or t.task_id in self._results)}
            if not (new or self._watch.pending):
                return None
            passes += bool(new)
            await self._ask(new)
            if passes == _PASSES:
                return await self._wait(math.inf)
            await self._wait(self._session.port.now() + _BETWEEN_PASSES)
            tasks = await self._look_again()

    async def _list_new(self) -> list[Task]:
        """The tasks from the newest back to a page that an earlier listing reached.

        They are unfiltered, since no filter can ask for a state that we do not know.
        """
        walk = walk_tasks(self._session, self._deadline)
        tasks: dict[str, Task] = {}
        while not walk.done and tasks.keys().isdisjoint(self._listed):
            tasks |= {task.task_id: task for task in (await walk.next_page()).items}
        self._listed.update(tasks)
        return list(tasks.values())

    async def _look_again(self) -> list[Task]:
        try:
            return await self._list_new()
        except ClientClosedError:
            raise
        except ArkTasksError as error:
            log.warning("cancel_all could not look for newer tasks: %s", error)
            return []

    async def _ask(self, states: dict[str, TaskState]) -> None:
        """Every task is asked once before any is asked twice."""
        session, polls, deadline = self._session, self._polls, self._deadline
        for task_id, state in states.items():  # These stand if the deadline comes before a reply.
            late = WaitTimeoutError(f"The time was up. {_NONE_TOOK}", pending=[task_id])
            self._results[task_id] = CancelResult(task_id, state, _UNCONFIRMED, error=late)
        failed: dict[str, ArkTasksError] = {}
        for task_id in states:
            try:
                self._asked(await cancel(session, polls, task_id, deadline))
            except ArkTasksError as error:
                if is_unclear(error):
                    failed[task_id] = error
                else:
                    self._update(task_id, error)
        for task_id, first in failed.items():
            try:
                self._asked(await _recover(session, polls, task_id, deadline, first))
            except ArkTasksError as error:
                self._update(task_id, error)

    def _asked(self, result: CancelResult) -> None:
        self._update(result.task_id, result)
        if result.task is None and result.outcome is not CancelOutcome.REFUSED:
            self._watch.add([result.task_id])

    async def _wait(self, until: float) -> None:
        while found := await self._watch.next(until):
            task_id, news = found
            result = self._results[task_id]
            if isinstance(news, Task):
                self._update(task_id, _settled(result, news))
            elif result.state not in FINAL_STATES:
                self._update(task_id, news)

    def _update(self, task_id: str, news: CancelResult | ArkTasksError) -> None:
        if isinstance(news, ClientClosedError):
            raise news
        if isinstance(news, ArkTasksError):
            news = replace(self._results[task_id], outcome=CancelOutcome.ERROR, error=news)
        self._results[task_id] = news
