"""Reading a session's stored events."""

from collections.abc import Iterable
from datetime import UTC, datetime
from operator import attrgetter

from .._api.arguments import check_names
from .._api.failures import server_time
from .._api.paging import Walk, check_envelope
from .._api.requester import Params, parse
from .._api.session import SessionRef
from .._io.clock import NEVER, Deadline
from ..errors import InvalidResponseError
from ..models.base import Page
from ..models.event_parsing import CLASSES, RawEvents
from ..models.events import INPUT_PREFIXES, Event
from ..models.policies import check_count

MAX_PAGE = 200
INPUT_TYPES = [kind for kind in CLASSES if kind.startswith(INPUT_PREFIXES)]


def rfc3339(moment: datetime | float) -> str:
    if not isinstance(moment, datetime):
        moment = datetime.fromtimestamp(moment, UTC)
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


class History:
    """One query of history, page by page."""

    def __init__(
        self,
        session: SessionRef,
        params: Params,
        deadline: Deadline = NEVER,
        *,
        limit: int = MAX_PAGE,
        once: bool = False,
    ) -> None:
        self._session = session
        self._params = params
        self._deadline = deadline
        self._limit = limit
        self._once = once
        self.server_time = 0.0
        """The server's time at the latest reply."""

    async def fetch(self, token: str | None) -> Page[Event, str]:
        requester, path = self._session.requester, f"{self._session.path}/events"
        while True:
            params = {**self._params, "limit": self._limit, "page": token}
            try:
                reply = await requester.call(
                    "GET", path, self._deadline, params=params, once=self._once
                )
                break
            except InvalidResponseError as error:
                if error.cause != "too_large" or self._limit == 1:
                    raise
                self._limit = max(
                    self._limit // 8, 1
                )  # Events that fit can make a page that won't.
        self.server_time = server_time(reply, requester.port.clock.time())
        page = parse(RawEvents.model_validate_json, reply, f"GET {path}")
        check_envelope(page, "data", f"GET {path}")
        return Page(page.data or [], page.next_page or None)

    def walk(self) -> Walk[Event, str]:
        """Gives each event once, and starts over if a page token goes stale."""
        return Walk(self.fetch, identify=attrgetter("id"), restart=True)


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
    walk = History(session, {"order": "desc", "types": [kind]}, deadline).walk()
    read = 0
    while not walk.done and read != pages:
        read += 1
        for event in (await walk.next_page()).items:
            if event.id == event_id:
                return event
    return None
