"""What work costs in requests, and how it fares under the account's rate limit."""

import asyncio
import bisect
import logging

import pytest

from ark_tasks import PollPolicy, RateLimitError, TaskUpdate
from ark_tasks.testing import CallCustomTool, StartTask
from tests.support import times


@pytest.fixture(autouse=True)
def _like_the_real_service(fake_ark, caplog):
    fake_ark.latency = 0.1
    caplog.set_level(logging.ERROR)


def video(seconds):
    task = StartTask("video_generate", states=[("running", seconds), "succeeded"], then=["ready"])
    return [task, "started"]


def operations(fake):
    return [request.operation for request in fake.requests]


def add_old_history(fake, remotes, count, text="x"):
    for _ in range(count):
        for remote in remotes:
            remote.say(text)
        fake.clock.advance(0.5)
    fake.clock.advance(3600)


def busiest_minute(moments):
    return max(bisect.bisect_left(moments, at + 60 - 1e-6) - n for n, at in enumerate(moments))


def on_one_client(fake, remotes, work, **options):
    async def main():
        async with fake.async_client(**options) as client:
            return await asyncio.gather(*(work(client.session(r.id)) for r in remotes))

    return asyncio.run(main())


@pytest.mark.parametrize("old", [0, 2000])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_turn_with_no_tool_call_is_a_subscription_and_a_send(
    session, remote, fake_ark, old, streamed
):
    add_old_history(fake_ark, [remote], old)
    remote.model_time, began = 3, fake_ark.clock.elapsed
    if streamed:
        with session.stream_turn("hi", previews=True) as stream:
            assert list(stream)[-1].type == "session.status_idle"
    else:
        assert session.run_turn("hi").text == "OK."
    assert operations(fake_ark) == ["stream", "send"]
    assert fake_ark.clock.elapsed - began == pytest.approx(3.1)  # It returns at the idle event.


def test_a_custom_tool_adds_only_its_answer(session, remote, fake_ark):
    def look_up():
        return "found"

    remote.on_message(CallCustomTool("look_up"), "done")
    assert session.run_turn("hi", tools=[look_up]).text == "done"
    assert operations(fake_ark) == ["stream", "send", "send"]


@pytest.mark.parametrize("idle_while_tasks_run", [True, False])
@pytest.mark.parametrize("status", ["running", "idle"])
def test_a_turn_with_an_hours_task(session, remote, fake_ark, idle_while_tasks_run, status):
    remote.idle_while_tasks_run, remote.status_while_tasks_run = idle_while_tasks_run, status
    remote.on_message(*video(3600))
    assert session.run_turn("go").text == "ready"
    assert len(fake_ark.requests) <= 150
    assert fake_ark.clock.elapsed < 3602


@pytest.mark.parametrize("cap", [None, 300])
def test_100_turns_at_once_each_with_a_video(fake_ark, cap):
    fake_ark.agent = video(180)
    remotes = [fake_ark.add_session() for _ in range(100)]
    poll = PollPolicy(max_per_minute=cap)
    turns = on_one_client(fake_ark, remotes, lambda session: session.run_turn("go"), poll=poll)
    assert {(turn.text, len(turn.tasks), turn.shared) for turn in turns} == {("ready", 1, False)}
    assert len(fake_ark.requests) <= 2000
    ours = [r.at for r in fake_ark.requests if r.operation not in ("stream", "send")]
    assert (busiest_minute(ours) <= 300) == bool(cap)


def test_a_cap_covers_streamed_turns_and_holds_up_none_of_their_events(fake_ark):
    fake_ark.agent = video(180)
    remotes = [fake_ark.add_session() for _ in range(20)]

    async def watch(session):
        async with session.stream_turn("go") as stream:
            return {getattr(item, "text", ""): fake_ark.clock.elapsed async for item in stream}

    seen = on_one_client(fake_ark, remotes, watch, poll=PollPolicy(max_per_minute=60))
    assert max(times_seen["ready"] for times_seen in seen) < 183
    ours = [r.at for r in fake_ark.requests if r.operation not in ("stream", "send")]
    assert busiest_minute(ours) <= 60


