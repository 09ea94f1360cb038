"""What goes on the wire, checked with respx."""

import gzip
import json
import re
from datetime import UTC, datetime

import httpx
import pytest

from ark_tasks import InvalidResponseError
from tests.support import KEY, message_json, task_json

BASE = "https://ark.test/api/v3"
SESSION = f"{BASE}/sessions/sesn-1"


@pytest.fixture
def client(clients, respx_mock):
    return clients.at(BASE + "/")


@pytest.fixture
def session(client):
    return client.session("sesn-1")


def queries(route):
    return [call.request.url.query.decode() for call in route.calls]


def test_a_call_carries_the_key_and_our_name(session, respx_mock):
    route = respx_mock.get(f"{SESSION}/tasks/task-1").respond(json=task_json())
    assert session.get_task("  task-1\r\n").task_id == "task-1"
    headers = route.calls.last.request.headers
    assert headers["authorization"] == f"Bearer {KEY}"
    assert headers["user-agent"].startswith("ark-tasks/")


def test_paging_goes_on_past_empty_pages_with_the_same_filter(session, respx_mock):
    pages = [
        {"items": [], "next_cursor": 7},
        {"items": None, "next_cursor": 6},
        {"items": [task_json()], "next_cursor": 5},
        {"items": [task_json(), task_json(task_id="task-2")], "next_cursor": 0},
    ]
    route = respx_mock.get(f"{SESSION}/tasks")
    route.side_effect = [httpx.Response(200, json=page) for page in pages]
    listing = session.list_tasks(state=[" Queued", "RUNNING"], thread_id="sthr-1", page_size=99)
    assert not route.called
    assert [task.task_id for task in listing] == ["task-1", "task-2"]
    same = "state=queued%2Crunning&session_thread_id=sthr-1&limit=50"
    assert queries(route) == [same, *(f"{same}&cursor={n}" for n in (7, 6, 5))]


def test_a_cursor_that_comes_round_again_is_an_error(session, respx_mock):
    route = respx_mock.get(f"{SESSION}/tasks")
    route.side_effect = [httpx.Response(200, json={"next_cursor": n}) for n in (7, 8, 7)]
    with pytest.raises(InvalidResponseError, match="cursor 7 twice"):
        list(session.list_tasks())


def test_a_reply_of_another_shape_is_not_an_empty_list(session, respx_mock):
    respx_mock.get(f"{SESSION}/tasks").respond(json={"data": {"items": [task_json()]}})
    with pytest.raises(InvalidResponseError, match="has no 'items'"):
        list(session.list_tasks())


def test_history_repeats_types_and_bounds_time(session, respx_mock):
    route = respx_mock.get(f"{SESSION}/events")
    route.respond(json={"data": [message_json("a")], "next_page": ""})
    since = datetime(2026, 1, 1, tzinfo=UTC)
    assert len(list(session.list_events(types=["a.b", "c.d"], order="desc", since=since))) == 1
    assert route.calls.last.request.url.params.multi_items() == [
        ("order", "desc"),
        ("types", "a.b"),
        ("types", "c.d"),
        ("created_at[gte]", "2026-01-01T00:00:00Z"),
        ("limit", "200"),
    ]


def test_cancel_posts_an_empty_object(session, respx_mock):
    route = respx_mock.post(f"{SESSION}/tasks/task-1/cancel").respond(json={"state": "cancelled"})
    session.cancel("task-1")
    request = route.calls.last.request
    assert (request.content, request.headers["content-type"]) == (b"{}", "application/json")


def test_a_message_gets_an_id_and_its_system_text_goes_last(session, respx_mock):
    route = respx_mock.post(f"{SESSION}/events")
    route.respond(json={"data": [{"id": "sevt-theirs", "type": "user.message"}]})
    image = {"type": "image", "source": {"type": "file", "file_id": "file-1"}}
    assert session.send_message(["看", image], system="Be brief").id == "sevt-theirs"
    message, system = json.loads(route.calls.last.request.content)["events"]
    assert re.fullmatch("sevt-ch[0-9a-f]{32}", message["id"])
    assert message["content"] == [{"type": "text", "text": "看"}, image]
    assert system == {"type": "system.message", "content": [{"type": "text", "text": "Be brief"}]}


