"""What a scripted agent can do."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

States = Sequence[str | tuple[str, float]]
OnCancel = Literal["cancel", "accept", "refuse", "ignore", "unconfirmed"]


@dataclass(frozen=True)
class Say:
    """Reply with a message."""

    text: str


@dataclass(frozen=True)
class Pause:
    """Work for a while without any event."""

    seconds: float


@dataclass(frozen=True)
class StartTask:
    """Start a background task, and go on. The options are those of `FakeSession.add_task`."""

    tool: str = "bash"
    _: KW_ONLY
    states: States = (("running", 10), "succeeded")
    exit_code: int | None = None
    output: str = ""
    description: str | None = None
    video: bytes | None = None
    on_cancel: OnCancel = "cancel"
    then: "Sequence[Step | str]" = ()
    """What the agent does when the task's end wakes it."""


@dataclass(frozen=True)
class AskConfirmation:
    """Call a tool that needs permission, and go idle until it is allowed or denied."""

    tool: str = "bash"
    _: KW_ONLY
    if_denied: "Sequence[Step | str]" = ()
    """Replaces the rest of the script."""


@dataclass(frozen=True)
class Fail:
    """Report an error and end the turn as `retries_exhausted`, or with `terminal` the session."""

    message: str = "The model request failed."
    _: KW_ONLY
    terminal: bool = False


Step = Say | Pause | StartTask | AskConfirmation | Fail
"""One step of a script. Wherever a step goes, a plain string means `Say`."""
Script = Sequence[Step | str] | Callable[[str], Sequence[Step | str]]
