"""Turns an error reply into the exception that explains it."""

import contextlib
import email.utils
import json
import math
import re
from datetime import UTC
from typing import Any

from .._io.port import Reply
from ..errors import (
    APIError,
    ArkTasksError,
    AuthenticationError,
    BadRequestError,
    ConflictError,
    InvalidResponseError,
    NotFoundError,
    PermissionDeniedError,
    RateLimitError,
    ServerError,
)
from .config import BYTEPLUS_URL, Key
from .retry import is_unclear
from .server_time import ServerTime

_CLASSES: dict[int, type[APIError]] = {
    400: BadRequestError,
    401: AuthenticationError,
    403: PermissionDeniedError,
    404: NotFoundError,
    409: ConflictError,
    413: BadRequestError,
    422: BadRequestError,
    429: RateLimitError,
}

_MCP_CREDENTIAL = "This is about an MCP server's credential, not the API key. Renew that one."
_TOO_LARGE = "Pass large content by URL or file id."
_ADVICE = {
    "InvalidAction": "The present state does not allow this. Try again once it has changed.",
    "RequiresActionRejected": (
        "A tool call awaits an answer, and nothing was stored. Answer it with confirm_tool() or "
        "send_events(), then send again."
    ),
    "MissingHeader": "The key was sent, so check whether a proxy drops the Authorization header.",
    "MCPInvalidCredential": _MCP_CREDENTIAL,
    "MCPNeedsReauth": _MCP_CREDENTIAL,
    "AccessDenied": "Check what the key is allowed to use.",
    "AccountOverdueError": "The account is overdue. Settle it in the Ark console.",
    "OperationDenied.SessionTerminated": (
        "The session has ended and takes no more input. Start another with create_session()."
    ),
    "InvalidSession.NotFound": "The id is wrong, or the session is deleted or not this account's.",
    "ManagedAgentNotOpen": "Activate Managed Agents in the Ark console.",
    "SessionBusy": "Let the session go idle before you try again.",
    "RequestTooLarge": _TOO_LARGE,
    "RequestBodyTooLarge": _TOO_LARGE,
    "UpstreamUnavailable": "The agent's MCP server or its identity provider did not answer.",
    "MCPInvalidResponse": "The agent's MCP server gave a reply that the service cannot use.",
    "SessionQuotaExceeded": "Waiting will not help. Delete or archive some sessions.",
    "SetLimitExceeded": "A limit set on the account is used up. Raise it in the Ark console.",
    "QuotaExceeded": "A short wait will not help. Check the account's quota in the Ark console.",
}


def failure(what: str, reply: Reply, key: Key, wall_time: float, base_url: str) -> ArkTasksError:
    """`what` is the request's method and path."""
    status = reply.status
    if status < 400:
        return InvalidResponseError(
            f"{what} was answered with a redirect (HTTP {status}), which is not followed because "
            "it would carry the key elsewhere. Check the base URL and any proxy.",
            cause="redirect",
        )
    code, message = _read_error(key.scrub(reply.body[:65536].decode(errors="replace")))
    request_id = reply.headers.get("x-request-id")
    if request_id is None and (found := re.search(r"Request id: ([\w-]+)", message)):
        request_id = found[1]
    parts = [
        f"{what} failed with HTTP {status}{f' {code}' if code else ''}:",
        message[:500].rstrip(".") + "." if message else "no reason was given.",
        _ADVICE.get(code) or _general_advice(what, status, code, base_url),
        f"(request id {request_id})" if request_id and request_id not in message[:500] else None,
    ]
    text = " ".join(filter(None, parts))
    cls = ServerError if status >= 500 else _CLASSES.get(status, APIError)
    error = cls(
        "".join(char if char.isprintable() else " " for char in text),
        status_code=status,
        code=code,
        message=message,
        request_id=request_id,
        retry_after=retry_after(reply, wall_time),
    )
    if is_unclear(error) and not what.startswith(("GET ", "HEAD ")):
        explain(error, "It may have taken effect.")
    return error


def explain(error: Exception, more: str) -> Exception:
    """The same error, also saying what came of it or was done about it."""
    error.args = (f"{error} {more}",)
    return error


def _general_advice(what: str, status: int, code: str, base_url: str) -> str | None:
    """For a code that has no advice of its own. A code that we do not know may mean anything."""
    if status == 401 and code in ("", "AuthenticationError"):
        if base_url == BYTEPLUS_URL:
            return "Check the key. A Volcengine key needs base_url=VOLCENGINE_URL."
        return "Check the key. A BytePlus key needs base_url=BYTEPLUS_URL."
    if status in (404, 405) and not code.endswith(".NotFound") and not base_url.endswith("/api/v3"):
        return "Check the base URL: Ark's ends in /api/v3, and this one does not."
    if status == 407:
        return "The proxy wants a user name and password. Put them in its URL."
    if status == 409 and what.endswith("/events"):
        return "The session may be busy or its queue full. Let it go idle before you try again."
    return None


def _read_error(body: str) -> tuple[str, str]:
    """The code and the message. The `error` wrapper may be missing, or the body not JSON."""
    try:
        detail: Any = json.loads(body)
        detail = detail.get("error") or detail
        return str(detail.get("code") or "")[:200], str(detail.get("message") or "")
    except (ValueError, AttributeError, RecursionError):
        return "", body.strip()[:500]


def date_of(reply: Reply) -> ServerTime | None:
    """When the server says that it replied, to the second."""
    moment = _http_date(reply.headers.get("date", ""))
    return None if moment is None else ServerTime(moment)


def retry_after(reply: Reply, wall_time: float) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with contextlib.suppress(KeyError, ValueError):
            seconds = float(reply.headers[name]) * scale
            if 0 <= seconds < math.inf:
                return seconds
    moment = _http_date(reply.headers.get("retry-after", ""))
    return None if moment is None else max(0.0, moment - float(date_of(reply) or wall_time))


def _http_date(text: str) -> float | None:
    try:
        moment = email.utils.parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
