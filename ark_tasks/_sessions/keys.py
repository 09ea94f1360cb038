"""One session for each key, on a service where tags are not unique and listings can be late.

Callers that race, or that crash and run again, can each create a session with the key's tag. They
agree on one by these rules:

1. Only the oldest of those listed is marked as chosen, and only if none of them is marked.
2. It is given out only on a listing made after it was marked. So whoever lists a session later
   also finds the mark, and a session that is listed late displaces nothing.
3. The others are spares, and are deleted first. If a rival may be marking one of them just now,
   the marks must stay the same for a while, and then the oldest marked session wins.

We assume that a session which has been listed stays listed while it lives, and that reading one by
its id shows its present tags.
"""

import logging
from typing import Any

from .._api.requester import Params, Requester, parse
from .._api.retry import is_unclear
from .._api.session import SessionRef
from .._io.clock import NEVER, Deadline, Expired
from ..errors import APIError, ArkTasksError, ClientClosedError, WaitTimeoutError
from ..models.base import Model
from ..models.sessions import SessionInfo, SessionStatus
from .calls import info_if_any, is_gone, poll, repeatable
from .creating import NewSession
from .listing import walk_sessions
from .tags import CHOSEN, KEY, on_wire

log = logging.getLogger("ark_tasks")

_GIVE_UP = 600.0
_SETTLE = 5.0
"""The time that a rival is given to get from reading the sessions to marking one."""
_STARTUP_WAITS = 12
"""How often to wait that long for a spare that is initializing, and so cannot yet be deleted."""
_NOT_NOW = ("InvalidAction", "OperationDenied.SessionTerminated")

_View = tuple[list[SessionInfo], list[SessionInfo]]
"""A key's sessions, oldest first: as listed, which may be out of date, and then as read by id."""


class _History(Model):
    data: list[Any] | None = None


async def open_session(requester: Requester, new: NewSession) -> SessionRef:
    if new.key_digest is None:
        return SessionRef(requester, (await new.create(NEVER)).id, created_here=True)
    return await _KeyedSession(requester, new.key_digest, new).find_or_create()


def _marks(sessions: list[SessionInfo]) -> dict[str, bool]:
    return {info.id: CHOSEN in info.tags for info in sessions}


class _KeyedSession:
    """One call's search for the session of a key."""

    def __init__(self, requester: Requester, digest: str, new: NewSession) -> None:
        self._requester = requester
        self._port = requester.port
        self._digest = digest
        self._new = new
        self._deadline = Deadline(self._port.now(), _GIVE_UP)
        self._created: list[str] = []
        self._marked: list[str] = []
        self._seen: set[str] = set()
        self._dealt_with: set[str] = set()
        self._startup_waits = _STARTUP_WAITS

    async def find_or_create(self) -> SessionRef:
        try:
            name = await self._agree()
        except Expired:
            made = f" This call created {', '.join(self._created)}." if self._created else ""
            raise WaitTimeoutError(
                f"After {_GIVE_UP:g} s the service's listing still showed no one session for the "
                f"key.{made} Calling again with the same key is safe."
            ) from None
        # Others get a session only once it is marked, and any other session shows a rival.
        is_first = self._created == self._marked == list(self._seen) == [name]
        return SessionRef(self._requester, name, created_here=is_first)

    async def _agree(self) -> str:
        earlier: dict[str, bool] = {}
        listed, live = await self._look()
        while True:
            marks = _marks(live)
            if not live:
                own = await self._create()
                listed, live = await self._look_until_listed(own)
                if live and live[0].ended:
                    return own.id  # It failed to start, as it could have without a key.
                continue
            marked = None
            if not any(marks.values()):
                marked = await self._mark(live[0])
                earlier = marks | {live[0].id: True}
            elif marks == earlier or (len(live) == 1 and marks == _marks(listed)):
                winner = next(name for name in marks if marks[name])
                spares = {*marks, *self._created} - {winner} - self._dealt_with
                if not spares:
                    return winner
                for spare in sorted(spares):
                    await self._discard(SessionRef(self._requester, spare))
            else:
                earlier = marks
                await self._pause(_SETTLE if len(live) > 1 else 0)
            listed, live = await self._look(marked)

    async def _look(self, marked: SessionInfo | None = None) -> _View:
        """`marked` is a record that the service gave just now."""
        walk = walk_sessions(self._requester, self._deadline, tags={KEY: self._digest})
        listed = [info for info in await walk.rest() if not info.ended]
        listed.sort(key=lambda i: (i.created_at.timestamp() if i.created_at else 0, i.id))
        if marked is not None and list(_marks(listed)) == [marked.id]:
            return listed, [marked]
        live = []
        for stale in listed:
            info = await info_if_any(SessionRef(self._requester, stale.id), self._deadline)
            if info and not info.ended and info.tags.get(KEY) == self._digest:
                live.append(info)
                self._seen.add(info.id)
        return listed, live

    async def _create(self) -> SessionRef:
        tries = self._requester.retry.attempts
        while True:
            try:
                info = await self._new.create(self._deadline)
            except ArkTasksError as error:  # Should that session turn up, it is one more spare.
                if not is_unclear(error) or not (tries := tries - 1):
                    raise
            else:
                self._created.append(info.id)
                return SessionRef(self._requester, info.id)

    async def _look_until_listed(self, own: SessionRef) -> _View:
        """Until any session of the key is listed, or ours no longer can be."""

        async def look() -> _View | None:
            listed, live = await self._look()
            if live or (info := await info_if_any(own, self._deadline)) is None:
                return listed, live
            return (listed, [info]) if info.ended else None

        view = await poll(self._requester, look, self._deadline)
        assert view is not None
        return view

    async def _mark(self, info: SessionInfo) -> SessionInfo | None:
        if info.id in self._marked:  # The mark did not show, so do not ask in a tight loop.
            await self._pause(_SETTLE)
        self._marked.append(info.id)
        path, tags = SessionRef(self._requester, info.id).path, info.tags | {CHOSEN: "true"}
        try:
            body = {"tags": on_wire(tags)}  # The service replaces the tags whole.
            reply = await repeatable(self._requester, "POST", path, self._deadline, body)
        except APIError as error:
            if is_gone(error) or error.code in _NOT_NOW:
                return None
            raise
        return parse(SessionInfo.model_validate_json, reply, f"POST {path}")

    async def _discard(self, spare: SessionRef) -> None:
        """A spare that stays is harmless, and the next call with the key tries again."""
        requester, deadline = self._requester, self._deadline
        try:
            status = (await spare.info(deadline)).status
            if status == SessionStatus.INITIALIZING and self._startup_waits:
                self._startup_waits -= 1
                return await self._pause(_SETTLE)
            # Whatever broke our assumptions, nobody's conversation may be lost over it.
            params: Params = {"types": "user.message", "limit": 1}
            reply = await requester.call("GET", f"{spare.path}/events", deadline, params=params)
            if parse(_History.model_validate_json, reply, f"GET {spare.path}/events").data:
                log.warning("Session %s has the key of another, but is in use. It stays.", spare.id)
            else:
                await repeatable(requester, "DELETE", spare.path, deadline)
        except ClientClosedError:
            raise
        except ArkTasksError as error:
            if not is_gone(error):
                log.warning("The spare session %s could not be deleted: %s", spare.id, error)
        self._dealt_with.add(spare.id)
        return None

    async def _pause(self, seconds: float) -> None:
        await self._port.sleep_until(self._port.now() + seconds, self._deadline)
