"""Replies that come from a proxy, a sign-in page or the wrong server."""

import pytest

from ark_tasks import APIError, DeliveryUnknownError, InvalidResponseError
from ark_tasks.testing import StartTask
from tests.support import take, texts

STRAYS = {
    "a page": {"body": b"<html>Sign in</html>"},
    "nothing": {"body": b""},
    "half of the JSON": {"body": b'{"id": "se'},
    "other JSON": {"body": {"ok": True}},
    "a redirect": {"body": b"", "status": 302, "headers": {"Location": "/login"}},
    "a firewall's page": {"body": b"<html>Blocked</html>", "status": 403},
}
ERRORS = (InvalidResponseError, APIError)


@pytest.fixture(params=STRAYS)
def stray(request, fake_ark):
    return lambda **where: fake_ark.reply_with(**STRAYS[request.param], **where)


def test_a_wait_rides_out_a_spell_of_them(session, remote, stray):
    task = remote.add_task(states=[("queued", 5), ("running", 100), "succeeded"])
    seen = []

    def on_update(task):
        seen.append(task.state)
        if task.state == "running":
            stray(times=10)

    assert session.wait_for(task.task_id, on_update=on_update).succeeded
    assert "running" in seen


def test_a_wait_rides_out_one_at_its_start(session, remote, stray):
    task = remote.add_task(states=[("running", 5), "succeeded"])
    stray()
    assert session.wait_for(task.task_id).succeeded


@pytest.mark.parametrize("on", ["get_session", "stream", "list_events", "list_tasks", "get_task"])
def test_a_turn_rides_out_one_on_any_read(session, remote, stray, on):
    remote.on_message(StartTask(states=[("running", 20), "succeeded"]), "Started.")
    stray(on=on)
    turn = session.run_turn("go")
    assert [task.succeeded for task in turn.tasks] == [True]
    assert len(remote.messages) == 1


@pytest.mark.parametrize("on", ["stream", "list_events"])
def test_a_stream_rides_them_out_and_loses_nothing(session, remote, stray, on):
    with session.stream_events(timeout=600) as events:
        stray(on=on, times=4)
        remote.drop_streams()
        remote.say("in the gap")
        assert texts(take(events, 1)) == ["in the gap"]


def test_a_wait_gives_up_when_they_never_stop(session, remote, stray, fake_ark):
    task = remote.add_task()
    with pytest.raises(ERRORS):
        session.wait_for(task.task_id, on_update=lambda task: stray(times=None))
    assert 600 <= fake_ark.clock.elapsed < 620


@pytest.mark.parametrize(
    "call",
    [
        lambda session: session.info(),
        lambda session: session.wait_for("task-1"),
        lambda session: list(session.as_completed()),
        lambda session: session.run_turn("hi"),
        lambda session: session.stream_events().__enter__(),
    ],
)
def test_a_wrong_base_url_fails_soon(session, stray, fake_ark, call):
    stray(times=None)
    with pytest.raises((*ERRORS, DeliveryUnknownError)):
        call(session)
    assert fake_ark.clock.elapsed < 10


def test_a_page_in_answer_to_a_send_is_not_taken_for_a_refusal(session, fake_ark):
    fake_ark.reply_with(b"<html>Sign in</html>", on="send")
    with pytest.raises(DeliveryUnknownError, match="HTML page"):
        session.send_message("hi")
    assert len(fake_ark.requests_to("send")) == 1


def test_a_raw_read_may_be_empty(clients, fake_ark):
    fake_ark.reply_with(b"", status=204)
    assert clients.of(fake_ark).request("GET", "/anything") is None
