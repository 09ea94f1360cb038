"""Walking a listing page by page."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Generic

from pydantic import BaseModel

from .._io.clock import Deadline
from ..errors import APIError, InvalidResponseError
from ..models.base import CursorT, ItemT, Page
from .requester import ModelT, Params, Requester, parse

RESTARTS = 3
"""How often a walk starts over for a stale token without getting any further."""


def check_envelope(envelope: BaseModel, key: str, what: str) -> None:
    """A missing list means an empty one, unless the reply is plainly something else."""
    if not {key, "has_more"} & envelope.model_fields_set and envelope.model_extra:
        text = f"The reply to {what} has no {key!r}, but has {list(envelope.model_extra)[:5]}."
        raise InvalidResponseError(text, cause="shape")


async def read_envelope(
    requester: Requester,
    model: type[ModelT],
    key: str,
    path: str,
    params: Params,
    deadline: Deadline,
    *,
    once: bool = False,
) -> ModelT:
    """One page, whose list is under `key`. A reply of another shape is tried again."""

    async def attempt() -> ModelT:
        reply = await requester.call("GET", path, deadline, params=params, once=True)
        envelope = parse(model.model_validate_json, reply, f"GET {path}")
        check_envelope(envelope, key, f"GET {path}")
        return envelope

    return await (attempt() if once else requester.retrying(attempt, deadline))


def is_stale_token(error: BaseException) -> bool:
    """How the service is reported to refuse a history page token that has aged."""
    return isinstance(error, APIError) and (
        error.status_code == 410
        or (error.status_code == 400 and error.code.startswith("InvalidParameter"))
    )


class Walk(Generic[ItemT, CursorT]):
    """Follows cursors to the last page. A failed step can be repeated.

    Pages are no snapshot, so an item can be on two. With `identify`, it is given only once. With
    `restart`, a stale cursor makes the walk start over. It says where the first page would then
    begin, by which the walk can tell whether it is getting anywhere.
    """

    def __init__(
        self,
        fetch: Callable[[CursorT | None], Awaitable[Page[ItemT, CursorT]]],
        *,
        identify: Callable[[ItemT], str] | None = None,
        cursor: CursorT | None = None,
        restart: Callable[[], object] | None = None,
    ) -> None:
        self._fetch = fetch
        self._identify = identify
        self._cursor = cursor
        self._restart = restart
        self._stale_at: Counter[object] = Counter()
        self._used: set[CursorT | None] = set()
        self._given: set[str] = set()
        self.done = False

    async def next_page(self) -> Page[ItemT, CursorT]:
        if self._cursor in self._used:
            raise InvalidResponseError(
                f"The service gave the page cursor {self._cursor!r} twice, so the listing would "
                "never end.",
                cause="cursor_loop",
            )
        try:
            page = await self._fetch(self._cursor)
        except APIError as error:
            if not (self._restart and self._used and is_stale_token(error)):
                raise
            place = (self._restart(), len(self._used), len(self._given))
            self._stale_at[place] += 1
            if self._stale_at[place] > RESTARTS:
                raise
            self._cursor = None
            self._used.clear()
            return await self.next_page()
        self._used.add(self._cursor)
        self._cursor = page.next_cursor
        self.done = page.next_cursor is None
        if self._identify is None:
            return page
        given, fresh = self._given, page.items
        names = set(map(self._identify, fresh))
        if len(names) < len(fresh) or "" in names or not given.isdisjoint(names):
            fresh = [item for item in fresh if self._is_new(self._identify(item))]
        given |= names
        return Page(fresh, page.next_cursor)

    def _is_new(self, name: str) -> bool:
        new = not name or name not in self._given
        self._given.add(name)
        return new

    async def rest(self) -> list[ItemT]:
        items: list[ItemT] = []
        while not self.done:
            items += (await self.next_page()).items
        return items
