"""Starts jobs, and keeps each until its outcome has been delivered."""

import asyncio
import builtins
import contextlib
import inspect
import logging
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import replace
from typing import Any, Self, TypeVar, cast, overload

from .. import (
    ArkTasksError,
    AsyncArkTasks,
    ClientClosedError,
    ConfigurationError,
    InvalidResponseError,
    JobCancelledError,
    JobLimitError,
    JobNotFoundError,
    JobStoreError,
    RateLimitError,
    ServerError,
    Task,
    TransportError,
    WaitTimeoutError,
)
from ._job import Job, JobStatus, Pending, Record
from ._messages import ended, ended_badly
from ._rounds import Mailbox, Round
from ._store import Store
from ._tools import JobTool, tools_for

log = logging.getLogger("ark_tasks")
T = TypeVar("T")

_RECENT = 100
"""Delivered jobs that `get` and `list` still know."""
_TO_STOP = 5.0
"""How long cancelled work is waited for."""
_WATCH_RETRY = 5.0
_ONLY_THE_WATCH = "The watch failed, which says nothing of how the task went."


class BackgroundJobs:
    """The background jobs of one conversation. Use it in `async with`, on one event loop.

    Args:
        client: Needed for `watch`.
        store: A file in which jobs outlive the process.
        max_jobs: How many may be running at once.
        max_message_chars: A longer message is cut, and says so.

    Raises:
        JobStoreError: On entering, if the store is damaged or in use. It is left as it is.
    """

    def __init__(
        self,
        *,
        client: AsyncArkTasks | None = None,
        store: str | os.PathLike[str] | None = None,
        max_jobs: int = 32,
        max_message_chars: int = 20_000,
    ) -> None:
        if client is not None and not isinstance(client, AsyncArkTasks):
            raise TypeError(f"client must be an AsyncArkTasks, not {type(client).__name__}.")
        if max_jobs < 1 or max_message_chars < 200:
            raise ValueError("max_jobs must be at least 1, and max_message_chars at least 200.")
        self._client = client
        self._path = store
        self._store: Store | None = None
        self._max_jobs = max_jobs
        self._limit = max_message_chars
        self._records: dict[str, Record] = {}
        self._running: set[Record] = set()
        self._recent: OrderedDict[str, Record] = OrderedDict()
        self._watches: dict[tuple[str | None, str | None], Record] = {}
        self._mailbox = Mailbox(self._delivered)
        self._closed = False
        self.undelivered: builtins.list[Job] = []
        """What `close` handed back, for code that closes by leaving `async with`."""

    async def __aenter__(self) -> Self:
        self._open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if not self._closed and await self.close() and self._path is None:
            log.warning("%d jobs were not delivered. See .undelivered.", len(self.undelivered))

    @overload
    async def submit(self, work: Awaitable[T], *, wait_seconds: None, name: str = ...) -> T: ...
    @overload
    async def submit(
        self, work: Awaitable[T], *, wait_seconds: float | None = ..., name: str = ...
    ) -> T | Pending: ...
    async def submit(
        self, work: Awaitable[T], *, wait_seconds: float | None = 0, name: str = ""
    ) -> T | Pending:
        """Start `work`. Return its value if it ends within `wait_seconds`, or else `Pending`.

        `None` waits to the end, and 0 never waits. An error within the wait is raised here.
        Neither the end of the wait nor cancelling the caller stops the work.

        Raises:
            JobLimitError: `max_jobs` are running. A coroutine that is refused is closed unrun.
            JobStoreError: The store cannot be written, so the work is refused likewise.
        """
        try:
            _check_wait("wait_seconds", wait_seconds)
            if not inspect.isawaitable(work):
                raise TypeError(f"work must be an awaitable, not {type(work).__name__}.")
            self._admit(job := _new_job(name or getattr(work, "__name__", "job")))
            record = self._start(Record(job), asyncio.ensure_future(work))
        except BaseException:
            if isinstance(work, Coroutine):
                work.close()
            raise
        return cast("T | Pending", await self._answer(record, wait_seconds))

    @overload
    async def watch(
        self, session_id: str, task_id: str, *, wait_seconds: None, name: str = ...
    ) -> Task: ...
    @overload
    async def watch(
        self, session_id: str, task_id: str, *, wait_seconds: float | None = ..., name: str = ...
    ) -> Task | Pending: ...
    async def watch(
        self, session_id: str, task_id: str, *, wait_seconds: float | None = 0, name: str = ""
    ) -> Task | Pending:
        """As `submit`, for an Ark task. Watching one task twice gives one job.

        If that job failed to read the task, watching again starts a new one.
        """
        _check_wait("wait_seconds", wait_seconds)
        self._open()
        session = self._need_client().session(session_id)
        session.as_completed([task_id])  # Checks the id, and makes no request.
        record = self._watches.get((session.id, task_id := task_id.strip()))
        if record is None:
            job = replace(_new_job(name or task_id), session_id=session.id, task_id=task_id)
            self._admit(job)
            record = self._start_watch(Record(job))
        return cast("Task | Pending", await self._answer(record, wait_seconds))

    def round(self) -> Round:
        """The next run of the agent, as a context manager."""
        self._open()
        return Round(self._mailbox)

    async def wait(self, timeout: float | None = None) -> bool:
        """True as soon as a message is ready. False when nothing is left. It cancels no job.

        Raises:
            WaitTimeoutError: `timeout` seconds passed. Its `pending` has the running jobs' ids.
        """
        _check_wait("timeout", timeout)
        mailbox = self._mailbox
        self._load()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (self._closed or mailbox.ready) and self._expects_more():
                    mailbox.changed.clear()
                    await mailbox.changed.wait()
                return bool(mailbox.ready) and not self._closed
        raise WaitTimeoutError(
            f"No job had ended after {timeout:g} s. They are still running.",
            pending=[job.id for job in self.list() if job.status == "pending"],
        )

    async def run_until_done(
        self,
        play: Callable[[builtins.list[str], Round], Awaitable[T]],
        prompt: str | Iterable[str] = (),
    ) -> T:
        """Call `play(messages, round)` for each round until no job is left. Return its last value.

        The first round's messages begin with `prompt`. If `play` raises, so does this, and that
        round's job messages are put back.
        """
        first = [prompt] if isinstance(prompt, str) else [*prompt]
        while True:
            with self.round() as current:
                result = await play(first + current.take(), current)
            first = []
            if not await self.wait():
                return result

    def list(self) -> builtins.list[Job]:
        """The last 100 delivered jobs, and then all that are running or still to be delivered."""
        self._load()
        return [record.job for record in (*self._recent.values(), *self._records.values())]

    def get(self, job_id: str) -> Job:
        """One job. Reading it here does not count as delivering it.

        Raises:
            JobNotFoundError: There is no such job, or it was delivered long ago.
        """
        return self._find(job_id).job

    async def cancel(self, job_id: str) -> Job:
        """Cancel local work, or ask Ark to cancel a watched task, which it may refuse.

        The job is returned as it then stands. Its real ending is delivered like any other.
        """
        record = self._find(job_id)
        job, work = record.job, record.work
        if job.status == "pending" and work is not None:
            if job.session_id and job.task_id:
                asked = await self._need_client().session(job.session_id).cancel(job.task_id)
                stopping = asked.outcome in ("cancelled", "already_finished")
            else:
                stopping = work.cancel() or work.done()
            if stopping and work is not asyncio.current_task():
                await asyncio.wait([work], timeout=_TO_STOP)
        return record.job

    def tools(self) -> builtins.list[JobTool]:
        """`list_jobs`, `get_job` and `cancel_job`, for the model.

        A result that the model reads through one is not delivered again once that round commits.
        """
        return tools_for(self, self._note_read)

    async def close(self, *, cancel_tasks: bool = False) -> builtins.list[Job]:
        """Cancel local work, and return the jobs that were not delivered.

        Ark tasks run on unless `cancel_tasks` is set. Their watches come back as `pending`, and
        resume when the store is next opened.
        """
        if self._closed:
            return self.undelivered
        self._closed = True
        try:
            if cancel_tasks:
                await asyncio.gather(*(self._cancel_quietly(r) for r in self._watches.values()))
        finally:
            stopping = [*self._mailbox.steering, *(r.work for r in self._running if r.work)]
            for work in stopping:
                work.cancel()
            try:
                if stopping and (await asyncio.wait(stopping, timeout=_TO_STOP))[1]:
                    log.warning("Some background work ignored its cancellation and runs on.")
            finally:
                self.undelivered = [record.job for record in self._records.values() if record.owed]
                self._mailbox.changed.set()
                store, self._store = self._store, None
                if store is not None:
                    store.close()
        return self.undelivered

    def _open(self) -> None:
        if self._closed:
            raise ClientClosedError("These BackgroundJobs are closed. Make new ones.")
        self._load()

    def _load(self) -> None:
        """Open the store on first use, and take up its jobs."""
        if self._closed or self._path is None or self._store is not None:
            return
        store = Store(self._path)
        if self._client is None and any(j.task_id and not j.message for j in store.jobs):
            store.close()
            raise ConfigurationError(f"{self._path} has Ark tasks to watch. Pass client=.")
        self._store = store
        while store.jobs:
            record = Record(store.jobs.pop(0), owed=True)
            if record.job.task_id and not record.job.message:
                self._start_watch(record)
                continue
            if not record.job.message:
                why = "The process stopped while this ran. It may or may not have taken effect."
                record.job = ended_badly(record.job, "lost", self._limit, "JobLost", why)
            self._keep(record)
            self._pass_on(record)

    def _admit(self, job: Job) -> None:
        """All that can refuse a job comes before its start, since work cannot be taken back."""
        self._open()
        if len(self._running) >= self._max_jobs:
            raise JobLimitError(
                f"{self._max_jobs} background jobs are running, which is the limit. This one was "
                "not started. Wait for one to end, or cancel one."
            )
        try:
            if self._store is not None:
                self._store.save(job)
        except JobStoreError as error:
            raise JobStoreError(f"{error} The job was not started.") from None

    def _need_client(self) -> AsyncArkTasks:
        if self._client is None:
            raise ConfigurationError("Watching an Ark task needs BackgroundJobs(client=...).")
        return self._client

    def _find(self, job_id: str) -> Record:
        self._load()
        name = str(job_id).strip().lower()
        if (record := self._records.get(name) or self._recent.get(name)) is None:
            raise JobNotFoundError(f"There is no job {name[:80]!r}, or it was delivered long ago.")
        return record

    def _expects_more(self) -> bool:
        return bool(self._mailbox.steering) or any(not r.posted for r in self._records.values())

    def _keep(self, record: Record) -> None:
        self._records[record.job.id] = record
        if record.job.task_id and record.job.error is None:
            self._watches[record.job.session_id, record.job.task_id] = record

    def _start(self, record: Record, work: "asyncio.Future[Any]") -> Record:
        record.work = work
        self._keep(record)
        self._running.add(record)
        work.add_done_callback(lambda work: self._ended(record, work))
        return record

    def _start_watch(self, record: Record) -> Record:
        session = self._need_client().session(record.job.session_id or "")

        async def follow() -> Task:
            while True:
                try:
                    return await session.wait_for(record.job.task_id or "")
                except (TransportError, ServerError, RateLimitError, InvalidResponseError) as error:
                    if not record.owed:
                        raise
                    log.warning("Job %s is still watching: %s", record.job.id, error)
                await asyncio.sleep(_WATCH_RETRY)  # An outage is no ending of the task.

        return self._start(record, asyncio.create_task(follow()))

    async def _answer(self, record: Record, seconds: float | None) -> object:
        """The outcome inline, or else `Pending` and a promise to deliver it."""
        work, inline = record.work, record.job.id in self._recent
        record.callers += 1
        try:
            if seconds != 0 and record.job.status == "pending" and work is not None:
                await asyncio.wait([work], timeout=seconds)
            inline |= seconds != 0 and record.job.status != "pending"
            if inline and not record.owed:
                self._forget(record)
                self._write(lambda store: store.remove([record.job.id]))
            elif inline and record.work is None:  # Only its message outlived the restart.
                session = self._need_client().session(record.job.session_id or "")
                record.job = replace(
                    record.job, result=await session.get_task(record.job.task_id or "")
                )
        finally:
            record.callers -= 1
            if not (inline or record.owed):
                record.owed = True
                self._keep(record)
                if record.job.message:  # It ended just as this caller gave up.
                    self._write(lambda store: store.save(record.job))
            self._pass_on(record, read=inline)
        if self._closed and not inline:
            raise ClientClosedError("These BackgroundJobs were closed during the wait.")
        if not inline:
            return Pending(status="pending", job_id=record.job.id)
        # A CancelledError would look like the caller's own.
        if work is not None and work.cancelled():
            raise JobCancelledError(f"Job {record.job.id} ({record.job.name}) was cancelled.")
        return record.job.result if work is None else work.result()

    def _ended(self, record: Record, work: "asyncio.Future[Any]") -> None:
        self._running.discard(record)
        job, limit = record.job, self._limit
        error = None if work.cancelled() else work.exception()
        if work.cancelled() and job.task_id and self._closed:
            return  # Only the watch has stopped.
        if work.cancelled():
            record.job = ended_badly(job, "cancelled", limit, "CancelledError", "It was cancelled.")
        elif error is not None:
            why = f"{_ONLY_THE_WATCH} {error}" if job.task_id else error
            record.job = ended_badly(job, "failed", limit, type(error).__name__, why)
        else:
            status = work.result().state.value if job.task_id else "succeeded"
            record.job = ended(job, cast(JobStatus, status), limit, result=work.result())
        if record.job.error is not None:
            self._unwatch(record)
        self._pass_on(record)
        # A watch whose client was closed says nothing of its task, so the store keeps it pending.
        unsaid = job.task_id and isinstance(error, ClientClosedError)
        if record.owed and job.id in self._records and not unsaid:
            self._write(lambda store: store.save(record.job))

    def _pass_on(self, record: Record, *, read: bool = False) -> None:
        """Post an ended job, unless a caller is about to return it inline."""
        job, mailbox = record.job, self._mailbox
        if record.owed and job.message and not (record.callers or record.posted):
            record.posted = True
            if read or self._closed:
                mailbox.ready[job.id] = job
            else:
                mailbox.post(job)
        if read:
            self._note_read(job)
        mailbox.changed.set()

    def _note_read(self, job: Job) -> None:
        if self._mailbox.round is not None:
            self._mailbox.round._note_read(job)

    def _delivered(self, jobs: builtins.list[Job]) -> None:
        for job in jobs:
            self._recent[job.id] = self._records.pop(job.id)
        while len(self._recent) > _RECENT:
            self._forget(self._recent.popitem(last=False)[1])
        if jobs:
            self._write(lambda store: store.remove(job.id for job in jobs))

    def _forget(self, record: Record) -> None:
        self._records.pop(record.job.id, None)
        self._unwatch(record)

    def _unwatch(self, record: Record) -> None:
        """A newer watch of the same task may have taken this one's place."""
        if self._watches.get(key := (record.job.session_id, record.job.task_id)) is record:
            del self._watches[key]

    def _write(self, change: Callable[[Store], None]) -> None:
        """These writes have no caller to raise to. If one fails, a restart reports the job."""
        try:
            if self._store is not None:
                change(self._store)
        except JobStoreError as error:
            log.error("%s", error)

    async def _cancel_quietly(self, record: Record) -> None:
        try:
            await self.cancel(record.job.id)
        except ArkTasksError as error:
            log.warning("Task %s could not be cancelled: %s", record.job.task_id, error)


def _new_job(name: object) -> Job:
    return Job(f"job-{os.urandom(6).hex()}", str(name)[:80])


def _check_wait(name: str, seconds: float | None) -> None:
    if seconds is not None and not seconds >= 0:
        raise ValueError(f"{name} must be None, or 0 or more, not {seconds!r}.")
