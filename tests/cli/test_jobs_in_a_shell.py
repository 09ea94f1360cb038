"""Jobs as real processes: from an empty shell, stopped by a signal, and on a terminal."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from ark_tasks.testing import AskConfirmation, Deliver, Pause, Say, StartTask
from tests.cli.support import (
    COMMAND,
    HOSTILE,
    PIPES,
    Terminal,
    active_in,
    cli,
    next_command,
    pasted,
)
from tests.support import KEY, ROOT, eventually

pytestmark = pytest.mark.usefixtures("in_a_shell")

LINE = (
    'ark-tasks run "Fix the failing test" --agent A --env E --file repo.zip --allow-tool bash '
    "--outputs out/ --delete"
)


@pytest.mark.parametrize("text", ["Fix the failing test", "Delete the failing test"])
def test_the_manuals_job_against_fake_server(text):
    manual = (ROOT / "docs/cli.md").read_text()
    assert LINE in " ".join(manual.replace("\\\n", "").split())
    Path("repo.zip").write_bytes(b"PK")
    with subprocess.Popen([*COMMAND, "fake-server", "--speed", "5"], **PIPES) as server:
        try:
            exports = b"".join(server.stdout.readline() for _ in range(5)).decode()
            script = (
                f'set -eu\nark-tasks() {{ {" ".join(COMMAND)} "$@"; }}\n{exports}'
                f"export ARK_OUTPUTS_WAIT=0.1\n{LINE.replace('Fix the failing test', text)}\n"
                'ark-tasks sessions list --agent A; echo "$AGENT_ID $ENVIRONMENT_ID"'
            )
            done = subprocess.run(["bash", "-c", script], input="", text=True, timeout=60, **PIPES)
        finally:
            server.terminate()
    answer, ids = done.stdout.splitlines()
    assert (done.returncode, answer[:13], ids) == (0, "All 128 pass.", "agent-fake env-fake")
    assert (done.stderr[:5], "Allowed" in done.stderr) == ("sesn-", "Delete" in text)
    assert Path("out/test-log.txt").read_text().startswith("128 passed")


@pytest.mark.parametrize(
    ("stop", "code"), [(None, 124), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_job_that_was_stopped_goes_on_and_is_red_when_its_task_fails(remote, stop, code):
    folder = "my 'out' $x\x1b"
    remote.on_message(
        StartTask(states=["running"], then=[Deliver("log", b"log"), "Broken."]), "On."
    )
    args = ["run", "go", "--json", "--outputs", folder, "--outputs-wait", "0.1"]
    with subprocess.Popen(
        [*COMMAND, *args, "--timeout", "50" if stop else "2"], **PIPES
    ) as process:
        eventually(lambda: any(event["type"] == "session.status_idle" for event in remote.events))
        if stop:
            process.send_signal(stop)
        out, err = (stream.decode() for stream in process.communicate())
    job = json.loads(out)
    assert (process.returncode, job["session_id"], job["outcome"]) == (code, remote.id, None)
    assert f" follow {job['message_id']} " in job["next_command"] == next_command(err)
    assert (KEY in out + err, "\x1b" in err) == (False, False)
    remote.tasks[0].set_state("failed")
    assert json.loads(pasted(job["next_command"], code=1)[0])["text"] == "Broken."
    assert (os.listdir(folder), remote.messages) == (["log"], ["go"])


def test_ctrl_c_during_the_send_gives_a_command_that_does_not_send_again(remote, fake_ark):
    fake_ark.delay(30, on="send")
    with subprocess.Popen([*COMMAND, "run", "go"], **PIPES) as process:
        eventually(lambda: remote.messages)
        process.send_signal(signal.SIGINT)
        command = next_command(process.communicate()[1].decode())
    assert (pasted(command)[0], remote.messages) == ("OK.\n", ["go"])


def test_the_confirm_command_works_when_pasted(remote):
    remote.on_message(AskConfirmation(), "Done.")
    assert pasted(next_command(cli("run", "go", code=1)[1]))[0] == "Done.\n"


@pytest.mark.parametrize(
    ("typed", "reply"), [("y\n", "Done."), (" YES \n", "Done."), ("n\n", "Left."), ("\n", "Left.")]
)
def test_a_terminal_shows_the_whole_call_and_asks(remote, typed, reply):
    arguments = {"command": f"{'x' * 3000} {HOSTILE} the-end"}
    ask = AskConfirmation("write", input=arguments, if_denied=["Left."])
    remote.on_message(AskConfirmation("bash"), ask, "Done.")
    with Terminal("run", "go", "--allow-tool", "bash") as terminal:
        shown = terminal.read(until='Allow "write"? [y/N]')
        assert all(part in shown for part in ("x" * 3000, "the-end", "Scroll up"))
        assert (active_in(shown), len(remote.inputs)) == ([], 2)
        terminal.type("yellow\n")
        terminal.read(until="[y/N]")
        terminal.type(typed)
        assert (reply in terminal.read(), terminal.process.wait()) == (True, 0)


@pytest.mark.parametrize(("ending", "code"), [("eof", 1), ("timeout", 124), ("ctrl-c", 130)])
def test_a_prompt_that_is_not_answered_approves_nothing(remote, ending, code):
    remote.on_message(AskConfirmation(), "Done.")
    with Terminal("run", "go", "--timeout", "2" if ending == "timeout" else "50") as terminal:
        terminal.type("y\n")  # Before the call is shown.
        terminal.read(until="[y/N]")
        if ending == "eof":
            terminal.type("\x04")
        elif ending == "ctrl-c":
            terminal.process.send_signal(signal.SIGINT)
        assert ("go on" in terminal.read(), terminal.process.wait()) == (True, code)
    assert len(remote.inputs) == 1


def test_a_terminal_shows_a_reply_while_it_is_written_but_no_reasoning(remote):
    remote.on_message(Say("First.", thinking="private"), Pause(50))
    with Terminal("run", "go") as terminal:
        shown = terminal.read(until="First.")
        piece = {"type": "content_delta", "content": {"type": "text", "text": f"Half {HOSTILE}"}}
        for event in (
            {"type": "event_start", "event": {"id": "sevt-1", "type": "agent.message"}},
            {"type": "event_delta", "event_id": "sevt-1", "delta": piece},
        ):
            remote.push_raw(f"data: {json.dumps(event)}\n\n".encode())
        shown += terminal.read(until="Waiting for the agent") + terminal.read(until="Half [bold")
    assert ("private" in shown, active_in(shown)) == (False, [])
