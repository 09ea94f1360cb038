"""The key and the base URL: where they come from, and what is refused."""

import os
import re
from typing import NoReturn

import httpx

from ..errors import ConfigurationError

VOLCENGINE_URL = "https://ark.cn-beijing.volces.com/api/v3"
"""The default base URL."""
BYTEPLUS_URL = "https://ark.ap-southeast.bytepluses.com/api/v3"
"""The base URL for BytePlus keys."""

_VENDOR_DOMAINS = (".volces.com", ".bytepluses.com", ".volcengineapi.com", ".byteplusapi.com")


class Key:
    """Holds the API key so that no repr, pickle or list of a frame's locals shows it."""

    __slots__ = ("_text",)

    def __init__(self, given: str | None) -> None:
        text = os.environ.get("ARK_API_KEY", "") if given is None else given
        self._text = text.strip() if isinstance(text, str) else None

    def __repr__(self) -> str:
        return "<API key>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A client holds the API key and cannot be pickled. Pass ids instead.")

    def header(self) -> httpx.Headers:
        if self._text is None:
            raise TypeError("api_key must be a str.")
        if not self._text:
            raise ConfigurationError("No API key. Pass api_key= or set ARK_API_KEY.")
        if not re.fullmatch(r"[!#-&(-~]+", self._text):
            raise ConfigurationError(
                "The API key has a space, quote, line break or non-ASCII character in it. Copy "
                "the key alone, without 'Bearer' or quotes."
            )
        return httpx.Headers({"Authorization": f"Bearer {self._text}"})

    def scrub(self, text: str) -> str:
        """Remove the key from a server's text. A very short test key would match plain words."""
        return text.replace(self._text, "<API key>") if self._text and len(self._text) > 7 else text


def base_url_from(given: str | None) -> str:
    if given is None:
        given = os.environ.get("ARK_BASE_URL", "").strip() or VOLCENGINE_URL
    if not isinstance(given, str):
        raise TypeError(f"base_url must be a str, not {type(given).__name__}.")
    try:
        url = httpx.URL(given.strip())
        host = url.host
    except (httpx.InvalidURL, ValueError):
        url, host = httpx.URL(), ""
    if url.scheme not in ("http", "https") or not host or re.search(r"\s", given.strip()):
        fault = f"must look like {VOLCENGINE_URL}"
    elif not 0 < (url.port or 1) < 65536:
        fault = "has a port that is out of range"
    elif url.userinfo or "?" in given or "#" in given:
        fault = "cannot have a user name, password, query or fragment"
    elif url.scheme == "http" and f".{host.rstrip('.')}".endswith(_VENDOR_DOMAINS):
        fault = f"must use https:// for {host}, or the key would travel in the clear"
    else:
        return str(url).rstrip("/")
    # The value is not shown: a key pasted into the wrong variable would end up in a log.
    raise ConfigurationError(f"The base URL (base_url= or ARK_BASE_URL) {fault}.")
