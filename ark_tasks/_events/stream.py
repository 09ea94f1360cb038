"""What `stream_events` is to its caller: a follower with a lifetime and a deadline."""

import math
from collections import deque
from collections.abc import Callable

from .._api.arguments import check_timeout
from .._api.session import SessionRef
from .._io.clock import NEVER, Expired
from ..errors import ClientClosedError, WaitTimeoutError
from ..models.checkpoint import Checkpoint
from ..models.events import Event
from ..models.previews import StreamNotice
from .follower import Follower, Options


class Stream:
    def __init__(
        self, session: SessionRef, start: str | Checkpoint, timeout: float | None, options: Options
    ) -> None:
        self._session = session
        self._timeout = check_timeout(timeout)
        self._follower = Follower(session, start, options, NEVER)
        self._outbox = self._follower.outbox
        self._entered = False
        self._open = False
        self._placed = not self._follower.from_now
        self._until = math.inf
        self.poll: Callable[[], Event | None] = self._poll_in_time
        """The next event, if one is ready."""
        self.text_so_far = self._outbox.text_so_far

    async def open(self) -> None:
        if self._entered:
            raise ClientClosedError("A stream can be entered once. Call stream_events() again.")
        self._entered = True
        purpose = f"another event of session {self._session.id}"
        self._follower.deadline = self._session.requester.deadline(self._timeout, purpose)
        self._until = self._follower.deadline.at
        if self._until == math.inf:
            self.poll = self._outbox.poll
        try:
            await self._follower.open()
            self._placed = True
            if self._follower.from_now and not self._follower.finished:
                # The first sweep, so that what comes next comes live.
                await self._follower.refill()
        except BaseException as error:
            await self.close()
            if isinstance(error, Expired):
                raise self._timed_out() from None
            raise
        self._open = True

    def _poll_in_time(self) -> Event | None:
        return self._outbox.poll() if self._session.port.now() < self._until else None

    async def next(self) -> Event | None:
        """The next event, or `None` once the session has ended."""
        while (event := self.poll()) is None and await self._refill():
            pass
        return event

    async def next_or_notice(self) -> Event | StreamNotice | None:
        follower = self._follower
        if follower.notices.maxlen == 0:
            follower.notices = deque(maxlen=16)
        while not follower.notices:
            if (event := self.poll()) is not None or not await self._refill():
                return event
        return follower.notices.popleft()

    def checkpoint(self) -> Checkpoint:
        if not self._placed:
            raise ClientClosedError("The stream has no position yet. Enter its `with` block first.")
        return self._outbox.ledger.checkpoint()

    async def close(self) -> None:
        self._open = False
        self._outbox.events.clear()
        await self._follower.close()

    async def _refill(self) -> bool:
        if self._follower.finished:
            return False
        if not self._open:
            raise ClientClosedError("The stream is not open. Read it inside its `with` block.")
        try:
            await self._follower.refill()
        except Expired:
            raise self._timed_out() from None
        return True

    def _timed_out(self) -> WaitTimeoutError:
        return WaitTimeoutError(
            f"The event stream of session {self._session.id} reached its timeout of "
            f"{self._timeout:g} s. Resume from this error's checkpoint.",
            checkpoint=self.checkpoint() if self._placed else None,
        )
