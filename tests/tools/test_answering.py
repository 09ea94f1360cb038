"""Each call gets one answer, from one run of its handler, whatever happens on the way."""

import pytest

from ark_tasks import (
    BadRequestError,
    ContentBlock,
    DeliveryUnknownError,
    Tool,
    ToolCall,
    WaitTimeoutError,
)
from ark_tasks.testing import AskConfirmation, CallCustomTool, Delegate, Together

CHARGE = CallCustomTool("charge", then=lambda text: [text])


@pytest.fixture
def runs():
    return []


@pytest.fixture
def charge(runs):
    """Makes a tool that counts its runs, and does something in the middle of each."""

    def make(meanwhile=lambda call: None):
        def charge(call: ToolCall):
            runs.append(call.id)
            meanwhile(call)
            return f"charge {len(runs)}"

        return charge

    return make


def posted(fake_ark):
    """The bodies of the requests that came after the message."""
    return [request.body for request in fake_ark.requests_to("send")[1:]]


def test_parallel_calls_are_answered_in_one_request(session, remote, fake_ark, charge, runs):
    remote.on_message(Together([CHARGE, CHARGE, AskConfirmation()]), CHARGE)
    assert session.run_turn("go", tools=[charge()], approve=lambda call: True).text == "charge 3"
    assert [body.count(b'"user.') for body in posted(fake_ark)] == [3, 1]
    assert len(set(runs)) == 3


