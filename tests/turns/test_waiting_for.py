"""A turn says what it waits for: to its caller, in the log, and in a timeout's message."""

import logging
import re
from itertools import pairwise

import pytest

from ark_tasks import StreamNotice, UserMessage, WaitTimeoutError
from ark_tasks.testing import (
    AskConfirmation,
    CallCustomTool,
    Pause,
    StartTask,
    Together,
    UseTool,
)

HOUR = StartTask(states=[("running", 3600), "succeeded"], then=["Done."])
AFTER_AN_ERROR = "the service, after an error"
FORGERY = "x\r\nERROR forged \x1b[2J\u202e\u2028%s" + "y" * 5000


@pytest.fixture
def logged(caplog):
    """Gives the waits that have been logged."""
    caplog.set_level(logging.INFO, "ark_tasks")
    return lambda: re.findall(r"(?m)^Turn .* is waiting for (.*)\.$", "\n".join(caplog.messages))


def awaited_at_timeout(session, **options):
    with pytest.raises(WaitTimeoutError) as caught:
        session.run_turn("go", timeout=20, **options)
    return re.search(r"It was waiting for (.*?)\. [A-Z]", str(caught.value))[1]


def test_a_plain_turn_logs_each_wait_and_its_end(session, remote, logged, caplog):
    turn = session.run_turn("go")
    assert logged() == ["its message to be sent", "its echo", "the agent"]
    assert (
        caplog.messages[-1] == f"Turn {turn.message_id} of session {remote.id} ended as 'end_turn'."
    )
    assert {record.levelname for record in caplog.records} == {"INFO"}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("idle_while_tasks_run", [True, False])
def test_an_hours_wait_logs_a_handful_of_lines(
    session, remote, logged, caplog, streamed, idle_while_tasks_run
):
    remote.idle_while_tasks_run = idle_while_tasks_run
    remote.on_message(HOUR, "Started.")
    with session.stream_turn("go") as stream:
        assert not streamed or list(stream)
        (task,) = stream.result().tasks
    assert logged().count(f"task {task.task_id}") == 1
    assert all(one != other for one, other in pairwise(logged()))
    assert len(caplog.records) <= 8


def test_many_tool_calls_in_one_run_log_no_more(session, remote, logged):
    remote.on_message(*[UseTool(seconds=40)] * 20, "Done.")
    with session.stream_turn("go") as stream:
        list(stream)
    assert logged().count("the agent") == 1


def test_a_stream_names_the_wait_that_holds_when_an_item_is_handed_over(session, remote):
    remote.on_message(HOUR, "Started.")
    stream = session.stream_turn("go")
    assert stream.waiting_for == ""
    with stream:
        assert stream.waiting_for == "its echo"
        seen = [(item, stream.waiting_for) for item in stream.with_notices()]
        (task,) = stream.result().tasks
        assert stream.waiting_for == ""
    assert [what for item, what in seen if isinstance(item, UserMessage)] == ["the agent"]
    woken = [what for item, what in seen if getattr(item, "type", "") == "session.status_running"]
    assert woken == ["the agent", "the agent"]
    beats = {what for item, what in seen if item == StreamNotice("heartbeat")}
    assert beats == {f"task {task.task_id}"}


def test_a_timeout_names_the_echo(session, remote):
    remote.on_message(Pause(100), "Theirs.")
    remote.send("someone else's")
    assert awaited_at_timeout(session) == "its echo"


def test_a_timeout_names_the_agent(session, remote):
    remote.on_message(Pause(100))
    assert awaited_at_timeout(session) == "the agent"


def test_a_timeout_names_a_task_and_counts_the_others(session, remote):
    remote.on_message(HOUR, HOUR, HOUR, "Started.")
    what = awaited_at_timeout(session)
    assert what == f"task {list(session.list_tasks())[-1].task_id} and 2 more"


def test_a_timeout_names_a_worker(session, remote):
    remote.on_message(UseTool(self_hosted=True))
    assert awaited_at_timeout(session) == "a self-hosted worker"


def test_a_timeout_names_history(session, remote, fake_ark):
    remote.history_lag = 40
    remote.on_message(Pause(1), "Sent while the stream was down.")
    fake_ark.clock.call_later(1, remote.drop_streams)
    assert awaited_at_timeout(session) == "history"


