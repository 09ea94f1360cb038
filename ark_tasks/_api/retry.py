"""The one place that decides what is tried again."""

import logging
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


def is_throttled(error: BaseException) -> bool:
    """A 429 that a short wait cures. Those about a quota stay until someone acts."""
    return (
        isinstance(error, APIError)
        and error.status_code == 429
        and not error.code.startswith(_LASTING_429)
    )


def is_transient(error: BaseException) -> bool:
    """Whether a read that met this may succeed later."""
    if isinstance(error, TransportError):
        return "CERTIFICATE_VERIFY_FAILED" not in str(error)
    if isinstance(error, DownloadError):
        return (status := error.status_code or 0) in (408, 429) or status >= 500
    return isinstance(error, APIError) and (
        error.status_code in (408, 425)
        or error.status_code >= 500
        or (error.status_code == 424 and error.code == "UpstreamUnavailable")
        or is_throttled(error)
    )


def is_unclear(error: BaseException) -> bool:
    """Whether a write that met this may have taken effect."""
    if isinstance(error, TransportError):
        return error.maybe_sent
    if isinstance(error, InvalidResponseError):
        return error.cause != "redirect"
    return isinstance(error, APIError) and (
        error.status_code in (408, 499) or error.status_code >= 500
    )


def may_resend(error: BaseException) -> bool:
    """Whether a write that met this certainly had no effect, and may succeed later."""
    if isinstance(error, TransportError):
        return not error.maybe_sent and is_transient(error)
    return isinstance(error, APIError) and (error.status_code == 425 or is_throttled(error))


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
) -> T:
    # The first attempt is made outside tenacity. Most calls need no second, and importing and
    # entering it would add a tenth to start-up and to each call.
    try:
        return await attempt()
    except ArkTasksError as error:
        if not retryable(error):
            raise
        first = [error]

    import tenacity

    async def replay_or_attempt() -> T:
        if first:
            raise first.pop()
        return await attempt()

    def pause(state: "RetryCallState") -> float:
        usual = grown(policy.initial_delay, 2, state.attempt_number - 1, policy.max_delay)
        return max(port.jitter(usual, 0.25), asked_delay(_error_of(state)))

    def announce(state: "RetryCallState") -> None:
        log.info("Trying again in %.1f s: %s", state.upcoming_sleep, _error_of(state))

    async def sleep(seconds: float) -> None:
        await port.sleep_until(port.now() + seconds, deadline)

    return await tenacity.AsyncRetrying(
        sleep=sleep,
        stop=tenacity.stop_after_attempt(policy.attempts),
        wait=pause,
        retry=tenacity.retry_if_exception(
            lambda error: retryable(error) and asked_delay(error) <= policy.max_retry_after
        ),
        before_sleep=announce,
        reraise=True,
    )(replay_or_attempt)


def _error_of(state: "RetryCallState") -> BaseException | None:
    return state.outcome.exception() if state.outcome else None
