"""What a turn's key means, when its message is held back, and what a caller is told."""

import pytest

from ark_tasks import BadRequestError, WaitTimeoutError
from ark_tasks.testing import AskConfirmation, Pause, StartTask
from tests.support import texts, times


@pytest.fixture
def client(clients, fake_ark):
    return clients.of(fake_ark)


@pytest.fixture
def elsewhere(clients, fake_ark):
    """Gives a handle on a session as another process would have it."""
    return lambda session: clients.of(fake_ark).session(session.id)


@pytest.mark.parametrize("method", ["run_turn", "stream_turn"])
@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"key": ""}, ValueError, "key is blank"),
        ({"key": " \r\n\t\u3000"}, ValueError, "key is blank"),
        ({"key": 7}, TypeError, "key must be a str, not int"),
        ({"key": b"job"}, TypeError, "key must be a str, not bytes"),
        ({"key": "job", "first_try": "false"}, TypeError, "first_try must be True or False"),
        ({"key": "job", "first_try": 2}, TypeError, "first_try must be True or False"),
    ],
)
def test_a_bad_key_is_refused_before_any_request(session, fake_ark, method, options, error, text):
    with pytest.raises(error, match=text):
        getattr(session, method)("Go", **options)
    assert not fake_ark.requests


def test_a_key_is_any_text_and_never_reaches_the_service(session, remote, fake_ark, elsewhere):
    keys = ["secret", "Secret", "sec ret", "a&b/[c]", "用户 7", "x" * 100_000, "\ud800", "\0"]
    first = [session.run_turn("Go", key=key).message_id for key in keys]
    again = [elsewhere(session).run_turn("Go", key=f" {key}\r\n").message_id for key in keys]
    assert first == again == [sent["id"] for sent in remote.inputs]
    assert len(set(first)) == len(keys)
    assert not any("secret" in f"{r.path}{r.params}{r.body}" for r in fake_ark.requests)


def test_a_key_gives_the_same_id_in_every_version(client, fake_ark):
    """A job may be rerun by a worker that has been upgraded since."""
    session = client.session(fake_ark.add_session("sesn-1").id)
    assert (
        session.run_turn("Go", key="用户 7").message_id == "sevt-chd5afa37a9fc9b72e15fa60a0e4932d43"
    )


def test_one_key_in_two_sessions_is_two_messages(client, fake_ark):
    remotes = [fake_ark.add_session(), fake_ark.add_session()]
    ids = {client.session(remote.id).run_turn("Go", key="job").message_id for remote in remotes}
    assert (len(ids), [remote.messages for remote in remotes]) == (2, [["Go"], ["Go"]])


def test_a_used_key_gives_its_own_turn_at_once_whatever_came_since(session, remote, fake_ark):
    remote.on_message(lambda text: [f"Did {text}"])
    first = session.run_turn("this", key="job")
    for number in range(210):  # More than a page of messages.
        remote.send(str(number))
        fake_ark.clock.advance(1)
    fake_ark.clock.advance(100)
    began = fake_ark.clock.elapsed
    assert session.run_turn("other words", key="job") == first
    assert (first.text, len(remote.messages), fake_ark.clock.elapsed) == ("Did this", 211, began)


@pytest.mark.parametrize("lag", [5, 60])
def test_a_new_key_waits_for_history_lag(session, fake_ark, lag):
    assert session.run_turn("Go", key="job", history_lag=lag).text == "OK."
    assert times(fake_ark, "send") == [pytest.approx(lag + 0.5, abs=0.5)]


def test_a_new_key_waits_no_longer_after_earlier_turns(session, fake_ark):
    session.run_turn("Earlier")
    session.run_turn("Go", key="job")
    assert times(fake_ark, "send") == [0, pytest.approx(60.5, abs=0.5)]


def test_a_first_try_does_not_wait(session, fake_ark):
    session.run_turn("Go", key="job", first_try=True)
    assert times(fake_ark, "send") == [0]


@pytest.mark.parametrize("session_key", [None, "chat"])
def test_new_keys_do_not_wait_on_a_session_just_created(client, fake_ark, session_key):
    session = client.create_session("agent-1", "env-1", key=session_key)
    session.run_turn("One", key="1"), session.run_turn("Two", key="2")
    assert fake_ark.sessions[session.id].messages == ["One", "Two"]
    assert fake_ark.clock.elapsed < 1


