"""Archiving and deleting, which the service allows only for a session at rest."""

import contextlib
import functools
import math
from typing import Literal

from .._api.arguments import check_flag
from .._api.requester import parse
from .._api.session import SessionRef
from .._io.clock import Expired
from .._io.port import Reply
from .._tasks.cancelling import cancel
from .._tasks.reading import UNFINISHED, walk_tasks
from .._tasks.shared_poll import SharedPolls
from ..errors import (
    BadRequestError,
    NotFoundError,
    PermissionDeniedError,
    SessionBusyError,
    WaitTimeoutError,
)
from ..models.sessions import SessionInfo, SessionStatus
from .calls import is_gone, poll, repeatable

_PASSING = (SessionStatus.INITIALIZING, SessionStatus.UPGRADING)
"""These hold no work that could be stopped, and end by themselves."""
_ASK_AGAIN = 30.0
"""A new message can set the agent to work again, and an accepted cancel need not take."""


async def archive(
    session: SessionRef, polls: SharedPolls, force: bool, timeout: float | None
) -> SessionInfo:
    reply = await _Removal(session, polls, "archive", force, timeout).run()
    return parse(SessionInfo.model_validate_json, reply, f"POST {session.path}/archive")


async def delete(
    session: SessionRef, polls: SharedPolls, force: bool, timeout: float | None
) -> None:
    try:
        await _Removal(session, polls, "delete", force, timeout).run()
    except NotFoundError as error:
        if not is_gone(error):
            raise


class _Removal:
    def __init__(
        self,
        session: SessionRef,
        polls: SharedPolls,
        action: Literal["archive", "delete"],
        force: bool,
        timeout: float | None,
    ) -> None:
        self._session = session
        self._requester = session.requester
        self._polls = polls
        self._action = action
        self._force = check_flag("force", force)
        self._deadline = session.requester.deadline(timeout, f"session {session.id} to be at rest")
        self._status: SessionStatus | None = None
        self._pending: list[str] = []
        self._stopped_at: dict[str, float] = {}
        self._maybe_done = False

    async def run(self) -> Reply:
        try:
            # The first try is outside the poll, which would bear ten minutes of faults.
            reply = await self._try() or await poll(self._requester, self._try, self._deadline)
        except Expired:
            raise self._timed_out() from None
        assert reply is not None
        return reply

    async def _try(self) -> Reply | None:
        """The service's reply, or `None` if there is more to wait for."""
        info = await self._session.info(self._deadline)
        self._status = info.status
        if info.status in _PASSING:
            return None
        self._pending = [] if info.ended else await self._unfinished()
        at_rest = info.ended or info.status == SessionStatus.IDLE
        # The service would delete an idle session whose tasks still run, and they may cost money.
        if not at_rest or self._pending:
            await self._stop(self._state())
        if not at_rest or (self._pending and self._action == "archive"):
            return None
        try:
            return await self._ask()
        except BadRequestError as error:
            self._maybe_done = False
            if error.code != "InvalidAction" or info.ended:  # Nothing moves an ended session on.
                raise
            await self._stop(f"busy, says the service: {error.message.rstrip('.')[:200]!r}")
            return None

    async def _ask(self) -> Reply:
        requester, path, self._maybe_done = self._requester, self._session.path, True
        if self._action == "delete":
            return await repeatable(requester, "DELETE", path, self._deadline)
        return await repeatable(requester, "POST", f"{path}/archive", self._deadline, {})

    async def _unfinished(self) -> list[str]:
        walk = walk_tasks(self._session, self._deadline, states=UNFINISHED)
        try:
            return [task.task_id for task in await walk.rest() if not task.done]
        except (BadRequestError, NotFoundError):
            return []  # Some sessions cannot have tasks, and what they answer is not documented.

    async def _stop(self, state: str) -> None:
        session, deadline = self._session, self._deadline
        if not self._force:
            raise SessionBusyError(
                f"Session {session.id} was not {self._action}d, since it is {state}. Nothing was "
                "stopped. Wait for it, or pass force=True to stop its work.",
                status=self._status or "",
                pending=self._pending,
            )
        if self._is_due(session.id):
            # First, so that the ending of a cancelled task does not wake the agent.
            events = {"events": [{"type": "user.interrupt"}]}
            path = f"{session.path}/events"
            try:
                await repeatable(self._requester, "POST", path, deadline, events)
            except PermissionDeniedError as error:
                if error.code != "OperationDenied.SessionTerminated":
                    raise
            self._stopped_at[session.id] = session.port.now()
        for task_id in filter(self._is_due, self._pending):
            with contextlib.suppress(BadRequestError, NotFoundError):  # It may have just ended.
                await self._requester.retrying(
                    functools.partial(cancel, session, self._polls, task_id, deadline), deadline
                )
            self._stopped_at[task_id] = session.port.now()

    def _is_due(self, name: str) -> bool:
        return self._session.port.now() >= self._stopped_at.get(name, -math.inf) + _ASK_AGAIN

    def _state(self) -> str:
        tasks = f" with unfinished tasks ({', '.join(self._pending)})" if self._pending else ""
        return f"{self._status.value!r}{tasks}" if self._status else "unread"

    def _timed_out(self) -> WaitTimeoutError:
        name, seconds = self._session.id, self._deadline.timeout
        if self._maybe_done:
            text = (
                f"After {seconds:g} s it is not known whether session {name} was {self._action}d."
            )
        else:
            text = f"Session {name} was not {self._action}d: after {seconds:g} s it was still "
            text += f"{self._state()}."
        stopped = " It was told to stop its work." if self._stopped_at else ""
        return WaitTimeoutError(f"{text}{stopped} Calling again is safe.", pending=self._pending)
