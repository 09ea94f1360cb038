"""What a stream can carry beside complete events: previews, and news of the connection."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, StrictInt

from .base import ContentBlock, Model
from .events import Event


class PreviewTarget(Model):
    """The event that a preview announces."""

    id: str
    type: str = ""


class PreviewPiece(Model):
    """A piece of content, and the position in `content` that it extends."""

    content: ContentBlock = Field(default_factory=ContentBlock)
    index: StrictInt = 0


class PreviewStart(Event):
    """The agent began a message. Never stored, and not covered by a checkpoint."""

    type: Literal["event_start"]
    event: PreviewTarget

    @property
    def event_id(self) -> str:
        """The id that the complete event will have."""
        return self.event.id


class PreviewDelta(Event):
    """More text of a message under way. Pieces can be missed: trust only the complete event."""

    type: Literal["event_delta"]
    event_id: str
    delta: PreviewPiece = Field(default_factory=PreviewPiece)
    event_type: str = Field(default="agent.message", exclude=True)
    """What it is a piece of: the reply, or with `previews="all"` also `agent.thinking`."""

    @property
    def text(self) -> str:
        """The new text alone. The stream's `text_so_far` gives all of it."""
        return self.delta.content.text


@dataclass(frozen=True)
class StreamNotice:
    """News of the connection, from `with_notices()`."""

    kind: Literal["heartbeat", "reconnecting", "reconnected", "caught_up"]
    """`caught_up` comes once a connection has given all that history held when it began."""
    reason: str = ""
