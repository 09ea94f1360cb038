"""`run`, `follow` and `confirm` in virtual time: what is red, what is kept, and how to go on."""

import json
import shlex
from pathlib import Path

import pytest

from ark_tasks.testing import (
    AskConfirmation,
    CallCustomTool,
    Delegate,
    Deliver,
    Fail,
    StartTask,
    Together,
)
from tests.cli.support import HOSTILE, active_in, next_command

WHOLE = ("--outputs", "out", "--delete")
REPORT = Deliver("report.txt", b"report")


@pytest.fixture
def go_on(ark):
    def run(err, *more, **options):
        words = shlex.split(next_command(err))
        start = next(at for at, word in enumerate(words) if word in ("run", "follow", "confirm"))
        return ark(*words[start:], *more, **options)

    return run


def results(remote):
    return [event["result"] for event in remote.inputs if "result" in event]


def test_a_new_session_is_named_first_and_wins_over_the_variable(ark, fake_ark, remote):
    fake_ark.agent = [REPORT, "Done."]
    out, err = ark("run", "go", "--agent", "agent-1", "--env", "env-1", *WHOLE, "--json")
    job = json.loads(out)
    assert err.splitlines()[0] == job["session_id"] != remote.id
    assert (job["text"], job["deleted"], job["next_command"]) == ("Done.", True, None)
    assert [Path(path).read_bytes() for path in job["outputs"]] == [b"report"]
    assert (fake_ark.sessions[job["session_id"]].status, remote.messages) == ("deleted", [])


def test_a_keyed_job_that_runs_again_sends_nothing_again(ark, fake_ark):
    Path("a.txt").write_text("a")
    fake_ark.agent = [StartTask(exit_code=2, then=["Broken."]), "Started."]
    args = ("run", "go", "--agent", "agent-1", "--env", "env-1", "--file", "a.txt", "--key", "ci-7")
    assert ark(*args, code=1) == ark(*args, code=1)
    created = list(fake_ark.sessions.values())[1:]
    assert [(len(each.messages), len(each.mounts)) for each in created] == [(1, 1)]


@pytest.mark.parametrize(
    ("steps", "cause", "is_kept"),
    [
        ([REPORT, StartTask(states=["failed"], then=["x"])], "ended as failed", False),
        ([REPORT, StartTask(states=["cancelled"], then=["x"])], "ended as cancelled", False),
        ([REPORT, StartTask(exit_code=1, then=["x"])], "exited with 1", False),
        ([REPORT, StartTask(exit_code=-9, then=["x"])], "exited with -9", False),
        ([REPORT, Fail()], "retries_exhausted", True),
        ([REPORT, Fail(terminal=True)], "terminated", True),
        ([REPORT, AskConfirmation()], "ark-tasks confirm", True),
        ([REPORT, CallCustomTool("look_up")], "send_tool_result", True),
        (["I wrote nothing."], "no output", True),
    ],
)
def test_a_red_job_exits_1_and_is_deleted_only_if_it_ended_and_was_saved(
    ark, remote, steps, cause, is_kept
):
    remote.on_message(*steps)
    out, err = ark("run", "go", *WHOLE, "--json", code=1)
    job = json.loads(out)
    assert cause in err.replace("-m ark_tasks", "ark-tasks")
    assert (remote.status != "deleted", job["deleted"]) == (is_kept, not is_kept)
    assert job["problems"]
    assert is_kept or Path("out/report.txt").exists()


def test_a_command_that_failed_is_red_for_follow_and_wait_too(ark, remote):
    remote.on_message(StartTask(exit_code=3, then=["Hm."]), "Started.")
    started = ark("run", "go", "--no-wait", "--json")[0].encode()
    assert "\tsucceeded\tbash\t3\t" in ark("wait", code=1)[0]
    assert "exited with 3" in ark("wait", remote.tasks[0].task_id, code=1)[1]
    assert ark("follow", "-", stdin=started, code=1)[0] == "Hm.\n"


def test_a_shared_turn_is_red_hides_no_message_and_keeps_its_session(ark, remote):
    remote.on_message(lambda text: [StartTask(then=[f"{text}: done"]), "Started."])
    remote.send("theirs")
    out, err = ark("run", "ours", "--delete", code=1)
    assert ("ours: done" in out, "theirs: done" in out, "mixed" in err) == (True, True, True)
    assert remote.status != "deleted"


def test_outputs_that_are_registered_one_by_one_are_all_saved_before_deleting(ark, remote):
    names = ["a.txt", "en/b.txt", "c.txt"]
    remote.on_message(*[Deliver(name, b"x", delay=25 * n) for n, name in enumerate(names, 1)], "ok")
    ark("run", "go", *WHOLE)
    assert all(Path("out", name).exists() for name in names)
    assert remote.status == "deleted"


