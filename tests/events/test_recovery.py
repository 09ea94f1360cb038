import asyncio
import gc
import sys

import pytest

from ark_tasks import APIError, Checkpoint, StreamLostError
from ark_tasks._events import audit
from ark_tasks._events.ending import Ending
from ark_tasks._events.schedule import Schedule
from tests.events.simulation import simulate
from tests.support import drain, message_json, take, texts, times


def tick(fake, remote, count, seconds):
    for number in range(count):
        remote.say(str(number))
        fake.clock.advance(seconds)


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_nothing_is_lost_repeated_or_reordered_under_faults_and_crashes(first):
    assert {seed: fault for seed in range(first, first + 25) if (fault := simulate(seed))} == {}


def without_routine_audits(monkeypatch):
    def only_after_gaps(self, now, lag, *, routine):
        original(self, now, lag, routine=False)

    original = Schedule.__init__
    monkeypatch.setattr(Schedule, "__init__", only_after_gaps)
    monkeypatch.setattr(Ending, "note_audit", lambda self, *_, **__: finish_at_once(self))


def finish_at_once(ending):
    ending.is_complete = ending.is_known


def without_bridge(monkeypatch):
    always = property(lambda self: True, lambda self, value: None)
    monkeypatch.setattr(Schedule, "is_bridged", always, raising=False)


def without_the_newest_stamp(monkeypatch):
    """The floor follows the server's clock alone, however far history trails."""
    monkeypatch.setattr(audit, "floor_after", lambda newest, began, lag: began - lag - 5)


def without_the_lag(monkeypatch):
    monkeypatch.setattr(audit, "floor_after", lambda newest, began, lag: newest - 5)


@pytest.mark.parametrize(
    ("sabotage", "fault"),
    [
        (without_routine_audits, "lost"),
        (without_bridge, "out of order"),
        (without_the_newest_stamp, "lost"),
        (without_the_lag, "lost"),
    ],
)
def test_the_simulation_fails_without_each_defence(monkeypatch, sabotage, fault):
    sabotage(monkeypatch)
    assert any((simulate(seed) or "").startswith(fault) for seed in range(400))


def test_a_100_event_gap_in_20000_takes_three_history_requests(session, remote, fake_ark):
    tick(fake_ark, remote, 20_000, 0.5)
    with session.stream_events() as events:
        remote.drop_streams()
        tick(fake_ark, remote, 100, 0.5)
        fake_ark.requests.clear()
        assert texts(take(events, 100)) == [str(number) for number in range(100)]
    assert len(times(fake_ark, "list_events")) <= 3


def test_many_streams_catching_up_leave_room_for_other_calls(fake_ark, remote):
    async def follow(session):
        async with session.stream_events(start="beginning") as events:
            return (await anext(events)).text

    async def main():
        session = fake_ark.async_client().session(remote.id)
        following = asyncio.gather(*(follow(session) for _ in range(100)))
        await fake_ark.clock.asleep(1)
        await session.info()
        return fake_ark.clock.elapsed, await following

    remote.say("a")
    fake_ark.delay(10, on="list_events", times=None)
    assert asyncio.run(main()) == (1, ["a"] * 100)


def test_audits_come_soon_after_a_gap_and_ever_more_rarely_on_a_quiet_stream(session, fake_ark):
    with session.stream_events(start="beginning", timeout=3000) as events:
        drain(events)
    assert times(fake_ark, "list_events") == [0, 5, 20, 60, 120, 180, 300, 540, 1020, 1920, 2820]
    assert times(fake_ark, "get_session") == [0, 30, 90, 210, 450, 930, 1830, 2730]


def test_audits_come_once_per_history_lag_while_events_flow(session, remote, fake_ark):
    for second in range(1000, 1300, 10):
        fake_ark.clock.call_later(second, lambda: remote.say("x"))
    with session.stream_events(timeout=1500) as events:
        drain(events)
    audits = [r.at for r in fake_ark.requests_to("list_events") if r.param("order") == "asc"]
    assert [at for at in audits if at > 1000] == [1060, 1120, 1180, 1240, 1300, 1360, 1480]


def test_the_error_for_a_slow_subscriber_does_not_hide_the_events_that_it_replaces(
    session, remote, fake_ark
):
    fake_ark.clock.call_later(100, lambda: remote.drop_slow_subscribers(after=30))
    fake_ark.clock.call_later(101, lambda: remote.say("withheld"))
    with session.stream_events(timeout=300) as events:
        assert [event.type for event in drain(events)] == ["agent.message", "session.error"]


@pytest.mark.parametrize("gap", [10, 900])
@pytest.mark.parametrize("by_filing", [False, True])
def test_a_message_that_was_queued_long_before_the_gap_is_found(
    session, remote, fake_ark, gap, by_filing
):
    remote.hold_messages, remote.filter_by_filing_time = True, by_filing
    receipt = session.send_message("queued")
    tick(fake_ark, remote, 600, 1)
    with session.stream_events(types="user.message", timeout=2000) as events:
        remote.drop_streams()
        remote.hold_messages = False
        remote._agent.look_for_work()
        tick(fake_ark, remote, gap, 1)
        assert [event.id for event in drain(events)] == [receipt.id]