@pytest.mark.parametrize("first_try", [False, True])
def test_a_handle_knows_the_keys_that_it_has_used(client, fake_ark, first_try):
    session = client.create_session("agent-1", "env-1", key="job")
    remote = fake_ark.sessions[session.id]
    remote.history_lag = 45
    first = session.run_turn("Go", key="job", first_try=first_try)
    assert session.run_turn("Go", key="job", first_try=first_try) == first
    assert remote.messages == ["Go"]


def test_a_session_that_was_found_by_its_key_waits(client, fake_ark):
    created = client.create_session("agent-1", "env-1", key="job")
    remote = fake_ark.sessions[created.id]
    remote.history_lag = 45
    first = created.run_turn("Go", key="job")
    assert client.create_session("agent-1", "env-1", key="job").run_turn("Go", key="job") == first
    assert remote.messages == ["Go"]


def test_the_creator_follows_a_message_that_another_process_sent(client, fake_ark, elsewhere):
    created = client.create_session("agent-1", "env-1", key="chat")
    first = elsewhere(created).run_turn("Go", key="job")
    assert created.run_turn("Go", key="job") == first
    assert fake_ark.sessions[created.id].messages == ["Go"]


def test_a_first_try_follows_a_message_that_history_shows(session, remote, elsewhere):
    first = session.run_turn("Go", key="job", first_try=True)
    assert elsewhere(session).run_turn("Go", key="job", first_try=True) == first
    assert remote.messages == ["Go"]


def test_a_stream_sends_on_entering_and_a_rerun_tells_the_whole_turn(session, remote, elsewhere):
    remote.history_lag = 45
    remote.on_message(StartTask(then=["Done."]), "Started.")
    with session.stream_turn("Go", key="job") as first:
        assert remote.messages == ["Go"]
    with elsewhere(session).stream_turn("Go", key="job") as again:
        assert texts(again) == ["Started.", "Done."]
        assert again.result().message_id == first.message_id
    assert remote.messages == ["Go"]


def test_a_stream_tells_nothing_of_the_work_that_it_waited_for(session, remote):
    remote.on_message(lambda text: [Pause(100), f"Did {text}"])
    remote.send("theirs")
    with session.stream_turn("ours", key="job") as stream:
        assert texts(stream) == ["Did ours"]
        assert not stream.result().shared


def test_a_rerun_uploads_nothing(session, fake_ark, elsewhere, tmp_path):
    (path := tmp_path / "a.txt").write_text("one")
    first = session.run_turn("Go", files=[path], key="job")
    path.write_text("changed since")
    before = len(fake_ark.requests)
    assert elsewhere(session).run_turn("Go", files=[path], key="job") == first
    assert {request.method for request in fake_ark.requests[before:]} == {"GET"}


@pytest.mark.parametrize("age", [1, 86_400])
@pytest.mark.parametrize("lag", [0, 45])
def test_an_open_call_of_other_work_is_reported_and_not_answered(
    session, remote, fake_ark, lag, age
):
    remote.history_lag = lag
    remote.on_message(lambda text: [AskConfirmation()] * (text == "theirs") + [f"Did {text}"])
    theirs = remote.work_of(remote.send("theirs"))
    fake_ark.clock.advance(age)
    turn = session.run_turn("ours", key="job", approve=lambda call: True, timeout=900)
    assert (turn.outcome, turn.shared) == ("requires_action", True)
    assert (turn.pending_event_ids, len(remote.inputs)) == (theirs.calls, 1)
    session.confirm_tool(theirs.calls[0], allow=True)
    assert session.run_turn("ours", key="job", timeout=900).text == "Did ours"
    assert remote.messages == ["theirs", "ours"]


