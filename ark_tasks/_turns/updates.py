"""Keeps a streamed turn's tasks up to date, through the poll that the session's waiters share."""

import math

from .._api.retry import is_transient
from .._api.session import SessionRef
from .._io.clock import Deadline
from .._tasks.shared_poll import SharedPoll, SharedPolls, Waiter
from ..models.tasks import Task
from .account import Account
from .reader import FactReader


class TaskUpdates:
    def __init__(
        self, session: SessionRef, polls: SharedPolls, reader: FactReader, deadline: Deadline
    ) -> None:
        self._session = session
        self._polls = polls
        self._reader = reader
        self._deadline = deadline
        self._waiter = Waiter(reader.follower.wakeup, reader.place)
        self._poll: SharedPoll | None = None
        self._joined: set[str] = set()
        self._listed: object = None

    async def read(self) -> tuple[list[Task], float]:
        """Poll at most once. Returns the turn's tasks if there is news, and when to ask again."""
        facts, due = self._reader.facts, math.inf
        if self._poll is not None and self._waiter.wanted:
            next_poll = await self._poll.read_if_due(self._waiter, self._deadline)
            due = -math.inf if next_poll is None else next_poll
        self._take_news()
        if facts.window.start is None or (facts.tasks, facts.passed) == self._listed:
            return [], due
        tasks = await self._reader.tasks.with_results(
            Account.so_far(facts, facts.window.start).tasks
        )
        self._listed = facts.tasks, facts.passed
        if new := [t.task_id for t in tasks if not t.done and t.task_id not in self._joined]:
            self._joined.update(new)
            self._poll, due = self._polls.join(self._session, self._waiter, new), -math.inf
        self._leave([task.task_id for task in tasks if task.done])
        return tasks, due

    def close(self) -> None:
        self._leave(list(self._waiter.wanted))

    def _take_news(self) -> None:
        """A fault here is not the turn's: the rule makes its own reads, and reports theirs."""
        reader, inbox = self._reader, self._waiter.inbox
        while inbox:
            task_id, news = inbox.popleft()
            if isinstance(news, Task):
                reader.tasks.note(news, has_result=True)
                reader.facts.tasks = reader.tasks.listed(reader.facts.tasks.read)
            elif task_id is not None and not is_transient(news):
                self._leave([task_id])

    def _leave(self, task_ids: list[str]) -> None:
        if self._poll is not None:
            self._poll.drop(self._waiter, task_ids)
