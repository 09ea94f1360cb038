"""What really came of each message, to judge a client's account of it by."""

from dataclasses import dataclass, field

from ._tasks import FakeTask


@dataclass(eq=False)
class FakeWork:
    """All that the fake's agent did because of one message. Get it from `FakeSession.work_of`."""

    message_id: str
    text: str = ""
    """Its last non-blank message after its last tool call."""
    messages: list[str] = field(default_factory=list)
    """The ids of all its messages on the main thread."""
    tasks: list[FakeTask] = field(default_factory=list)
    """Its tasks, with those that its follow-ups started."""
    calls: list[str] = field(default_factory=list)
    """The ids of its tool calls that needed the client."""
    input_tokens: int = 0
    output_tokens: int = 0
    """With those of its sub-agents."""
    outcome: str = "end_turn"
    """Or `retries_exhausted`, `interrupted` or `terminated`."""
    mixed: bool = False
    """One reply covered its tasks and another message's."""
    _owed: int = 1  # The message itself, and each task or sub-agent that is still to be reported.

    @property
    def finished(self) -> bool:
        """Nothing more will come of the message."""
        return not self._owed
