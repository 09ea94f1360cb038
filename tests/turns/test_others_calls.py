"""Calls that are not ours to answer: a self-hosted worker's, and those of someone else's turn."""

import pytest

from ark_tasks import BadRequestError, Tool, WaitTimeoutError
from ark_tasks.testing import AskConfirmation, CallCustomTool, Pause, Together, UseTool

ON_WORKER = UseTool(self_hosted=True)


def never(*args, **kwargs):
    pytest.fail("It was not ours to answer.")


def work(fake_ark, remote):
    """Answers the newest call, as a self-hosted worker would."""
    call = [event for event in remote.events if event["type"] == "agent.tool_use"][-1]
    with fake_ark.client() as worker:
        result = {"type": "user.tool_result", "tool_use_id": call["id"], "content": []}
        worker.session(remote.id).send_events([result])


def test_a_turn_goes_on_through_a_workers_calls(session, remote, fake_ark):
    remote.on_message(ON_WORKER, ON_WORKER, "Done.")
    for seconds in (5, 900):
        fake_ark.clock.call_later(seconds, lambda: work(fake_ark, remote))
    turn = session.run_turn("go", tools=[Tool(lambda: never(), name="bash")], approve=never)
    assert (turn.outcome, turn.text, turn.pending_calls) == ("end_turn", "Done.", [])
    assert session.follow_turn(turn.message_id) == turn


def test_a_timeout_names_the_worker_that_never_came(session, remote):
    remote.on_message(ON_WORKER)
    with pytest.raises(WaitTimeoutError, match="a self-hosted worker"):
        session.run_turn("go", timeout=600)


def test_a_workers_call_is_not_pending_beside_ours(session, remote, fake_ark):
    remote.on_message(Together([CallCustomTool("ping"), ON_WORKER]), "Done.")
    turn = session.run_turn("go")
    assert [call.id for call in turn.pending_calls] == turn.pending_event_ids
    assert [call.name for call in turn.pending_calls] == ["ping"]
    fake_ark.clock.call_later(200, lambda: work(fake_ark, remote))
    tools = [Tool(lambda: "pong", name="ping")]
    assert session.follow_turn(turn.message_id, tools=tools).text == "Done."


@pytest.mark.parametrize("lag", [0, 40])
@pytest.mark.parametrize("publish_queued", [False, True])
def test_a_message_that_is_queued_behind_someones_call_waits_for_their_answer(
    session, remote, lag, publish_queued
):
    theirs = [Pause(5), Together([AskConfirmation(), CallCustomTool("ping")]), "For them."]
    remote.on_message(lambda text: theirs if text == "theirs" else ["For us."])
    remote.history_lag, remote.publish_queued = lag, publish_queued
    remote.take_messages = "after_turn"
    remote.send("theirs")
    handlers = {"tools": [Tool(lambda: never(), name="ping")], "approve": never}

    turn = session.run_turn("ours", **handlers)
    assert (turn.outcome, turn.shared, turn.text) == ("requires_action", True, "")
    confirmation, ping = turn.pending_calls
    assert session.follow_turn(turn.message_id, **handlers).pending_calls == [confirmation, ping]

    session.confirm_tool(confirmation.id, allow=True)
    session.send_tool_result(ping.id, "pong")
    assert session.follow_turn(turn.message_id, **handlers).text == "For us."
    assert remote.messages == ["theirs", "ours"]


def test_a_message_is_refused_while_a_call_is_open_and_that_call_is_left_alone(session, remote):
    remote.on_message(AskConfirmation())
    (call,) = session.run_turn("first").pending_event_ids
    with pytest.raises(BadRequestError, match=call) as caught:
        session.run_turn("second", approve=never)
    assert (caught.value.code, len(remote.inputs)) == ("RequiresActionRejected", 1)
