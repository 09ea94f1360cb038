"""What is known of a turn, each fact with its date, and the steps that the rule can ask for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from .._api.server_time import ServerClock
from .._events.batch import Coverage
from .._events.stamps import OVERLAP, stamp_of
from .._events.transcript import Entry, Moment
from ..models.calls import ToolCall, tool_call_of
from ..models.events import Usage
from ..models.sessions import SessionStatus
from ..models.tasks import Task
from ..models.turns import TurnOutcome
from .window import Run, Window

NEVER_READ = Moment(-math.inf)


@dataclass(frozen=True)
class TaskList:
    tasks: list[Task] = field(default_factory=list)
    """Oldest first: all that are open, and all since shortly before the echo."""
    read: Moment = NEVER_READ
    """When the reading began."""
    is_complete: bool = True
    """No older task was left out."""
    last_ending_seen: float = -math.inf
    """When we last learnt that a task had ended."""
    is_withheld: bool = False
    """The list is refused, and not as it might be for a session that cannot have tasks."""


@dataclass(frozen=True)
class Status:
    value: SessionStatus | None = None
    read: Moment = NEVER_READ
    output_tokens: object = None
    """The session's total, if its record has one."""
    since: float = math.inf
    """From when each reading has given this value, with no event in between."""

    @property
    def idle_since(self) -> float:
        return self.since if self.value == SessionStatus.IDLE else math.inf

    @property
    def has_ended(self) -> bool:
        return self.value in (SessionStatus.TERMINATED, SessionStatus.FAILED)


@dataclass
class Facts:
    """The loop writes these, and the rule only reads them."""

    window: Window
    clock: ServerClock
    began: float
    """When the message was sent, or when we began to follow it."""
    wait_for_tasks: bool = True
    is_answered: Callable[[str], bool] = lambda call_id: False
    """Whether this client has answered a call, which the events may not show yet."""
    can_answer: Callable[[ToolCall], bool] = lambda call: False
    is_streamed: bool = False
    is_reattached: bool = False
    is_accepted: bool = False
    """The service is known to have taken the message."""
    coverage: Coverage = field(default_factory=Coverage)
    last_event_at: float = -math.inf
    tasks: TaskList = field(default_factory=TaskList)
    status: Status = field(default_factory=Status)
    has_earlier: bool = False
    """`ReadEarlier` has been done."""
    is_gone: bool = False
    """The session has ended and answers no more."""
    passed: int = 0
    """How many runs the turn has outlived."""

    @property
    def quiet_since(self) -> float:
        return max(self.began, self.last_event_at)

    @property
    def may_echo_move(self) -> bool:
        """History can show a message where it was queued, just before it is pushed where it was
        taken up. What lies between the two is then someone else's.
        """
        start = self.window.start
        if start is None or start.echo.pushed or not start.was_at_work:
            return False
        is_recent = self.time_of(start.echo) >= self.began - OVERLAP
        return is_recent and self.coverage.heard_at <= start.echo.seen.time

    def time_of(self, entry: Entry) -> float:
        """By when an event had happened, on our clock."""
        if entry.pushed or (stamp := stamp_of(entry.event)) is None:
            return entry.seen.time
        return min(entry.seen.time, self.clock.our_time(stamp))

    def is_after(self, read: Moment, entry: Entry) -> bool:
        return read > entry.seen or read.time > self.time_of(entry)

    def open_calls(self, run: Run) -> list[str]:
        """Those that await anyone's answer."""
        listed = run.awaited_calls if run.outcome is TurnOutcome.REQUIRES_ACTION else []
        return [
            name for name in listed if not (name in self.window.answered or self.is_answered(name))
        ]

    def pending_calls(self, run: Run) -> list[str]:
        """The open calls that are not for a self-hosted worker."""
        calls = self.window.calls
        return [
            name for name in self.open_calls(run) if name not in calls or tool_call_of(calls[name])
        ]


@dataclass(frozen=True)
class ReadTasks:
    pass


@dataclass(frozen=True)
class ReadStatus:
    pass


@dataclass(frozen=True)
class ReadHistory:
    since: float = field(default=-math.inf, compare=False)
    """An audit that began at this time or later will do."""


@dataclass(frozen=True)
class ReadEarlier:
    """Read the last few events before those that we have, for the session's usage back then."""


@dataclass(frozen=True)
class Listen:
    until: float
    waiting_for: str = field(default="", compare=False)


@dataclass(frozen=True)
class Answer:
    calls: list[ToolCall]


@dataclass(frozen=True)
class GoOn:
    """The turn outlives this run."""


@dataclass(frozen=True)
class NeverArrived:
    """The session has rested for so long that the message can be neither queued nor hidden."""


@dataclass(frozen=True)
class Done:
    outcome: TurnOutcome
    stop: int = 0
    """The index after the turn's last event."""
    tasks: list[Task] = field(default_factory=list)
    shared: bool = False
    usage_rise: Usage | None = None
    pending: list[str] = field(default_factory=list)


Read = ReadTasks | ReadStatus | ReadHistory | ReadEarlier
Step = Read | Listen | Answer | GoOn | NeverArrived | Done
