"""One session's address, and its record."""

from typing import TYPE_CHECKING

from .._io.clock import NEVER, Deadline
from ..models.sessions import SessionInfo
from .arguments import check_id, segment
from .requester import Requester

if TYPE_CHECKING:
    from .tracing import Span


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

    def span(self, name: str, **ids: str) -> "Span":
        """Start a span of work on this session. `ids` are by kind, such as `task`."""
        from .tracing import session_span  # Not at start-up.

        return session_span(name, self.id, ids)

    async def info(self, deadline: Deadline = NEVER, *, once: bool = False) -> SessionInfo:
        return await self.requester.get(SessionInfo, self.path, deadline, once=once)