def test_old_events_sent_again_are_dropped_but_a_new_one_with_an_old_stamp_is_not(
    session, remote, fake_ark
):
    tick(fake_ark, remote, 100, 10)
    with session.stream_events() as events:
        token = events.checkpoint.token
    with session.stream_events(start=Checkpoint.parse(token), timeout=200) as events:
        fake_ark.clock.call_later(1, lambda: [remote._push(body) for body in remote.events[:50]])
        fake_ark.clock.call_later(
            90, lambda: remote.emit("x.old", processed_at="2020-01-01T00:00:00Z")
        )
        assert [event.type for event in drain(events)] == ["x.old"]


def test_a_stale_page_token_costs_no_event(session, remote, fake_ark):
    tick(fake_ark, remote, 700, 1)
    expected = [str(number) for number in range(700)]
    listing = iter(session.list_events())
    got = take(listing, 300)
    remote.expire_page_tokens(status=410)
    assert texts(got + take(listing, 1000)) == expected
    with session.stream_events(start="beginning", timeout=100) as events:
        got = take(events, 300)
        remote.expire_page_tokens()
        assert texts(got + drain(events)) == expected


def test_tokens_that_are_always_stale_are_an_error_and_not_a_loop(session, fake_ark):
    for _ in range(20):
        fake_ark.reply_with({"data": [message_json("a")], "next_page": "p"}, on="list_events")
        fake_ark.fail(410, on="list_events")
    with pytest.raises(APIError, match="410"):
        list(session.list_events())
    fake_ark.clear_faults()
    fake_ark.reply_with(
        {"data": [message_json("a")], "next_page": "p"}, on="list_events", times=None
    )
    with (
        pytest.raises(StreamLostError, match="twice"),
        session.stream_events(start="beginning") as events,
    ):
        list(events)


def test_a_replay_whose_tokens_are_always_stale_gives_up(session, remote, fake_ark, monkeypatch):
    tick(fake_ark, remote, 300, 0)
    page = remote._history.page
    monkeypatch.setattr(
        remote._history, "page", lambda *args: (page(*args), remote.expire_page_tokens())[0]
    )
    with (
        pytest.raises(StreamLostError, match="page token"),
        session.stream_events(start="beginning") as events,
    ):
        list(events)
    assert len(fake_ark.requests) < 15


def test_memory_is_flat_over_a_long_replay(session, remote, fake_ark):
    """`make bench` repeats this with 200,000 events, and with 1,000,000 live ones."""
    tick(fake_ark, remote, 12_000, 0.5)
    assert sum(1 for _ in session.list_events()) == 12_000  # Fills the string cache of pydantic.
    blocks = []
    with session.stream_events(start="beginning") as events:
        for count in (3000, 8000):
            assert len(take(events, count)) == count
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 4000  # Keeping even the ids and times would add 16,000.


@pytest.mark.parametrize("end", ["terminate", "delete"])
def test_the_stream_ends_with_the_session(session, remote, fake_ark, end):
    fake_ark.clock.call_later(1, lambda: (remote.say("last"), getattr(remote, end)()))
    with session.stream_events() as events:
        kinds = [event.type for event in events]
    last = "session.deleted" if end == "delete" else "session.status_terminated"
    assert (kinds, fake_ark.clock.elapsed) == (
        ["agent.message", last],
        1 if end == "delete" else 61,
    )


def test_a_delete_before_the_first_read_still_gives_what_was_pushed(session, remote):
    with session.stream_events() as events:
        remote.say("last")
        remote.delete()
        assert [event.type for event in events] == ["agent.message", "session.deleted"]


def test_a_failed_session_ends_the_stream_without_an_event(session, remote, fake_ark):
    fake_ark.clock.call_later(1, lambda: (remote.say("last"), remote.fail()))
    with session.stream_events() as events:
        assert texts(events) == ["last"]
    assert fake_ark.clock.elapsed < 65


def test_termination_soon_after_a_gap_waits_for_late_events(session, remote, fake_ark):
    with session.stream_events() as events:
        remote.drop_streams()
        remote.say("late", late_by=40)
        fake_ark.clock.call_later(2, remote.terminate)
        assert [event.type for event in events] == ["session.status_terminated", "agent.message"]


@pytest.mark.parametrize(
    ("end", "lag", "ago", "longest"),
    [("terminate", 0, 999, 0), ("terminate", 30, 0, 62), ("fail", 30, 0, 62), ("fail", 30, 999, 0)],
)
def test_a_session_that_ended_before_we_connected(
    session, remote, fake_ark, end, lag, ago, longest
):
    remote.history_lag = lag
    remote.say("last", late_by=45)
    getattr(remote, end)()
    fake_ark.clock.advance(ago)
    with session.stream_events() as events:
        assert list(events) == []
    with session.stream_events(start="beginning") as events:
        assert texts(events) == ["last"]
    assert fake_ark.clock.elapsed - ago <= longest
    assert not times(fake_ark, "stream")
