"""One connection, carrying one exchange at a time.

httpcore's pool rescans every connection on every request, and open streams starve it. So each
channel has a transport of its own, and the port pools whole channels.
"""

import os
import ssl
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, TypeVar

import httpx

from ..errors import ConfigurationError, InvalidResponseError

T = TypeVar("T")
U = TypeVar("U")


class Channel(ABC):
    """Its methods raise httpx's own errors. The port translates them."""

    response: httpx.Response
    connecting = False
    """No byte of the present request has left yet."""
    network: Any = None
    """httpcore's stream for the socket, once there is one."""

    @abstractmethod
    async def send(self, request: httpx.Request) -> None:
        """Send the request and wait for the reply's headers."""

    @abstractmethod
    async def read(self) -> bytes:
        """The next piece of the body, or `b""` at its end."""

    @abstractmethod
    async def within(self, seconds: float, work: Awaitable[T]) -> T:
        """Do work on this channel under one time limit. httpx's own limits are per read."""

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
        if step.endswith("connect_tcp.started"):
            self.connecting = True
        elif step.endswith("send_request_headers.started"):
            self.connecting = False
        elif step.endswith(("connect_tcp.complete", "start_tls.complete")):
            self.network = info["return_value"]
            return True
        return False

    def is_compressed(self) -> bool:
        encoding: str = self.response.headers.get("content-encoding", "identity")
        if "," in encoding:  # Each layer can grow a thousandfold before any limit is checked.
            raise InvalidResponseError("The reply is compressed more than once.", cause="encoding")
        return encoding != "identity"


class Connector:
    """Makes httpx transports that obey the proxy and CA variables."""

    def __init__(self) -> None:
        self._proxied = bool(urllib.request.getproxies().keys() & {"http", "https", "all"})

    def make(self, transport: Callable[..., T], client: Callable[..., U]) -> T | U:
        """A bare transport is a fifth cheaper per call, but only a client reads proxy variables."""
        try:
            context = _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
            return client(verify=context) if self._proxied else transport(verify=context)
        except OSError as error:
            fault = f"The certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}"
        except (ValueError, ImportError, httpx.InvalidURL) as error:
            fault = f"HTTP_PROXY, HTTPS_PROXY, ALL_PROXY or NO_PROXY cannot be used: {error}"
        raise ConfigurationError(fault)


@lru_cache(maxsize=2)
def _tls(*variables: str | None) -> ssl.SSLContext:
    """Loading the certificates takes 20 ms, so it is done once for each value of the variables."""
    return httpx.create_ssl_context()
