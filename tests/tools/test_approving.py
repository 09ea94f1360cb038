import asyncio

import pytest

from ark_tasks import Deny, ToolCall
from ark_tasks.testing import AskConfirmation, CallCustomTool, Delegate, Together, UseTool

RM = AskConfirmation("bash", input={"command": "rm -rf build"}, if_denied=["Kept."])


def answers(remote):
    return [event for event in remote.inputs if event["type"] != "user.message"]


def ping():
    return "pong"


def test_nothing_is_approved_by_default_even_beside_a_tool_of_that_name(session, remote):
    def bash(command):
        pytest.fail("It ran.")

    remote.on_message(RM, "Gone.")
    turn = session.run_turn("go", tools=[bash])
    (call,) = turn.pending_calls
    assert (turn.outcome, turn.pending_event_ids) == ("requires_action", [call.id])
    assert call == ToolCall(call.id, "confirmation", "bash", {"command": "rm -rf build"})
    assert session.follow_turn(turn.message_id).pending_calls == [call]
    assert not answers(remote)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("decision", "text", "sent"),
    [
        (True, "Gone.", [("allow", None)]),
        (False, "Kept.", [("deny", None)]),
        (Deny("Not today."), "Kept.", [("deny", "Not today.")]),
        (Deny(""), "Kept.", [("deny", None)]),
        (None, "", []),
    ],
)
def test_approve_is_asked_once_and_obeyed(session, remote, decision, text, sent, is_async):
    asked = []

    def approve(call):
        asked.append(call.input)
        return asyncio.sleep(0, decision) if is_async else decision

    remote.on_message(RM, "Gone.")
    turn = session.run_turn("go", approve=approve)
    assert (turn.text, asked, len(turn.pending_calls)) == (text, [RM.input], decision is None)
    assert [(event["result"], event.get("deny_message")) for event in answers(remote)] == sent


def refuse_to_say(call):
    raise KeyError("no reviewer")


@pytest.mark.parametrize(
    ("approve", "error"),
    [
        *((lambda call, v=v: v, TypeError) for v in ("no", "allow", 1, 0, [True], Deny)),
        (lambda call: Deny(PermissionError("no")), TypeError),
        (lambda call: Deny("\ud83d"), ValueError),
        (refuse_to_say, KeyError),
    ],
)
def test_anything_else_is_raised_with_nothing_sent_and_the_turn_can_go_on(
    session, remote, approve, error
):
    remote.on_message(Together([CallCustomTool("ping"), RM]), "Gone.")
    with pytest.raises(error):
        session.run_turn("go", tools=[ping], approve=approve)
    assert not answers(remote)
    turn = session.follow_turn(remote.inputs[0]["id"], tools=[ping], approve=lambda call: False)
    assert turn.text == "Kept."


@pytest.mark.parametrize("approve", [True, "always", [ping]])
def test_approve_must_be_a_function(session, fake_ark, approve):
    with pytest.raises(TypeError, match="approve"):
        session.run_turn("go", approve=approve)
    assert not fake_ark.requests


def test_an_approver_that_is_also_an_empty_collection_is_asked(session, remote):
    class Recorder(list):
        def __call__(self, call):
            self.append(call.name)
            return False

    remote.on_message(RM)
    assert (session.run_turn("go", approve=(asked := Recorder())).text, asked) == (
        "Kept.",
        ["bash"],
    )


def test_approve_can_tell_an_mcp_servers_tool_from_a_built_in_one(session, remote):
    remote.on_message(
        Together([AskConfirmation("read"), AskConfirmation("read", mcp_server="crm")])
    )
    turn = session.run_turn("go", approve=lambda call: None if call.mcp_server else True)
    assert [(call.name, call.mcp_server) for call in turn.pending_calls] == [("read", "crm")]
    assert session.follow_turn(turn.message_id, approve=lambda call: True).outcome == "end_turn"


def test_approve_is_not_asked_about_custom_tools_or_calls_that_need_no_permission(session, remote):
    remote.on_message(UseTool(), CallCustomTool("ping"))
    turn = session.run_turn("go", approve=refuse_to_say)
    assert [call.kind for call in turn.pending_calls] == ["custom_tool"]


def test_what_has_a_handler_is_answered_and_the_rest_is_pending(session, remote):
    remote.on_message(Together([CallCustomTool("ping"), CallCustomTool("other"), RM]), "Gone.")
    turn = session.run_turn("go", tools=[ping])
    assert [call.name for call in turn.pending_calls] == ["other", "bash"]
    assert [event["content"][0]["text"] for event in answers(remote)] == ["pong"]


def test_a_sub_agents_calls_are_answered_on_its_thread(session, remote):
    threads = []

    def where(call: ToolCall):
        threads.append(call.thread_id)
        return True

    remote.on_message(Delegate([CallCustomTool("where"), RM]), CallCustomTool("where"), "Done.")
    assert session.run_turn("go", tools=[where], approve=where).text == "Done."
    (created,) = [event for event in remote.events if event["type"] == "session.thread_created"]
    assert threads == [created["session_thread_id"]] * 2 + [None]
    assert [event.get("session_thread_id") for event in answers(remote)] == threads


def test_a_sub_agents_calls_are_answered_by_hand_on_its_thread(session, remote):
    remote.on_message(Delegate([Together([CallCustomTool("ping"), RM])]), "Done.")
    turn = session.run_turn("go")
    custom, asked = turn.pending_calls
    session.send_tool_result(custom.id, "pong", thread_id=custom.thread_id)
    session.confirm_tool(asked.id, allow=True, thread_id=asked.thread_id)
    assert session.follow_turn(turn.message_id).text == "Done."
    assert [event["session_thread_id"] for event in answers(remote)] == [custom.thread_id] * 2