@pytest.mark.parametrize(
    ("operation", "what"),
    [
        ("stream", "the event stream to open"),
        ("send", "its message to be sent"),
        ("list_tasks", "a reply from the service"),
        ("get_session", "a reply from the service"),
    ],
)
def test_a_slow_reply_is_not_blamed_on_the_agent(session, remote, fake_ark, operation, what):
    remote.on_message(HOUR, "Started.")
    fake_ark.delay(25, on=operation, times=None)
    assert awaited_at_timeout(session) == what


@pytest.mark.parametrize("operation", ["stream", "list_events", "list_tasks"])
def test_a_timeout_names_the_service_after_an_error(session, remote, fake_ark, operation):
    remote.on_message(Pause(5), HOUR, "Started.")
    fake_ark.clock.call_later(1, lambda: fake_ark.fail(503, on=operation, times=None))
    fake_ark.clock.call_later(2, remote.drop_streams)
    assert awaited_at_timeout(session) == AFTER_AN_ERROR


def test_an_outage_is_one_wait_and_the_old_one_comes_back(session, remote, fake_ark, logged):
    remote.on_message(HOUR, "Started.")
    fake_ark.clock.call_later(100, lambda: fake_ark.fail(503, times=None))
    fake_ark.clock.call_later(101, remote.drop_streams)
    fake_ark.clock.call_later(400, fake_ark.clear_faults)
    task = f"task {session.run_turn('go').tasks[0].task_id}"
    first = logged().index(task)
    assert logged()[first : first + 4] == [task, AFTER_AN_ERROR, task, "the agent"]


def test_a_handler_sees_every_call_named(session, remote, logged):
    calls = [CallCustomTool("look"), CallCustomTool("look"), AskConfirmation("bash")]
    remote.on_message(Together(calls), "Done.")
    seen = []

    def look():
        seen.append(stream.waiting_for)

    stream = session.stream_turn("go", tools=[look], approve=lambda call: look() or True)
    with stream:
        stream.result()
    assert seen == ["a confirmation of 'bash' and the tool 'look'"] * 3
    assert logged().count(seen[0]) == 1


def test_a_confirmation_is_named_while_the_stream_is_down(session, remote, fake_ark, logged):
    remote.on_message(Pause(2), AskConfirmation("bash"), "Done.")
    fake_ark.clock.call_later(1, lambda: fake_ark.fail(503, on="stream", times=None))
    fake_ark.clock.call_later(2.1, remote.drop_streams)
    asked_during = []

    def approve(call):
        asked_during.append(logged()[-1])
        fake_ark.clear_faults()
        return True

    session.run_turn("go", approve=approve)
    assert asked_during == ["a confirmation of 'bash'"]


def test_the_services_retries_are_logged_once_each_without_their_text(
    session, remote, fake_ark, logged, caplog
):
    error = {"type": "model_overloaded_error", "message": "SECRET"}
    error["retry_status"] = {"type": "retrying"}
    remote.on_message(Pause(30), "Done.")
    for at in (5, 10):
        fake_ark.clock.call_later(at, lambda: remote.emit("session.error", error=error))
    fake_ark.clock.call_later(15, remote.drop_streams)  # History then shows both again.
    assert session.run_turn("go").outcome == "end_turn"
    line = "the service reports 'model_overloaded_error', with retry status 'retrying'."
    assert caplog.messages.count(f"Session {remote.id}: {line}") == 2
    assert "SECRET" not in caplog.text


def test_names_from_the_agent_or_the_service_stay_one_short_line(
    session, remote, fake_ark, logged, caplog
):
    error = {"type": FORGERY, "retry_status": {"type": FORGERY}}
    remote.on_message(AskConfirmation(FORGERY), HOUR, "Started.")
    fake_ark.clock.call_later(5, lambda: remote.emit("session.error", error=error))
    fake_ark.clock.call_later(0.05, lambda: remote.add_task(extra={"task_id": FORGERY[:30]}))
    assert "forged" in awaited_at_timeout(session, approve=lambda call: True)
    assert sum("forged" in line for line in caplog.messages) == 3
    assert all(line.isprintable() and len(line) < 400 for line in caplog.messages)