def test_a_message_queued_behind_an_open_call_is_not_sent_again(session, remote, elsewhere):
    remote.on_message(
        lambda text: [Pause(5), AskConfirmation()] * (text == "theirs") + [f"Did {text}"]
    )
    theirs = remote.work_of(remote.send("theirs"))
    with session.stream_turn("ours", key="job", first_try=True):
        pass
    assert elsewhere(session).run_turn("ours", key="job").outcome == "requires_action"
    session.confirm_tool(theirs.calls[0], allow=True)
    turn = elsewhere(session).run_turn("ours", key="job")
    assert "Did ours" in texts(turn.messages)
    assert remote.messages == ["theirs", "ours"]


def test_a_first_try_meets_an_open_call_as_a_turn_without_a_key_does(session, remote, fake_ark):
    remote.on_message(AskConfirmation())
    remote.send("theirs")
    fake_ark.clock.advance(1)
    with pytest.raises(BadRequestError, match="RequiresActionRejected"):
        session.run_turn("ours", key="job", first_try=True)


@pytest.mark.parametrize("lag", [0, 45])
def test_a_rerun_answers_its_own_open_call(session, remote, elsewhere, lag):
    remote.history_lag = lag
    remote.on_message(AskConfirmation(), "Done.")
    assert session.run_turn("Go", key="job").outcome == "requires_action"
    assert elsewhere(session).run_turn("Go", key="job", approve=lambda call: True).text == "Done."
    assert [sent["type"] for sent in remote.inputs] == ["user.message", "user.tool_confirmation"]


@pytest.mark.parametrize("age", [1, 86_400])
@pytest.mark.parametrize("status", ["running", "idle"])
@pytest.mark.parametrize("idles", [True, False])
def test_a_long_task_of_other_work_does_not_hold_the_message_back(
    session, remote, fake_ark, status, idles, age
):
    remote.status_while_tasks_run, remote.idle_while_tasks_run = status, idles
    remote.on_message(lambda text: [StartTask(states=["running"])] * (text == "theirs") + [text])
    remote.send("theirs")
    fake_ark.clock.advance(age)
    turn = session.run_turn("ours", key="job", timeout=900)
    assert (turn.text, turn.tasks, remote.messages) == ("ours", [], ["theirs", "ours"])
    assert 60 <= times(fake_ark, "send")[0] - age < 65


def test_an_old_interrupt_does_not_end_a_new_keys_turn(session, remote):
    session.interrupt()
    assert (session.run_turn("Go", key="job").text, remote.messages) == ("OK.", ["Go"])


def test_a_rerun_of_an_interrupted_turn_does_not_start_it_again(session, remote, elsewhere):
    remote.on_message(Pause(100), "Done.")
    with session.stream_turn("Go", key="job"):
        session.interrupt()
    assert elsewhere(session).run_turn("Go", key="job").outcome == "interrupted"
    assert remote.messages == ["Go"]


@pytest.mark.parametrize("ending", ["terminate", "fail", "delete"])
def test_a_session_that_ends_during_the_wait_gets_no_message(session, remote, fake_ark, ending):
    fake_ark.clock.call_later(10, getattr(remote, ending))
    assert session.run_turn("Go", key="job", timeout=900).outcome == "terminated"
    assert not fake_ark.requests_to("send")


def test_a_timeout_in_the_wait_says_to_call_again(session, remote):
    with pytest.raises(WaitTimeoutError) as caught:
        session.run_turn("Go", key="job", timeout=30)
    assert str(caught.value).endswith(
        "It was waiting for a sign of an earlier try with this key. This call sent nothing. "
        "Call it again with the same key to go on."
    )
    assert remote.messages == []
    assert session.run_turn("Go", key="job").message_id == caught.value.message_id
    assert remote.messages == ["Go"]


def test_a_timeout_after_the_send_names_the_task_and_either_way_goes_on(session, remote, elsewhere):
    remote.on_message(StartTask(states=[("running", 500), "succeeded"], then=["Done."]))
    with pytest.raises(WaitTimeoutError, match=r"waiting for task task-.*follow_turn") as first:
        session.run_turn("Go", key="job", timeout=100)
    with pytest.raises(WaitTimeoutError, match=r"waiting for task task-.*same key") as second:
        elsewhere(session).run_turn("Go", key="job", timeout=100)
    assert first.value.pending == second.value.pending == [remote.tasks[0].task_id]
    assert session.follow_turn(second.value.message_id).text == "Done."
    assert remote.messages == ["Go"]
