"""Delivery of ended jobs to the agent: exactly once in the history that rounds commit.

An ended job is in one place at a time: ready in the mailbox, held by the round that was given it,
or delivered. A round's clean exit delivers what it holds, and an exception makes it ready again.
"""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Self, TypeVar

from ._job import Job

log = logging.getLogger("ark_tasks")
T = TypeVar("T", bound=str | Mapping[str, object])


class Mailbox:
    def __init__(self, on_delivered: Callable[[list[Job]], None]) -> None:
        self.ready: dict[str, Job] = {}
        self.round: Round | None = None
        self.steering: set[asyncio.Task[None]] = set()
        self.changed = asyncio.Event()
        self.deliver = on_delivered

    def post(self, job: Job) -> None:
        self.ready[job.id] = job
        self.changed.set()
        if self.round is not None:
            self.round._steer_in(job)

    def put_back(self, jobs: Iterable[Job]) -> None:
        self.ready = {job.id: job for job in jobs} | self.ready
        self.changed.set()


class Round:
    """One run of the agent. Get it from `BackgroundJobs.round()`, and use it in `with`.

    Save the conversation inside the block. A clean exit commits the messages that the round was
    given, and an exception puts them back for the next one.
    """

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._held: dict[str, Job] = {}
        self._read: set[str] = set()  # Through a tool, so there is nothing to requeue.
        self._in_flight: set[str] = set()
        self._steer: Callable[[str], object] | None = None
        self._committed: bool | None = None

    def __enter__(self) -> Self:
        if self._mailbox.round is not None or self._committed is not None:
            raise RuntimeError("Rounds run one at a time, and each is entered once.")
        self._mailbox.round = self
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._mailbox.round, self._committed = None, kind is None
        self._settle([name for name in self._held if name not in self._in_flight])

    def take(self) -> list[str]:
        """The messages that are ready, oldest first. Add them to the agent's input."""
        self._check_open()
        jobs, self._mailbox.ready = self._mailbox.ready, {}
        self._held |= jobs
        return [job.message for job in jobs.values()]

    def attach(self, steer: Callable[[str], object]) -> None:
        """Deliver messages during the round, through a plain or async function.

        It must raise if the agent can no longer take a message, which then waits for next round.
        """
        self._check_open()
        if not callable(steer):
            raise TypeError(f"steer must be a function, not {type(steer).__name__}.")
        self._steer = steer
        for job in list(self._mailbox.ready.values()):
            self._steer_in(job)

    def requeue(self, messages: Iterable[T]) -> list[T]:
        """Put back messages that the agent was given but never read.

        Each is text, or a chat message with the text as its `content`. Those that are not this
        round's, such as the user's own, are returned.
        """
        self._check_open()
        if isinstance(messages, str):
            raise TypeError("requeue takes a list of messages, not one str.")
        by_line = {job.message.partition("\n")[2]: job for job in self._held.values()}
        back: list[Job] = []
        others: list[T] = []
        for message in messages:
            text = message.get("content") if isinstance(message, Mapping) else message
            lines = text.split("\n") if isinstance(text, str) else []
            jobs = [by_line[line] for line in lines if line in by_line]
            if not jobs:
                others.append(message)
            back += filter(self._let_go, jobs)
        self._mailbox.put_back(back)
        return others

    def _note_read(self, job: Job) -> None:
        if self._mailbox.ready.pop(job.id, None) or job.id in self._held:
            self._held[job.id] = job
            self._read.add(job.id)

    def _steer_in(self, job: Job) -> None:
        if self._steer is None or self._mailbox.ready.pop(job.id, None) is None:
            return
        self._held[job.id] = job
        try:
            result = self._steer(job.message)
        except Exception as error:
            self._bounce(job, error)
            return
        if inspect.isawaitable(result):
            self._in_flight.add(job.id)
            task = asyncio.create_task(self._finish_steering(job, result))
            self._mailbox.steering.add(task)
            task.add_done_callback(lambda task: self._steered(job, task, result))

    async def _finish_steering(self, job: Job, steering: Awaitable[object]) -> None:
        if self._committed is not None and inspect.iscoroutine(steering):
            raise RuntimeError("The round ended first.")
        await steering

    def _steered(self, job: Job, task: "asyncio.Task[None]", steering: object) -> None:
        """A steer that outlasts its round still decides whether the message was taken."""
        if inspect.iscoroutine(steering):
            steering.close()
        self._mailbox.steering.discard(task)
        self._in_flight.discard(job.id)
        if error := (asyncio.CancelledError() if task.cancelled() else task.exception()):
            self._bounce(job, error)
        if self._committed is not None and job.id in self._held:
            self._settle([job.id])
        self._mailbox.changed.set()

    def _bounce(self, job: Job, error: BaseException) -> None:
        log.info("Job %s waits for the next round, since steer raised %r.", job.id, error)
        if self._let_go(job):
            self._mailbox.ready[job.id] = job
            self._mailbox.changed.set()

    def _let_go(self, job: Job) -> bool:
        return job.id not in self._read and self._held.pop(job.id, None) is not None

    def _settle(self, ids: list[str]) -> None:
        jobs = [self._held.pop(name) for name in ids]
        (self._mailbox.deliver if self._committed else self._mailbox.put_back)(jobs)

    def _check_open(self) -> None:
        if self._mailbox.round is not self:
            raise RuntimeError("The round is not open. Use it inside its `with` block.")
