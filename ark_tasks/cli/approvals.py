"""Decides on tool calls that need permission: by `--allow-tool`, or by asking a person."""

import contextlib
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .output import tell

if TYPE_CHECKING:
    from .. import Event, ToolCall


class Approver:
    def __init__(self, allowed: list[str], timeout: float | None) -> None:
        self._allowed = allowed
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._names: dict[str, str] = {}
        # Asked now, since the live view replaces sys.stderr with something that is no terminal.
        self._can_ask = bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())
        self.timed_out = False
        """The timeout passed while a person was being asked."""

    def note(self, event: "Event") -> None:
        """A call does not say whose tool it is, and an MCP server may have a `bash` of its own."""
        from .. import AgentMcpToolUse, AgentToolUse

        if isinstance(event, AgentMcpToolUse):
            self._names[event.id] = f"{event.mcp_server_name}/{event.name}"
        elif isinstance(event, AgentToolUse):
            self._names[event.id] = event.name

    def decide(
        self, call: "ToolCall", pause: Callable[[], contextlib.AbstractContextManager[object]]
    ) -> bool | None:
        """`None` leaves the call open. `pause` clears the screen of whatever redraws itself."""
        if self._names.get(call.id) in self._allowed:
            tell(f"Allowed {self._name(call)}.")
            return True
        if self.timed_out or not self._can_ask:
            return None
        with pause():
            return self._ask(call)

    def describe(self, call: "ToolCall") -> str:
        """All of the call. As JSON, no text in it can pass for a line of ours."""
        lines = json.dumps(call.input, ensure_ascii=False, indent=2).split("\n")
        wish = "asks to use" if call.kind == "confirmation" else "awaits your own tool"
        return "\n".join([f"The agent {wish} {self._name(call)} with:", *map(_visible, lines)])

    def _name(self, call: "ToolCall") -> str:
        return _visible(json.dumps(self._names.get(call.id, call.name), ensure_ascii=False))

    def _ask(self, call: "ToolCall") -> bool | None:
        tell(shown := self.describe(call))
        columns, rows = shutil.get_terminal_size()
        if sum(len(line) // columns + 1 for line in shown.split("\n")) >= rows:
            tell("That is more than one screen. Scroll up to read all of it.")
        while True:
            _drop_typed_ahead()
            print(f"Allow {self._name(call)}? [y/N] ", end="", file=sys.stderr, flush=True)
            if not (line := self._read_line()):
                tell("")
                return None
            if (answer := line.strip().lower()) in (b"y", b"yes", b"n", b"no", b""):
                return answer.startswith(b"y")

    def _read_line(self) -> bytes:
        """Empty at the end of input, or at the timeout: a CI job can have a terminal but nobody."""
        lines: list[bytes] = []

        def read() -> None:
            # Not through sys.stdin, whose lock a blocked thread would hold when Python exits.
            with contextlib.suppress(OSError):
                lines.append(os.read(sys.stdin.fileno(), 1024))

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        left = self._deadline and min(self._deadline - time.monotonic(), threading.TIMEOUT_MAX)
        reader.join(left)
        self.timed_out = reader.is_alive()
        return b"".join(lines)


def _visible(text: str) -> str:
    """Whoever approves must also see the characters that have no width."""
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def _drop_typed_ahead() -> None:
    """A "y" that was typed before the call was shown is no answer to it."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
