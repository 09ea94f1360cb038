"""What a scripted agent can do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

States = Sequence[str | tuple[str, float]]
OnCancel = Literal["cancel", "accept", "refuse", "ignore", "unconfirmed"]


@dataclass(frozen=True)
class Say:
    """Reply with a message, after the reasoning in `thinking`."""

    text: str
    _: KW_ONLY
    thinking: str = ""
    seconds: float = 0
    """How long the writing takes. Its previews are spread over that time."""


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
class UseTool:
    """Run a built-in tool in the foreground for `seconds`. It makes no task."""

    tool: str = "bash"
    _: KW_ONLY
    input: Mapping[str, object] = field(default_factory=dict)
    seconds: float = 0
    self_hosted: bool = False
    """Go idle until a worker sends `user.tool_result`, as in a self-hosted environment."""


@dataclass(frozen=True)
class AskConfirmation:
    """Call a tool that needs permission, and go idle until it is allowed or denied."""

    tool: str = "bash"
    _: KW_ONLY
    input: Mapping[str, object] = field(default_factory=dict)
    mcp_server: str | None = None
    """The MCP server that has the tool, if it is not a built-in one."""
    if_denied: "Sequence[Step | str]" = ()
    """Replaces the rest of the script."""


@dataclass(frozen=True)
class CallCustomTool:
    """Call one of the application's own tools, and go idle until its result comes."""

    tool: str
    input: Mapping[str, object] = field(default_factory=dict)
    _: KW_ONLY
    then: "Callable[[str], Sequence[Step | str]] | None" = None
    """From the text of the result to the steps that come next, before the rest of the script."""


ToolStep = StartTask | UseTool | AskConfirmation | CallCustomTool


@dataclass(frozen=True)
class Together:
    """Make several tool calls in one model request, with a `remark` before them."""

    calls: Sequence[ToolStep]
    _: KW_ONLY
    remark: str = ""


@dataclass(frozen=True)
class Delegate:
    """Have a sub-agent play `steps`. Only its status and its calls for the client are shown."""

    steps: "Sequence[Step | str]"
    _: KW_ONLY
    name: str = "sub-agent"
    then: "Sequence[Step | str] | None" = None
    """If given, the agent does not wait: it goes on, and does these when the result wakes it."""


@dataclass(frozen=True)
class Deliver:
    """Write a file to the session's outputs, as `FakeSession.add_output` does."""

    name: str
    content: bytes
    _: KW_ONLY
    delay: float = 0


@dataclass(frozen=True)
class Fail:
    """Report an error and end the turn as `retries_exhausted`, or with `terminal` the session."""

    message: str = "The model request failed."
    _: KW_ONLY
    terminal: bool = False


Step = Say | Pause | ToolStep | Together | Delegate | Deliver | Fail
"""One step of a script. Wherever a step goes, a plain string means `Say`."""
Script = Sequence[Step | str] | Callable[[str], Sequence[Step | str]]
