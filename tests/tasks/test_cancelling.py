import pytest

from ark_tasks import NotFoundError, ServerError, WaitTimeoutError
from tests.support import times

LONG = [("running", 40), "succeeded"]


@pytest.mark.parametrize(
    ("states", "on_cancel", "at_once", "in_the_end", "state"),
    [
        (LONG, "cancel", "cancelled", "cancelled", "cancelled"),
        (LONG, "accept", "accepted", "cancelled", "cancelled"),
        (LONG, "ignore", "accepted", "already_finished", "succeeded"),
        (LONG, "refuse", "refused", "refused", "succeeded"),
        (LONG, "unconfirmed", "unconfirmed", "cancelled", "cancelled"),
        (["failed"], "cancel", "already_finished", "already_finished", "failed"),
    ],
)
def test_each_outcome_is_told_apart(session, remote, states, on_cancel, at_once, in_the_end, state):
    first, second = (remote.add_task(states=states, on_cancel=on_cancel) for _ in range(2))
    asked = session.cancel(first.task_id)
    assert (asked.outcome, asked.task, bool(asked.message)) == (at_once, None, at_once == "refused")
    waited = session.cancel_and_wait(second.task_id)
    assert (waited.outcome, waited.state, waited.task.state) == (in_the_end, state, state)


@pytest.mark.parametrize("on_cancel", ["accept", "unconfirmed"])
def test_a_later_wait_reads_three_seconds_after_the_cancel(clients, remote, fake_ark, on_cancel):
    client, task = clients.of(fake_ark), remote.add_task(on_cancel=on_cancel)
    client.session(remote.id).cancel(task.task_id)
    fake_ark.clock.advance(1)
    client.session(remote.id).wait_for(task.task_id)
    assert times(fake_ark, "get_task") == [3]


@pytest.mark.parametrize(("took_effect", "posts"), [(True, 1), (False, 2)])
def test_an_unclear_cancel_is_repeated_only_if_the_task_runs_on(
    session, remote, fake_ark, took_effect, posts
):
    fake_ark.fail(502, on="cancel", took_effect=took_effect)
    assert session.cancel_and_wait(remote.add_task().task_id).outcome == "cancelled"
    assert [r.operation for r in fake_ark.requests][:2] == ["cancel", "get_task"]
    assert len(times(fake_ark, "cancel")) == posts


def test_cancel_and_wait_keeps_its_deadline_and_raises_lasting_errors(session, remote, fake_ark):
    with pytest.raises(WaitTimeoutError, match="not confirmed"):
        session.cancel_and_wait(remote.add_task(on_cancel="ignore").task_id, timeout=10)
    assert fake_ark.clock.elapsed == 10
    with pytest.raises(NotFoundError):
        session.cancel_and_wait("task-nope")


def test_cancel_all_reaches_every_unfinished_task_and_waits_out_no_refusal(
    session, remote, fake_ark
):
    tasks = {
        "cancelled": remote.add_task(states=["paused"]),
        "refused": remote.add_task(on_cancel="refuse"),
    }
    for _ in range(120):
        remote.add_task(states=["succeeded"])
    unknown = remote.add_task(states=["unknown"], on_cancel="unconfirmed")
    tasks["error"] = remote.add_task()
    fake_ark.fail(403, on="cancel")
    results = {result.task_id: result for result in session.cancel_all()}
    assert results.pop(unknown.task_id).task.state == "cancelled"
    assert {r.outcome: name for name, r in results.items()} == {
        o: t.task_id for o, t in tasks.items()
    }
    assert results[tasks["error"].task_id].error.status_code == 403
    assert fake_ark.clock.elapsed == 3


def test_cancel_all_takes_newcomers_for_three_passes(session, remote, fake_ark):
    for moment in (0, 1, 4, 7):
        fake_ark.clock.call_later(moment, lambda: remote.add_task(on_cancel="accept"))
    assert [result.outcome for result in session.cancel_all()] == ["cancelled"] * 3
    assert times(fake_ark, "cancel") == [0, 3, 6]


def test_a_slow_cancel_does_not_hide_a_newcomer_and_is_unconfirmed_at_the_deadline(
    session, remote, fake_ark
):
    remote.add_task(on_cancel="ignore")
    fake_ark.clock.call_later(5, remote.add_task)
    assert [r.outcome for r in session.cancel_all(timeout=30)] == ["unconfirmed", "cancelled"]
    assert fake_ark.clock.elapsed == 30


def test_cancel_all_never_reports_an_empty_list_that_it_did_not_see(session, remote, fake_ark):
    remote.add_task()
    fake_ark.delay(5)
    with pytest.raises(WaitTimeoutError):
        session.cancel_all(timeout=1)
    fake_ark.fail(503, times=None)
    with pytest.raises(ServerError):
        session.cancel_all()


@pytest.mark.parametrize(
    "fault",
    [
        lambda fake: fake.fail(429, on="cancel", retry_after=30, times=None),
        lambda fake: fake.fail(503, on="cancel", times=None),
    ],
    ids=["throttled", "failing"],
)
def test_a_timeout_says_when_no_cancel_took(session, remote, fake_ark, fault):
    task = remote.add_task()
    fault(fake_ark)
    with pytest.raises(WaitTimeoutError, match="No cancel was seen to take effect") as caught:
        session.cancel_and_wait(task.task_id, timeout=1)
    assert (caught.value.pending, task.state) == ([task.task_id], "running")
    (result,) = session.cancel_all(timeout=1)
    assert result.outcome == "unconfirmed"
    assert "No cancel was seen to take effect" in str(result.error)


@pytest.mark.parametrize(
    ("on_cancel", "said"), [("refuse", "refused the cancel"), ("cancel", "gave it as 'cancelled'")]
)
def test_a_timeout_says_what_the_service_answered(session, remote, fake_ark, on_cancel, said):
    fake_ark.fail(503, on="get_task", times=None)
    with pytest.raises(WaitTimeoutError, match=said):
        session.cancel_and_wait(remote.add_task(on_cancel=on_cancel).task_id, timeout=10)


def test_cancel_all_finds_a_newcomer_in_an_unknown_state_behind_many_others(
    session, remote, fake_ark
):
    def arrive():
        remote.add_task(states=["paused"])
        for _ in range(60):
            remote.add_task(states=["succeeded"])

    remote.add_task(on_cancel="accept")
    fake_ark.clock.call_later(1, arrive)
    assert [result.outcome for result in session.cancel_all()] == ["cancelled"] * 2
