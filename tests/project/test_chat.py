"""`examples/chat.py` in a process of its own, asked as its page asks."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import pytest

from ark_tasks import ArkTasks
from ark_tasks.testing import (
    AskConfirmation,
    Deliver,
    Fail,
    FakeArk,
    Say,
    StartTask,
    Together,
    UseTool,
)
from tests.support import ROOT

ARGUMENTS = {"command": "rm -r '<b>旧</b>'", "id": 2**60 + 1}


@contextlib.contextmanager
def running(listener, base_url):
    """The example's server, which ends by SIGKILL."""
    names = {"ARK_API_KEY": "k", "AGENT_ID": "agent-1", "ENVIRONMENT_ID": "env-1"}
    env = os.environ | names | {"ARK_BASE_URL": base_url, "no_proxy": "*"}
    fd = listener.fileno()
    command = [sys.executable, "-m", "uvicorn", "chat:app", "--app-dir", "examples"]
    with subprocess.Popen([*command, "--fd", str(fd)], cwd=ROOT, env=env, pass_fds=[fd]) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def new_chat(port):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/chats/{uuid.uuid4()}", timeout=30) as chat:
        yield chat


def frames(response):
    assert response.status_code == 200
    return map(json.loads, response.iter_lines())


def send(chat, text, **fields):
    message = {"text": text, "key": str(uuid.uuid4()), "first_try": True} | fields
    return list(frames(chat.post("turns", json=message)))


def follow(chat, sent, after=""):
    return list(frames(chat.get(f"turns/{sent['message_id']}", params={"after": after})))


def texts(found, kind="message"):
    return [frame["text"] for frame in found if frame["type"] == kind]


def until(condition):
    deadline = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def agent(text):
    ask = AskConfirmation(input=ARGUMENTS, if_denied=["Kept."])
    return {
        "think": [Say("The answer is forty-two.", thinking="SECRET")],
        "delete": [Together([ask], remark="May I?"), "Deleted."],
        "write": [Deliver("reports/<i>报告.html", b"<script>1</script>"), "Written."],
        "build": [StartTask(states=[("running", 0.5), "succeeded"], then=["Built."]), "Started."],
        "slow": [UseTool(seconds=3600), "At last."],
        "fail": [Fail("The model is away.")],
    }.get(text, ["OK."])


@pytest.fixture(scope="module")
def service():
    return FakeArk(agent=agent)


@pytest.fixture(scope="module")
def port(service):
    with (
        service.serve() as base_url,
        socket.create_server(("127.0.0.1", 0)) as listener,
        running(listener, base_url),
    ):
        yield listener.getsockname()[1]


@pytest.fixture
def chat(port):
    with new_chat(port) as made:
        yield made


def newest(service):
    return list(service.sessions.values())[-1]


def test_a_reply_is_streamed_without_the_reasoning(chat):
    live = send(chat, "think")
    assert len(pieces := texts(live, "draft")) > 1
    assert ["".join(pieces)] == texts(live) == ["The answer is forty-two."]
    assert live[-1]["outcome"] == "end_turn"
    assert texts(replayed := follow(chat, live[0])) == texts(live)
    assert "SECRET" not in json.dumps(live + replayed)


def test_a_task_is_shown_and_followed_up(chat):
    found = send(chat, "build")
    assert [frame["state"] for frame in found if frame["type"] == "task"][-1] == "succeeded"
    assert texts(found) == ["Started.", "Built."]


@pytest.mark.parametrize(
    ("allow", "result", "answer"), [(True, "allow", "Deleted."), (False, "deny", "Kept.")]
)
def test_a_call_waits_for_the_human_who_sees_its_arguments(chat, allow, result, answer):
    sent, *_, end = found = send(chat, "delete")
    [call] = end["calls"]
    assert (call["name"], json.loads(call["arguments"])) == ("bash", ARGUMENTS)
    [remark] = [frame["id"] for frame in found if frame["type"] == "message"]
    assert follow(chat, sent, remark)[-1] == end

    chat.post(f"calls/{call['id']}", json={"allow": allow}).raise_for_status()

    rest = follow(chat, sent, remark)
    assert {"type": "decision", "id": call["id"], "result": result} in rest
    assert (texts(rest), rest[-1]["outcome"]) == ([answer], "end_turn")


def test_two_uploads_of_one_name_both_reach_the_agent(chat, service):
    paths = [
        chat.post("uploads", params={"name": '发票 "1".txt'}, content=content).json()["path"]
        for content in (b"first", b"second")
    ]
    send(chat, "Compare", files=paths)
    remote = newest(service)
    assert [remote.mounts[path] for path in paths] == [b"first", b"second"]
    named = [line.removeprefix("Attached: ") for line in remote.messages[0].splitlines()[1:]]
    assert list(map(json.loads, named)) == paths


