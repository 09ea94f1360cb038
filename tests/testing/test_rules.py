"""The service's rules as the fake plays them, seen through plain requests."""

import httpx
import pytest

from ark_tasks import APIError, PreviewDelta
from ark_tasks.testing import (
    AskConfirmation,
    CallCustomTool,
    Delegate,
    Pause,
    Say,
    StartTask,
    Together,
    UseTool,
)
from tests.support import drain

MESSAGE = {"type": "user.message", "content": [{"type": "text", "text": "hi"}]}


@pytest.fixture
def post(ark_client, remote):
    """Sends inputs as they are, and gives the status."""

    def send(*events):
        try:
            ark_client.request("POST", f"/sessions/{remote.id}/events", json={"events": events})
        except APIError as error:
            return error.status_code
        return 200

    return send


@pytest.fixture
def play(fake_ark, remote):
    """Plays steps until the agent rests, and gives the truth about them."""

    def start(*steps):
        remote.on_message(*steps)
        work = remote.work_of(remote.send("go"))
        fake_ark.clock.advance(1)
        return work

    return start


def result(call, text="a", **fields):
    content = [{"type": "text", "text": text}]
    kind = "user.custom_tool_result"
    return {"type": kind, "custom_tool_use_id": call, "content": content} | fields


def confirmation(call, verdict="allow"):
    return {"type": "user.tool_confirmation", "tool_use_id": call, "result": verdict}


def of_type(remote, kind):
    return [event for event in remote.events if event["type"] == kind]


def said(remote):
    kinds = ("user.message", "agent.message")
    return [event["content"][0]["text"] for event in remote.events if event["type"] in kinds]


@pytest.mark.parametrize(
    ("when", "order"), [("between_steps", "a a1 b b1 b2 a2"), ("after_turn", "a a1 a2 b b1 b2")]
)
def test_a_queued_message_is_taken_between_steps_or_after_the_turn(fake_ark, remote, when, order):
    remote.take_messages = when
    remote.on_message(lambda text: [f"{text}1", f"{text}2"])
    first, second = remote.send("a"), remote.send("b")
    fake_ark.clock.advance(5)
    stamped = sorted(remote.events, key=lambda event: event["processed_at"])
    assert " ".join(e["content"][0]["text"] for e in stamped if e.get("content")) == order
    assert [remote.work_of(name).text for name in (first, second)] == ["a2", "b2"]


def test_the_first_result_wins(play, post, remote, fake_ark):
    (call,) = play(CallCustomTool("t", then=lambda text: [f"got {text}"])).calls
    assert [post(result(call, id="sevt-1")) for _ in range(2)] == [200, 200]
    assert post(result(call, id="sevt-2")) == 409
    assert post(result(call, "b", id="sevt-1")) == 400
    fake_ark.clock.advance(1)
    assert (said(remote), len(of_type(remote, "user.custom_tool_result"))) == (["go", "got a"], 1)


@pytest.mark.parametrize(("collapse", "status"), [(True, 200), (False, 400)])
def test_a_second_confirmation_changes_nothing(play, post, remote, fake_ark, collapse, status):
    remote.collapse_confirmations = collapse
    work = play(AskConfirmation(if_denied=["Kept."]), "Gone.")
    assert [post(confirmation(*work.calls, verdict)) for verdict in ("deny", "allow")] == [
        200,
        status,
    ]
    fake_ark.clock.advance(1)
    assert work.text == "Kept."


def test_inputs_that_do_not_fit_are_refused_and_leave_the_calls_open(play, post, remote):
    custom, asked = play(Together([CallCustomTool("t"), AskConfirmation()])).calls
    unfit = [
        result("call_nope"),
        result(asked),
        confirmation(custom),
        {"type": "user.tool_result", "tool_use_id": asked},
        result(custom, session_thread_id="sthr-other"),
        result(custom, content="a"),
        result(custom, content=[{"type": "order"}]),
        confirmation(asked, "yes"),
        {"type": "user.shout"},
        {"type": "agent.message", "content": []},
        MESSAGE,
    ]
    assert [post(event) for event in unfit] == [400] * len(unfit)
    assert len(remote.inputs) == 1
    with pytest.raises(ValueError, match=f"RequiresActionRejected.*{custom}, {asked}"):
        remote.send("hi")


@pytest.mark.parametrize(("atomic", "taken"), [(True, 0), (False, 1)])
def test_one_bad_answer_stops_all_of_its_request_or_the_rest(play, post, remote, atomic, taken):
    remote.atomic_sends = atomic
    first, second = play(Together([CallCustomTool("t")] * 2)).calls
    assert post(result(first), result("call_nope"), result(second)) == 400
    assert len(remote.inputs) == 1 + taken


