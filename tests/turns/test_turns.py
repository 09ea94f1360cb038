import pytest

from ark_tasks import (
    AgentMessage,
    DeliveryUnknownError,
    PreviewDelta,
    StreamLostError,
    TaskUpdate,
    WaitTimeoutError,
)
from ark_tasks.testing import AskConfirmation, Fail, Pause, Say, StartTask, UseTool
from tests.events.test_sending import UNCLEAR
from tests.support import texts, times
from tests.turns.simulation import simulate

END = {"stop_reason": {"type": "end_turn"}}
TESTS = StartTask(states=[("running", 100), "succeeded"], exit_code=1, then=["2 tests fail"])


@pytest.fixture
def by_hand(remote, fake_ark):
    """Plans steps by the second. `echo` publishes our message."""
    remote.hold_messages = True

    def echo(**fields):
        remote.emit("user.message", **(remote.inputs[-1] | fields))

    def plan(**steps):
        for name, step in steps.items():
            fake_ark.clock.call_later(int(name[2:]), step)

    plan.echo = echo
    plan.idle = lambda **fields: remote.emit("session.status_idle", **(END | fields))
    return plan


@pytest.mark.parametrize("first", range(0, 300, 25))
def test_turns_end_rightly_in_hostile_worlds(first):
    assert {seed: fault for seed in range(first, first + 25) if (fault := simulate(seed))} == {}


def test_a_plain_turn_ends_at_once_with_its_own_usage(session, remote, fake_ark):
    remote.on_message("a remark", "the answer", " ")
    session.run_turn("first")
    turn = session.run_turn("second")
    assert (turn.outcome, turn.text, turn.tasks, turn.shared) == (
        "end_turn",
        "the answer",
        [],
        False,
    )
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (300, 60)
    assert turn.message_id == remote.inputs[1]["id"]
    assert fake_ark.clock.elapsed == pytest.approx(0.6)


def test_a_turn_with_no_final_message_has_no_text(session, remote):
    remote.on_message("before the tool", StartTask())
    turn = session.run_turn("go")
    assert (turn.outcome, turn.text, len(turn.tasks)) == ("end_turn", "", 1)


@pytest.mark.parametrize("idle_while_tasks_run", [True, False])
def test_a_turn_lasts_until_the_follow_up(session, remote, fake_ark, idle_while_tasks_run):
    remote.add_task(states=["succeeded"])
    remote.idle_while_tasks_run = idle_while_tasks_run
    remote.on_message(TESTS, "Started")
    turn = session.run_turn("test")
    assert (turn.text, [t.result.meta_info.exit_code for t in turn.tasks]) == ("2 tests fail", [1])
    assert fake_ark.clock.elapsed < 101


def test_another_turns_task_neither_joins_nor_holds_the_turn(session, remote, fake_ark):
    remote.add_task()
    fake_ark.clock.advance(1)
    remote.on_message(TESTS)
    assert len(session.run_turn("test").tasks) == 1
    assert fake_ark.clock.elapsed < 106


def test_without_wait_for_tasks_it_ends_at_the_first_idle(session, remote):
    remote.on_message(TESTS, "Started")
    turn = session.run_turn("test", wait_for_tasks=False)
    assert (turn.text, [task.state for task in turn.tasks]) == ("Started", ["running"])


def test_a_slow_wake_up_is_waited_for(session, remote):
    remote.wake_up_time = 20
    remote.on_message(TESTS, "Started")
    assert session.run_turn("test").text == "2 tests fail"


def test_it_ends_when_the_status_shows_that_no_follow_up_is_coming(
    session, remote, fake_ark, by_hand
):
    def task():
        call = remote.emit("agent.tool_use", name="bash")
        remote.add_task(states=[("running", 9), "succeeded"])
        remote.emit("agent.tool_result", tool_use_id=call)

    by_hand(at1=by_hand.echo, at2=task, at3=lambda: remote.say("Started"), at4=by_hand.idle)
    turn = session.run_turn("go")
    assert (turn.outcome, turn.text, turn.tasks[0].state) == ("end_turn", "Started", "succeeded")
    assert fake_ark.clock.elapsed < 50