def test_create_session_and_raw_request(client, respx_mock):
    body = {"agent": "agent-1", "environment_id": "env-1", "title": "t"}
    post = respx_mock.post(f"{BASE}/sessions").respond(json={"id": "sesn-9", "status": "idle"})
    assert client.create_session("agent-1", "env-1", title="t").id == "sesn-9"
    sent = post.calls.last.request
    tag = {"key": "ark-tasks.creation", "value": sent.headers["idempotency-key"]}
    assert json.loads(sent.content) == body | {"tags": [tag]}
    route = respx_mock.get(f"{BASE}/sessions")
    route.respond(content=gzip.compress(b'{"data": []}'), headers={"content-encoding": "gzip"})
    params = {"status": ["idle", "running"], "all": True, "page": None}
    assert client.request("get", "sessions", params=params) == {"data": []}
    assert queries(route) == ["status=idle&status=running&all=true"]


BAD_IDS = ["../x", "..", ".", "a?b", "a#b", "", "  ", "a/cancel", "%2e%2e", "a\\b", "a\nb", "a\x00"]


@pytest.mark.parametrize("bad", BAD_IDS)
def test_an_id_never_reaches_another_endpoint(client, session, respx_mock, bad):
    for call in (client.session, session.get_task, session.cancel, session.wait_for):
        with pytest.raises(ValueError, match=r"is not a \w+ id"):
            call(bad)
    assert not respx_mock.calls


@pytest.mark.parametrize(
    "path",
    ["../x", "/a/../../x", "/%2e%2e/x", "//other.test/x", "https://other.test", "/a?b", "/..;/"],
)
def test_a_raw_path_cannot_leave_the_base_url(client, respx_mock, path):
    with pytest.raises(ValueError, match="path"):
        client.request("GET", path)
    assert not respx_mock.calls


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.list_tasks(state="canceled"), "'canceled' is not a task state"),
        (lambda s: s.list_tasks(state=[]), "state is empty"),
        (lambda s: s.list_tasks(page_size=0), "page_size"),
        (lambda s: s.list_events(since=datetime(2026, 1, 1)), "no time zone"),
        (lambda s: s.list_events(order="newest"), "order"),
        (lambda s: s.wait_for("task-1", timeout=float("nan")), "timeout"),
        (lambda s: s.wait_for("task-1", on_update="print"), "on_update"),
        (lambda s: s.stream_events(start="ark1.abc"), "Checkpoint.parse"),
        (lambda s: s.stream_events(stall_timeout=0), "stall_timeout"),
        (lambda s: s.send_message(" \n"), "empty"),
        (lambda s: s.run_turn([]), "empty"),
        (lambda s: s.send_message(b"hi"), "must be a str"),
        (lambda s: s.send_message("\ud83d"), "surrogate"),
        (lambda s: s.run_turn("字" * 3_500_000), "10 MiB"),
        (lambda s: s.send_events([]), "nothing to send"),
        (lambda s: s.confirm_tool("call_1", allow="no"), "True or False"),
    ],
)
def test_a_bad_argument_is_named_before_any_request(session, respx_mock, call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(session)
    assert not respx_mock.calls


def test_a_timeout_of_the_network_is_not_taken_for_the_deadline(clients, respx_mock, fake_ark):
    done = httpx.Response(200, json=task_json(state="succeeded"))
    respx_mock.get(f"{SESSION}/tasks/task-1").side_effect = [httpx.ConnectTimeout, done]
    session = clients.at(BASE, clock=fake_ark.clock).session("sesn-1")
    assert session.wait_for("task-1", timeout=10).succeeded


def test_an_html_page_is_named(session, respx_mock):
    respx_mock.get(SESSION).respond(html="<html>Sign in to the wifi</html>")
    with pytest.raises(InvalidResponseError, match="HTML page"):
        session.info()


def test_the_key_follows_no_redirect_whatever_the_callers_client_says(clients, respx_mock):
    respx_mock.get(SESSION).respond(302, headers={"location": "https://other.test/"})
    http = clients.http_client(follow_redirects=True, auth=("u", "p"), headers={"x-trace": "1"})
    for client in (clients.at(BASE), clients.at(BASE, http_client=http)):
        with pytest.raises(InvalidResponseError, match="redirect"):
            client.session("sesn-1").info()
        client.close()
    assert [call.request.url.host for call in respx_mock.calls] == ["ark.test"] * 6
    headers = respx_mock.calls.last.request.headers
    assert (headers["authorization"], headers["x-trace"]) == (f"Bearer {KEY}", "1")
    assert not http.is_closed
