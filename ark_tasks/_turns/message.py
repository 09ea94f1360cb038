"""The message of a turn: its id, its files, and whether an earlier try may have sent it."""

import json
import logging
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._api.session import SessionRef
from .._events import inputs
from .._events.history import find_input
from .._events.sending import InputBatch
from .._io.clock import Deadline
from ..errors import ArkTasksError
from ..models.base import Content
from .window import MESSAGE

if TYPE_CHECKING:
    from .._sessions.mounting import Source

log = logging.getLogger("ark_tasks")

_UNSEEN = ("Zl", "Zp", "Cf")
"""Unicode's line breaks and its invisible characters, which JSON would leave as they are."""


class Message:
    """Making one checks everything, and makes no request."""

    def __init__(
        self,
        session: SessionRef,
        content: Content,
        system: str | None,
        files: "Iterable[Source]",
        keyed_id: str | None,
        *,
        is_first_try: bool,
    ) -> None:
        first, *rest = inputs.message(content, system)
        self._session = session
        self._batch = InputBatch(session, [first | {"id": keyed_id or inputs.random_id()}, *rest])
        self._has_key = keyed_id is not None
        self._files = None
        if files:
            from .._sessions.mounting import FileBatch

            self._files = FileBatch(session, files)
        self.is_first_try = is_first_try
        self.is_due = True
        """It is still to be sent, unless an earlier try turns up."""

    @property
    def id(self) -> str:
        return self._batch.id

    @property
    def maybe_sent(self) -> bool:
        return self._batch.maybe_sent

    async def may_go_at_once(self, deadline: Deadline) -> bool:
        """A first try skips the wait but not the look, since another process may know the key."""
        if self._has_key and self.is_first_try:
            found = await find_input(self._session, self.id, MESSAGE, deadline, pages=None)
            self.is_first_try = found is None
        return self.is_first_try

    async def send(self, deadline: Deadline) -> bool:
        """Returns whether the service confirmed it. If not, only its echo can tell."""
        self.is_due = False
        if self._files is not None and (mounted := await self._files.add(deadline)):
            paths = dict.fromkeys(_quoted(file.mount_path) for file in mounted)
            note = {"type": "text", "text": "\n\nAttached files:\n" + "\n".join(paths)}
            first, *rest = self._batch.events
            self._batch = InputBatch(
                self._session, [first | {"content": [*first["content"], note]}, *rest]
            )
        try:
            await self._batch.post(deadline)
        except ArkTasksError as error:
            self._session.port.check()
            if not self.maybe_sent:
                raise
            log.warning("Watching for message %s, which may have arrived: %s", self.id, error)
            return False
        return True


def _quoted(path: str) -> str:
    """As a JSON string, so that a file's name cannot pass for a part of the message."""
    return "".join(
        json.dumps(char)[1:-1] if unicodedata.category(char) in _UNSEEN else char
        for char in json.dumps(path, ensure_ascii=False)
    )