def test_results_that_are_too_much_for_one_request_go_one_by_one(session, remote, fake_ark):
    remote.on_message(Together([CallCustomTool("big")] * 2), "Done.")
    assert session.run_turn("go", tools=[Tool(lambda: "x" * 6_000_000, name="big")]).text == "Done."
    assert [len(body) // 1_000_000 for body in posted(fake_ark)] == [6, 6]


FAULTS = {
    "a lost reply": lambda fake: fake.lose_reply(on="send"),
    "a 500 that took effect": lambda fake: fake.fail(500, on="send", took_effect=True),
    "a 504 that did not": lambda fake: fake.fail(504, on="send"),
    "an outage": lambda fake: fake.fail(503, on="send", times=12),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_answer_goes_again_unchanged(session, remote, fake_ark, charge, runs, fault):
    remote.on_message(CHARGE)
    turn = session.run_turn("go", tools=[charge(lambda call: FAULTS[fault](fake_ark))])
    assert (turn.text, len(runs), len(remote.inputs)) == ("charge 1", 1, 2)
    assert (len(posted(fake_ark)) > 1, len(set(posted(fake_ark)))) == (True, 1)


@pytest.mark.parametrize("collapse", [True, False])
def test_a_confirmation_survives_a_lost_reply(session, remote, fake_ark, collapse):
    remote.collapse_confirmations = collapse
    remote.on_message(AskConfirmation(), "Gone.")
    turn = session.run_turn("go", approve=lambda call: fake_ark.lose_reply(on="send") or True)
    assert (turn.text, len(remote.inputs)) == ("Gone.", 2)


def test_a_result_that_a_timeout_kept_back_is_sent_by_follow_turn(
    clients, remote, fake_ark, charge, runs
):
    client, tool = clients.of(fake_ark), charge(lambda call: fake_ark.clock.advance(20))
    remote.on_message(CHARGE)
    with pytest.raises(WaitTimeoutError, match="the tool 'charge'") as caught:
        client.session(remote.id).run_turn("go", tools=[tool], timeout=10)
    turn = client.session(remote.id).follow_turn(caught.value.message_id, tools=[tool])
    assert (turn.text, len(runs)) == ("charge 1", 1)


@pytest.mark.parametrize("lag", [0, 40])
def test_follow_turn_answers_only_what_is_still_open(
    session, clients, fake_ark, remote, charge, runs, lag
):
    remote.history_lag = lag
    remote.on_message(CHARGE, Together([CHARGE, CallCustomTool("other")]), "Done.")
    turn = session.run_turn("go", tools=[charge()])
    tools = [charge(), Tool(lambda: "ok", name="other")]
    for _ in range(2):
        elsewhere = clients.of(fake_ark).session(remote.id)
        assert elsewhere.follow_turn(turn.message_id, tools=tools).text == "Done."
    assert len(runs) == 2


@pytest.mark.parametrize("atomic", [True, False])
@pytest.mark.parametrize("their_id", [{}, {"id": "sevt-theirs"}])
@pytest.mark.parametrize("theirs", ["charge 1", "another result"])
def test_the_turn_goes_on_if_another_process_answers_first(
    session, remote, fake_ark, charge, caplog, atomic, their_id, theirs
):
    def answer_first(call):
        content = [{"type": "text", "text": theirs}]
        result = {"custom_tool_use_id": call.id, "content": content, "is_error": False}
        with fake_ark.client() as other:
            other.session(remote.id).send_events(
                [{"type": "user.custom_tool_result", **result, **their_id}]
            )

    remote.atomic_sends = atomic
    remote.on_message(Together([CallCustomTool("ping"), CHARGE, CallCustomTool("ping")]))
    turn = session.run_turn("go", tools=[charge(answer_first), Tool(lambda: "pong", name="ping")])
    assert (turn.outcome, turn.text, len(remote.inputs)) == ("end_turn", theirs, 4)
    assert not caplog.records


@pytest.mark.parametrize("collapse", [True, False])
def test_someone_elses_denial_stands_if_it_came_first(session, remote, fake_ark, collapse):
    def approve(call):
        with fake_ark.client() as other:
            other.session(remote.id).confirm_tool(call.id, allow=False)
        return True

    remote.collapse_confirmations = collapse
    remote.on_message(AskConfirmation(if_denied=["Kept."]), "Gone.")
    assert session.run_turn("go", approve=approve).text == "Kept."


def test_the_agent_is_told_of_a_block_that_the_service_does_not_know(told):
    tool = Tool(lambda: ContentBlock(type="hologram"), name="show")
    assert told(tool).startswith("error: The tool ran, but its result could not be sent")


@pytest.mark.parametrize("status", [400, 413])
def test_the_agent_is_told_of_a_result_that_the_service_refuses(
    session, remote, fake_ark, charge, runs, caplog, status
):
    remote.on_message(CHARGE)
    tool = charge(lambda call: fake_ark.fail(status, "InvalidPayload", on="send"))
    turn = session.run_turn("go", tools=[tool], timeout=10)
    assert turn.text.startswith("The tool ran, but its result could not be sent")
    assert (remote.inputs[-1]["is_error"], len(runs)) == (True, 1)
    assert "InvalidPayload" in caplog.text


def test_if_every_answer_is_refused_that_is_raised_and_the_call_stays_open(
    session, remote, fake_ark, charge, runs
):
    remote.on_message(CHARGE)
    tool = charge(lambda call: fake_ark.fail(400, "InvalidPayload", on="send", times=None))
    with pytest.raises(BadRequestError, match="InvalidPayload"):
        session.run_turn("go", tools=[tool])
    fake_ark.clear_faults()
    assert session.follow_turn(remote.inputs[0]["id"], tools=[tool]).text == "charge 1"
    assert len(runs) == 1


@pytest.mark.parametrize("outcome", ["interrupted", "terminated"])
def test_a_turn_that_is_stopped_during_a_tool_says_so(session, remote, fake_ark, charge, outcome):
    def stop(call):
        with fake_ark.client() as other:
            (remote.terminate if outcome == "terminated" else other.session(remote.id).interrupt)()

    remote.on_message(CHARGE)
    turn = session.run_turn("go", tools=[charge(stop)])
    assert (turn.outcome, turn.pending_calls) == (outcome, [])


def test_a_slow_tool_keeps_its_result_however_many_calls_are_answered_meanwhile(
    ark_client, remote, fake_ark, charge, runs, monkeypatch
):
    def serve_others(call):
        if len(runs) == 1:
            other = fake_ark.add_session()
            other.on_message(*[AskConfirmation()] * 4)
            ark_client.session(other.id).run_turn("go", approve=lambda call: True)

    monkeypatch.setattr("ark_tasks._events.sending._ANSWERS_KEPT", 3)
    remote.on_message(CHARGE)
    turn = ark_client.session(remote.id).run_turn("go", tools=[charge(serve_others)])
    assert turn.text == "charge 1"


# By hand.


@pytest.fixture
def waiting(session, remote):
    remote.on_message(CHARGE)
    return session.run_turn("go")


@pytest.mark.parametrize("lag", [0, 40])
def test_a_call_with_no_handler_is_answered_by_hand(session, remote, lag):
    remote.history_lag = lag
    remote.on_message(Delegate([CallCustomTool("find", {"id": 7})]), "Done.")
    turn = session.run_turn("go")
    (call,) = turn.pending_calls
    assert turn.outcome == "requires_action"
    assert (call.kind, call.name, call.input) == ("custom_tool", "find", {"id": 7})
    receipt = session.send_tool_result(call.id, {"found": False}, is_error=True)
    assert (receipt.text, receipt.is_error) == ('{"found":false}', True)
    assert session.follow_turn(turn.message_id).text == "Done."


def test_the_same_answer_again_is_harmless_from_any_client_and_another_is_refused(
    session, clients, fake_ark, remote, waiting
):
    (call,) = waiting.pending_event_ids
    fake_ark.lose_reply(on="send")
    first = session.send_tool_result(call, "a")
    assert clients.of(fake_ark).session(remote.id).send_tool_result(call, "a").id == first.id
    for call_id, content in [(call, "b"), ("call_nope", "a")]:
        with pytest.raises(BadRequestError):
            session.send_tool_result(call_id, content)
    assert (session.follow_turn(waiting.message_id).text, len(remote.inputs)) == ("a", 2)


def test_an_answer_of_unknown_fate_says_that_it_can_be_given_again(session, fake_ark, waiting):
    fake_ark.fail(504, on="send", times=3)
    with pytest.raises(DeliveryUnknownError, match="again is safe"):
        session.send_tool_result(waiting.pending_event_ids[0], "a")
    session.send_tool_result(waiting.pending_event_ids[0], "a")
    assert session.follow_turn(waiting.message_id).text == "a"


@pytest.mark.parametrize(
    ("content", "options", "error", "cause"),
    [
        (object(), {}, ValueError, "cannot be written as JSON"),
        (b"\xff", {}, ValueError, "cannot be written as JSON"),
        ("\ud83d", {}, ValueError, "surrogate"),
        ("a", {"is_error": "no"}, TypeError, "is_error"),
    ],
)
def test_a_bad_result_is_refused_before_any_request(
    session, fake_ark, content, options, error, cause
):
    with pytest.raises(error, match=cause) as caught:
        session.send_tool_result("call_1", content, **options)
    assert (type(caught.value), fake_ark.requests) == (error, [])
