import pickle
from itertools import pairwise

import pytest

from ark_tasks import (
    BadRequestError,
    NotFoundError,
    ServerError,
    SessionBusyError,
    WaitTimeoutError,
)
from ark_tasks.testing import AskConfirmation, Pause, StartTask
from tests.support import times

ENDINGS = {"archive": "terminated", "delete": "deleted"}


@pytest.fixture(params=ENDINGS)
def action(request):
    return request.param


@pytest.fixture
def remove(session, action):
    return getattr(session, action)


def test_an_idle_session_goes_and_doing_it_again_is_harmless(remove, action, remote):
    remove()
    remove(force=True)
    assert (remote.status, remote.inputs) == (ENDINGS[action], [])


@pytest.mark.parametrize("announced", [True, False])
def test_archiving_keeps_history_but_not_outputs(session, remote, fake_ark, announced):
    fake_ark.announce_archiving = announced
    remote.say("Hello")
    remote.add_output("a.txt", b"a")
    info = session.archive()
    assert info.ended
    assert info.archived_at is not None
    assert len(list(session.list_events())) == 1 + announced
    assert session.list_outputs() == []
    session.delete()
    with pytest.raises(NotFoundError):
        session.archive()


@pytest.mark.parametrize("status", ["running", "idle"])
def test_a_busy_session_is_an_error_and_nothing_stops(remove, remote, fake_ark, status):
    task = remote.add_task()
    fake_ark.reply_with({"id": remote.id, "status": status}, on="get_session")
    with pytest.raises(SessionBusyError, match="force=True") as caught:
        remove()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.status, error.pending) == (status, [task.task_id])
    assert {request.method for request in fake_ark.requests} == {"GET"}


def test_work_that_starts_at_the_last_moment_is_the_same_error(remove, remote, fake_ark):
    fake_ark.delay(1, on="list_tasks")
    fake_ark.clock.call_later(0.5, remote.add_task)
    with pytest.raises(SessionBusyError, match="says the service"):
        remove()
    assert remote.status == "running"


@pytest.mark.parametrize("on_cancel", ["cancel", "accept", "unconfirmed", "refuse", "ignore"])
def test_force_stops_the_work_and_waits(session, remove, action, remote, fake_ark, on_cancel):
    states = [("running", 100), "succeeded"]
    remote.on_message(StartTask(states=states, on_cancel=on_cancel), Pause(3600), "Late.")
    session.send_message("Go")
    fake_ark.clock.advance(1)
    fake_ark.lose_reply(on="send")
    fake_ark.lose_reply(on="cancel")
    remove(force=True)
    assert remote.status == ENDINGS[action]
    assert fake_ark.clock.elapsed < (110 if on_cancel in ("refuse", "ignore") else 10)
    interrupts = times(fake_ark, "send")[2:]  # After the message, and the one that was lost.
    assert all(later - earlier >= 30 for earlier, later in pairwise(interrupts))


def test_force_stops_work_that_starts_meanwhile(remove, action, remote, fake_ark):
    remote.add_task(states=[("running", 10), "succeeded"], on_cancel="refuse")
    remote.on_message(Pause(3600))
    with fake_ark.client() as other:
        fake_ark.clock.call_later(5, lambda: other.session(remote.id).send_message("More"))
        remove(force=True, timeout=60)
    assert remote.status == ENDINGS[action]


@pytest.mark.parametrize("blocks", [True, False])
def test_a_call_that_awaits_an_answer(session, remove, action, remote, fake_ark, blocks):
    fake_ark.open_calls_block_removal = blocks
    remote.on_message(AskConfirmation())
    session.run_turn("Go")
    if blocks:
        with pytest.raises(SessionBusyError, match="awaits an answer"):
            remove()
    remove(force=blocks)
    assert remote.status == ENDINGS[action]


def test_a_session_that_ends_just_before_the_interrupt(remove, action, remote, fake_ark):
    remote.add_task()
    fake_ark.delay(1, on="list_tasks")
    fake_ark.clock.call_later(0.5, remote.terminate)
    remove(force=True)
    assert remote.status == ENDINGS[action]


def test_the_deadline_says_what_is_left(remove, remote, fake_ark):
    task = remote.add_task(on_cancel="refuse")
    with pytest.raises(WaitTimeoutError, match=r"was not .*'running'.*told to stop") as caught:
        remove(force=True, timeout=20)
    assert (caught.value.pending, fake_ark.clock.elapsed) == ([task.task_id], 20)


def test_a_deadline_during_the_request_does_not_claim_to_know(remove, action, fake_ark):
    fake_ark.delay(20, on=f"{action}_session")
    with pytest.raises(WaitTimeoutError, match="not known whether"):
        remove(timeout=5)


def test_a_session_that_is_starting_is_waited_for(client, fake_ark, action):
    fake_ark.startup_time = 8
    session = client.create_session("agent-1", "env-1")
    getattr(session, action)()
    assert fake_ark.sessions[session.id].status == ENDINGS[action]


def test_a_lost_reply_is_ridden_out_but_not_a_lasting_fault(remove, action, remote, fake_ark):
    fake_ark.fail(500, on=f"{action}_session", times=3)
    with pytest.raises(ServerError):
        remove()
    fake_ark.lose_reply(on=f"{action}_session")
    remove()
    assert remote.status == ENDINGS[action]


def test_a_failed_session_that_the_service_keeps_is_not_waited_for(remove, remote):
    remote.fail()
    with pytest.raises(BadRequestError, match="failed"):
        remove(force=True)


@pytest.mark.parametrize("code", ["ManagedAgentNotOpen", "PathNotFound", ""])
def test_another_404_does_not_pass_for_deleted(session, fake_ark, code):
    fake_ark.fail(404, code)
    with pytest.raises(NotFoundError):
        session.delete()


def test_a_session_that_cannot_have_tasks_goes_too(remove, action, remote, fake_ark):
    fake_ark.fail(400, on="list_tasks")
    remove()
    assert remote.status == ENDINGS[action]


def test_text_is_not_taken_for_force(remove, fake_ark):
    with pytest.raises(TypeError, match="True or False"):
        remove(force="false")
    assert not fake_ark.requests
