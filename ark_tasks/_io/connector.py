"""Makes httpx transports that obey the proxy and CA variables.

An httpx client would read the proxy variables itself, but it sets up every entry at once. One that
it cannot use then stops all requests, even those that the entry has nothing to do with.
"""

import os
import ssl
import urllib.request
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

import httpx

from ..errors import ConfigurationError

T = TypeVar("T")


class Connector:
    def __init__(self) -> None:
        self._proxies = urllib.request.getproxies()

    def make(self, transport: Callable[..., T], url: httpx.URL) -> T:
        """A transport for the host of `url`."""
        try:
            context = _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        except OSError as error:
            raise ConfigurationError(
                f"The certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}"
            ) from None
        if (entry := self._entry_for(url)) is None:
            return transport(verify=context)
        # httpx's own words are left out, since they can quote the proxy's password.
        try:
            return transport(verify=context, proxy=_proxy(self._proxies[entry], context))
        except ImportError:
            fault = 'names a SOCKS proxy, which needs: pip install "httpx[socks]"'
        except (ValueError, httpx.InvalidURL):
            fault = (
                "must look like http://host:port, https://host:port or socks5://host:port, with "
                "any special characters of a password percent-encoded."
            )
        raise ConfigurationError(f"{entry.upper()}_PROXY (or {entry}_proxy) {fault}")

    def proxy_address(self, url: httpx.URL) -> str | None:
        """The host and port of the proxy that a transport for `url` was made with."""
        entry = self._entry_for(url)
        return entry and _address(self._proxies[entry]).netloc.decode()

    def _entry_for(self, url: httpx.URL) -> str | None:
        for entry in (url.scheme, "all"):
            if self._proxies.get(entry, "").strip():
                return None if self._is_exempt(url) else entry
        return None

    def _is_exempt(self, url: httpx.URL) -> bool:
        host, address = url.raw_host.decode(), url.netloc.decode()
        names = [address, host]
        if "no" in self._proxies:
            # The standard library takes these forms of an entry for plain names, so ask by name.
            labels = host.split(".")
            names += [".".join(["*", *labels[start:]]) for start in range(1, len(labels) + 1)]
            names += [f"{url.scheme}://{name}" for name in (address, host)]
        return any(map(urllib.request.proxy_bypass, names))


def _address(text: str) -> httpx.URL:
    return httpx.URL(text.strip() if "://" in text else f"http://{text.strip()}")


def _proxy(text: str, context: ssl.SSLContext) -> httpx.Proxy:
    url = _address(text)
    if not url.host or not 0 < (url.port or 1) < 65536:
        raise ValueError
    if url.scheme == "socks":  # As GNOME and desktop proxy tools write it.
        url = url.copy_with(scheme="socks5")
    return httpx.Proxy(url, ssl_context=context if url.scheme == "https" else None)


@lru_cache(maxsize=2)
def _tls(*variables: str | None) -> ssl.SSLContext:
    """Loading the certificates takes 20 ms, so it is done once for each value of the variables."""
    return httpx.create_ssl_context()
