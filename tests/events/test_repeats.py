"""An event that comes by both history and the live stream is handed over once."""

from itertools import takewhile

from ark_tasks import AgentMessage


def test_live_copies_that_trail_far_behind_history_are_not_repeats(session, remote, fake_ark):
    """While the caller is away, megabytes back up on the connection, and history overtakes them."""
    with session.stream_events(timeout=7200) as events:
        sent = []
        for _ in range(1500):
            sent.append(remote.say("x" * 4000))
            fake_ark.clock.advance(1)
        fake_ark.clock.call_later(300, lambda: remote.say("the end"))
        messages = (event for event in events if isinstance(event, AgentMessage))
        got = [event.id for event in takewhile(lambda event: event.text != "the end", messages)]
    assert len(got) == len(sent)
    assert got == sent
