"""What a transport's exception means: whether the network failed, and whether anything left.

Other libraries' classes are known by name, so that none of those libraries is imported.
"""

import re

import httpx

from ..errors import TransportError

FAULTS = (httpx.HTTPError, httpx.StreamError, httpx.InvalidURL, OSError)
NO_CONNECTION = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)

_UNDER_HTTPX = ("aiohttp", "h2", "socksio")
"""Libraries whose errors a transport lets through as they are, when a peer breaks the protocol."""
_RAISED_ONLY_WHILE_CONNECTING = {
    "builtins.ConnectionRefusedError",
    "socket.gaierror",
    "httpcore.ConnectError",
    "httpcore.ConnectTimeout",
    "httpcore.PoolTimeout",
    "httpcore.ProxyError",
    "aiohttp.ClientConnectorError",
    "aiohttp.ClientHttpProxyError",
    "aiohttp.ConnectionTimeoutError",
}


def is_network_fault(error: BaseException) -> bool:
    return isinstance(error, FAULTS) or _library(type(error)) in _UNDER_HTTPX


def proves_no_connection(error: BaseException) -> bool:
    """Whether an error from an unknown transport shows that the request never left.

    A transport that translates another library's errors can get the class wrong: httpx-aiohttp
    calls a lost reply a `ConnectError`. So where there is an error underneath, that one decides.
    """
    if not isinstance(error, NO_CONNECTION):
        return False
    if error.__cause__ is None:
        return error.__context__ is None
    names = {f"{_library(cls)}.{cls.__name__}" for cls in type(error.__cause__).__mro__}
    return not names.isdisjoint(_RAISED_ONLY_WHILE_CONNECTING)


def translate(error: BaseException, what: str, *, maybe_sent: bool, advice: str) -> TransportError:
    # An expired `asyncio.timeout` is named as httpx would name it, so both clients agree.
    own = "ReadTimeout" if maybe_sent else "ConnectTimeout"
    cause = own if isinstance(error, TimeoutError) else type(error).__name__
    # aiohttp quotes whole URLs. A link's query is its signature, and a proxy's URL has a password.
    words = re.sub(r"\?[^\s']+|(?<=://)[^/\s]+@", "", str(error))
    text = f"{what} ({cause}{f': {words}' if words else ''}). {advice}"
    return TransportError(text.rstrip(), cause=cause, maybe_sent=maybe_sent)


def lost(error: Exception) -> Exception:
    """What to raise for an error that came while a reply's body was being read."""
    if not is_network_fault(error):
        return error
    return translate(error, "The connection was lost", maybe_sent=True, advice="")


def _library(cls: type) -> str:
    return cls.__module__.partition(".")[0]
