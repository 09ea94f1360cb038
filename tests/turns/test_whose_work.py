"""What other turns and other threads do is not put down to our turn."""

import pytest

from ark_tasks.testing import Pause, StartTask


def lasting(seconds, name):
    states = [("running", seconds), "succeeded"]
    return StartTask(states=states, description=name, then=[f"{name} finished"])


@pytest.fixture
def interrupted_child(remote, fake_ark):
    """A sub-agent starts at 2 s, and it alone is interrupted at 5 s."""
    thread = {"session_thread_id": "sthr-01hx3z9r0w8n"}
    child = thread | {"agent_name": "researcher"}

    def start():
        remote.emit("session.thread_created", **child)
        remote.emit("session.thread_status_running", **child)

    def interrupt():
        remote.emit("user.interrupt", **thread)
        remote.emit("session.thread_status_idle", stop_reason={"type": "end_turn"}, **child)

    fake_ark.clock.call_later(2, start)
    fake_ark.clock.call_later(5, interrupt)


def test_a_child_threads_interrupt_is_not_the_turns(session, remote, interrupted_child):
    remote.on_message("Asking a sub-agent", Pause(10), "the answer")
    turn = session.run_turn("go", timeout=900)
    assert (turn.outcome, turn.text) == ("end_turn", "the answer")
    assert session.follow_turn(turn.message_id, timeout=900).outcome == "end_turn"


def test_a_child_threads_interrupt_discards_no_queued_message(session, remote, interrupted_child):
    remote.on_message(lambda text: [Pause(300 if text == "theirs" else 1), f"re {text}"])
    session.send_message("theirs")
    turn = session.run_turn("ours", timeout=900)
    assert (turn.outcome, turn.text) == ("end_turn", "re ours")


@pytest.mark.parametrize("idle_while_tasks_run", [True, False])
def test_a_task_started_while_our_message_is_queued_is_not_ours(
    session, remote, idle_while_tasks_run
):
    scripts = {
        "theirs": [Pause(5), lasting(3600, "build"), Pause(5), "build started"],
        "ours": [lasting(30, "tests"), "tests started"],
    }
    remote.idle_while_tasks_run = idle_while_tasks_run
    remote.on_message(scripts.get)
    session.send_message("theirs")
    turn = session.run_turn("ours", timeout=7200)
    names = [task.tool.description for task in turn.tasks]
    if idle_while_tasks_run:
        assert (names, turn.text) == (["tests"], "tests finished")
    else:  # No idle event comes before their task ends, so the two turns run into each other.
        assert names == ["tests"] or (turn.shared and "tests" in names)