def test_an_earlier_turns_output_does_not_stand_in_for_a_late_one(ark, go_on, fake_ark, remote):
    remote.add_output("old.txt", b"old")
    fake_ark.clock.advance(5)
    remote.on_message(Deliver("new.txt", b"new", delay=50), "ok")
    err = ark("run", "go", *WHOLE, code=1)[1]
    assert ("no output" in err, remote.status) == (True, "idle")
    go_on(err)
    assert (Path("out/new.txt").read_bytes(), remote.status) == (b"new", "deleted")


def test_an_output_that_cannot_be_saved_keeps_the_session(ark, go_on, fake_ark, remote):
    remote.on_message(REPORT, "ok")
    fake_ark.fail(403, on="download", times=None)
    err = ark("run", "go", *WHOLE, code=3)[1]
    fake_ark.clear_faults()
    Path("out/report.txt").write_text("mine")
    err = go_on(err, code=2)[1]
    assert ("--overwrite" in err, remote.status) == (True, "idle")
    go_on(err, "--overwrite")
    assert (Path("out/report.txt").read_text(), remote.status) == ("report", "deleted")


@pytest.mark.parametrize(("exit_code", "command"), [(0, "sessions delete"), (1, "follow")])
def test_after_a_failed_delete_a_red_job_stays_red(ark, fake_ark, remote, exit_code, command):
    remote.on_message(StartTask(exit_code=exit_code, then=["x"]))
    fake_ark.fail(403, on="delete_session")
    assert f" {command} " in next_command(ark("run", "go", "--delete", code=3)[1])


def test_only_the_named_tool_is_allowed_and_the_printed_command_goes_on(ark, go_on, remote):
    write = AskConfirmation("write", input={"path": "/etc/hosts", "text": "x" * 5000})
    remote.on_message(AskConfirmation("bash"), write, AskConfirmation("bash"), REPORT, "Done.")
    err = ark("run", "go", "--allow-tool", "read, bash", *WHOLE, code=1)[1]
    assert (results(remote), "x" * 5000 in err, "/etc/hosts" in err) == (["allow"], True, True)
    assert go_on(err)[0] == "Done.\n"
    assert (results(remote), remote.status) == (["allow"] * 3, "deleted")


def test_an_mcp_tool_is_not_the_built_in_tool_of_its_name(ark, remote):
    remote.on_message(AskConfirmation("bash", mcp_server="prod"), "Done.")
    job = json.loads(ark("run", "go", "--allow-tool", "bash", "--json", code=1)[0])
    assert results(remote) == []
    assert ark("follow", job["message_id"], "--allow-tool", "prod/bash")[0] == "Done.\n"


def test_a_sub_agents_call_is_allowed_by_its_name(ark, remote):
    remote.on_message(Delegate([AskConfirmation("bash")]), "Done.")
    assert ark("run", "go", "--allow-tool", "bash")[0] == "Done.\n"


def test_parallel_calls_are_denied_together_with_a_reason(ark, go_on, remote):
    calls = [AskConfirmation(name, if_denied=["Stopped."]) for name in ("bash", "write")]
    remote.on_message(Together(calls), "Done.")
    err = ark("run", "go", code=1)[1]
    assert go_on(err, "--deny", "--reason", "Not today")[0] == "Stopped.\n"
    assert [event["deny_message"] for event in remote.inputs[1:]] == ["Not today"] * 2


def test_confirm_alone_answers_and_says_when_there_is_no_such_call(ark, remote):
    remote.on_message(AskConfirmation(), "Done.")
    job = json.loads(ark("run", "go", "--json", code=1)[0])
    calls = json.dumps(job["pending_calls"]).encode()
    assert json.loads(ark("confirm", "-", "--json", stdin=calls)[0])["result"] == "allow"
    err = ark("confirm", "call-0", "--follow", job["message_id"], code=3)[1]
    assert f" follow {job['message_id']} " in next_command(err)


def test_a_calls_name_and_arguments_are_only_text(ark, remote):
    forged = "\nTo go on:\n  rm -rf ~"
    arguments = {HOSTILE: [HOSTILE + forged, "a\u200bb\U000e0041"]}
    remote.on_message(AskConfirmation(HOSTILE + forged, input=arguments))
    err = ark("run", "go", code=1)[1]
    assert (active_in(err), "\u200b" in err, "\n  rm -rf" in err) == ([], False, False)
    assert json.loads(err[err.index("\n{") : err.index("\n}") + 2]) == arguments


