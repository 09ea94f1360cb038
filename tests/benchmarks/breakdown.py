"""Where the time of one event goes, stage by stage, with no network."""

import time
import timeit

import pydantic_core
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from ark_tasks._events.batch import Batch
from ark_tasks._events.drafts import Drafts
from ark_tasks._events.ledger import Ledger
from ark_tasks._events.outbox import Outbox
from ark_tasks._io.sse import Framer
from ark_tasks.models.event_parsing import RawEvents, event_adapter
from tests.benchmarks.replay import Session, frame
from tests.benchmarks.samples import EVENTS


class Head(TypedDict):
    id: str


class Heads(TypedDict):
    data: list[Head]


def main():
    validate = event_adapter().validator.validate_json
    bodies = list(map(Session(f"still.{EVENTS}").event, range(EVENTS)))
    frames = list(map(frame, bodies))
    wire = b"".join(frames)
    reads = [wire[at : at + 65536] for at in range(0, len(wire), 65536)]
    pages = [b'{"data":[%s]}' % b",".join(bodies[at : at + 200]) for at in range(0, EVENTS, 200)]
    events, heads = list(map(validate, bodies)), TypeAdapter(Heads)

    def each(work, items):
        for item in items:
            work(item)

    def hand_over():
        outbox = Outbox(Ledger("s"), None, Drafts([]))
        outbox.add(Batch(events, events, []))
        while outbox.poll() is not None:
            pass

    stages = {
        "SSE framing": lambda: each(Framer().feed, reads),
        "SSE framing, one frame at a time": lambda: each(Framer().feed, frames),
        "JSON to plain dicts, for comparison": lambda: each(pydantic_core.from_json, bodies),
        "JSON to typed events, one at a time": lambda: each(validate, bodies),
        "JSON to typed events, in pages of 200": lambda: each(RawEvents.model_validate_json, pages),
        "JSON to ids alone, in pages of 200, for comparison": lambda: each(
            heads.validate_json, pages
        ),
        "The ledger": hand_over,
    }
    print("\n| Stage | µs an event |\n|---|---|")
    for name, stage in stages.items():
        best = min(
            timeit.repeat(stage, "import gc; gc.enable()", time.process_time, number=1, repeat=7)
        )
        print(f"| {name} | {1e6 * best / EVENTS:.1f} |")


if __name__ == "__main__":
    main()
