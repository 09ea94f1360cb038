"""One session's address, and its record."""

from collections.abc import Mapping

from .._io.clock import NEVER, Deadline
from ..models.sessions import SessionInfo
from .arguments import check_id, segment
from .requester import Requester, encode_body, parse


class SessionRef:
    def __init__(self, requester: Requester, session_id: str) -> None:
        self.requester = requester
        self.port = requester.port
        self.id = check_id("session", session_id)
        self.path = f"/sessions/{segment(self.id)}"

    async def info(self, deadline: Deadline = NEVER, *, once: bool = False) -> SessionInfo:
        return await self.requester.get(SessionInfo, self.path, deadline, once=once)


async def create_session(
    requester: Requester, agent: str | Mapping[str, object], environment_id: str, title: str | None
) -> str:
    fields = {
        "agent": dict(agent) if isinstance(agent, Mapping) else check_id("agent", agent),
        "environment_id": check_id("environment", environment_id),
    }
    if title is not None:
        if not isinstance(title, str):
            raise TypeError(f"title must be a str, not {type(title).__name__}.")
        fields["title"] = title
    reply = await requester.call("POST", "/sessions", body=encode_body(fields))
    return parse(SessionInfo.model_validate_json, reply, "POST /sessions").id