def test_updates_come_sooner_than_the_next_poll(session, remote, fake_ark):
    remote.on_message(Pause(60), TESTS, "Started")
    seen = []
    with session.stream_turn("test", previews=True) as stream:
        items = [(item, fake_ark.clock.elapsed) for item in stream]
        assert stream.result().message_id == stream.message_id
    for item, at in items:
        if isinstance(item, TaskUpdate):
            seen.append((item.previous_state, item.task.state, item.task.result is not None))
            assert min(abs(at - 60.1), abs(at - 160.1)) < 0.4
    assert seen == [(None, "running", False), ("running", "succeeded", True)]
    assert texts(item for item, _ in items) == ["Started", "2 tests fail"]
    assert items[0][0].type == "session.status_running"
    assert any(isinstance(item, PreviewDelta) for item, _ in items)


@pytest.mark.parametrize("timestamps", ["distinct", "tied", "seconds"])
@pytest.mark.parametrize("publish_queued", [False, True])
def test_the_previous_turn_does_not_end_or_enter_ours(session, remote, timestamps, publish_queued):
    remote.timestamps, remote.publish_queued, remote.model_time = timestamps, publish_queued, 1.5
    remote.on_message(lambda text: [Pause(5), f"re {text}"])
    session.send_message("theirs")
    with session.stream_turn("ours") as stream:
        assert texts(stream) == ["re ours"]
        turn = stream.result()
    assert (turn.text, turn.shared, turn.usage.input_tokens) == ("re ours", False, 100)
    again = session.follow_turn(turn.message_id)  # History has it ahead of their answer.
    assert (again.text, again.shared) == ("re ours", True)


@pytest.mark.parametrize("timestamps", ["distinct", "seconds"])
def test_an_earlier_idle_that_history_stores_late_does_not_end_it(session, remote, timestamps):
    remote.timestamps, remote.history_lag = timestamps, 4
    remote.emit("session.status_idle", **END)
    remote.on_message(Pause(30), "ours")
    assert session.run_turn("go").text == "ours"


def test_an_idle_stamped_before_the_echo_and_an_error_do_not_end_it(session, remote, by_hand):
    by_hand(
        at1=by_hand.echo,
        at2=lambda: by_hand.idle(processed_at="2020-01-01T00:00:00Z"),
        at3=lambda: remote.emit("session.error", error={"type": "unknown_error"}),
        at4=lambda: remote.say("ours"),
        at5=lambda: remote.emit(
            "agent.message",
            session_thread_id="sthr-child",
            content=[{"type": "text", "text": "child"}],
        ),
        at6=by_hand.idle,
    )
    turn = session.run_turn("go")
    assert (turn.outcome, turn.text, turn.error) == ("end_turn", "ours", None)


def test_the_main_thread_is_recognised_whatever_its_id(session, remote, by_hand):
    thread = {"session_thread_id": "sthr-01hx3z9r0w8n"}
    by_hand(
        at1=lambda: remote.emit("session.status_running"),
        at2=lambda: remote.emit("session.thread_status_running", **thread),
        at3=lambda: by_hand.echo(**thread),
        at4=lambda: remote.emit(
            "agent.message", content=[{"type": "text", "text": "ours"}], **thread
        ),
        at5=by_hand.idle,
    )
    assert session.run_turn("go").text == "ours"


def test_an_idle_that_is_never_pushed_still_ends_it(session, fake_ark, by_hand, remote):
    by_hand(
        at1=by_hand.echo, at100=lambda: remote.say("done"), at101=lambda: by_hand.idle(push=False)
    )
    remote.add_task(states=[("running", 100), "failed"])  # Keeps the status at running.
    assert session.run_turn("go").text == "done"
    assert fake_ark.clock.elapsed < 170


def test_a_final_message_that_history_files_late_is_waited_for(session, remote, by_hand):
    def in_a_gap():
        remote.drop_streams()
        remote.say("the answer", late_by=30)
        by_hand.idle()

    by_hand(at1=by_hand.echo, at2=in_a_gap)
    assert session.run_turn("go").text == "the answer"