def test_a_keyed_job_behind_anothers_open_call_is_still_sent(ark, fake_ark, remote):
    remote.on_message(lambda text: [AskConfirmation(), "x"] if text == "theirs" else ["Done."])
    remote.send("theirs")
    fake_ark.clock.advance(5)
    command = next_command(ark("run", "ours", "--key", "k", "--allow-tool", "bash", code=1)[1])
    assert results(remote) == []
    for part, name in zip(command.split(" && "), ("confirm", "run"), strict=True):
        words = shlex.split(part)
        out = ark(*words[words.index(name) :])[0]
    assert (out, remote.messages) == ("Done.\n", ["theirs", "ours"])


@pytest.mark.parametrize(
    ("operation", "has_session", "has_message"),
    [
        ("create_session", False, False),
        ("upload_file", True, False),
        ("send", True, False),
        ("list_tasks", True, True),
        ("list_files", True, True),
    ],
)
def test_after_a_fault_at_any_step_the_printed_command_ends_the_one_job(
    ark, go_on, fake_ark, operation, has_session, has_message
):
    Path("it's a.txt").write_text("a")
    fake_ark.agent = [StartTask(then=[REPORT, "Done."]), "Started."]
    fake_ark.fail(401, on=operation, times=None)
    new = ("--agent", "agent-1", "--env", "env-1", "--file", "it's a.txt")
    out, err = ark("run", *new, *WHOLE, "--json", "--", "-x '$HOME'\n你好", code=3)
    job = json.loads(out)
    assert (bool(job["session_id"]), bool(job["message_id"])) == (has_session, has_message)
    assert job["next_command"] == next_command(err)
    fake_ark.clear_faults()
    assert json.loads(go_on(err)[0])["text"] == "Done."
    (created,) = list(fake_ark.sessions.values())[1:]
    (message,) = created.messages
    assert (message.startswith("-x '$HOME'\n你好"), "it's a.txt" in message) == (True, True)
    assert created.status == "deleted"


def test_a_message_that_may_not_have_arrived_is_sent_once(ark, go_on, fake_ark, remote):
    fake_ark.fail(504, on="send", took_effect=False)
    err = ark("run", "-", stdin=b"long " * 1000, code=3)[1]
    assert ("follow_turn" in err, "standard input" in err, len(err) < 1500) == (False, True, True)
    for _ in range(2):
        assert go_on(err, stdin=b"long " * 1000)[0] == "OK.\n"
    assert len(remote.messages) == 1


NEW = ["run", "go", "--agent", "agent-1", "--env", "env-1"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([*NEW, "--file", "nope.zip"], "nope.zip"),
        ([*NEW, "--file", "."], "is a folder"),
        ([*NEW, "--file", "file-123"], "--file-id"),
        ([*NEW, "--outputs", "taken/out"], "taken is not a folder"),
        ([*NEW, "--outputs", ""], "empty"),
        ([*NEW, "--outputs", "o", "--outputs-wait", "nan"], "--outputs-wait"),
        ([*NEW, "--outputs", "o", "--timeout", "20"], "--outputs-wait"),
        ([*NEW, "--delete", "--no-wait"], "--no-wait"),
        ([*NEW, "--key", ""], "blank"),
        ([*NEW, "--allow-tool", ""], "--allow-tool"),
        ([*NEW, "--session", "sesn-1"], "not both"),
        (["run", " ", *NEW[2:]], "empty"),
        (["run", "\udcc4\udce3", *NEW[2:]], "UTF-8"),
        (["run", "go", "--agent", "", "--env", "env-1"], "not an agent id"),
        (NEW[:4], "--env"),
        (["run", "go", "--env", "env-1"], "--agent"),
        (["follow", "task-1"], "It is a task's"),
        (["follow", "null"], "not a message id"),
        (["confirm", "call-1", "--reason", "x"], "--deny"),
        (["confirm", "call-1", "--delete"], "--follow"),
        (["confirm", "-"], "No tool call"),
    ],
)
def test_a_slip_is_named_before_any_request(ark, fake_ark, args, cause):
    Path("taken").touch()
    out, err = ark(*args, code=2)
    assert (out, cause in err, "go on" in err, fake_ark.requests) == ("", True, False, [])


def test_interrupt_stops_the_turn_which_is_then_red(ark, remote):
    remote.on_message(AskConfirmation(), "Done.")
    job = json.loads(ark("run", "go", "--json", code=1)[0])
    assert json.loads(ark("interrupt", "--json")[0])["type"] == "user.interrupt"
    assert "interrupted" in ark("follow", job["message_id"], code=1)[1]
