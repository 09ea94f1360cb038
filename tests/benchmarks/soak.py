"""200 streams for a few minutes on loopback, while the server is cut off and restarted.

The fake runs here and keeps its data. The client is a child process, so that its memory and
descriptors can be read alone.
"""

import asyncio
import json
import logging
import os
import random
import socket
import sys
import time

from ark_tasks import AgentMessage, AsyncArkTasks
from ark_tasks.testing import FakeArk
from tests.benchmarks.compare import process
from tests.benchmarks.scale import resident_mb

SESSIONS, LIVES, LIFE, OUTAGE = 200, 8, 35, 3


async def follow(url, *ids):
    logging.disable()
    samples = []

    async def one(session):
        got = 0
        async with session.stream_events(start="beginning", timeout=900) as events:
            async for event in events:
                if isinstance(event, AgentMessage) and event.text == "end":
                    return got
                assert isinstance(event, AgentMessage) and int(event.text) == got, (
                    "lost or repeated"
                )
                got += 1
        raise AssertionError("the stream ended early")

    async def sample():
        while True:
            await asyncio.to_thread(sys.stdin.readline)
            samples.append((round(resident_mb()), len(os.listdir("/proc/self/fd"))))
            if len(samples) == LIVES:
                return

    async with AsyncArkTasks(api_key="k", base_url=url) as client:
        *counts, _ = await asyncio.gather(*(one(client.session(name)) for name in ids), sample())
    print(json.dumps({"counts": counts, "samples": samples}))


def main():
    fake, rng = FakeArk(), random.Random(1)
    sessions = [fake.add_session() for _ in range(SESSIONS)]
    sent = dict.fromkeys(sessions, 0)

    def speak(session):
        session.say(str(sent[session]))
        sent[session] += 1

    def keep_speaking(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for session in rng.sample(sessions, 5):
                speak(session)
            time.sleep(0.005)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        __spec__.name,
        f"http://127.0.0.1:{port}/api/v3",
        *(s.id for s in sessions),
    ]
    with process(*command) as child:
        for life in range(LIVES):
            fake.requests.clear()
            with fake.serve(port):
                keep_speaking(LIFE)
                print(file=child.stdin, flush=True)
                at = [request.at for request in fake.requests_to("stream")]
                burst = max(sum(start <= moment < start + 0.1 for moment in at) for start in at)
                if life:
                    print(
                        f"Restart {life}: {len(at)} reconnects over {at[-1] - at[0]:.1f} s, at most {burst} in 0.1 s",
                        flush=True,
                    )
                if life == LIVES - 1:
                    for session in sessions:
                        session.say("end")
                    report = json.loads(child.stdout.readline())
                    break
            with fake.clock.flowing(1):
                keep_speaking(OUTAGE)
    print(
        f"{sum(sent.values()):,} events sent, {sum(report['counts']):,} received once and in order"
    )
    print("MB and descriptors at the end of each life:", report["samples"])
    assert report["counts"] == list(sent.values())
    assert report["samples"][-1][0] <= 1.1 * report["samples"][LIVES // 2][0]
    assert report["samples"][-1][1] <= SESSIONS + 50


if __name__ == "__main__":
    asyncio.run(follow(*sys.argv[1:])) if sys.argv[1:] else main()
