"""The list of sessions."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from .._api.arguments import check_flag, check_id, check_names
from .._api.paging import Walk, read_envelope
from .._api.requester import Params, Requester, encode_body
from .._io.clock import NEVER, Deadline
from ..errors import BadRequestError
from ..models.base import Model, Page
from ..models.sessions import SessionInfo, SessionStatus
from .tags import check_tags, has_tags, on_wire


class _SessionList(Model):
    data: list[SessionInfo] | None = None
    next_page: str | None = None


def walk_sessions(
    requester: Requester,
    deadline: Deadline = NEVER,
    *,
    agent_id: str | None = None,
    statuses: list[str] | None = None,
    tags: Mapping[str, str] | None = None,
    include_archived: bool = False,
) -> Walk[SessionInfo, str]:
    wanted = check_tags(tags)
    # Without the flag the service hides every terminated session, even if asked for just those.
    ended = check_flag("include_archived", include_archived) or "terminated" in (statuses or ())
    params: Params = {
        "agent_id": None if agent_id is None else check_id("agent", agent_id),
        "status": statuses,
        "include_archived": "true" if ended else None,
        "limit": 100,
    }
    filters = _tag_filters(wanted)

    async def fetch(token: str | None) -> Page[SessionInfo, str]:
        try:
            query = {**params, **filters[0], "page": token}
            page = await read_envelope(
                requester, _SessionList, "data", "/sessions", query, deadline
            )
        except BadRequestError:
            if token is not None or len(filters) == 1:
                raise
            del filters[0]
            return await fetch(None)
        found = [info for info in page.data or () if has_tags(info.tags, wanted)]
        return Page(found, page.next_page or None)

    return Walk(fetch, identify=attrgetter("id"), restart=lambda: None)


def _tag_filters(tags: Mapping[str, str]) -> list[dict[str, str]]:
    """The filters to try in turn, for as long as the service refuses them.

    The vendor's pages give one syntax and its Go SDK sends another, so both go together first.
    """
    if not tags:
        return [{}]
    array = {"tags": encode_body(on_wire(tags)).decode()}
    brackets = {f"tags[{name}]": value for name, value in tags.items()}
    return [brackets | array, brackets, array, {}]


def check_statuses(given: str | Iterable[str] | None) -> list[str] | None:
    statuses = check_names("status", given)
    for name in statuses or ():
        if name not in list(SessionStatus):
            raise ValueError(f"{name!r} is not a session status. Use {', '.join(SessionStatus)}.")
    return statuses
