"""The one place that decides what is tried again."""

import logging
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from .._io.clock import Deadline
from .._io.port import Port
from ..errors import APIError, ArkTasksError, DownloadError, InvalidResponseError, TransportError
from ..models.policies import RetryPolicy, grown

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")
log = logging.getLogger("ark_tasks")

LONGEST_PAUSE = 600.0
"""The most that a wait or a stream pauses after a fault, whatever the service asks."""
_LASTING_429 = ("SessionQuotaExceeded", "SetLimitExceeded", "QuotaExceeded")
_STRAY_REPLIES = ("not_json", "not_a_stream", "shape", "redirect")
_UNDONE = {
    "SideEffectFailed": re.compile(r"POST /sessions/[^/ ]+/events "),
    "ManagedAgentsUnavailable": re.compile(r"POST /sessions "),
}
"""Server errors that come before any effect. The vendor says so of one request each, and an
`APIError`'s text starts with its request."""


def is_throttled(error: BaseException) -> bool:
    """A 429 that a short wait cures. Those about a quota stay until someone acts."""
    return (
        isinstance(error, APIError)
        and error.status_code == 429
        and not error.code.startswith(_LASTING_429)
    )


def is_stray(error: BaseException) -> bool:
    """Whether the reply is not in the service's form, as when a proxy or sign-in page answers."""
    if isinstance(error, InvalidResponseError):
        return error.cause in _STRAY_REPLIES
    return isinstance(error, APIError) and not error.code and error.message.startswith("<")


def is_transient(error: BaseException) -> bool:
    """Whether a read that met this may succeed later."""
    if isinstance(error, TransportError):
        return True  # Even a bad certificate: over TLS, that is how a sign-in page looks.
    if isinstance(error, DownloadError):
        return error.status_code is not None and (
            error.status_code == 429 or _was_cut_short(error.status_code)
        )
    if isinstance(error, APIError) and (
        _was_cut_short(error.status_code) or error.code == "UpstreamUnavailable"
    ):
        return True
    return is_stray(error) or _was_put_off(error)


def is_unclear(error: BaseException) -> bool:
    """Whether a write that met this may have taken effect."""
    if isinstance(error, TransportError):
        return error.maybe_sent
    if isinstance(error, InvalidResponseError):
        return error.cause != "redirect"
    return (
        isinstance(error, APIError)
        and _was_cut_short(error.status_code)
        and not _was_put_off(error)
    )


def may_resend(error: BaseException) -> bool:
    """Whether a write that met this certainly had no effect, and may succeed later."""
    if isinstance(error, TransportError):
        return not error.maybe_sent
    return _was_put_off(error)


def _was_cut_short(status: int) -> bool:
    """Someone on the way failed or gave up, and does not say how far the request had got."""
    return status in (408, 499) or status >= 500


def _was_put_off(error: BaseException) -> bool:
    """The service says that it did nothing, and that a later try may do."""
    if not isinstance(error, APIError):
        return False
    if error.code in _UNDONE:
        return _UNDONE[error.code].match(str(error)) is not None
    return error.status_code == 425 or is_throttled(error)


def asked_delay(error: BaseException | None) -> float:
    return (error.retry_after or 0.0) if isinstance(error, APIError) else 0.0


def granted_delay(error: BaseException | None) -> float:
    """As much of `Retry-After` as a wait or a stream obeys."""
    return min(asked_delay(error), LONGEST_PAUSE)


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    retryable: Callable[[BaseException], bool],
    policy: RetryPolicy,
    port: Port,
    deadline: Deadline,
    accepted: Callable[[], int],
) -> T:
    """`accepted` counts the client's requests that got through.

    While it rises, a rate limit is slowing the client and not stopping it. One more 429 then uses
    up no attempt.
    """
    # The first attempt is made outside tenacity. Most calls need no second, and importing and
    # entering it would add a tenth to start-up and to each call.
    try:
        return await attempt()
    except ArkTasksError as error:
        if not retryable(error):
            raise
        first = [error]

    import tenacity

    used, accepted_before = 1, accepted()

    async def replay_or_attempt() -> T:
        nonlocal used, accepted_before
        if first:
            raise first.pop()
        try:
            return await attempt()
        except ArkTasksError as error:
            used += not (is_throttled(error) and accepted() > accepted_before)
            accepted_before = accepted()
            raise

    def pause(state: "RetryCallState") -> float:
        usual = grown(policy.initial_delay, 2, used - 1, policy.max_delay)
        return max(port.jitter(usual, 0.25), asked_delay(_error_of(state)))

    def announce(state: "RetryCallState") -> None:
        log.info("Trying again in %.1f s: %s", state.upcoming_sleep, _error_of(state))

    async def sleep(seconds: float) -> None:
        await port.sleep_until(port.now() + seconds, deadline)

    return await tenacity.AsyncRetrying(
        sleep=sleep,
        stop=lambda state: used >= policy.attempts,
        wait=pause,
        retry=tenacity.retry_if_exception(
            lambda error: retryable(error) and asked_delay(error) <= policy.max_retry_after
        ),
        before_sleep=announce,
        reraise=True,
    )(replay_or_attempt)


def _error_of(state: "RetryCallState") -> BaseException | None:
    return state.outcome.exception() if state.outcome else None
