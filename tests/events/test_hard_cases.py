"""Cases in which a simpler rule lost events, or never got on."""

import asyncio
import contextlib
import itertools
import sys
import threading
from dataclasses import replace

import pytest

from ark_tasks import ArkTasks, Checkpoint, StreamNotice
from tests.support import KEY, drain, eventually, take, texts, times

FIVE = list("abcde")


@pytest.mark.parametrize("error", [False, True])
@pytest.mark.parametrize("resume", [False, True])
def test_events_that_an_old_connection_skips_are_handed_over(
    session, remote, fake_ark, error, resume
):
    def skip():
        remote.is_pushed = lambda event: False
        for text in FIVE:
            remote.say(text)
        remote.is_pushed = lambda event: True
        if error:
            remote.drop_slow_subscribers()

    fake_ark.clock.call_later(63, skip)
    fake_ark.clock.call_later(75, lambda: remote.say("after"))
    with session.stream_events(timeout=80 if resume else 300) as events:
        got = drain(events)
        token = events.checkpoint.token
    with session.stream_events(start=Checkpoint.parse(token), timeout=100) as events:
        assert sorted(texts(got + drain(events))) == sorted([*FIVE, "after"])


def test_history_that_is_later_than_history_lag_but_in_order_loses_nothing(
    session, remote, fake_ark, caplog
):
    def drop():
        remote.drop_streams()
        remote.ready_delay = 2

    remote.history_lag = 65
    for number in range(150):
        fake_ark.clock.call_later(1 + number / 5, lambda number=number: remote.say(str(number)))
    fake_ark.clock.call_later(10, drop)
    with session.stream_events(timeout=600) as events:
        assert sorted(map(int, texts(drain(events)))) == list(range(150))
    assert "history trails the stream by over" in caplog.text


def test_history_within_history_lag_brings_no_warning(session, remote, fake_ark, caplog):
    remote.history_lag = 55
    for second in range(1, 600, 7):
        fake_ark.clock.call_later(second, lambda: remote.say("x"))
    with session.stream_events(timeout=900) as events:
        drain(events)
    assert not caplog.text


@pytest.mark.parametrize("end", ["terminate", "fail"])
def test_our_own_clock_does_not_end_a_stream_early(session, remote, fake_ark, monkeypatch, end):
    remote.history_lag, fake_ark.send_date = 5, False
    remote.say("a")
    fake_ark.clock.advance(10)
    remote.say("b")
    remote.say("c")
    getattr(remote, end)()
    true_time = fake_ark.clock.time
    monkeypatch.setattr(fake_ark.clock, "time", lambda: true_time() + 120)
    with session.stream_events(start="beginning") as events:
        assert texts(events) == ["a", "b", "c"]


@pytest.mark.parametrize("slow", ["stream", "list_events"])
def test_reads_that_are_always_cancelled_still_get_through(fake_ark, remote, slow):
    async def next_within(events, seconds):
        reading = asyncio.ensure_future(anext(events))
        timer = asyncio.ensure_future(fake_ark.clock.asleep(seconds))
        await asyncio.wait([reading, timer], return_when=asyncio.FIRST_COMPLETED)
        timer.cancel()
        reading.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            return await reading

    async def main():
        async with fake_ark.async_client().session(remote.id).stream_events() as events:
            fake_ark.delay(15, on=slow, times=None)
            remote.drop_streams()
            remote.say("in the gap")
            for _ in range(10):
                if event := await next_within(events, 10):
                    return event.text
        return None

    assert asyncio.run(main()) == "in the gap"
    assert (len(times(fake_ark, "stream")), remote.open_streams) == (2, 0)


@pytest.fixture
def slow_link(fake_ark):
    """Replies come at 1 MB/s. Gives the size of each."""
    handle, sizes = fake_ark._transport._handle, []

    def slowly(*request):
        reply = handle(*request)
        sizes.append(len(reply.body))
        return replace(reply, delay=len(reply.body) / 1e6)

    fake_ark._transport._handle = slowly
    return sizes


def test_pages_shrink_after_a_timeout_and_grow_again(session, remote, fake_ark, slow_link):
    for text in ["x" * 4_000_000] * 10 + ["small"] * 400:
        remote.say(text)
    assert len(list(session.list_events())) == 410
    limits = [int(request.param("limit")) for request in fake_ark.requests_to("list_events")]
    assert (limits[:3], limits[-1]) == ([200, 25, 3], 200)
    with session.stream_events(start="beginning") as events:
        assert len(take(events, 410)) == 410


def test_a_token_is_small_after_a_burst_of_long_ago(session, remote, fake_ark):
    for _ in range(500):
        remote.say("x")
        fake_ark.clock.advance(60 / 500)
    fake_ark.clock.advance(3600)
    with session.stream_events(start="beginning") as events:
        items = itertools.takewhile(
            lambda item: item != StreamNotice("caught_up"), events.with_notices()
        )
        sizes = [len(events.checkpoint.token) for _ in items] + [len(events.checkpoint.token)]
    assert (len(sizes), max(sizes) < 2000) == (501, True)


def test_history_filters_name_only_documented_types(session, remote, fake_ark):
    remote.say("a")
    fake_ark.clock.advance(100)
    with session.stream_events(start="beginning", timeout=100) as events:
        drain(events)
    session.follow_turn(session.run_turn("go").message_id)
    named = {kind for request in fake_ark.requests for kind in request.params.get("types", ())}
    assert named == {"user.message", "system.message"}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore:coroutine")
def test_ctrl_c_at_any_moment_of_a_turn_leaves_no_reader(served, remote):
    """Python raises KeyboardInterrupt as a function begins or returns. Ours are all tried.

    One that strikes while a new socket is being handed over leaves it to the garbage collector.
    """
    remote.model_time = 0

    def interrupted(session, point):
        seen = set()

        def strike(frame, event, arg):
            if "ark_tasks" in frame.f_code.co_filename and event in ("call", "c_return"):
                seen.add((frame.f_code, frame.f_lineno, event))
                if len(seen) > point:
                    raise KeyboardInterrupt

        sys.setprofile(strike)
        try:
            session.run_turn("go", timeout=30)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    def readers():
        return [thread for thread in threading.enumerate() if thread.name == "ark-tasks-reader"]

    with ArkTasks(api_key=KEY, base_url=served) as client:
        client.session(remote.id).run_turn("Loads all modules.")
    for point in itertools.count():
        with ArkTasks(api_key=KEY, base_url=served) as client:
            was_interrupted = interrupted(client.session(remote.id), point)
            eventually(lambda: not readers(), 2)
        if not was_interrupted:
            break
    assert point > 200