def test_a_stream_that_never_settles_does_not_hang_a_turn(session, remote, fake_ark):
    remote.on_message(Pause(30))
    for second in range(10, 3000, 20):
        fake_ark.clock.call_later(second, remote.drop_streams)
    turn = session.run_turn("go")
    assert (turn.outcome, fake_ark.clock.elapsed < 130) == ("end_turn", True)
    fake_ark.clock.advance(5)
    began = fake_ark.clock.elapsed
    assert (session.follow_turn(turn.message_id), fake_ark.clock.elapsed) == (turn, began)


@pytest.mark.parametrize("lag", [0, 40])
@pytest.mark.parametrize(("allow", "text"), [(True, "removed"), (False, "left alone")])
def test_requires_action_and_going_on_from_another_process(
    clients, fake_ark, session, remote, lag, allow, text
):
    remote.history_lag = lag
    remote.on_message(AskConfirmation(if_denied=["left alone"]), "removed")
    turn = session.run_turn("rm")
    assert (turn.outcome, len(turn.pending_event_ids)) == ("requires_action", 1)
    fake_ark.clock.advance(100)
    assert session.follow_turn(turn.message_id) == turn
    session.confirm_tool(turn.pending_event_ids[0], allow=allow)
    fake_ark.clock.advance(1)
    done = clients.of(fake_ark).session(remote.id).follow_turn(turn.message_id)
    assert (done.outcome, done.text, done.pending_event_ids) == ("end_turn", text, [])
    assert remote.messages == ["rm"]


@pytest.mark.parametrize(
    ("terminal", "outcome"), [(False, "retries_exhausted"), (True, "terminated")]
)
def test_a_failure_is_never_success(session, remote, terminal, outcome):
    remote.on_message(Fail("Overloaded", terminal=terminal))
    turn = session.run_turn("go")
    assert (turn.outcome, turn.error.message) == (outcome, "Overloaded")


@pytest.mark.parametrize("reason", [{"type": "out_of_budget"}, None])
def test_a_stop_reason_that_we_do_not_know_is_unknown(session, by_hand, reason):
    by_hand(at1=by_hand.echo, at2=lambda: by_hand.idle(stop_reason=reason))
    assert session.run_turn("go").outcome == "unknown"


def test_an_idle_session_that_never_says_so_is_unknown(session, by_hand):
    by_hand(at1=by_hand.echo)
    assert session.run_turn("go").outcome == "unknown"


@pytest.mark.parametrize("end", ["terminate", "fail", "delete"])
@pytest.mark.parametrize("script", [[Pause(500)], [TESTS]])
def test_an_ended_session_gives_terminated(session, remote, fake_ark, end, script):
    remote.on_message(*script)
    fake_ark.clock.call_later(10, getattr(remote, end))
    assert session.run_turn("go").outcome == "terminated"
    assert fake_ark.clock.elapsed < 45


@pytest.mark.parametrize("script", [[Pause(500)], [TESTS, "Started"]])
def test_an_interrupt_gives_interrupted(session, remote, fake_ark, script):
    remote.on_message(*script)
    fake_ark.clock.call_later(10, lambda: remote._agent.receive([{"type": "user.interrupt"}]))
    assert session.run_turn("go").outcome == "interrupted"
    assert fake_ark.clock.elapsed < 35


@pytest.mark.parametrize("publish_queued", [False, True])
def test_a_queued_message_that_an_interrupt_discards_ends_its_turn(session, remote, publish_queued):
    remote.publish_queued = publish_queued
    remote.on_message(Pause(500))
    session.send_message("theirs")
    with session.stream_turn("ours") as stream:
        session.interrupt()
        assert (list(stream), stream.result().outcome) == ([], "interrupted")


def test_another_message_that_joins_makes_it_shared(session, remote):
    remote.on_message(lambda text: [TESTS] if text == "ours" else ["hello"])
    with session.stream_turn("ours") as stream:
        next(item for item in stream if isinstance(item, TaskUpdate))
        session.send_message("theirs")
        turn = stream.result()
    assert (turn.shared, turn.text) == (True, "2 tests fail")


def test_the_next_turn_stays_out_even_if_it_follows_at_once(session, remote):
    remote.on_message(lambda text: [f"re {text}"])
    with session.stream_turn("ours") as stream:
        session.send_message("theirs")
        items = list(stream)
        assert (stream.result().text, stream.result().shared) == ("re ours", False)
    assert [item.text for item in items if isinstance(item, AgentMessage)] == ["re ours"]
    assert items[-1].type == "session.status_idle"


