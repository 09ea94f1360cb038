"""A session of the asyncio client. It only delegates, and mirrors `_sync_session.py`."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

from ._api.session import SessionRef
from ._async_iterators import AsyncEventStream, AsyncListing, AsyncTurnStream, completions
from ._tasks import cancelling, reading
from ._tasks.waiting import Completions
from .models.base import Content
from .models.sessions import MountedFile, OutputFile, SessionInfo, UploadedFile
from .models.tasks import CancelResult, Task

if TYPE_CHECKING:
    from ._async import AsyncArkTasks
    from ._tools.tool import Tool
    from ._turns.conversation import Conversation
    from .models.calls import Approve
    from .models.checkpoint import Checkpoint
    from .models.events import Event
    from .models.turns import Turn


class AsyncSession:
    """One session: its tasks, events, turns and files. Get it from the client's `session()`.

    Every `timeout` here is a deadline for the whole call, and cancels no task when it passes.
    """

    def __init__(self, client: AsyncArkTasks, ref: SessionRef) -> None:
        self._ref = ref
        self._polls = client._polls
        self._answers = client._answers

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    @property
    def id(self) -> str:
        """The session's id."""
        return self._ref.id

    async def info(self) -> SessionInfo:
        """Read the session's record."""
        return await self._ref.info()

    async def archive(self, *, force: bool = False, timeout: float | None = None) -> SessionInfo:
        """End the session and keep its history. Its outputs go, so download them first.

        With `force`, it interrupts the agent, cancels the tasks, and waits until they have ended.

        Raises:
            SessionBusyError: The session is at work, and `force` is false. Nothing was stopped.
            WaitTimeoutError: `timeout` seconds passed.
        """
        from ._sessions import removing

        return await removing.archive(self._ref, self._polls, force, timeout)

    async def delete(self, *, force: bool = False, timeout: float | None = None) -> None:
        """Delete the session with its history and outputs. It is no error if it is gone already.

        With `force`, it interrupts the agent, cancels the tasks, and waits until the service
        allows it.

        Raises:
            SessionBusyError: The session is at work, and `force` is false. Nothing was stopped.
            WaitTimeoutError: `timeout` seconds passed.
        """
        from ._sessions import removing

        return await removing.delete(self._ref, self._polls, force, timeout)

    async def get_task(self, task_id: str | Task) -> Task:
        """Read one task, with its result if it has one."""
        return await reading.get_task(self._ref, reading.id_of(task_id))

    def list_tasks(
        self,
        *,
        state: str | Iterable[str] | None = None,
        thread_id: str | None = None,
        page_size: int = 50,
        cursor: int | None = None,
    ) -> AsyncListing[Task, int]:
        """The session's tasks, newest first, each once, read lazily. They have no `result`.

        Raises:
            ValueError: A state is misspelt. The service would answer with an empty list.
        """
        states = reading.check_states(state)
        return AsyncListing(
            lambda: reading.walk_tasks(
                self._ref, states=states, thread_id=thread_id, page_size=page_size, cursor=cursor
            )
        )

    async def wait_for(
        self,
        task_id: str | Task,
        *,
        timeout: float | None = None,
        on_update: Callable[[Task], object] | None = None,
    ) -> Task:
        """Wait until the task has ended and return it, whether or not it succeeded.

        Polling goes on through `unknown`, new states, 429, 5xx and network faults. It stops with
        the last error if the host was never reached, or after ten minutes without a good read.
        `on_update` is called with the task when it is first read, and on each change of state.

        Raises:
            WaitTimeoutError: `timeout` seconds passed. The task is left running.
        """
        waiting = Completions(self._ref, self._polls, [task_id], timeout, on_update)
        return (await waiting.all())[0]

    def as_completed(
        self,
        ids: Iterable[str | Task] | None = None,
        *,
        timeout: float | None = None,
        on_update: Callable[[Task], object] | None = None,
    ) -> AsyncIterator[Task]:
        """Give each task, with its result, as it ends. `None` means all that are unfinished.

        After one task's error, iteration can go on. A timeout ends it.

        Raises:
            WaitTimeoutError: `timeout` seconds passed. Its `pending` names those left.
        """
        return completions(Completions(self._ref, self._polls, ids, timeout, on_update))

    async def wait_for_all(
        self,
        ids: Iterable[str | Task] | None = None,
        *,
        timeout: float | None = None,
        on_update: Callable[[Task], object] | None = None,
    ) -> list[Task]:
        """Wait for all the tasks, and return them in the order asked. See `as_completed`."""
        return await Completions(self._ref, self._polls, ids, timeout, on_update).all()

    async def cancel(self, task_id: str | Task) -> CancelResult:
        """Ask once for a cancel. The task may not stop, so read the result's `outcome`.

        After `accepted`, any wait for the task on this client next reads it 3 seconds later.
        """
        return await cancelling.cancel(self._ref, self._polls, reading.id_of(task_id))

    async def cancel_and_wait(
        self, task_id: str | Task, *, timeout: float | None = None
    ) -> CancelResult:
        """Cancel, wait for the real ending, and report what happened.

        An accepted cancel whose task succeeded anyway is `already_finished`. A refusal is waited
        out and stays `refused`.

        Raises:
            WaitTimeoutError: `timeout` seconds passed before the task ended.
        """
        name = reading.id_of(task_id)
        return await cancelling.cancel_and_wait(self._ref, self._polls, name, timeout)

    async def cancel_all(
        self, ids: Iterable[str | Task] | None = None, *, timeout: float | None = None
    ) -> list[CancelResult]:
        """Cancel these tasks, or else all unfinished ones and newcomers for up to three passes.

        It waits for accepted cancels but not for refused ones. One failure (outcome `error`) does
        not stop the rest, and at the deadline those left are `unconfirmed`.
        """
        return await cancelling.CancelAll(self._ref, self._polls, timeout).run(reading.ids_of(ids))

    def list_events(
        self,
        *,
        types: str | Iterable[str] | None = None,
        order: Literal["asc", "desc"] = "asc",
        since: datetime | None = None,
        until: datetime | None = None,
        page_size: int = 200,
    ) -> AsyncListing[Event, str]:
        """The stored events, each once, read lazily. History can trail the live stream.

        `since` and `until` are inclusive, and need a time zone.
        """
        return AsyncListing(self._talk.history(types, order, since, until, page_size))

    def stream_events(
        self,
        *,
        start: Literal["now", "beginning"] | Checkpoint = "now",
        types: str | Iterable[str] | None = None,
        previews: bool | Literal["all"] = False,
        timeout: float | None = None,
        stall_timeout: float = 45,
        history_lag: float = 60,
    ) -> AsyncEventStream:
        """Follow the session: each event once, with no gap, across disconnects and restarts.

        It subscribes when its `async with` block is entered, and ends when the session does.

        Args:
            start: `"now"` may include events that history had not yet stored.
            types: Hand over only these types.
            previews: Also hand over pieces of replies as they are written, and with `"all"` those
                of the model's reasoning too.
            timeout: A deadline for the whole stream.
            stall_timeout: Reconnect after this much silence. Heartbeats come every 15 s.
            history_lag: The promise holds while history trails the stream by less than this.

        Raises:
            StreamLostError: Reconnecting met a lasting fault. It has the checkpoint.
            WaitTimeoutError: `timeout` seconds passed. It has the checkpoint.
            InvalidCheckpointError: The checkpoint is from another session.
        """
        stream = self._talk.stream(start, types, previews, timeout, stall_timeout, history_lag)
        return AsyncEventStream(stream)

    async def send_message(self, content: Content, *, system: str | None = None) -> Event:
        """Send a message, never twice, and return its receipt.

        `content` is text or content blocks. `system` stays in force for the whole session.

        Raises:
            DeliveryUnknownError: The outcome was unclear, and history does not show the message.
            ConflictError: The session's queue is full.
            ValueError: The content is empty, or the request would pass 10 MiB.
        """
        return await self._talk.send_message(content, system)

    async def interrupt(self) -> Event:
        """Stop the turn, discard queued messages, and try to cancel every task.

        The agent is not woken when those tasks end. Wait for idle, then send a new message.
        """
        return await self._talk.interrupt()

    async def confirm_tool(
        self,
        tool_use_id: str,
        *,
        allow: bool,
        deny_message: str | None = None,
        thread_id: str | None = None,
    ) -> Event:
        """Allow or deny a tool call from a turn's `pending_calls`. Pass on its `thread_id`."""
        return await self._talk.confirm(tool_use_id, allow, deny_message, thread_id)

    async def send_tool_result(
        self, call_id: str, content: object, *, is_error: bool = False, thread_id: str | None = None
    ) -> Event:
        """Answer a custom tool from a turn's `pending_calls`. Pass on its `thread_id`.

        `content` is text, content blocks, or anything that pydantic can write as JSON. Giving the
        same answer again is harmless.

        Raises:
            BadRequestError: There is no such call, or it already has another result.
        """
        return await self._talk.send_tool_result(call_id, content, is_error, thread_id)

    async def send_events(self, events: Sequence[Mapping[str, object]]) -> list[Event]:
        """Send any inputs in one request, and return their receipts. None takes effect twice."""
        return await self._talk.send(events)

    async def run_turn(
        self,
        content: Content,
        *,
        system: str | None = None,
        files: Iterable[str | os.PathLike[str] | IO[bytes] | UploadedFile] = (),
        tools: Iterable[Tool | Callable[..., object]] = (),
        approve: Approve | None = None,
        key: str | None = None,
        first_try: bool = False,
        timeout: float | None = None,
        wait_for_tasks: bool = True,
        history_lag: float = 60,
    ) -> Turn:
        """Send a message and follow the agent's work on it to the end. Check the `outcome`.

        The message is never sent twice.

        Args:
            content: Text, or a list of texts and content blocks.
            system: An instruction that stays in force for the whole session.
            files: Added to the session first. The message names their paths.
            tools: Functions that answer the agent's custom tools, known by their names.
            approve: Asked about each call that needs permission. It returns `True`, `False`,
                `Deny("why")`, or `None` to leave the call open. Without it, nothing is approved.
            key: Makes the call safe to run again. If this session has the key's message, that is
                followed. If not, it is sent once the session has rested for `history_lag`.
            first_try: You know that no earlier try used the key, so that wait is skipped.
            timeout: A deadline for the whole call. It stops nothing at the service.
            wait_for_tasks: Go on until the turn's tasks have ended and the agent has followed up.
            history_lag: The most by which history may trail the stream.

        Raises:
            WaitTimeoutError: `timeout` seconds passed. Pass its `message_id` to `follow_turn`.
            DeliveryUnknownError: The session stayed idle with no sign of the message.
            StreamLostError: A lasting fault came after the send. It has the `message_id`.
        """
        message = self._talk.message(content, system, files, key, first_try)
        turn = self._talk.turn(message, tools, approve, timeout, wait_for_tasks, history_lag)
        return await turn.run()

    def stream_turn(
        self,
        content: Content,
        *,
        system: str | None = None,
        files: Iterable[str | os.PathLike[str] | IO[bytes] | UploadedFile] = (),
        tools: Iterable[Tool | Callable[..., object]] = (),
        approve: Approve | None = None,
        key: str | None = None,
        first_try: bool = False,
        timeout: float | None = None,
        wait_for_tasks: bool = True,
        previews: bool | Literal["all"] = False,
        history_lag: float = 60,
    ) -> AsyncTurnStream:
        """`run_turn`, giving the turn's events and a `TaskUpdate` for each change of a task.

        The message is sent when the `async with` block is entered. `previews` adds pieces of the
        reply as it is written, and with `"all"` those of the model's reasoning too.
        """
        message = self._talk.message(content, system, files, key, first_try)
        return AsyncTurnStream(
            self._talk.turn(message, tools, approve, timeout, wait_for_tasks, history_lag, previews)
        )

    async def follow_turn(
        self,
        message_id: str,
        *,
        tools: Iterable[Tool | Callable[..., object]] = (),
        approve: Approve | None = None,
        timeout: float | None = None,
        wait_for_tasks: bool = True,
        history_lag: float = 60,
    ) -> Turn:
        """Follow the turn of a message that was already sent. It sends no message.

        Use it after a restart, a timeout, a `DeliveryUnknownError` or an answer to a tool call.
        `tools` and `approve` get only the calls that are still open.
        """
        turn = self._talk.turn(message_id, tools, approve, timeout, wait_for_tasks, history_lag)
        return await turn.run()

    def follow_turn_stream(
        self,
        message_id: str,
        *,
        after: str | None = None,
        tools: Iterable[Tool | Callable[..., object]] = (),
        approve: Approve | None = None,
        timeout: float | None = None,
        wait_for_tasks: bool = True,
        previews: bool | Literal["all"] = False,
        history_lag: float = 60,
    ) -> AsyncTurnStream:
        """`follow_turn` as a stream, from the turn's start or `after` the event with that id."""
        return AsyncTurnStream(
            self._talk.turn(
                message_id, tools, approve, timeout, wait_for_tasks, history_lag, previews, after
            )
        )

    async def add_file(
        self,
        source: str | os.PathLike[str] | IO[bytes] | UploadedFile,
        *,
        mount_path: str | None = None,
        timeout: float | None = None,
    ) -> MountedFile:
        """Put a file in the sandbox, below `/mnt/session/uploads/`. Adding it again does nothing.

        Without `mount_path` it keeps its name, and goes in a folder of its own if another file
        has that name. So tell the agent the `mount_path` that is returned.

        Raises:
            FileNotFoundError: There is no such file. Nothing was sent.
            ValueError: The file is over 100 MiB, or `mount_path` is not valid. Nothing was sent.
            MountError: Another file is at `mount_path`, or the session has 100 files.
            UploadError: The service could not process the file.
            WaitTimeoutError: `timeout` seconds passed.
        """
        from ._sessions.mounting import add_file

        return await add_file(self._ref, source, mount_path, timeout)

    async def list_outputs(self, wait: float = 0, *, at_least: int = 1) -> list[OutputFile]:
        """The files that the agent delivered, newest first.

        They are registered late, so `wait` gives them that long to number `at_least`.
        """
        from ._tasks import outputs

        return await outputs.list_outputs(self._ref, wait, at_least)

    async def download_video(
        self,
        task: str | Task,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        on_progress: Callable[[int, int | None], object] | None = None,
    ) -> Path:
        """Save a task's video to a file or into a folder, whole or not at all.

        `on_progress` is called with the bytes so far, and the total if it is known.

        Raises:
            DownloadError: There is no link, it has expired, or what came is not the stored file.
            FileExistsError: The file exists and `overwrite` is false.
        """
        from ._tasks import downloads, outputs

        download = downloads.Download(self._ref.requester, path, overwrite, on_progress)
        return await outputs.download_video(self._ref, task, download)

    async def download_output(
        self,
        file: str | OutputFile,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        on_progress: Callable[[int, int | None], object] | None = None,
    ) -> Path:
        """Save a delivered file, as `download_video` does. In a folder it keeps its sub-folders."""
        from ._tasks import downloads, outputs

        download = downloads.Download(self._ref.requester, path, overwrite, on_progress)
        return await outputs.download_output(self._ref, file, download)

    async def download_outputs(
        self, folder: str | os.PathLike[str], *, wait: float = 0, overwrite: bool = False
    ) -> list[Path]:
        """Save every delivered file below `folder`, in its sub-folder, and return the paths.

        Files are registered late and one by one, so `wait` gives the listing that long to have
        some and to stop growing. A file that is there with the same bytes counts as saved.

        Raises:
            DownloadError: A file could not be fetched. The others were saved.
            FileExistsError: A different file is in the way, and `overwrite` is false.
        """
        from ._tasks import outputs

        return await outputs.download_outputs(self._ref, folder, wait, overwrite)

    @cached_property
    def _talk(self) -> Conversation:
        from ._turns.conversation import Conversation

        return Conversation(self._ref, self._polls, self._answers)
