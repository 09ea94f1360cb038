import httpx
from httpx_sse import EventSource

from ark_tasks import Checkpoint
from tests.support import take


def test_a_relay_that_keeps_nothing_resumes_from_the_last_sse_id(served, clients, remote):
    def relay(last_event_id, count):
        """Each call has a client of its own, as after a restart."""
        start = Checkpoint.parse(last_event_id) if last_event_id else "beginning"
        with clients.at(served).session(remote.id).stream_events(start=start, timeout=30) as events:
            body = take((f"id: {events.checkpoint.token}\ndata: {e.id}\n\n" for e in events), count)
        headers = {"Content-Type": "text/event-stream"}
        return list(
            EventSource(httpx.Response(200, headers=headers, text="".join(body))).iter_sse()
        )

    ids = [remote.say("before") for _ in range(5)]
    frames = relay(None, 3)
    ids += [remote.say("while dead") for _ in range(5)]
    frames += relay(frames[-1].id, 7)

    assert [frame.data for frame in frames] == ids