def test_the_agent_goes_on_only_when_all_calls_are_answered(play, post, remote):
    calls = [CallCustomTool("t"), AskConfirmation(mcp_server="crm"), UseTool(self_hosted=True)]
    custom, asked, hosted = play(Together(calls, remark="One moment."), "Done.").calls
    reason = {"type": "requires_action", "event_ids": [custom, asked, hosted]}
    assert (remote.events[-1]["stop_reason"], said(remote)) == (reason, ["go", "One moment."])
    answers = (confirmation(asked), {"type": "user.tool_result", "tool_use_id": hosted})
    statuses = [post(answer) and remote.status for answer in (*answers, result(custom))]
    assert statuses == ["idle", "idle", "running"]
    assert of_type(remote, "agent.mcp_tool_result")[0]["mcp_tool_use_id"] == asked


def test_an_interrupt_abandons_open_calls(play, post):
    work = play(CallCustomTool("t"))
    assert post({"type": "user.interrupt"}) == 200
    assert (post(result(*work.calls)), work.outcome, work.finished) == (400, "interrupted", True)


def test_a_sub_agent_shows_only_its_calls_and_adds_to_the_usage(play, post, remote, fake_ark):
    work = play(Delegate(["Hidden.", CallCustomTool("t")]), "Done.")
    (call,) = of_type(remote, "agent.custom_tool_use")
    assert post(result(call["id"], session_thread_id=call["session_thread_id"])) == 200
    fake_ark.clock.advance(1)
    assert (said(remote), len(of_type(remote, "span.model_request_end"))) == (["go", "Done."], 2)
    assert (
        work.output_tokens == of_type(remote, "session.usage")[-1]["usage"]["output_tokens"] == 80
    )


def test_a_sub_agent_that_is_not_waited_for_wakes_the_agent(play, remote, fake_ark):
    work = play(Delegate([Pause(30)], then=["It is back."]), "Sent.")
    assert (work.text, work.finished, remote.status) == ("Sent.", False, "running")
    fake_ark.clock.advance(30)
    assert (work.text, work.finished, remote.status) == ("It is back.", True, "idle")


def test_work_is_finished_only_after_the_follow_up_on_its_tasks(play, remote, fake_ark):
    work = play(UseTool(seconds=0.2), StartTask(then=["Built."]), "Started.")
    assert (work.text, work.finished, work.tasks, work.calls) == (
        "Started.",
        False,
        remote.tasks,
        [],
    )
    fake_ark.clock.advance(10)
    assert (work.text, work.finished, len(work.tasks)) == ("Built.", True, 1)
    assert work.messages == [event["id"] for event in of_type(remote, "agent.message")]


def test_thinking_is_previewed_to_streams_that_ask_for_it(ark_client, remote):
    remote.on_message(Say("Yes.", thinking="Hmm."))
    with ark_client.session(remote.id).stream_events(previews="all", timeout=5) as events:
        remote.send("go")
        assert [e.text for e in drain(events) if isinstance(e, PreviewDelta)] == ["Hmm.", "Yes."]


def test_the_fakes_script_reaches_every_session_without_one_of_its_own(fake_ark, remote):
    own = fake_ark.add_session()
    own.on_message("Own.")
    fake_ark.agent = ["New."]
    works = [each.work_of(each.send("go")) for each in (remote, own, fake_ark.add_session())]
    fake_ark.clock.advance(1)
    assert [work.text for work in works] == ["New.", "Own.", "New."]


def status_of(fake_ark, path):
    with httpx.Client(transport=fake_ark._transport) as client:
        url = httpx.URL(fake_ark.base_url).join(path)
        return client.get(url, headers={"Authorization": "Bearer k"}).status_code


def test_only_the_services_own_prefix_is_served(fake_ark, remote):
    paths = [f"{prefix}/sessions/{remote.id}" for prefix in ("/api/v3", "/api/v2", "/x/api/v3", "")]
    assert [status_of(fake_ark, path) for path in paths] == [200, 404, 404, 404]


@pytest.mark.parametrize(("fixed_window", "allowed"), [(False, [4, 2, 2, 4]), (True, [4, 0, 4, 4])])
def test_a_rate_limit_comes_back_steadily_or_all_at_once(fake_ark, fixed_window, allowed):
    def burst(after):
        fake_ark.clock.advance(after)
        return [status_of(fake_ark, "/api/v3/sessions") for _ in range(6)].count(200)

    fake_ark.limit_rate(4, per=10, fixed_window=fixed_window)
    assert [burst(after) for after in (0, 5, 5, 100)] == allowed
    assert sum(request.throttled for request in fake_ark.requests) == 12
    fake_ark.limit_rate(None)
    assert burst(0) == 6
    with pytest.raises(ValueError, match="rate limit"):
        fake_ark.limit_rate(0)
