"""Puts `LoopSocket` under httpx's async transport, as a network backend of httpcore.

HTTP and proxies remain httpcore's work, and TLS anyio's. Mocks and tracers of httpx sit above it.
"""

import asyncio
import ssl
from typing import Any, Self

import anyio
import httpcore
import httpx
from anyio.abc import ByteStream
from anyio.streams.tls import TLSAttribute, TLSStream

from .loop_socket import LoopSocket, connect

_BROKEN = (OSError, anyio.BrokenResourceError, anyio.EndOfStream)


def loop_transport(**options: Any) -> httpx.AsyncHTTPTransport:
    transport = httpx.AsyncHTTPTransport(**options)
    # httpcore documents backends, but httpx has no argument for one. A test fails if this no longer
    # takes effect.
    transport._pool._network_backend = _Backend()
    return transport


class _Backend(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *unused: Any, **unset: Any
    ) -> httpcore.AsyncNetworkStream:
        """We set no local address and no socket options."""
        try:
            async with asyncio.timeout(timeout):
                return _Stream(await connect(host, port))
        except OSError as error:
            raise _fault(error, httpcore.ConnectTimeout, httpcore.ConnectError) from error


class _Stream(httpcore.AsyncNetworkStream):
    def __init__(self, connection: LoopSocket) -> None:
        self._connection = connection
        self._top: ByteStream = connection  # With each layer of TLS over it.

    def __del__(self) -> None:
        """The loop holds on to a socket that it reads, even if its client was dropped unclosed."""
        self._connection.close_soon()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._connection.timeout = timeout
        try:
            return await self._top.receive(max_bytes)
        except anyio.EndOfStream:
            return b""
        except _BROKEN as error:
            raise _fault(error, httpcore.ReadTimeout, httpcore.ReadError) from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._connection.timeout = timeout
        try:
            if buffer:
                await self._top.send(buffer)
        except _BROKEN as error:
            raise _fault(error, httpcore.WriteTimeout, httpcore.WriteError) from error

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> Self:
        self._connection.timeout = timeout
        try:
            self._top = await TLSStream.wrap(
                self._top,
                server_side=False,
                hostname=server_hostname,
                ssl_context=ssl_context,
                standard_compatible=False,  # Servers often omit the closing handshake.
            )
        except BaseException as error:
            await self.aclose()
            if isinstance(error, _BROKEN):
                raise _fault(error, httpcore.ConnectTimeout, httpcore.ConnectError) from error
            raise
        return self

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":
            return self._connection.is_readable()
        return self._top.extra(TLSAttribute.ssl_object, None) if info == "ssl_object" else None


def _fault(error: Exception, late: type[Exception], broken: type[Exception]) -> Exception:
    """In httpcore's terms. Under TLS, the socket's own error is the cause of anyio's."""
    cause = error.__cause__ if isinstance(error, anyio.BrokenResourceError) else error
    return late() if isinstance(cause, TimeoutError) else broken(cause or error)
