"""The command line as a subprocess, against the fake on loopback."""

import json
import signal
import subprocess
import sys

import pytest

from ark_tasks import ArkTasks
from ark_tasks.testing import Fail, StartTask
from tests.cli.support import COMMAND, HOSTILE, PIPES, active_in, cli, objects, on_terminal
from tests.support import eventually

pytestmark = pytest.mark.usefixtures("in_a_shell")


def test_list_feeds_wait_as_people_save_it(remote):
    done = remote.add_task(states=["succeeded"], exit_code=0)
    failed = remote.add_task(states=["failed"], description="two\nlines")
    listed = cli("list", "--state", "Failed, succeeded")[0]
    assert [line.split("\t")[:2] for line in listed.splitlines()] == [
        [failed.task_id, "failed"],
        [done.task_id, "succeeded"],
    ]
    saved = ("\ufeff\r\n" + listed.replace("\n", " \r\n\r\n")).encode()
    assert {t["task_id"] for t in objects("wait", "-", stdin=saved, code=1)} == {
        done.task_id,
        failed.task_id,
    }
    assert objects("get", done.task_id)[0]["result"]["meta_info"]["exit_code"] == 0


def test_empty_input_does_not_mean_every_task(remote):
    task = remote.add_task()
    assert cli("cancel", "-") == ("", "No tasks to cancel.\n")
    assert task.state == "running"


def test_cancel_reports_each_outcome(remote):
    stops, refuses = remote.add_task(), remote.add_task(on_cancel="refuse")
    assert objects("cancel", stops.task_id)[0]["outcome"] == "cancelled"
    assert cli("cancel", "--all", code=1)[0].startswith(
        f"{refuses.task_id}\trefused\trunning\tThe task"
    )


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["cancel"], 2, "ids or --all"),
        (["list", "--state", "canceled"], 2, "not a task state"),
        (["list", "--session", " "], 2, "SESSION_ID"),
        (["list", "--api-key", "k"], 2, "No such option"),
        (["get", "task-nope"], 3, "ResourceNotFound"),
        (["wait", "--timeout", "0.2"], 124, "0.2 s"),
    ],
)
def test_exit_codes(remote, args, code, cause):
    remote.add_task()
    out, err = cli(*args, "--json", code=code)
    assert (out, cause in err) == ("", True)


def test_a_missing_key_is_an_error(monkeypatch):
    monkeypatch.delenv("ARK_API_KEY")
    assert cli("list", code=2) == ("", "error: No API key. Set ARK_API_KEY.\n")


def test_timeout_bounds_a_call_that_has_none(fake_ark):
    fake_ark.delay(50)
    assert "after 0.5 s" in cli("list", "--timeout", "0.5", code=124)[1]


def test_ctrl_c_leaves_tasks_running_and_says_so(remote, fake_ark):
    task = remote.add_task()
    with subprocess.Popen([*COMMAND, "wait"], **PIPES) as process:
        eventually(lambda: fake_ark.requests_to("get_task"))
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].startswith(b"Interrupted. Tasks are still running")
    assert (process.returncode, task.state) == (130, "running")


def test_a_closed_pipe_is_quiet(remote):
    remote.say("x")
    with subprocess.Popen([*COMMAND, "events"], **PIPES) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_run_prints_the_answer_and_fails_with_its_turn_or_task(remote):
    failing = StartTask(states=[("running", 0.2), "failed"], then=["it broke"])
    remote.model_time = 0
    remote.on_message(lambda text: {"你好\n": ["fine"], "task": [failing], "turn": [Fail()]}[text])
    assert cli("run", "-", stdin="你好\n".encode()) == ("fine\n", "")
    (turn,) = objects("run", "task", code=1)
    assert (turn["outcome"], turn["text"], turn["tasks"][0]["state"]) == (
        "end_turn",
        "it broke",
        "failed",
    )
    assert "retries_exhausted" in cli("run", "turn", code=1)[1]


def test_downloads(remote, tmp_path):
    video = remote.add_task("video_generate", states=["succeeded"], video=b"v" * 99).task_id
    remote.add_output("../notes.txt", b"notes")
    assert "99/99" in on_terminal("download", video, "-o", "v.mp4")
    assert "--overwrite" in cli("download", video, "-o", "v.mp4", code=2)[1]
    (saved,) = objects("download", "-", stdin=cli("outputs")[0].encode())
    assert (tmp_path / saved["path"]).read_bytes() == b"notes"


def test_agent_text_is_only_text(remote):
    remote.say(HOSTILE)
    task = remote.add_task(states=["succeeded"], description=HOSTILE, output=HOSTILE)
    remote.on_message(HOSTILE)
    assert objects("events")[0]["content"][0]["text"] == HOSTILE
    views = [on_terminal(*args) for args in (["wait", task.task_id], ["events"], ["run", "go"])]
    for shown in (*views, cli("get", task.task_id)[0], cli("events", "--json")[0]):
        assert "[bold red]你好" in " ".join(shown.split()) or "red]你好" in shown
        assert not active_in(shown)
    assert "STATE" in views[0]


def test_follow_resumes_after_a_kill(remote, tmp_path):
    path, ids = tmp_path / "position", [remote.say(str(number)) for number in range(3)]
    args = ["events", "--checkpoint", str(path)]
    with subprocess.Popen([*COMMAND, *args, "--follow", "--json"], **PIPES) as process:
        ids.append(remote.say("live"))
        got = [json.loads(process.stdout.readline())["id"] for _ in ids]
        process.kill()
    ids += [remote.say("while dead") for _ in range(300)]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    more = [event["id"] for event in objects(*args)]
    assert got + more[more[0] == got[-1] :] == ids  # The kill may come between print and save.
    assert objects(*args) == []
    path.write_text(path.read_text()[:-9])
    assert "damaged" in cli(*args, code=2)[1]


def test_fake_server_gives_a_ready_session_whose_agent_starts_tasks():
    with subprocess.Popen([*COMMAND, "fake-server", "--json", "--speed", "9"], **PIPES) as server:
        where = json.loads(server.stdout.readline())
        with ArkTasks(base_url=where["base_url"]) as client:
            turn = client.session(where["session_id"]).run_turn("anything", timeout=30)
        server.send_signal(signal.SIGINT)
    assert where["base_url"].startswith("http://127.0.0.1:")
    assert ([task.state for task in turn.tasks], server.returncode) == (["succeeded"], 130)


def test_the_hint_without_the_extra():
    script = "import sys, runpy; sys.modules['typer'] = None; runpy.run_module('ark_tasks')"
    done = subprocess.run([sys.executable, "-c", script], **PIPES)
    assert (done.returncode, b"[cli]" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("argument", "unneeded"),
    [("list", ["ark_tasks.cli.job", "ark_tasks._turns"]), ("--help", ["httpx", "pydantic"])],
)
def test_a_command_loads_only_what_it_needs(argument, unneeded):
    done = subprocess.run([sys.executable, "-v", *COMMAND[1:], argument], check=True, **PIPES)
    names = ["ark_tasks.cli.tasks", *unneeded]
    assert [name for name in names if f"import '{name}'".encode() in done.stderr] == names[:1]
