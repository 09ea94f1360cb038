"""Waits through passing faults, and with callers that are busy elsewhere."""

import pytest

from ark_tasks.testing import StartTask


def lasting(seconds):
    return [("running", seconds), "succeeded"]


def add_tasks(remote, *lengths):
    return [remote.add_task(states=lasting(seconds)).task_id for seconds in lengths]


def fail_now_and_then(fake_ark, *operations):
    """One 503 every five minutes, for an hour."""
    for second in range(100, 3600, 300):
        for operation in operations:
            fake_ark.clock.call_later(second, lambda on=operation: fake_ark.fail(503, on=on))


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("lengths", [[10], [10, 200, 200]], ids=["alone", "among_others"])
def test_the_read_of_one_task_obeys_retry_after(session, remote, fake_ark, lengths, status):
    ids = add_tasks(remote, *lengths)
    fake_ark.fail(status, on="get_task", retry_after=40)
    assert {task.task_id for task in session.as_completed(ids, timeout=900)} == set(ids)
    refused, *later = fake_ark.requests_to("get_task")
    assert min(read.at for read in later if read.path == refused.path) >= refused.at + 40


def test_a_caller_that_is_busy_through_many_polls_misses_no_ending(session, remote):
    first, second = add_tasks(remote, 1, 600)
    endings = iter(session.as_completed([first, second], timeout=3600))
    assert next(endings).task_id == first
    session.wait_for(second, timeout=3600)  # Its polls bring news for the iterator too.
    assert [(task.task_id, task.state) for task in endings] == [(second, "succeeded")]


def test_faults_with_good_reads_between_them_never_end_a_wait(session, remote, fake_ark):
    (task_id,) = add_tasks(remote, 3600)
    fail_now_and_then(fake_ark, "get_task")
    assert session.wait_for(task_id, timeout=7200).state == "succeeded"


def test_faults_with_good_reads_between_them_never_end_a_turn(session, remote, fake_ark):
    remote.on_message(StartTask(states=lasting(3600), then=["finished"]), "started")
    fail_now_and_then(fake_ark, "list_tasks", "get_session")
    turn = session.run_turn("go", timeout=7200)
    assert (turn.outcome, turn.text) == ("end_turn", "finished")


def test_time_away_between_two_faults_is_no_outage(session, remote, fake_ark):
    first, second = add_tasks(remote, 10, 1000)
    fake_ark.fail(503)
    endings = iter(session.as_completed([first, second], timeout=7200))
    assert next(endings).task_id == first
    fake_ark.clock.advance(1800)
    fake_ark.fail(503)
    assert [task.task_id for task in endings] == [second]
