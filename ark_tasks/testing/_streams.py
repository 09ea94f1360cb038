"""A session's live subscribers."""

from collections.abc import Iterator

from ._clock import VirtualClock
from ._wire import Feed, Json, encode

HEARTBEAT = 15.0


def frame(body: Json) -> bytes:
    return b"data: " + encode(body) + b"\n\n"


class Streams:
    def __init__(self, clock: VirtualClock) -> None:
        self._clock = clock
        self._feeds: list[Feed] = []

    @property
    def open(self) -> list[Feed]:
        self._feeds = [feed for feed in self._feeds if feed.ending is None]
        return self._feeds

    @property
    def subscribed(self) -> list[Feed]:
        return [feed for feed in self.open if feed.subscribed]

    def add(self, previews: list[str], ready_delay: float, send_ready: bool) -> Feed:
        feed = Feed(previews)
        self._feeds.append(feed)

        def subscribe() -> None:
            feed.subscribed = True
            if send_ready:
                feed.write(b": ready\n\n")
            self._clock.call_later(HEARTBEAT, beat, routine=True)

        def beat() -> None:
            if feed.ending is None:
                feed.write(b": heartbeat\n\n")
                self._clock.call_later(HEARTBEAT, beat, routine=True)

        if ready_delay:
            self._clock.call_later(ready_delay, subscribe, routine=True)
        else:
            subscribe()
        return feed

    def preview(self, body: Json) -> None:
        if any(body["type"] in feed.previews for feed in self.subscribed):
            for data in preview_frames(body):
                self.push_preview(body["type"], data)

    def push_preview(self, kind: str, data: bytes) -> None:
        for feed in self.subscribed:
            if kind in feed.previews:
                feed.write(data)


def preview_frames(body: Json) -> Iterator[bytes]:
    yield frame({"type": "event_start", "event": {"id": body["id"], "type": body["type"]}})
    text = body["content"][0]["text"]
    for at in range(0, len(text), 8):
        piece = {"type": "text", "text": text[at : at + 8]}
        delta = {"type": "content_delta", "index": 0, "content": piece}
        yield frame({"type": "event_delta", "event_id": body["id"], "delta": delta})
