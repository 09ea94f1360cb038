"""Cases in which a simpler rule gave a wrong turn with no sign of it."""

import asyncio
import itertools
import sys

import pytest

from ark_tasks import (
    ClientClosedError,
    DeliveryUnknownError,
    RateLimitError,
    ServerError,
    StreamLostError,
)
from ark_tasks.testing import AskConfirmation, Delegate, Pause, StartTask, UseTool
from tests.support import times


def task(name, seconds):
    states = [("running", seconds), "succeeded"]
    return [StartTask(states=states, description=name, then=[f"{name} finished"]), "started"]


def names(turn):
    return [task.tool.description for task in turn.tasks]


def test_an_earlier_turns_follow_up_is_not_our_answer(session, remote, fake_ark):
    remote.on_message(lambda text: task(text, {"build": 4, "tests": 10}[text]))
    session.run_turn("build", wait_for_tasks=False)
    fake_ark.clock.advance(1)
    turn = session.run_turn("tests")
    assert (turn.text, names(turn), turn.shared) == ("tests finished", ["tests"], True)
    assert [message.text for message in turn.messages] == ["started", "build finished", turn.text]


def test_of_two_turns_that_run_in_turn_the_second_has_its_own_task_only(fake_ark, remote):
    remote.on_message(lambda text: [Pause(0.1), *task(text, 5)])
    remote.take_messages = "after_turn"

    async def ask(text, delay):
        await fake_ark.clock.asleep(delay)
        return await fake_ark.async_client().session(remote.id).run_turn(text)

    async def main():
        return await asyncio.gather(ask("first", 0), ask("second", 0.15))

    first, second = asyncio.run(main())
    assert (names(second), second.text) == (["second"], "second finished")
    assert "first" in names(first) and first.shared and second.shared


@pytest.mark.parametrize("status", ["running", "idle"])
def test_a_task_that_ends_before_the_agent_says_started(session, remote, status):
    remote.wake_up_time, remote.status_while_tasks_run = 4, status
    remote.on_message(*task("tests", 0.05))
    turn = session.run_turn("go")
    assert (turn.text, turn.shared) == ("tests finished", False)


@pytest.mark.parametrize("fault", ["listed late", "403", "404"])
def test_a_task_that_the_first_listing_does_not_give(session, remote, fake_ark, fault):
    remote.status_while_tasks_run = "idle"
    if fault == "listed late":
        remote.task_listing_lag = 2
    else:
        fake_ark.fail(int(fault), on="list_tasks")
    remote.on_message(*task("tests", 30))
    turn = session.run_turn("go")
    assert (turn.text, names(turn), turn.shared) == ("tests finished", ["tests"], False)


@pytest.mark.parametrize("skew", [2, -2])
def test_the_echos_stamp_does_not_place_it(session, remote, fake_ark, skew):
    remote.input_skew = skew
    remote.on_message(lambda text: [f"re {text}"])
    turns = [session.run_turn(text) for text in "ab"]
    assert [(turn.text, turn.shared) for turn in turns] == [("re a", False), ("re b", False)]
    assert fake_ark.clock.elapsed < 1
    assert [session.follow_turn(turn.message_id) for turn in turns] == turns


@pytest.mark.parametrize("send_spans", [True, False])
@pytest.mark.parametrize("skipped", range(17))
def test_any_one_event_may_go_unpushed(session, remote, skipped, send_spans):
    numbers, remote.send_spans = itertools.count(), send_spans
    remote.is_pushed = lambda event: next(numbers) != skipped
    remote.on_message(UseTool(), "the answer")
    turn = session.run_turn("go")
    assert (turn.text, turn.usage.output_tokens, turn.shared) == ("the answer", 40, False)


def test_a_final_message_that_is_not_pushed_is_not_replaced_by_a_remark(session, remote):
    remote.is_pushed = lambda event: "the answer" not in str(event)
    remote.on_message("a remark", "the answer")
    assert session.run_turn("go").text == "the answer"


def test_a_last_step_that_history_files_behind_the_idle(session, remote, fake_ark):
    def drop():
        remote.drop_streams()
        fake_ark.delay(1, on="stream")
        remote.filed_late_by = lambda event: 4 * event["type"].startswith(("agent.", "span."))

    remote.on_message("a remark", Pause(5), "the answer")
    fake_ark.clock.call_later(5.05, drop)
    turn = session.run_turn("go")
    assert (turn.text, turn.usage.output_tokens) == ("the answer", 40)


def test_a_child_that_starts_right_after_the_session_is_not_the_main_thread(session, remote):
    child = {"session_thread_id": "sthr-child"}

    def play():
        remote.emit("session.status_running")
        remote.emit("session.thread_status_running", **child)
        remote.emit("user.message", **remote.inputs[0])
        remote.emit("user.interrupt", **child)
        remote.emit("session.thread_status_idle", **child)
        remote.say("the answer")
        remote.emit("session.status_idle", stop_reason={"type": "end_turn"})

    remote.hold_messages = True
    remote._clock.call_later(1, play)
    turn = session.run_turn("go")
    assert (turn.outcome, turn.text) == ("end_turn", "the answer")


