"""What `stream_events` is to its caller: each event of a follower once, until a deadline."""

import math
from collections.abc import Callable, Iterable

from .._api.arguments import check_names, check_timeout
from .._api.session import SessionRef
from .._io.clock import Deadline, Expired
from ..errors import (
    ArkTasksError,
    ClientClosedError,
    InvalidCheckpointError,
    StreamLostError,
    WaitTimeoutError,
)
from ..models.checkpoint import Checkpoint
from ..models.events import Event
from ..models.previews import StreamNotice
from .audit import read_present
from .drafts import Drafts
from .follower import Follower
from .ledger import Ledger
from .outbox import Outbox
from .subscription import Source


class Stream:
    def __init__(
        self,
        session: SessionRef,
        source: Source,
        start: str | Checkpoint,
        types: str | Iterable[str] | None,
        timeout: float | None,
    ) -> None:
        self._session = session
        self._source = source
        self._timeout = check_timeout(timeout)
        self._ledger, self._awaits_start = _starting_ledger(session, start)
        names = check_names("types", types)
        drafts = Drafts(source.previews, names)
        self._outbox = Outbox(self._ledger, names, drafts)
        self._follower: Follower | None = None
        self._is_open = self._is_over = False
        self._until = math.inf
        self.poll: Callable[[], Event | None] = self._poll_in_time
        """The next event, if one is ready."""
        self.text_so_far = drafts.text_so_far

    async def open(self) -> None:
        if self._follower is not None:
            raise ClientClosedError("A stream can be entered once. Call stream_events() again.")
        purpose = f"another event of session {self._session.id}"
        deadline = self._session.requester.deadline(self._timeout, purpose)
        self._until = deadline.at
        if self._until == math.inf:
            self.poll = self._outbox.poll
        self._follower = Follower(self._session, self._source, deadline, self._ledger.is_repeat)
        try:
            await self._subscribe(self._follower, deadline)
            self._is_open = True
        except BaseException as error:
            await self.close()
            if isinstance(error, Expired):
                raise self._timed_out() from None
            raise

    async def refill(self) -> bool:
        """Read on, once `poll` has nothing more. False means that the session has ended."""
        follower = self._follower
        if self._is_over:
            return False
        if follower is None or not self._is_open:
            raise ClientClosedError("The stream is not open. Read it inside its `with` block.")
        if follower.is_finished and self._outbox.is_empty:
            self._is_over = True
            await follower.close()
            return False
        try:
            batch = await follower.read()
        except Expired:
            raise self._timed_out() from None
        except ClientClosedError:
            raise
        except ArkTasksError as error:
            await follower.close()
            raise StreamLostError(
                f"The event stream of session {self._session.id} cannot go on: {error} Once the "
                "cause is mended, resume from this error's checkpoint.",
                checkpoint=self.checkpoint(),
            ) from error
        if batch is not None:
            self._outbox.add(batch)
        return True

    async def next_or_notice(self) -> Event | StreamNotice | None:
        """A notice follows the events that were read before it."""
        while (event := self.poll()) is None:
            if self._follower is not None and self._follower.notices and self._outbox.is_empty:
                return self._follower.notices.popleft()
            if not await self.refill():
                break
        return event

    def checkpoint(self) -> Checkpoint:
        if self._awaits_start:
            raise ClientClosedError("The stream has no position yet. Enter its `with` block first.")
        return self._outbox.checkpoint()

    async def close(self) -> None:
        self._is_open = False
        self._outbox.discard()
        if self._follower is not None:
            await self._follower.close()

    async def _subscribe(self, follower: Follower, deadline: Deadline) -> None:
        await follower.subscribe(ask_first=True)
        from_now, ledger = self._awaits_start, self._ledger
        if from_now:
            floor, past = await read_present(
                self._session, follower.clock, self._source.lag, deadline
            )
            ledger.raise_floor(floor)
            for event in past:
                ledger.skip(event)
            self._awaits_start, self._is_over = False, follower.has_ended
        follower.start_at(ledger.floor, catch_up=not from_now)

    def _poll_in_time(self) -> Event | None:
        return self._outbox.poll() if self._session.port.now() < self._until else None

    def _timed_out(self) -> WaitTimeoutError:
        return WaitTimeoutError(
            f"The event stream of session {self._session.id} reached its timeout of "
            f"{self._timeout:g} s. Resume from this error's checkpoint.",
            checkpoint=None if self._awaits_start else self.checkpoint(),
        )


def _starting_ledger(session: SessionRef, start: str | Checkpoint) -> tuple[Ledger, bool]:
    """The ledger, and whether it must still be brought to the present."""
    if isinstance(start, Checkpoint):
        if start.session_id != session.id:
            raise InvalidCheckpointError(
                f"The checkpoint is for session {start.session_id!r}, not {session.id!r}."
            )
        return Ledger.restore(start), False
    if not isinstance(start, str):
        raise TypeError(f"start must be a str or a Checkpoint, not {type(start).__name__}.")
    if (word := start.strip().lower()) not in ("now", "beginning"):
        raise ValueError(
            f"start must be 'now', 'beginning' or a Checkpoint, not {start[:40]!r}. For a stored "
            "token, pass Checkpoint.parse(token)."
        )
    return Ledger(session.id), word == "now"
