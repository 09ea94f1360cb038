"""How often to retry and to poll."""

import math
from dataclasses import dataclass


def check_seconds(name: str, value: float, *, zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}.")
    if math.isnan(value) or value < 0 or (value == 0 and not zero):
        raise ValueError(f"{name} must be {'0 or more' if zero else 'above 0'}, not {value!r}.")
    return value


def check_count(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}.")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}.")
    return value


def grown(first: float, factor: float, steps: int, limit: float) -> float:
    """`first`, multiplied `steps` times, up to `limit`. The exponent is capped against overflow."""
    return min(limit, first * factor ** min(steps, 64))


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """How one request is retried. What may be retried is fixed, so that no write is doubled."""

    attempts: int = 3
    """Tries in all. 1 turns retrying off."""
    initial_delay: float = 0.5
    """The first pause. It doubles each time, less up to a quarter at random."""
    max_delay: float = 8.0
    max_retry_after: float = 60.0
    """A longer `Retry-After` is not waited out: the error is raised at once."""

    def __post_init__(self) -> None:
        check_count("attempts", self.attempts)
        for name in ("initial_delay", "max_delay", "max_retry_after"):
            check_seconds(name, getattr(self, name), zero=True)


@dataclass(frozen=True, kw_only=True)
class PollPolicy:
    """How often tasks are read while waiting."""

    initial_interval: float = 0.5
    """The first pause. It grows by half each time, less up to a fifth at random."""
    max_interval: float = 5.0
    max_per_minute: int | None = None
    """A cap on all requests that the client makes of its own accord: polls, reconnects, checks."""

    def __post_init__(self) -> None:
        check_seconds("initial_interval", self.initial_interval)
        check_seconds("max_interval", self.max_interval)
        if self.max_per_minute is not None:
            check_count("max_per_minute", self.max_per_minute)
