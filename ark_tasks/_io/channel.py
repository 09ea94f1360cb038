"""One connection, carrying one exchange at a time.

httpcore's pool rescans every connection on every request, and open streams starve it. So each
channel has a transport of its own, and the port pools whole channels.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import httpx

from ..errors import InvalidResponseError
from .faults import NO_CONNECTION, proves_no_connection

T = TypeVar("T")


@dataclass(slots=True, repr=False)
class Reply:
    """It has no repr, since an error body can quote the key."""

    status: int
    headers: httpx.Headers
    body: bytes


class Channel(ABC):
    """Its methods raise the transport's own errors. The port translates them."""

    response: httpx.Response
    progress: Literal["unknown", "connecting", "sent"] = "unknown"
    """How far the present request is known to have got. Only httpcore reports its steps."""
    network: Any = None
    """httpcore's stream for the socket, once there is one."""
    limit: float
    until: float
    """The seconds that the present exchange has, and the port's time at which they run out."""
    _owned: bool
    """The transport is ours, and not that of the caller's client."""

    @abstractmethod
    async def send(self, request: httpx.Request) -> httpx.Response:
        """Send the request and wait for the reply's headers."""

    @abstractmethod
    def accept(self, response: httpx.Response) -> None:
        """Make this the response that is read and released."""

    @abstractmethod
    async def read(self) -> bytes:
        """The next piece of the body, or `b""` at its end."""

    @abstractmethod
    async def within(self, seconds: float, work: Awaitable[T]) -> T:
        """Do work on this channel under one time limit. httpx's own limits are per read."""

    @abstractmethod
    def renew(self, seconds: float) -> None:
        """Give the work that runs `within` a limit this long from now instead."""

    @abstractmethod
    async def release(self) -> None:
        """End the exchange, and keep the connection if it can be used again."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """Make the work in progress fail now. Called by someone other than the channel's user."""

    def observe(self, step: str, info: dict[str, Any]) -> bool:
        """Follow httpcore's `trace` extension. Returns whether `network` is new."""
        if step.endswith("connect_tcp.started") and self.progress == "unknown":
            self.progress = "connecting"
        elif step.endswith("send_request_headers.started"):
            if info["request"].method != b"CONNECT":  # That only asks a proxy for a tunnel.
                self.progress = "sent"
        elif step.endswith(("connect_tcp.complete", "start_tls.complete")):
            self.network = info["return_value"]
            return True
        return False

    def may_have_sent(self, error: BaseException) -> bool:
        """False only if it is proved that the request which met `error` never left."""
        if self.progress != "unknown":
            return self.progress == "sent"
        if self._owned:
            return not isinstance(error, NO_CONNECTION)
        return not proves_no_connection(error)

    def is_compressed(self) -> bool:
        encoding: str = self.response.headers.get("content-encoding", "identity")
        if "," in encoding:  # Each layer can grow a thousandfold before any limit is checked.
            raise InvalidResponseError("The reply is compressed more than once.", cause="encoding")
        return encoding != "identity"


def auth_for(request: httpx.Request) -> Any:
    """The auth of the caller's client goes where the key goes, and so never to a download host."""
    return httpx.USE_CLIENT_DEFAULT if "authorization" in request.headers else None
