"""The real clients against the fake, under random faults and crashes.

Run many seeds with `python -m tests.events.simulation 10000`.
"""

import logging
import random
import sys
from concurrent.futures import ProcessPoolExecutor

from ark_tasks import APIError, Checkpoint, TransportError, WaitTimeoutError
from ark_tasks.testing import FakeArk, Pause
from tests.support import Clients

SPAN = 150
LAGS = (2.9, 45, 300)
"""The most that history is late by. Past `history_lag`, it stores events in order."""


def plan_session(rng, fake, remote, lag):
    """Schedules the events. Returns the ids of those that are filed late or never pushed."""
    remote.timestamps = rng.choice(["distinct", "tied", "seconds"])
    remote.publish_queued = rng.random() < 0.5
    remote.filter_by_filing_time = rng.random() < 0.5
    remote.history_lag = rng.uniform(0, lag)
    remote.input_skew = rng.choice([0, 2, -2])
    fake.send_date = rng.random() < 0.8
    if rng.random() < 0.25:
        fake.limit_rate(rng.choice([1, 3]), per=rng.choice([1, 2]))
    remote.on_message(lambda text: ["a", Pause(rng.choice([0, 3, 40, 90])), "b"])
    late, skipped_share = set(), rng.choice([0, 0, 0.02, 0.3])

    def is_pushed(event):
        if rng.random() >= skipped_share:
            return True
        late.add(event["id"])
        return False

    remote.is_pushed = is_pushed

    def burst(count):
        for _ in range(count):
            if lag < 60 and rng.random() < 0.05:
                late.add(remote.say("late", late_by=rng.uniform(0, lag)))
            else:
                remote.emit("agent.thinking")

    for _ in range(rng.randrange(5, 60)):
        count = rng.choice([1, 1, 1, 1, 2, 5]) if rng.random() < 0.995 else 700
        fake.clock.call_later(rng.uniform(0, SPAN), lambda count=count: burst(count))
    for _ in range(rng.randrange(4)):
        fake.clock.call_later(rng.uniform(0, SPAN), lambda: remote.send("hello"))
    for _ in range(rng.randrange(4)):  # On an old connection, whose audits have become rare.
        fake.clock.call_later(rng.uniform(SPAN, 20 * SPAN), lambda: remote._ending or burst(1))
    return late


def plan_faults(rng, fake, remote, lag):
    def outage(operation):
        fake.fail(rng.choice([429, 500, 503]), on=operation, times=rng.randrange(1, 6))

    faults = [
        lambda: remote.drop_streams(rng.choice(["cut", "mid_frame", "eof", "drain"])),
        lambda: remote.drop_streams("cut") or outage("stream"),
        lambda: remote.drop_slow_subscribers(after=rng.uniform(0, 20)),
        lambda: setattr(remote, "ready_delay", rng.choice([0, 0.8, 6])),
        lambda: setattr(remote, "send_ready", rng.random() < 0.6),
        lambda: setattr(remote, "history_lag", rng.uniform(0, lag)),
        lambda: remote.expire_page_tokens(status=rng.choice([400, 410])),
        lambda: fake.delay(rng.uniform(0, 15), on=rng.choice(["stream", "list_events"])),
        lambda: fake.lose_reply(on="list_events", midway=True),
        lambda: outage(rng.choice(["list_events", "get_session"])),
        remote.stall_streams,
    ]
    for _ in range(rng.randrange(2, 16)):
        fake.clock.call_later(rng.uniform(0, SPAN), rng.choice(faults))


def consume(rng, fake, remote, kind):
    """Follow to the end, crashing at random. Only the token outlives a crash."""
    got, token = [], None
    with Clients(kind) as clients:
        while True:
            start = Checkpoint.parse(token) if token else "beginning"
            client = clients.of(fake)
            timeout = rng.choice([None, rng.uniform(1, 120)])
            try:
                with client.session(remote.id).stream_events(
                    start=start, timeout=timeout
                ) as events:
                    for event in events:
                        got.append(event)
                        token = events.checkpoint.token
                        if rng.random() < 0.01:
                            fake.clock.advance(rng.uniform(0, 10))  # A slow handler.
                        if rng.random() < (0.4 if event.type == "user.message" else 0.01):
                            break
                    else:
                        return got
            except (WaitTimeoutError, APIError, TransportError):
                pass  # First connecting gives up after its attempts, and the process restarts.
            client.close()
            fake.clock.advance(rng.choice([0, 1, 20, 80, 150]))


def simulate(seed):
    """What went wrong, or None."""
    rng, lag = random.Random(seed), LAGS[seed % 3]
    fake = FakeArk(seed=seed)
    remote = fake.add_session()
    late = plan_session(rng, fake, remote, lag)
    plan_faults(random.Random(-seed), fake, remote, lag)

    def end():
        late.add(remote.say("filed behind the ending", late_by=rng.uniform(0, lag) * (lag < 60)))
        # A failure has no event, so nothing can show that history is minutes short of it.
        (remote.fail if lag < 60 and rng.random() < 0.3 else remote.terminate)()

    fake.clock.call_later(SPAN + rng.choice([1, 30, 300, 3000]), end)
    got = consume(random.Random(seed + 0.5), fake, remote, ("sync", "async")[seed % 2])

    truth = [event["id"] for event in remote.events]
    discarded = {event.id for event in got if not event.processed_at} - set(truth)
    ids = [e.id for e in got if e.type != "session.error" and e.id not in discarded]
    if lost := set(truth) - set(ids):
        return f"lost {len(lost)}"
    if len(ids) != len(truth):
        return f"repeated {len(ids) - len(truth)}"
    # A queued input has two places in the server's order. The others come when they are found.
    free = late | {event["id"] for event in remote.events if event["type"] == "user.message"}
    if lag < 3 and [i for i in ids if i not in free] != [i for i in truth if i not in free]:
        return "out of order"
    return None


def main(simulate):
    logging.disable()
    count = int(sys.argv[1])
    with ProcessPoolExecutor() as pool:
        results = pool.map(simulate, range(count), chunksize=20)
        failures = {seed: fault for seed, fault in enumerate(results) if fault}
    print(f"{count - len(failures)} of {count} seeds passed", failures or "")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(simulate)
