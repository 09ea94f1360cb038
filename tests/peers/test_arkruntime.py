"""The fake, checked by a client that we did not write. `make test-peers` runs this."""

import pytest
from arkruntime import Ark

from ark_tasks.testing import StartTask


@pytest.fixture
def ark(served):
    client = Ark(api_key="fake-key", base_url=served, max_retries=0, timeout=10)
    yield client
    client.close()


def test_create_send_stream_and_list_history(ark, fake_ark):
    created = ark.sessions.create(agent="agent-1", environment_id="env-1", title="标题")
    assert (created.status, created.title) == ("idle", "标题")
    remote = fake_ark.sessions[created.id]
    remote.on_message(StartTask(states=["running"]), "你好")
    remote.hold_messages = True  # Its stream connects only when first iterated.

    def release():
        remote.hold_messages = not remote.open_streams
        remote._agent.look_for_work()
        if remote.hold_messages:
            fake_ark.clock.call_later(0.02, release)

    message = {"type": "user.message", "content": [{"type": "text", "text": "hi"}]}
    receipt = ark.sessions.events.send(created.id, events=[message])
    release()
    streamed = []
    for event in (stream := ark.sessions.events.stream(created.id, timeout=10)):
        streamed.append(event.data)
        if event.type == "session.status_idle":
            stream.close()
    assert [event.id for event in streamed if event.type == "user.message"] == [
        receipt.data[0]["id"]
    ]
    assert [e.content[0].text for e in streamed if e.type == "agent.message"] == ["你好"]
    assert streamed[-1].stop_reason.type == "end_turn"

    stored, page = [], {}
    while True:
        reply = ark.sessions.events.list(created.id, limit=5, **page)
        stored += reply.events
        if not reply.next_page:
            break
        page = {"page": reply.next_page}
    assert [event.id for event in stored] == [event["id"] for event in remote.events]
    assert {event.id for event in stored} == {event.id for event in streamed}


def test_list_get_and_cancel_tasks(ark, remote):
    done, running = remote.add_task(states=["succeeded"], exit_code=0), remote.add_task()
    path = f"/sessions/{remote.id}/tasks"
    first = ark.get(path, cast_to=object, options={"params": {"limit": 1}})
    second = ark.get(path, cast_to=object, options={"params": {"cursor": first["next_cursor"]}})
    assert [t["task_id"] for t in first["items"] + second["items"]] == [
        running.task_id,
        done.task_id,
    ]
    assert ark.get(f"{path}/{done.task_id}", cast_to=object)["result"]["meta_info"] == {
        "exit_code": 0
    }
    assert ark.post(f"{path}/{running.task_id}/cancel", cast_to=object, body={}) == {
        "state": "cancelled"
    }
    with pytest.raises(Exception, match="ResourceNotFound") as caught:
        ark.get(f"{path}/task-nope", cast_to=object)
    assert caught.value.status_code == 404
