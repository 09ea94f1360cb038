"""Server-sent events: bytes in, frames and comments out.

httpx-sse does the framing. It hides comments and pulls from a response, so this module picks the
comments out on the side and gives it whole frames only, which it can never block on.
"""

import codecs
import re
from typing import cast

import httpx
from httpx_sse import EventSource

from ..models.decoding import MAX_BYTES

_COMMENT = re.compile(rb"\n:([^\n]*)")


class _WholeFrames:
    """All that httpx-sse uses of a response. Latin-1 maps bytes to characters at copying speed."""

    def __init__(self) -> None:
        self.headers = {"content-type": "text/event-stream"}
        self.frames = b""

    def iter_text(self) -> list[str]:
        frames, self.frames = self.frames, b""
        return [frames.decode("latin-1")]


class Framer:
    """Any chunking of the same bytes gives the same frames, in time linear in their size."""

    def __init__(self) -> None:
        self._whole = _WholeFrames()
        self._source = EventSource(cast(httpx.Response, self._whole))
        self._start: bytes | None = b""  # The first bytes, while they may yet be a BOM.
        self._after_cr = False
        self._line: list[bytes] = []  # An unfinished line.
        self._lines: list[bytes] = []  # The finished lines of an unfinished frame.
        self._size = 0  # Of both.
        self.overflowed = False
        """A frame passed the size limit. Those before it were returned; no more will be."""

    def feed(self, data: bytes) -> tuple[list[bytes], list[bytes]]:
        """Returns the data of each frame that is now complete, and each comment's text."""
        data = b"" if self.overflowed else self._normalise(data)
        self._size += len(data)
        frames: list[bytes] = []
        comments: list[bytes] = []
        if end := data.rfind(b"\n") + 1:
            lines = b"".join([*self._line, data[:end]])
            self._line.clear()
            if lines.startswith(b":"):
                comments.append(lines[1 : lines.index(b"\n")])
            comments += _COMMENT.findall(lines)
            frames = self._frames(lines)
        if end < len(data):
            self._line.append(data[end:])
        if self._size > MAX_BYTES + 64:  # The limit is on the event, not on its field names.
            self.overflowed = True
            self._line, self._lines = [], []
        return frames, comments

    def _normalise(self, data: bytes) -> bytes:
        if self._start is not None:
            data = self._start + data
            if len(data) < 3 and codecs.BOM_UTF8.startswith(data):
                self._start = data
                return b""
            self._start = None
            data = data.removeprefix(codecs.BOM_UTF8)
        if self._after_cr and data:
            self._after_cr = False
            data = data.removeprefix(b"\n")
        if b"\r" in data:
            self._after_cr = data.endswith(b"\r")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data

    def _frames(self, lines: bytes) -> list[bytes]:
        blank = lines.rfind(b"\n\n")
        end = blank + 2 if blank >= 0 else int(lines.startswith(b"\n"))
        if not end:
            self._lines.append(lines)
            return []
        self._whole.frames = b"".join([*self._lines, lines[:end]])
        self._lines = [lines[end:]] if end < len(lines) else []
        size = len(self._whole.frames)
        self._size -= size
        # httpx-sse also emits an empty event for each blank line that follows an `id:` line.
        frames = [data.encode("latin-1") for sse in self._source.iter_sse() if (data := sse.data)]
        if size > MAX_BYTES:
            for index, frame in enumerate(frames):
                if len(frame) > MAX_BYTES:
                    self.overflowed = True
                    return frames[:index]
        return frames
