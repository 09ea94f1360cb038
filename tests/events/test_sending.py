import pytest

from ark_tasks import (
    BadRequestError,
    ConflictError,
    DeliveryUnknownError,
    PermissionDeniedError,
    UserInterrupt,
)
from ark_tasks.testing import AskConfirmation
from tests.support import times

UNCLEAR = {
    "timeout": lambda fake: fake.delay(100, on="send"),
    "502": lambda fake: fake.fail(502, on="send", took_effect=True),
    "408": lambda fake: fake.fail(408, on="send", took_effect=True),
    "lost": lambda fake: fake.lose_reply(on="send"),
    "cut": lambda fake: fake.lose_reply(on="send", midway=True),
}


@pytest.mark.parametrize("fault", UNCLEAR)
def test_a_stored_message_with_an_unclear_reply_is_posted_once(session, remote, fake_ark, fault):
    UNCLEAR[fault](fake_ark)
    receipt = session.send_message("hi")
    assert (receipt.id, remote.messages) == (remote.inputs[0]["id"], ["hi"])
    assert len(times(fake_ark, "send")) == 1


def test_a_reply_that_times_out_on_a_real_socket_is_posted_once(clients, served, remote, fake_ark):
    fake_ark.delay(5, on="send")
    assert clients.at(served, timeout=0.5).session(remote.id).send_message("hi").text == "hi"
    assert remote.messages == ["hi"]


def test_a_message_that_history_does_not_show_is_reported_and_can_be_followed(
    session, remote, fake_ark
):
    remote.history_lag = 20
    fake_ark.lose_reply(on="send")
    with pytest.raises(DeliveryUnknownError, match="follow_turn") as caught:
        session.send_message("hi")
    assert session.follow_turn(caught.value.message_id).text == "OK."
    assert len(times(fake_ark, "send")) == 1


def test_a_message_that_certainly_was_not_stored_is_sent_again(session, remote, fake_ark):
    fake_ark.refuse_connection()
    fake_ark.fail(429)
    session.send_message("hi")
    assert (remote.messages, len(times(fake_ark, "send"))) == (["hi"], 3)


def test_a_full_queue_is_a_conflict_and_is_not_retried(session, remote, fake_ark):
    remote.hold_messages, remote.queue_limit = True, 1
    session.send_message("first")
    with pytest.raises(ConflictError, match="queue"):
        session.send_message("second")
    assert times(fake_ark, "send") == [0, 0]


def test_refusals_say_what_to_do_next(session, remote):
    remote.on_message(AskConfirmation())
    session.run_turn("go")
    with pytest.raises(BadRequestError, match="confirm_tool"):
        session.run_turn("again")
    remote.terminate()
    for send in (session.send_message, session.run_turn):
        with pytest.raises(PermissionDeniedError, match="create_session"):
            send("again")
    assert (remote.messages, remote.open_streams) == (["go"], 0)


def test_an_interrupt_cancels_tasks(session, remote):
    task = remote.add_task()
    assert isinstance(session.interrupt(), UserInterrupt)
    assert task.state == "cancelled"


def test_send_events_gives_a_receipt_for_each_and_keeps_a_callers_id(session, remote):
    message = {"type": "user.message", "content": "hi"}
    receipts = session.send_events([message | {"id": "sevt-mine"}, message])
    assert [receipt.id for receipt in receipts] == [event["id"] for event in remote.inputs]
    assert (receipts[0].id, "id" in message) == ("sevt-mine", False)