@pytest.mark.parametrize("waited_for", [True, False])
def test_usage_includes_that_of_sub_agents(session, remote, fake_ark, waited_for):
    session.run_turn("an earlier turn")
    fake_ark.clock.advance(86400)
    remote.on_message(Delegate([Pause(9), "a", "b"], then=None if waited_for else []), "done")
    turn = session.run_turn("go")
    assert turn.usage.output_tokens == remote.work_of(turn.message_id).output_tokens >= 80
    assert not turn.shared


@pytest.mark.parametrize(("status", "cause"), [(429, RateLimitError), (503, ServerError)])
def test_a_task_list_that_alone_keeps_failing_is_an_error(session, remote, fake_ark, status, cause):
    remote.on_message(*task("tests", 30))
    fake_ark.fail(status, on="list_tasks", times=None)
    with pytest.raises(StreamLostError, match=str(status)) as caught:
        session.run_turn("go")
    assert (type(caught.value.__cause__), caught.value.message_id) == (
        cause,
        remote.inputs[0]["id"],
    )
    assert 600 <= fake_ark.clock.elapsed < 700


def test_closing_the_client_during_a_turn_gives_the_message_id(clients, remote, fake_ark):
    client = clients.of(fake_ark)
    remote.on_message(Pause(50), "the answer")
    with client.session(remote.id).stream_turn("go") as stream:
        client.close()
        with pytest.raises(ClientClosedError, match="follow_turn") as caught:
            stream.result()
    other = clients.of(fake_ark).session(remote.id)
    assert other.follow_turn(caught.value.message_id).text == "the answer"


def test_a_lost_message_is_reported_although_a_task_keeps_the_session_running(
    session, remote, fake_ark
):
    remote.add_task()
    fake_ark.fail(502, on="send")
    with pytest.raises(DeliveryUnknownError):
        session.run_turn("go", timeout=300)


def test_a_message_behind_silent_work_is_not_taken_for_lost(session, remote, fake_ark):
    remote.add_task()
    remote.on_message(lambda text: [Pause(900 if text == "theirs" else 0), f"re {text}"])
    remote.send("theirs")
    fake_ark.clock.advance(300)
    assert session.run_turn("ours").text == "re ours"


def test_our_own_open_call_is_not_taken_for_someone_elses_when_the_echo_is_skipped(session, remote):
    remote.is_pushed, remote.history_lag = lambda event: event["type"] != "user.message", 20
    remote.on_message(AskConfirmation(), "done")
    turn = session.run_turn("go", approve=lambda call: True)
    assert (turn.outcome, turn.text, turn.shared) == ("end_turn", "done", False)


def test_a_task_that_never_ends_and_holds_the_idle_event_back_hangs_no_other_turn(session, remote):
    remote.idle_while_tasks_run = False
    remote.on_message(lambda text: [StartTask(states=["running"])] if text == "a" else ["re b"])
    assert len(session.run_turn("a", wait_for_tasks=False).tasks) == 1
    turn = session.run_turn("b")
    assert (turn.text, turn.tasks, turn.shared) == ("re b", [], False)


@pytest.mark.parametrize("is_open", [True, False])
def test_a_foreign_task_behind_many_newer_ones_still_counts(session, remote, fake_ark, is_open):
    remote.on_message(lambda text: task(text, {"old": 10**6 if is_open else 510, "new": 30}[text]))
    remote.send("old")
    fake_ark.clock.advance(1)
    for _ in range(500):
        remote.add_task(states=["succeeded"])
    fake_ark.clock.advance(500)
    turn = session.run_turn("new")
    assert (turn.text, names(turn), turn.shared) == ("new finished", ["new"], not is_open)
    assert len(times(fake_ark, "list_tasks")) < 12


def test_old_history_is_not_read(session, remote, fake_ark):
    for _ in range(10):
        remote.send("x" * 4_000_000)
    fake_ark.clock.advance(3 * 3600)
    assert session.run_turn("hi").text == "OK."
    assert not times(fake_ark, "list_events")


def test_following_a_turn_takes_steps_in_proportion_to_its_events(ark_client, fake_ark):
    def steps_to_follow(rounds):
        remote = fake_ark.add_session()
        remote.on_message(*[UseTool()] * rounds, "done")
        message_id = remote.send("go")
        fake_ark.clock.advance(3600)
        calls = itertools.count()
        sys.setprofile(lambda *_: next(calls))
        try:
            assert ark_client.session(remote.id).follow_turn(message_id).text == "done"
        finally:
            sys.setprofile(None)
        return next(calls)

    steps_to_follow(1)  # Builds the validators.
    assert steps_to_follow(4000) < 11 * steps_to_follow(400)


@pytest.mark.parametrize(
    ("status", "record", "shared"),
    [
        (403, {}, True),
        (404, {"agent": {"tools": [{"type": "agent_toolset_20260916"}]}}, True),
        (404, {"agent": {"tools": [{"type": "custom"}]}}, False),
        (403, {"environment": {"config": {"type": "self_hosted"}}}, False),
        (400, {}, False),
    ],
)
def test_a_refused_task_list_promises_nothing_unless_the_session_cannot_have_tasks(
    session, remote, fake_ark, status, record, shared
):
    remote._record |= record
    remote.on_message(UseTool(), "done")
    fake_ark.fail(status, on="list_tasks", times=None)
    turn = session.run_turn("go")
    assert (turn.text, turn.shared) == ("done", shared)
