"""Reading a session's stored events."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter

from pydantic import ValidationError

from .._api.arguments import check_names
from .._api.failures import date_of
from .._api.pacing import Place
from .._api.paging import Walk, check_envelope
from .._api.requester import Params, parse
from .._api.server_time import ServerClock, ServerTime
from .._api.session import SessionRef
from .._io.clock import NEVER, Deadline
from .._io.port import Reply
from ..errors import InvalidResponseError, TransportError
from ..models.base import Page
from ..models.event_parsing import Head, RawEvents, RawHeads
from ..models.events import Event
from ..models.policies import check_count

MAX_PAGE = 200
_LIGHT_PAGE = 1024 * 1024
"""Bytes. After a page under this, the next may be longer."""


def rfc3339(moment: datetime | ServerTime) -> str:
    if not isinstance(moment, datetime):
        moment = datetime.fromtimestamp(float(moment), UTC)
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


@dataclass(frozen=True)
class Repeats(Page[Event, str]):
    """A page whose events the reader has had already. It has their heads, and no items."""

    heads: list[Head]


class History:
    """One query of history, page by page.

    One event can be megabytes, so pages shrink after one that was too large or too slow, and grow
    towards `limit` after a light one. A query that needs only a few events starts at `first`.
    With a `place`, each request waits for the pacer and is tried once. With `is_repeat`, pages
    come as `Repeats` until one holds something new.
    """

    def __init__(
        self,
        session: SessionRef,
        params: Params,
        deadline: Deadline = NEVER,
        *,
        limit: int = MAX_PAGE,
        first: int = MAX_PAGE,
        place: Place | None = None,
        clock: ServerClock | None = None,
        path: str | None = None,
        is_repeat: Callable[[Head], bool] | None = None,
    ) -> None:
        self._session = session
        self._path = path or f"{session.path}/events"
        self._params = params
        self._deadline = deadline
        self._limit = limit
        self._size = min(first, limit)
        self._place = place
        self._clock = clock or ServerClock()
        self._is_repeat = is_repeat

    async def fetch(self, token: str | None) -> Page[Event, str]:
        while True:
            size = self._size
            try:
                if self._place is not None:
                    return await self._paced_attempt(token, self._place)
                requester = self._session.requester
                return await requester.retrying(lambda: self._attempt(token), self._deadline)
            except InvalidResponseError as error:
                if error.cause != "too_large" or size == 1:
                    raise

    def walk(self) -> Walk[Event, str]:
        """Gives each event once, and starts over if a page token goes stale."""
        return Walk(self.fetch, identify=attrgetter("id"), restart=lambda: None)

    async def _paced_attempt(self, token: str | None, place: Place) -> Page[Event, str]:
        await self._session.requester.pacer.admit(self._deadline, place)
        await (gate := self._session.port.audits).enter(self._deadline)
        try:
            return await self._attempt(token)
        finally:
            gate.leave()

    async def _attempt(self, token: str | None) -> Page[Event, str]:
        reply = await self._request(token)
        self._clock.note_date(date_of(reply), self._session.port.now())
        page = self._as_repeats(reply) or self._as_events(reply)
        if len(reply.body) < _LIGHT_PAGE:
            self._size = min(self._size * 4, self._limit)
        return page

    def _as_repeats(self, reply: Reply) -> Repeats | None:
        if self._is_repeat is not None:
            with contextlib.suppress(ValidationError):  # The full reading mends or explains it.
                page = RawHeads.model_validate_json(reply.body)
                if all(map(self._is_repeat, page.data)):
                    return Repeats([], page.next_page or None, page.data)
        self._is_repeat = None
        return None

    def _as_events(self, reply: Reply) -> Page[Event, str]:
        page = parse(RawEvents.model_validate_json, reply, f"GET {self._path}")
        check_envelope(page, "data", f"GET {self._path}")
        return Page(page.data or [], page.next_page or None)

    async def _request(self, token: str | None) -> Reply:
        requester, params = self._session.requester, {**self._params, "limit": self._size}
        try:
            return await requester.call(
                "GET", self._path, self._deadline, params=params | {"page": token}, once=True
            )
        except (InvalidResponseError, TransportError) as error:
            if error.cause in ("too_large", "ReadTimeout"):
                self._size = max(self._size // 8, 1)
            raise


def query(
    types: str | Iterable[str] | None, order: str, since: datetime | None, until: datetime | None
) -> Params:
    if not isinstance(order, str) or order.strip().lower() not in ("asc", "desc"):
        raise ValueError(f"order must be 'asc' or 'desc', not {order!r}.")
    params = {"order": order.strip().lower(), "types": check_names("types", types)}
    for name, bound, moment in (("since", "gte", since), ("until", "lte", until)):
        if moment is None:
            continue
        if not isinstance(moment, datetime):
            raise TypeError(f"{name} must be a datetime, not {type(moment).__name__}.")
        if moment.utcoffset() is None:
            raise ValueError(f"{name} has no time zone, so it is ambiguous. Give it a tzinfo.")
        params[f"created_at[{bound}]"] = rfc3339(moment)
    return params


def walk_events(session: SessionRef, params: Params, page_size: int) -> Walk[Event, str]:
    limit = min(check_count("page_size", page_size), MAX_PAGE)
    return History(session, params, limit=limit).walk()


async def find_input(
    session: SessionRef, event_id: str, kind: str, deadline: Deadline, *, pages: int | None
) -> Event | None:
    """Look for an input among the newest `pages` of its type, or among all."""
    walk = History(
        session, {"order": "desc", "types": [kind]}, deadline, first=MAX_PAGE if pages else 10
    ).walk()
    read = 0
    while not walk.done and read != pages:
        read += 1
        for event in (await walk.next_page()).items:
            if event.id == event_id:
                return event
    return None
