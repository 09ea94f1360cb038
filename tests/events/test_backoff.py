"""How long a stream stays away after a fault."""

import pytest

from tests.support import take, texts, times


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("operation", ["stream", "list_events"])
def test_a_stream_obeys_retry_after(session, remote, fake_ark, operation, status):
    with session.stream_events(timeout=900) as events:
        fake_ark.requests.clear()
        fake_ark.fail(status, on=operation, retry_after=40)
        remote.drop_streams()
        remote.say("in the gap")
        fake_ark.clock.call_later(200, lambda: remote.say("later"))
        assert texts(take(events, 2)) == ["in the gap", "later"]
    refused, again, *_ = times(fake_ark, operation)
    assert again >= refused + 40


@pytest.mark.parametrize("operation", ["stream", "list_events"])
def test_faults_that_are_long_past_do_not_slow_a_recovery(session, remote, fake_ark, operation):
    def hiccup():
        fake_ark.fail(503, on=operation)
        remote.drop_streams()
        remote.say("in the gap")

    delays = []
    with session.stream_events(timeout=7200) as events:
        for _ in range(15):
            due = fake_ark.clock.elapsed + 200
            fake_ark.clock.call_later(200, hiccup)
            assert texts(take(events, 1)) == ["in the gap"]
            delays.append(fake_ark.clock.elapsed - due)
    assert max(delays) < 8
