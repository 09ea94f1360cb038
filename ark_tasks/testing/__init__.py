"""A stateful fake of the Ark service, in virtual time, for your own tests."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._clock import StuckError, VirtualClock
    from ._fake import FakeArk
    from ._session import FakeSession
    from ._steps import (
        AskConfirmation,
        CallCustomTool,
        Delegate,
        Deliver,
        Fail,
        Pause,
        Say,
        StartTask,
        Step,
        Together,
        UseTool,
    )
    from ._tasks import FakeTask
    from ._wire import RecordedRequest
    from ._work import FakeWork

__all__ = [
    "AskConfirmation",
    "CallCustomTool",
    "Delegate",
    "Deliver",
    "Fail",
    "FakeArk",
    "FakeSession",
    "FakeTask",
    "FakeWork",
    "Pause",
    "RecordedRequest",
    "Say",
    "StartTask",
    "Step",
    "StuckError",
    "Together",
    "UseTool",
    "VirtualClock",
]

if not TYPE_CHECKING:  # pytest imports this package for its plugin, so it must load nothing yet.

    def __getattr__(name):
        for home in ("_steps", "_clock", "_wire", "_tasks", "_work", "_session", "_fake"):
            if name in __all__ and hasattr(module := import_module(f".{home}", __name__), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
