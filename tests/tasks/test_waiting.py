from itertools import pairwise

import pytest

from ark_tasks import (
    AuthenticationError,
    NotFoundError,
    ServerError,
    WaitTimeoutError,
)
from tests.support import times


def test_waits_through_unknown_to_a_success_without_meta_info(session, remote):
    states = [("running", 5), ("unknown", 10), ("running", 10), ("paused", 10), "succeeded"]
    task = remote.add_task(states=states, output="ok")
    updates = []
    done = session.wait_for(task.task_id, on_update=updates.append)
    assert [u.state for u in updates] == ["running", "unknown", "running", "paused", "succeeded"]
    assert updates[1].result.status == "error"
    assert (done.succeeded, done.result.text, done.result.meta_info.exit_code) == (True, "ok", None)


def test_an_async_callback_is_awaited_or_refused(clients, session, remote):
    task, seen = remote.add_task(states=["failed"]), []

    async def note(task):
        seen.append(task.state)

    if clients.kind == "sync":
        with pytest.raises(TypeError, match="AsyncArkTasks"):
            session.wait_for(task.task_id, on_update=note)
    else:
        assert [session.wait_for(task.task_id, on_update=note).state] == seen


def test_polling_starts_near_half_a_second_and_grows_to_five_with_jitter(session, remote, fake_ark):
    session.wait_for(remote.add_task(states=[("running", 60), "failed"]).task_id)
    at = [request.at for request in fake_ark.requests]
    gaps = [after - before for before, after in pairwise(at)]
    assert at[0] == 0
    assert 0.4 <= gaps[0] <= 0.5
    assert gaps[:6] == sorted(gaps[:6])
    assert all(4 <= gap <= 5 for gap in gaps[6:])
    assert len({round(gap, 3) for gap in gaps[6:]}) > 3


def test_rides_out_five_503s(session, remote, fake_ark):
    fake_ark.fail(503, times=5)
    assert session.wait_for(remote.add_task(states=["succeeded"]).task_id).succeeded
    assert len(fake_ark.requests) == 6


@pytest.mark.parametrize(("status", "error"), [(401, AuthenticationError), (404, NotFoundError)])
def test_401_and_404_raise_at_once(session, remote, fake_ark, status, error):
    fake_ark.fail(status)
    with pytest.raises(error):
        session.wait_for(remote.add_task().task_id)
    assert (len(fake_ark.requests), fake_ark.clock.elapsed) == (1, 0)


@pytest.mark.parametrize("tasks", [1, 3])
def test_gives_up_after_ten_minutes_without_a_good_read(session, remote, fake_ark, tasks):
    ids = [remote.add_task().task_id for _ in range(tasks)]
    fake_ark.clock.call_later(100, lambda: fake_ark.fail(503, times=None))
    with pytest.raises(ServerError):
        session.wait_for_all(ids)
    assert 695 <= fake_ark.clock.elapsed <= 706


@pytest.mark.parametrize("fault", [lambda f: f.delay(5), lambda f: f.fail(429, retry_after=60)])
def test_the_deadline_cuts_a_slow_read_and_a_retry_after(session, remote, fake_ark, fault):
    task = remote.add_task()
    fault(fake_ark)
    with pytest.raises(WaitTimeoutError) as caught:
        session.wait_for(task.task_id, timeout=1)
    assert fake_ark.clock.elapsed == pytest.approx(1)
    assert isinstance(caught.value, TimeoutError)
    assert (caught.value.pending, task.state) == ([task.task_id], "running")
    assert not times(fake_ark, "cancel")


def test_a_timeout_carries_the_last_task(session, remote):
    with pytest.raises(WaitTimeoutError, match="still 'running' after 7200 s") as caught:
        session.wait_for(remote.add_task().task_id, timeout=7200)
    assert caught.value.task.state == "running"


def test_a_minute_of_unknown_is_warned_of_once(session, remote, caplog):
    session.wait_for(remote.add_task(states=[("unknown", 50), "failed"]).task_id)
    assert not caplog.records
    session.wait_for(remote.add_task(states=[("unknown", 300), "failed"]).task_id)
    assert caplog.text.count("'unknown' for a minute") == 1


def test_as_completed_gives_ending_order_and_wait_for_all_the_order_asked(session, remote):
    remote.add_task(states=["succeeded"])
    ids = [
        remote.add_task(states=[(state, seconds), "succeeded"], output="x").task_id
        for state, seconds in (("running", 30), ("paused", 10), ("unknown", 20))
    ]
    ended = list(session.as_completed())
    assert [task.task_id for task in ended] == [ids[1], ids[2], ids[0]]
    assert {task.result.text for task in ended} == {"x"}
    asked = [ids[2], ids[0], ids[2]]
    assert [task.task_id for task in session.wait_for_all(asked)] == asked
    assert session.wait_for_all() == session.wait_for_all([]) == []


def test_a_timeout_of_many_names_those_left(session, remote):
    quick = remote.add_task(states=[("running", 1), "succeeded"])
    slow = [remote.add_task().task_id for _ in range(2)]
    with pytest.raises(WaitTimeoutError) as caught:
        session.wait_for_all([quick.task_id, *slow], timeout=9)
    assert caught.value.pending == slow


def test_a_loop_left_early_gives_up_its_place_in_the_poll(session, remote, fake_ark):
    remote.add_task(), remote.add_task(), remote.add_task(states=[("running", 1), "failed"])
    for _ in session.as_completed():
        break
    fake_ark.requests.clear()
    session.wait_for(remote.add_task(states=[("running", 9), "failed"]).task_id)
    assert not times(fake_ark, "list_tasks")


def test_a_state_that_we_do_not_know_is_waited_for_behind_many_newer_tasks(
    session, remote, fake_ark
):
    old = remote.add_task(states=[("paused", 30), "succeeded"])
    for _ in range(520):
        remote.add_task(states=["succeeded"])
    fake_ark.delay(1, on="list_tasks")
    fake_ark.clock.call_later(0.5, lambda: fake_ark.fail(503, on="list_tasks"))
    assert [task.task_id for task in session.as_completed()] == [old.task_id]
    assert len(times(fake_ark, "list_tasks")) == 12  # Only the page that failed is read again.


def test_iteration_goes_on_after_a_bad_id(session, remote):
    good = remote.add_task(states=[("running", 9), "succeeded"]).task_id
    tasks = session.as_completed(["task-nope", good])
    with pytest.raises(NotFoundError):
        next(tasks)
    assert [task.task_id for task in tasks] == [good]


def test_iteration_goes_on_after_a_callback_raised_at_an_ending(session, remote):
    task_id = remote.add_task(states=["succeeded"]).task_id
    tasks = session.as_completed([task_id], timeout=60, on_update=lambda task: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        next(tasks)
    assert [task.task_id for task in tasks] == [task_id]


@pytest.mark.parametrize("error", [WaitTimeoutError, NotFoundError])
def test_an_error_of_the_whole_wait_ends_the_iteration(session, remote, fake_ark, error):
    remote.add_task()
    if error is NotFoundError:
        fake_ark.fail(404, times=None)
    tasks = session.as_completed(timeout=5)
    with pytest.raises(error):
        next(tasks)
    assert list(tasks) == []


def test_a_running_task_is_waited_for_behind_any_number_of_newer_ones(session, remote):
    old = remote.add_task(states=[("running", 30), "succeeded"])
    for _ in range(300):
        remote.add_task(states=["succeeded"])
    assert [task.task_id for task in session.wait_for_all()] == [old.task_id]
