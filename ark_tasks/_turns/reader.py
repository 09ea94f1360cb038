"""Gathers the facts about a turn from the service, and dates each as it comes in."""

import math
from dataclasses import replace

from .._api.outage import GIVE_UP
from .._api.pacing import Place, Urgency
from .._api.server_time import DAWN, DUSK, ServerTime
from .._api.session import SessionRef
from .._events.audit import read_present
from .._events.ending import DELETED
from .._events.follower import Follower
from .._events.history import History, find_input, rfc3339
from .._events.ledger import Ledger
from .._events.stamps import OVERLAP, first_stamp, stamp_of
from .._events.subscription import Source
from .._events.transcript import Transcript
from .._io.clock import Deadline
from .._tools.answering import Answerer
from ..errors import ArkTasksError
from ..models.checkpoint import Checkpoint
from ..models.events import Event, Usage
from ..models.sessions import SessionInfo
from .facts import Facts, Status
from .tasks import TaskReader, may_have_tasks
from .window import MESSAGE, Window

_CONTEXT = 60.0 + OVERLAP
"""Seconds before the message from which history is read, to see what the agent was doing."""


class FactReader:
    def __init__(
        self,
        session: SessionRef,
        source: Source,
        message_id: str,
        wait_for_tasks: bool,
        answerer: Answerer,
        deadline: Deadline,
    ) -> None:
        self._session = session
        self._port = session.port
        self._deadline = deadline
        self._lag = source.lag
        self._floor = DAWN
        self._may_have_tasks = True
        self.follower = Follower(session, replace(source, read_status=self._fetch_status), deadline)
        self.transcript = Transcript()
        window, now = Window(session.id, message_id), self._port.now()
        self.facts = Facts(
            window,
            self.follower.clock,
            now,
            wait_for_tasks,
            answerer.is_answered,
            answerer.can_answer,
        )
        self.stream_has_failed = False
        self.place = Place(Urgency.POLL, self.follower.wakeup, self.follower.has_news)
        self.tasks = TaskReader(session, self.place, deadline)

    async def subscribe(self) -> None:
        """Before a send. All that bears on the turn should come live, so nothing old is read."""
        await self.follower.subscribe(ask_first=False)
        clock = self.follower.clock
        present = (
            clock.server_time(self._port.now()) - self._lag
            if clock.has_date
            else await self._present()
        )
        self._start_at(present, catch_up=False)

    async def reattach(self) -> None:
        """For a message that may have been sent before."""
        await self.follower.subscribe(ask_first=True)
        message_id = self.facts.window.message_id
        echo = await find_input(self._session, message_id, MESSAGE, self._deadline, pages=None)
        self.facts.is_reattached, self.facts.is_accepted = True, echo is not None
        stamp = echo and stamp_of(echo)
        self._start_at(stamp or await self._present(), catch_up=True)

    def note_sent(self, message_id: str, *, accepted: bool) -> None:
        facts = self.facts
        facts.began, facts.is_accepted, facts.is_reattached = self._port.now(), accepted, False
        self.note_life()
        self._rebuild(message_id)

    def note_life(self) -> None:
        """An event came or an input left, so the status must stand afresh to prove anything."""
        self.facts.last_event_at = self._port.now()
        if not self.facts.status.has_ended:
            self.facts.status = replace(self.facts.status, since=math.inf)

    async def listen(self, until: float) -> list[Event]:
        """Take one step of the stream, and return its previews and new events."""
        facts, follower, transcript = self.facts, self.follower, self.transcript
        try:
            if follower.fault is not None and self._port.now() >= follower.fault[0] + GIVE_UP:
                raise follower.fault[1]
            batch = await follower.read(until)
        except ArkTasksError:
            self.stream_has_failed = True
            raise
        now, facts.coverage = self._port.now(), follower.coverage
        if batch is None:
            return []
        revision, count = transcript.revision, len(transcript.entries)
        news = transcript.add(batch, now, after_gap=facts.coverage.gap_until > -math.inf)
        if len(transcript.entries) > count:
            self.note_life()
            facts.is_gone |= any(event.type == DELETED for event in news)
        if transcript.revision != revision:
            self._rebuild(facts.window.message_id)
        else:
            self._extend()
        return news

    async def read_status(self) -> None:
        await self._session.requester.pacer.admit(self._deadline, self.place)
        await self._fetch_status(self._deadline)

    async def read_tasks(self) -> None:
        start, read = self.facts.window.start, self.transcript.moment(self._port.now())
        await self.tasks.read(
            (start.at if start else DUSK) - _CONTEXT, may_have_tasks=self._may_have_tasks
        )
        self.facts.tasks = self.tasks.listed(read)

    async def read_earlier(self) -> None:
        """A turn ends with its usage and two idle events, so a few events reach the last usage."""
        if self._floor > DAWN:
            params = {"order": "desc", "created_at[lt]": rfc3339(self._floor)}
            history = History(self._session, params, self._deadline, limit=4, place=self.place)
            self.transcript.add_earlier((await history.fetch(None)).items[::-1], self._port.now())
        self.facts.has_earlier = True
        self._rebuild(self.facts.window.message_id)

    def checkpoint(self) -> Checkpoint:
        ledger = Ledger(self._session.id)
        ledger.raise_floor(max(self._floor, self.follower.floor))
        for event in self.transcript.events:
            ledger.admit(event)
        return ledger.checkpoint()

    async def _present(self) -> ServerTime:
        """A time before every event that history has yet to show."""
        clock = self.follower.clock
        floor, newest = await read_present(self._session, clock, self._lag, self._deadline)
        return min(floor, first_stamp(newest) or floor)

    def _start_at(self, time: ServerTime, *, catch_up: bool) -> None:
        self._floor = max(time - _CONTEXT, DAWN)
        self.follower.start_at(self._floor, catch_up=catch_up)
        self.facts.coverage = self.follower.coverage

    async def _fetch_status(self, deadline: Deadline) -> SessionInfo:
        before, read = self.facts.status, self.transcript.moment(self._port.now())
        info = await self._session.info(deadline, once=True)
        self._may_have_tasks = may_have_tasks(info)
        usage = (info.model_extra or {}).get("usage")
        tokens = usage.get("output_tokens", 0) if isinstance(usage, dict) else None
        since = min(before.since, read.time) if info.status == before.value else read.time
        self.facts.status = Status(info.status, read, tokens, since)
        return info

    def _rebuild(self, message_id: str) -> None:
        # Any earlier work would show among the earlier events, and void these totals.
        totals = Usage() if self.facts.has_earlier else None
        self.facts.window = Window(self._session.id, message_id, totals=totals)
        self.facts.passed = 0
        self._extend()

    def _extend(self) -> None:
        window = self.facts.window
        for event in self.transcript.events[len(window.places) :]:
            window.add(self.transcript.entry_of(event))