def test_bad_input_is_refused_with_its_cause(chat):
    upload = chat.post("uploads", params={"name": "../up.txt"}, content=b"x")
    assert (upload.status_code, "'/'" in upload.json()["detail"]) == (400, True)
    large = chat.post("uploads", params={"name": "a"}, content=(bytes(2**20) for _ in range(101)))
    assert (large.status_code, "100 MiB" in large.json()["detail"]) == (413, True)
    blank = chat.post("turns", json={"text": " ", "key": "k"})
    assert (blank.status_code, "empty" in blank.json()["detail"]) == (400, True)


def test_a_failure_is_told_with_its_cause(chat, service):
    end = send(chat, "fail")[-1]
    assert (end["outcome"], end["detail"]) == ("retries_exhausted", "The model is away.")
    service.fail(409, on="send")
    [refusal] = send(chat, "Hello")
    assert (refusal["type"], "409" in refusal["detail"]) == ("error", True)


def test_an_output_is_a_download_for_its_own_chat_alone(chat, port):
    send(chat, "write")
    [file] = chat.get("outputs").json()
    download = chat.get(f"outputs/{file['id']}")
    assert download.content == b"<script>1</script>"
    assert download.headers["Content-Disposition"].startswith("attachment;")
    assert download.headers["Content-Type"] == "application/octet-stream"
    with new_chat(port) as other:
        assert other.get(f"outputs/{file['id']}").status_code == 404


def test_a_browser_that_leaves_frees_its_stream(chat, service):
    with chat.stream("POST", "turns", json={"text": "slow", "key": "k"}) as response:
        next(lines := frames(response))
        assert newest(service).open_streams == 1
        del lines
    until(lambda: newest(service).open_streams == 0)


def test_the_documented_command_gives_a_working_chat():
    [command] = re.findall(r"^    (ark-tasks .*)", (ROOT / "examples/chat.py").read_text(), re.M)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "UVICORN_FD": str(fd)}
        options = {"cwd": ROOT, "env": env, "pass_fds": [fd], "start_new_session": True}
        with subprocess.Popen(command, shell=True, **options) as shell, new_chat(port) as chat:
            try:
                assert "<title>Chat</title>" in chat.get(f"http://127.0.0.1:{port}/").text
                sent, *_, end = send(chat, "Please delete the old files")
                chat.post(f"calls/{end['calls'][0]['id']}", json={"allow": True})
                assert follow(chat, sent)[-1]["outcome"] == "end_turn"
                [file] = chat.get("outputs").json()
                assert len(chat.get(f"outputs/{file['id']}").content) == file["bytes"] > 0
            finally:
                os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.parametrize("page_has_the_id", [True, False])
def test_a_reply_completes_across_a_kill_and_the_message_is_sent_once(fake_ark, page_has_the_id):
    held = UseTool(self_hosted=True)  # Keeps the turn open until this test lets it go on.
    fake_ark.agent = [Together([held], remark="Before."), "After."]
    message = {"text": "Hello", "key": "key-1"}
    with (
        fake_ark.serve() as base_url,
        socket.create_server(("127.0.0.1", 0)) as listener,
        new_chat(listener.getsockname()[1]) as chat,
        contextlib.ExitStack() as responses,
    ):
        with running(listener, base_url):
            first = chat.stream("POST", "turns", json=message | {"first_try": True})
            broken = frames(responses.enter_context(first))
            sent, seen = next(broken), next(f for f in broken if f["type"] == "message")
        with pytest.raises(httpx.TransportError):
            list(broken)

        with running(listener, base_url):
            if page_has_the_id:
                again = chat.stream("GET", f"turns/{sent['message_id']}?after={seen['id']}")
            else:
                again = chat.stream("POST", "turns", json=message)
            resumed = frames(responses.enter_context(again))
            assert next(resumed) == sent
            [remote] = fake_ark.sessions.values()
            with ArkTasks(api_key="k", base_url=base_url) as worker:
                session = worker.session(remote.id)
                [call] = session.list_events(types="agent.tool_use")
                session.send_events([{"type": "user.tool_result", "tool_use_id": call.id}])
            rest = list(resumed)

    assert texts(rest) == (["After."] if page_has_the_id else ["Before.", "After."])
    assert rest[-1]["outcome"] == "end_turn"
    assert remote.messages == ["Hello"]
