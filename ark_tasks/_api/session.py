"""One session's address, and its record."""

from .._io.clock import NEVER, Deadline
from ..models.sessions import SessionInfo
from .arguments import check_id, segment
from .requester import Requester


class SessionRef:
    def __init__(
        self, requester: Requester, session_id: str, *, created_here: bool = False
    ) -> None:
        self.requester = requester
        self.port = requester.port
        self.id = check_id("session", session_id)
        self.path = f"/sessions/{segment(self.id)}"
        self.created_here = created_here
        """The call that gave this handle created the session, and nobody else had it before."""

    async def info(self, deadline: Deadline = NEVER, *, once: bool = False) -> SessionInfo:
        return await self.requester.get(SessionInfo, self.path, deadline, once=once)
