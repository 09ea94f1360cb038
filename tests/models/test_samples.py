"""The vendor's example bodies. They are not ours to ship, so `ARK_SAMPLES` names their folder."""

import json
import os
from pathlib import Path

import pytest

import ark_tasks
from tests.support import drain

SAMPLES = Path(os.environ.get("ARK_SAMPLES", "no-such-folder"))
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no folder of vendor samples")


def sample(name):
    return (SAMPLES / name).read_bytes()


def assert_typed(events, bodies):
    assert [event.to_dict() for event in events] == bodies
    assert not [event for event in events if isinstance(event, ark_tasks.UnknownEvent)]


def test_tasks_and_session(session, fake_ark):
    for name in ("task_detail", "task_list_page", "task_cancel_reply", "session"):
        fake_ark.reply_with(sample(f"{name}.json"))
    task = session.get_task("task-1")
    assert (task.succeeded, task.duration) == (True, pytest.approx(70.936))
    assert task.result.meta_info.output_path == "/workspace/out/city.mp4"
    page = next(iter(session.list_tasks().pages()))
    assert (page.items[0].summary, page.next_cursor) == ("生成一段城市夜景视频", 1024)
    assert session.cancel("task-1").outcome == "accepted"
    assert session.info().status is ark_tasks.SessionStatus.IDLE


@pytest.mark.parametrize(
    "name",
    ["events_page", "thread_events_page", "event_session_usage", "event_model_request_end"],
)
def test_stored_events(session, fake_ark, name):
    body = json.loads(sample(f"{name}.json"))
    bodies = body.get("data", [body])
    fake_ark.reply_with({"data": bodies})
    assert_typed(list(session.list_events()), bodies)


@pytest.mark.parametrize("name", ["session_stream", "thread_stream", "session_error"])
def test_streams(session, remote, name):
    raw = sample(f"{name}.sse")
    with session.stream_events(timeout=10) as events:
        remote.push_raw(raw)
        bodies = [json.loads(line[5:]) for line in raw.splitlines() if line.startswith(b"data:")]
        assert_typed(drain(events), bodies)


def test_sending(session, fake_ark):
    fake_ark.reply_with(sample("send_events_reply.json"))
    expected = json.loads(sample("send_events_request.json"))["events"][0]
    receipt = session.send_message(expected["content"][0]["text"])
    assert_typed([receipt], json.loads(sample("send_events_reply.json"))["data"])
    assert fake_ark.requests[0].json["events"][0].items() > expected.items()


def test_errors(session, fake_ark):
    names = {400: "BadRequest", 401: "Authentication", 403: "PermissionDenied", 404: "NotFound"}
    names |= {409: "Conflict", 429: "RateLimit", 500: "Server"}
    for row in json.loads(sample("errors.json")):
        fake_ark.clear_faults()
        fake_ark.reply_with(row["body"], status=row["status"], times=None)
        with pytest.raises(getattr(ark_tasks, f"{names[row['status']]}Error")) as caught:
            session.info()
        sent = row["body"]["error"]
        assert (caught.value.code, caught.value.message) == (sent["code"], sent["message"])
