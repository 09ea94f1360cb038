"""The fake, checked by a client that we did not write. `make test-peers` runs this."""

import json

import httpx
import pytest
from arkruntime import Ark
from arkruntime.types.session import (
    ManagedAgentsUserCustomToolResultEventParams,
    ManagedAgentsUserToolConfirmationEventParams,
)

from ark_tasks import ArkTasks, UploadedFile
from ark_tasks.testing import AskConfirmation, CallCustomTool, Delegate, StartTask, Together
from tests.support import eventually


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


@pytest.mark.parametrize("by_sub_agent", [False, True])
@pytest.mark.parametrize(("verdict", "said"), [("allow", "Found 7."), ("deny", "Kept.")])
def test_answer_a_custom_tool_and_a_confirmation(ark, remote, verdict, said, by_sub_agent):
    def history():
        return ark.sessions.events.list(remote.id, limit=200).events

    def result(text):
        return ManagedAgentsUserCustomToolResultEventParams(
            type="user.custom_tool_result",
            custom_tool_use_id=custom.id,
            content=[{"type": "text", "text": text}],
            session_thread_id=raw.get("session_thread_id"),
        )

    find = CallCustomTool("find", {"id": 7}, then=lambda text: [f"Found {text}."])
    calls = Together([find, AskConfirmation(input={"command": "ls"}, if_denied=["Kept."])])
    remote.on_message(*([Delegate([calls]), said] if by_sub_agent else [calls]))
    work = remote.work_of(remote.send("go"))
    eventually(lambda: work.calls)
    events = {event.id: event for event in history()}
    reason = history()[-1].stop_reason
    custom, asked = (events[call] for call in reason.event_ids)
    raw = json.loads(custom.raw_payload)  # It has no class for this event.
    assert (reason.type, custom.type) == ("requires_action", "agent.custom_tool_use")
    assert (raw["name"], raw["input"]) == ("find", {"id": 7})
    assert (asked.input, asked.evaluated_permission) == ({"command": "ls"}, "ask")
    assert ("session_thread_id" in raw) == by_sub_agent

    confirmation = ManagedAgentsUserToolConfirmationEventParams(
        type="user.tool_confirmation", tool_use_id=asked.id, result=verdict
    )
    assert len(ark.sessions.events.send(remote.id, events=[result("7"), confirmation]).data) == 2
    for text, status in [("7", 409), ("8", 400)]:
        with pytest.raises(Exception, match=custom.id) as caught:
            ark.sessions.events.send(remote.id, events=[result(text)])
        assert caught.value.status_code == status
    eventually(lambda: work.finished)
    assert [e.content[0].text for e in history() if e.type == "agent.message"] == [said]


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


def test_upload_mount_list_and_delete_files(ark, fake_ark, remote, served):
    content = b"\r\n--" + bytes(range(256))
    upload = ark.files.create(file=("数据.bin", content), purpose="agent", description="d")
    assert (upload.status, upload.filename) == ("processing", "数据.bin")
    ready = ark.files.wait_for_processing(upload.id)
    assert (ready.status, ready.bytes, ready.description) == ("active", len(content), "d")
    mount = ark.sessions.resources.create(remote.id, file_id=upload.id)
    assert remote.mounts == {mount.mount_path: content}
    assert [item.id for item in ark.sessions.resources.list(remote.id).data] == [mount.id]
    with ArkTasks(api_key="k", base_url=served) as ours:
        assert ours.session(remote.id).add_file(UploadedFile(id=upload.id)).file_id == mount.file_id

    delivered = [remote.add_output(f"{number}.txt", b"out") for number in range(3)]
    listed = list(ark.files.list(scope_id=remote.id, purpose="agent", limit=2))
    assert [file.id for file in listed] == delivered[::-1]
    assert httpx.get(listed[0].download_url).content == b"out"
    for file in (upload, ready, *listed):
        type(file).model_validate(file.model_dump(exclude_unset=True))

    assert ark.files.delete(upload.id).deleted
    with pytest.raises(Exception, match=r"InvalidFile\.NotFound"):
        ark.files.retrieve(upload.id)


def test_create_list_update_and_delete_sessions(ark, fake_ark):
    upload = ark.files.create(file=("a.txt", b"a"), purpose="user_data")
    first = ark.sessions.create(
        agent="agent-1",
        environment_id="env-1",
        tags=[{"key": "team", "value": "support"}],
        resources=[{"type": "file", "file_id": upload.id}],
        vault_ids=["vault-1"],
    )
    type(first).model_validate(first.model_dump(exclude_unset=True))
    assert (first.tags[0].value, first.vault_ids) == ("support", ["vault-1"])
    assert first.resources[0].mount_path == "/mnt/session/uploads/a.txt"
    second = ark.sessions.create(agent="agent-1", environment_id="env-1")
    ark.sessions.create(agent="agent-2", environment_id="env-1")

    page = ark.sessions.list(agent_id="agent-1", status=["idle", "running"], limit=1)
    rest = ark.sessions.list(agent_id="agent-1", limit=1, page=page.next_page)
    assert [session.id for session in page.data + rest.data] == [second.id, first.id]
    assert not rest.next_page

    ark.sessions.update(first.id, title="New", tags=[{"key": "done"}])
    changed = ark.sessions.retrieve(first.id)
    assert (changed.title, [tag.key for tag in changed.tags]) == ("New", ["done"])
    assert ark.sessions.delete(first.id).type == "session_deleted"
    assert fake_ark.sessions[first.id].status == "deleted"
