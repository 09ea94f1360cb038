"""Where the time of one event goes, stage by stage, with no network."""

import timeit

import pydantic_core

from ark_tasks._events.ledger import Ledger
from ark_tasks._events.outbox import Outbox
from ark_tasks._io.sse import Framer
from ark_tasks.models.event_parsing import RawEvents, event_adapter
from tests.benchmarks.replay import EVENTS, Replay, dated


def main():
    replay, validate = Replay(), event_adapter().validator.validate_json
    bodies = [dated(number, tail) for number, tail in enumerate(replay.tails)]
    wire = b"".join(map(replay.frame, range(EVENTS)))
    reads = [wire[at : at + 65536] for at in range(0, len(wire), 65536)]
    pages = [b'{"data":[%s]}' % b",".join(bodies[at : at + 200]) for at in range(0, EVENTS, 200)]
    events = list(map(validate, bodies))

    def each(work, items):
        for item in items:
            work(item)

    def hand_over():
        outbox = Outbox(Ledger("s", 60), None, False)
        outbox.events += events
        while outbox.poll() is not None:
            pass

    stages = {
        "SSE framing": lambda: each(Framer().feed, reads),
        "JSON to plain dicts, for comparison": lambda: each(pydantic_core.from_json, bodies),
        "JSON to typed events, one at a time": lambda: each(validate, bodies),
        "JSON to typed events, in pages of 200": lambda: each(RawEvents.model_validate_json, pages),
        "The ledger": hand_over,
    }
    print("\n| Stage | µs an event |\n|---|---|")
    for name, stage in stages.items():
        best = min(timeit.repeat(stage, "import gc; gc.enable()", number=1, repeat=7))
        print(f"| {name} | {1e6 * best / EVENTS:.1f} |")


if __name__ == "__main__":
    main()