def test_a_streamed_turn_shares_its_polls_with_a_wait(fake_ark, remote):
    remote.on_message(*video(600))

    async def watch(session):
        async with session.stream_turn("go") as stream:
            update = await anext(item async for item in stream if isinstance(item, TaskUpdate))
            waiting = asyncio.ensure_future(session.wait_for(update.task))
            states = [item.task.state async for item in stream if isinstance(item, TaskUpdate)]
            return states, (await waiting).state

    assert on_one_client(fake_ark, [remote], watch) == [(["succeeded"], "succeeded")]
    assert len(times(fake_ark, "get_task")) < 150  # Each alone makes about 135.


@pytest.mark.parametrize("old", [0, 30])
def test_500_streams_that_are_cut_at_once_recover_under_a_rate_limit(fake_ark, old):
    remotes = [fake_ark.add_session() for _ in range(500)]
    add_old_history(fake_ark, remotes, old)
    cut_at = fake_ark.clock.elapsed + 20

    def cut():
        fake_ark.requests.clear()
        fake_ark.limit_rate(20)
        for remote in remotes:
            remote.drop_streams()
            remote.say("in the gap")

    async def follow(session):
        async with session.stream_events() as events:
            assert (await anext(events)).text == "in the gap"
            recovered_at = fake_ark.clock.elapsed
            assert (await anext(events)).text == "later"  # Meanwhile it audits, as all do.
            return recovered_at

    fake_ark.clock.call_later(20, cut)
    fake_ark.clock.call_later(110, lambda: [remote.say("later") for remote in remotes])
    assert max(on_one_client(fake_ark, remotes, follow)) - cut_at < 90
    assert sum(request.throttled for request in fake_ark.requests) < len(fake_ark.requests) / 3


@pytest.mark.parametrize("limit", [{"requests": 20}, {"requests": 1200, "per": 60}])
def test_100_streams_open_under_a_rate_limit(fake_ark, limit):
    async def open_one(session):
        async with session.stream_events():
            return fake_ark.clock.elapsed

    fake_ark.limit_rate(**limit)
    assert max(on_one_client(fake_ark, [fake_ark.add_session() for _ in range(100)], open_one)) < 20


@pytest.mark.parametrize("fixed_window", [False, True])
def test_the_pacer_stays_near_the_rate_that_is_allowed(fake_ark, fixed_window):
    remotes = [fake_ark.add_session() for _ in range(100)]
    for remote in remotes:
        remote.add_task(states=[("running", 300), "succeeded"])
    fake_ark.limit_rate(300, per=60, fixed_window=fixed_window)
    on_one_client(fake_ark, remotes, lambda session: session.wait_for_all())
    later = [request.throttled for request in fake_ark.requests if 60 <= request.at < 300]
    assert later.count(False) > 0.85 * 1200
    assert later.count(True) < 0.25 * len(later)


def test_the_users_own_call_goes_before_the_polls(fake_ark, remote):
    remotes = [fake_ark.add_session() for _ in range(100)]
    for each in remotes:
        each.add_task(states=[("running", 100), "succeeded"])
    fake_ark.limit_rate(3)

    async def work(session):
        if session.id != remote.id:
            return await session.wait_for_all()
        await fake_ark.clock.asleep(50)
        await session.info()
        return fake_ark.clock.elapsed

    assert on_one_client(fake_ark, [remote, *remotes], work)[0] < 52


def test_a_limit_that_lets_nothing_through_is_still_an_error(session, fake_ark):
    fake_ark.fail(429, times=None)
    with pytest.raises(RateLimitError):
        session.info()
    assert len(fake_ark.requests) == 3


@pytest.mark.parametrize("tied", [False, True])
def test_opening_a_stream_reads_little_of_an_old_history(session, remote, fake_ark, tied):
    """Two full pages of such events are 425 KB."""
    for _ in range(1000):
        remote.say("x" * 900)
        fake_ark.clock.advance(0 if tied else 0.5)
    fake_ark.clock.advance(3600)
    handle, sizes = fake_ark._transport._handle, []
    fake_ark._transport._handle = lambda *r: sizes.append(len((reply := handle(*r)).body)) or reply
    fake_ark.clock.call_later(50, lambda: remote.say("new"))
    with session.stream_events() as events:
        assert next(events).text == "new"
    assert sum(sizes) < 42_500 / 2
