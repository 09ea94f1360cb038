"""Checks of what callers pass, made before any request."""

import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from ..models.policies import check_seconds

_UNSAFE = re.compile(r"[/\\?#%\s]|^\.*$")


def check_id(kind: str, value: str) -> str:
    """An id without the spaces around it. Ids are opaque, so only what moves a URL is refused."""
    if not isinstance(value, str):
        raise TypeError(f"A {kind} id must be a str, not {type(value).__name__}.")
    value = value.strip()
    if _UNSAFE.search(value) or not value.isprintable() or len(value) > 256:
        raise ValueError(
            f"{value[:80]!r} is not a {kind} id. An id has 1 to 256 characters, and no space, "
            "'/', '\\', '?', '#' or '%'."
        )
    return value


def segment(checked_id: str) -> str:
    return quote(checked_id, safe="")


def check_path(path: str) -> str:
    """A path for `request`, which cannot leave the base URL."""
    if not isinstance(path, str):
        raise TypeError(f"path must be a str, not {type(path).__name__}.")
    path = path.strip()
    plain = unquote(unquote(path))
    parts = [part.partition(";")[0] for part in plain.split("/")]
    if "?" in path or "#" in path:
        raise ValueError(f"The path {path!r} has a query or fragment. Use params= for a query.")
    if ".." in parts or "." in parts or "//" in plain or "\\" in plain or not plain.isprintable():
        raise ValueError(f"The path {path!r} must stay below the base URL, as '/sessions' does.")
    return "/" + quote(path.removeprefix("/"), safe="/%:@!$&'()*+,;=")


def check_key(key: str) -> str:
    """A job's key, without the spaces around it."""
    if not isinstance(key, str):
        raise TypeError(f"key must be a str, not {type(key).__name__}.")
    if not key.strip():
        raise ValueError("key is blank. Pass text that names the job, or None.")
    return key.strip()


def check_timeout(timeout: float | None) -> float | None:
    return None if timeout is None else check_seconds("timeout", timeout, zero=True)


def check_callback(name: str, callback: object) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"{name} must be a function, not {type(callback).__name__}.")


def check_flag(name: str, value: bool) -> bool:
    """The text "false" is true in Python, and must not switch something on."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return value


def check_names(name: str, given: str | Iterable[str] | None) -> list[str] | None:
    """One name or several, in any case, with commas or not."""
    if given is None:
        return None
    values = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(value, str) for value in values):
        raise TypeError(f"{name} must be a str or several of them.")
    found = [word for value in values for word in value.lower().replace(",", " ").split()]
    if not found:
        raise ValueError(f"{name} is empty, so nothing could match. Pass None for all.")
    return list(dict.fromkeys(found))
