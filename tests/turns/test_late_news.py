"""A turn is not judged on a history that trails what has happened."""

import pytest

USAGE = {"input_tokens": 100, "output_tokens": 20}


class Service:
    """Emits a turn's events in the service's order, at the moments that a test chooses."""

    def __init__(self, remote):
        self.remote = remote
        remote.hold_messages = True

    def take_up(self, event):
        self.remote.emit("session.status_running")
        self.remote.emit(event["type"], **event)

    def model_request(self, *outputs, late_by=0):
        start = self.remote.emit("span.model_request_start", late_by=late_by)
        for output in outputs:
            self.remote.emit(output["type"], late_by=late_by, **output)
        end = {"model_request_start_id": start, "is_error": False, "model_usage": USAGE}
        self.remote.emit("span.model_request_end", late_by=late_by, **end)

    def say(self, text, late_by=0):
        message = {"type": "agent.message", "content": [{"type": "text", "text": text}]}
        self.model_request(message, late_by=late_by)

    def remark(self):
        self.take_up(self.remote.inputs[0])
        self.say("a remark")

    def call_tools(self, *ids):
        self.take_up(self.remote.inputs[0])
        call = {"type": "agent.custom_tool_use", "name": "look_up_order", "input": {}}
        self.model_request(*(call | {"id": name} for name in ids))
        self.idle("requires_action", event_ids=list(ids))

    def idle(self, reason="end_turn", **more):
        self.remote.emit("session.status_idle", stop_reason={"type": reason, **more})


@pytest.fixture
def service(remote):
    return Service(remote)


def answer_unechoed(session, fake_ark, call_id):
    """Send a tool's result, which the service accepts but does not show yet."""
    result = {
        "id": "sevt-result",
        "type": "user.custom_tool_result",
        "custom_tool_use_id": call_id,
        "content": [{"type": "text", "text": "shipped"}],
    }
    fake_ark.reply_with({"data": [result]}, on="send")
    session.send_events([result])
    return result


@pytest.mark.parametrize("lag", [15, 45])
def test_a_live_idle_waits_for_history_to_show_the_gap_before_it(
    session, remote, fake_ark, service, lag
):
    def answer_in_a_gap():
        remote.drop_streams()
        service.say("the answer")

    remote.history_lag = lag
    fake_ark.clock.call_later(1, service.remark)
    fake_ark.clock.call_later(10, answer_in_a_gap)
    fake_ark.clock.call_later(13, service.idle)
    turn = session.run_turn("go", timeout=900)
    assert (turn.outcome, turn.text, turn.usage.output_tokens) == ("end_turn", "the answer", 40)


def test_history_is_read_again_after_the_idle_that_it_showed(session, remote, fake_ark, service):
    def end_in_a_gap():
        remote.drop_streams()
        fake_ark.delay(3, on="list_events")  # The answer is filed while this page is on its way.
        service.say("the answer", late_by=2)
        service.idle()

    fake_ark.clock.call_later(1, service.remark)
    fake_ark.clock.call_later(10, end_in_a_gap)
    turn = session.run_turn("go", timeout=900)
    assert (turn.outcome, turn.text) == ("end_turn", "the answer")


def test_a_call_that_we_answered_is_not_asked_for_again(session, fake_ark, service):
    fake_ark.clock.call_later(1, lambda: service.call_tools("call_1"))
    turn = session.run_turn("go", timeout=900)
    assert (turn.outcome, turn.pending_event_ids) == ("requires_action", ["call_1"])
    result = answer_unechoed(session, fake_ark, "call_1")

    def go_on():
        service.take_up(result)
        service.say("It has shipped")
        service.idle()

    fake_ark.clock.call_later(5, go_on)
    turn = session.follow_turn(turn.message_id, timeout=900)
    assert (turn.outcome, turn.text, turn.pending_event_ids) == ("end_turn", "It has shipped", [])


def test_only_the_calls_that_we_have_not_answered_stay_pending(session, remote, fake_ark, service):
    fake_ark.clock.call_later(1, lambda: service.call_tools("call_1", "call_2"))
    turn = session.run_turn("go", timeout=900)
    assert turn.pending_event_ids == ["call_1", "call_2"]
    result = answer_unechoed(session, fake_ark, "call_1")
    remote.emit(result["type"], late_by=30, **result)
    turn = session.follow_turn(turn.message_id, timeout=900)
    assert (turn.outcome, turn.pending_event_ids) == ("requires_action", ["call_2"])
