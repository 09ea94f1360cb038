"""Previews and notices on a turn's stream, and picking a stream up again."""

from collections import defaultdict

import pytest

from ark_tasks import (
    AgentCustomToolUse,
    Event,
    PreviewDelta,
    PreviewStart,
    StreamNotice,
    TaskUpdate,
    Tool,
)
from ark_tasks.testing import CallCustomTool, Pause, Say, StartTask
from tests.support import take, texts

REPLY = Say("The reply, in several pieces.", thinking="Reasoning that is not for users.")
PING = [Tool(lambda: "pong", name="ping")]


def ids(items):
    return [item.id for item in items if isinstance(item, Event)]


def previewed(items):
    found = defaultdict(str)
    for item in items:
        if isinstance(item, PreviewDelta):
            found[item.event_type] += item.text
    return found


@pytest.mark.parametrize(
    ("previews", "expected"),
    [
        (False, {}),
        (True, {"agent.message": REPLY.text}),
        ("all", {"agent.thinking": REPLY.thinking, "agent.message": REPLY.text}),
    ],
)
def test_reasoning_is_previewed_only_on_request(session, remote, previews, expected):
    remote.on_message(REPLY)
    with session.stream_turn("go", previews=previews) as stream:
        items = list(stream)
    assert previewed(items) == expected
    assert [item.event.type for item in items if isinstance(item, PreviewStart)] == list(expected)


def test_reasoning_that_the_service_previews_unasked_is_held_back(session, remote):
    remote.on_message(REPLY)
    with session.stream_turn("go", previews=True) as stream:
        remote._streams.open[0].previews.append("agent.thinking")
        assert previewed(stream) == {"agent.message": REPLY.text}


def test_the_text_so_far_is_what_has_been_handed_over(session, remote):
    remote.on_message(REPLY)
    with session.stream_turn("go", previews=True) as stream:
        drafts = [stream.text_so_far(i.event_id) for i in stream if isinstance(i, PreviewDelta)]
        assert drafts == [REPLY.text[:end] for end in (8, 16, 24, 32)]
        assert stream.text_so_far(stream.result().messages[0].id) == ""


@pytest.mark.parametrize("previews", ["thinking", 1, None])
def test_other_values_of_previews_are_refused(session, previews):
    with pytest.raises(ValueError, match="previews"):
        session.stream_turn("go", previews=previews)


def test_notices_come_among_the_same_items(session, remote, fake_ark):
    remote.on_message("One.", Pause(40), "Two.")
    fake_ark.clock.call_later(20, remote.drop_streams)
    with session.stream_turn("go") as stream:
        items = list(stream.with_notices())
        assert stream.result().text == "Two."
    assert ids(items) == [event["id"] for event in remote.events]
    story = [item.kind if isinstance(item, StreamNotice) else texts([item]) for item in items]
    landmarks = [["One."], "heartbeat", "reconnecting", "reconnected", ["Two."]]
    assert sorted(landmarks, key=story.index) == landmarks


def test_a_call_is_handed_over_before_its_handler_runs(session, remote):
    seen = []
    remote.on_message(CallCustomTool("ping"))
    with session.stream_turn("go", tools=[Tool(lambda: seen.append("ran"), name="ping")]) as stream:
        for item in stream:
            seen += ["called"] * isinstance(item, AgentCustomToolUse)
    assert seen == ["called", "ran"]


@pytest.mark.parametrize("lag", [0, 40])
def test_a_stream_that_is_left_anywhere_goes_on_after_its_last_event(clients, fake_ark, lag):
    for count in range(1, 22):
        remote = fake_ark.add_session()
        remote.history_lag = lag
        first, second = (clients.of(fake_ark).session(remote.id) for _ in range(2))
        first.run_turn("earlier")
        earlier = len(remote.events)
        remote.on_message(CallCustomTool("ping"), "Done.")
        with first.stream_turn("go", tools=PING) as stream:
            had = take(stream, count)
        with second.follow_turn_stream(stream.message_id, after=had[-1].id, tools=PING) as rest:
            assert ids(had) + ids(rest) == [event["id"] for event in remote.events[earlier:]]
            assert rest.result().text == "Done."


@pytest.mark.parametrize("lag", [0.5, 10, 40])
@pytest.mark.parametrize("pause", [3, 25])
def test_events_keep_their_order_across_a_gap_so_that_any_can_be_gone_on_from(
    session, remote, fake_ark, lag, pause
):
    def miss_one():
        remote.drop_streams()
        remote.say("Missed.")

    remote.history_lag = lag
    remote.on_message("One.", Pause(pause), "Two.", Pause(100), "Three.")
    fake_ark.clock.call_later(1, miss_one)
    with session.stream_turn("go") as stream:
        came = {text: fake_ark.clock.elapsed for item in stream for text in texts([item])}
    assert list(came) == ["One.", "Missed.", "Two.", "Three."]
    assert came["Two."] < pause + 2 * lag + 1
    assert came["Three."] < pause + 101


def test_a_finished_turn_is_told_again_without_its_neighbours(session, remote):
    session.run_turn("before")
    before = remote.events[-2]["id"]
    remote.on_message(StartTask(then=["Built."]), "Started.")
    with session.stream_turn("go") as stream:
        told, turn = list(stream), stream.result()
    remote.on_message("Later.")
    session.run_turn("after")
    for after in (None, before, "sevt-never-was"):
        with session.follow_turn_stream(turn.message_id, after=after) as again:
            items = list(again)
            assert (ids(items), again.result()) == (ids(told), turn)
        assert [item.task.state for item in items if isinstance(item, TaskUpdate)] == ["succeeded"]
    with session.follow_turn_stream(turn.message_id, after=ids(told)[-1]) as again:
        assert (ids(again), again.result()) == ([], turn)


def test_a_stream_that_is_picked_up_previews_what_is_still_to_come(session, remote):
    remote.on_message("One.", Pause(30), REPLY)
    with session.stream_turn("go") as stream:
        last = next(item for item in stream if texts([item]))
    with session.follow_turn_stream(stream.message_id, after=last.id, previews=True) as rest:
        items = list(rest)
    assert (previewed(items), texts(items)) == ({"agent.message": REPLY.text}, [REPLY.text])