def test_an_old_turn_is_followed_as_it_was(session, remote, fake_ark):
    remote.on_message(lambda text: [StartTask(then=[f"re {text}"])])
    turns = [session.run_turn(name) for name in "abc"]
    fake_ark.clock.advance(10)
    remote.on_message("noise")
    for _ in range(300):
        remote.send("more")
        fake_ark.clock.advance(10)
    fake_ark.requests.clear()
    assert [session.follow_turn(turn.message_id) for turn in turns] == turns
    assert len(fake_ark.requests) < 45


@pytest.mark.parametrize("fault", UNCLEAR)
def test_an_unclear_send_is_ridden_out(session, remote, fake_ark, fault):
    remote.history_lag = 30
    UNCLEAR[fault](fake_ark)
    assert (session.run_turn("go").text, remote.messages) == ("OK.", ["go"])


def test_a_message_that_never_arrived_is_reported_and_not_sent_again(session, fake_ark):
    fake_ark.fail(502, on="send")
    with pytest.raises(DeliveryUnknownError) as caught:
        session.run_turn("go")
    assert caught.value.message_id == fake_ark.requests_to("send")[0].json["events"][0]["id"]
    assert (len(times(fake_ark, "send")), fake_ark.clock.elapsed) == (1, 90)


def test_the_id_in_the_receipt_is_the_one_followed(session, remote, fake_ark, by_hand):
    fake_ark.reply_with({"data": [{"id": "sevt-theirs", "type": "user.message"}]}, on="send")
    by_hand(at1=lambda: remote.emit("user.message", id="sevt-theirs"), at2=by_hand.idle)
    turn = session.run_turn("go")
    assert (turn.outcome, turn.message_id) == ("end_turn", "sevt-theirs")


def test_a_timeout_says_whether_the_message_was_sent(session, remote, fake_ark):
    remote.on_message(TESTS)
    fake_ark.delay(20, on="stream")
    with pytest.raises(WaitTimeoutError, match="not sent") as caught:
        session.run_turn("go", timeout=10)
    assert (caught.value.message_id, remote.messages) == (None, [])
    with pytest.raises(WaitTimeoutError, match="follow_turn") as caught:
        session.run_turn("go", timeout=10)
    assert (fake_ark.clock.elapsed, caught.value.pending) == (20, [remote.tasks[0].task_id])
    assert session.follow_turn(caught.value.message_id).text == "2 tests fail"


@pytest.mark.parametrize("status", [401, 503])
def test_a_lasting_fault_after_the_send_carries_the_message_id(session, remote, fake_ark, status):
    remote.on_message(Pause(5000))
    fake_ark.clock.call_later(5, lambda: (fake_ark.fail(status, times=None), remote.drop_streams()))
    with pytest.raises(StreamLostError) as caught:
        session.run_turn("go")
    assert caught.value.message_id == remote.inputs[0]["id"]
    assert fake_ark.clock.elapsed < 700


def test_a_session_without_task_support_still_has_turns(session, remote, fake_ark, caplog):
    remote.on_message(UseTool(), "OK.")
    fake_ark.fail(400, "InvalidAction", on="list_tasks", times=None)
    assert session.run_turn("go").text == "OK."
    assert "lists no tasks" in caplog.text


def test_previews_come_as_the_reply_is_written(session, remote, fake_ark):
    remote.on_message(Say("sixteen letters.", seconds=3))
    with session.stream_turn("go", previews=True) as stream:
        pieces = [(p.text, fake_ark.clock.elapsed) for p in stream if isinstance(p, PreviewDelta)]
    assert pieces == [("sixteen ", 1.1), ("letters.", 2.1)]


def test_an_error_from_approve_says_how_to_go_on(session, remote):
    remote.on_message(AskConfirmation(), "done")
    with pytest.raises(KeyError) as caught:
        session.run_turn("go", approve=lambda call: {}[call.name])
    assert remote.inputs[0]["id"] in caught.value.__notes__[0]
