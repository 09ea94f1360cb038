"""A keyed job dies before and after each of its requests, and is run again."""

import io
import itertools

import pytest

from ark_tasks._turns import rule
from ark_tasks._turns.facts import NeverArrived
from ark_tasks.testing import FakeArk, Pause, StartTask
from tests.sessions.crashes import until_crash

DAY = 86_400
RENDER = StartTask(states=[("running", 20), "succeeded"], output="rendered", then=["Here it is."])
QUEUES = [
    {"publish_queued": shown, "take_messages": taken, "idle_between_turns": idles}
    for shown in (False, True)
    for taken, idles in [("between_steps", True), ("after_turn", True), ("after_turn", False)]
] + [{"publish_queued": True, "filter_by_filing_time": True}]

at_once_and_after_a_day = pytest.mark.parametrize("pause", [0, DAY], ids=["at once", "a day on"])


class Service(FakeArk):
    """Gives each new session these settings, and perhaps someone else's work to do first."""

    def __init__(self, theirs=None, **settings):
        super().__init__(agent=lambda text: theirs if text == "theirs" else [RENDER, "Started."])
        self.theirs, self.settings = theirs, settings

    def add_session(self, session_id=None):
        remote = super().add_session(session_id)
        vars(remote).update(self.settings)
        if self.theirs:
            remote.send("theirs")
        return remote


def job(client, names=()):
    files = [io.BytesIO(name.encode()) for name in names]
    for file, name in zip(files, names, strict=True):
        file.name = name
    session = client.create_session("agent-1", "env-1", key="job-1")
    return session.run_turn("ours", files=files, key="job-1", timeout=3600)


def our_messages(remote):
    return [text for text in remote.messages if text != "theirs"]


def reruns(clients, make_service, pause, run=job):
    """For each point of death: the fake, the rerun's turn, and whether ours was queued by then."""
    for step in itertools.count():
        fake = make_service()
        has_survived = until_crash(fake, clients, step, run)
        was_queued = any(
            sent["id"] not in {event["id"] for event in remote.events}
            for remote in fake.sessions.values()
            for sent in remote.inputs
        )
        fake.clock.advance(pause)
        yield fake, run(clients.of(fake)), was_queued
        if has_survived:
            assert step >= 18
            return


def check(fake, turn):
    (remote,) = fake.sessions.values()
    assert len(our_messages(remote)) == 1
    work = remote.work_of(turn.message_id)
    assert (work.finished, turn.outcome) == (True, "end_turn")
    tasks = {task.task_id: task.state for task in turn.tasks}
    assert [tasks.get(task.task_id) for task in work.tasks] == ["succeeded"]
    assert set(work.messages) <= {message.id for message in turn.messages}
    if not turn.shared:
        assert (turn.text, len(tasks)) == (work.text, 1)
        assert turn.usage.input_tokens == work.input_tokens
        assert turn.usage.output_tokens == work.output_tokens
    return remote


@at_once_and_after_a_day
@pytest.mark.parametrize("lag", [0, 45])
def test_a_rerun_ends_with_one_message_and_its_result(clients, lag, pause):
    for fake, turn, _ in reruns(clients, lambda: Service(history_lag=lag), pause):
        check(fake, turn)
        assert (turn.text, turn.shared) == ("Here it is.", False)


@at_once_and_after_a_day
def test_a_rerun_mounts_no_file_again(clients, pause):
    paths = {f"/mnt/session/uploads/{name}": name.encode() for name in ("a.txt", "b.txt")}
    for fake, turn, _ in reruns(
        clients, lambda: Service(history_lag=45), pause, lambda c: job(c, ["a.txt", "b.txt"])
    ):
        remote = check(fake, turn)
        assert (remote.mounts, turn.shared) == (paths, False)
        assert len(fake.requests_to("add_resource")) == 2
        assert all(path in remote.messages[0] for path in paths)


@pytest.mark.parametrize(
    ("queue", "pause"),
    [(queue, 0) for queue in QUEUES] + [(queue, DAY) for queue in QUEUES[::2]],
    ids=str,
)
def test_a_message_that_is_still_queued_is_not_sent_again(clients, queue, pause):
    theirs = [Pause(100), "Half way.", Pause(5), "Theirs is done."]
    queued = 0
    for fake, turn, was_queued in reruns(
        clients, lambda: Service(theirs, history_lag=45, **queue), pause
    ):
        check(fake, turn)
        queued += was_queued
    assert queued >= 3


@pytest.mark.parametrize("shown", [False, True])
def test_a_message_that_an_idle_session_is_slow_to_take_is_not_sent_again(clients, shown):
    def make_service():
        fake = Service(history_lag=45, hold_messages=True, publish_queued=shown)
        fake.clock.call_later(50, lambda: release(*fake.sessions.values()))
        return fake

    def release(remote):
        remote.hold_messages = False
        remote._agent.look_for_work()

    for fake, turn, _ in reruns(clients, make_service, 0):
        check(fake, turn)


@pytest.mark.parametrize("status", ["running", "idle"])
@pytest.mark.parametrize("idles", [True, False])
def test_a_rerun_beside_a_task_that_never_ends(clients, status, idles):
    """The status alone cannot tell that task from an agent at work, with our message queued."""
    theirs = [StartTask(states=["running"]), Pause(100), "Theirs runs on."]
    settings = {"status_while_tasks_run": status, "idle_while_tasks_run": idles}
    settings |= {"history_lag": 45, "take_messages": "after_turn"}
    for fake, turn, _ in reruns(clients, lambda: Service(theirs, **settings), 0):
        check(fake, turn)


@pytest.mark.parametrize(
    "make_service",
    [lambda: Service(history_lag=45), lambda: Service([Pause(100), "Theirs is done."])],
    ids=["hidden by lag", "queued"],
)
def test_without_the_wait_a_rerun_sends_the_message_twice(clients, make_service, monkeypatch):
    """The tests above can fail: here a message is sent as soon as history does not show it."""
    awaited = rule.await_echo

    def hasty(facts, now):
        is_unseen = facts.is_reattached and not facts.is_accepted
        return NeverArrived() if is_unseen else awaited(facts, now)

    monkeypatch.setattr(rule, "await_echo", hasty)
    assert any(
        len(our_messages(*fake.sessions.values())) == 2
        for fake, _, _ in reruns(clients, make_service, 0)
    )
