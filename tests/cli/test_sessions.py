"""The commands about sessions and uploads."""

import json
from pathlib import Path

import pytest

from ark_tasks import ArkTasks
from tests.cli.support import HOSTILE, active_in, on_terminal

NEW = ("sessions", "create", "--agent", "agent-1", "--env", "env-1")


def test_a_session_is_created_found_archived_and_deleted(ark, fake_ark, monkeypatch):
    monkeypatch.setenv("AGENT_ID", "agent-1")
    monkeypatch.setenv("ENVIRONMENT_ID", "env-1")
    create = ("sessions", "create", "--title", "Nightly", "--tag", "team = ci", "--key", "k")
    name = ark(*create)[0].strip()
    assert json.loads(ark(*create, "--json")[0]) == {"id": name}
    listed = ark("sessions", "list", "--tag", "team=ci", "--status", "Idle")[0]
    cells = listed.strip().split("\t")
    assert cells[:2] + cells[3:] == [name, "idle", "agent-1", "Nightly"]
    assert ark("sessions", "archive", "-", stdin=listed.encode())[0] == f"{name}\tarchived\n"
    assert ark("sessions", "list", "--agent", "agent-1")[0] == ""
    assert name in ark("sessions", "list", "--archived")[0]
    ark("sessions", "delete", name)
    assert fake_ark.sessions[name].status == "deleted"


@pytest.mark.parametrize(("command", "status"), [("delete", "deleted"), ("archive", "terminated")])
def test_a_busy_session_needs_force_and_does_not_stop_the_others(
    ark, fake_ark, remote, command, status
):
    task, other = remote.add_task(), fake_ark.add_session()
    assert "pass --force" in ark("sessions", command, remote.id, other.id, code=1)[1]
    assert (task.state, other.status) == ("running", status)
    ark("sessions", command, remote.id, "--force")
    assert (task.state, remote.status) == ("cancelled", status)


def test_no_session_is_removed_unless_it_is_named(ark, fake_ark):
    ark("sessions", "delete", code=2)
    ark("sessions", "delete", "-")
    assert fake_ark.requests == []


def test_a_listing_leaves_out_the_agents_settings(ark, fake_ark):
    with fake_ark.client() as client:
        client.create_session({"type": "agent_with_overrides", "id": "a", "system": "secret"}, "e")
    out = ark("sessions", "list", "--agent", "a", "--json")[0]
    assert (json.loads(out)["agent_id"], "secret" in out) == ("a", False)


def test_an_upload_serves_several_sessions(ark, fake_ark, remote):
    Path("rules.txt").write_text("Be brief.")
    uploaded = ark("upload", "rules.txt")[0]
    assert not remote.mounts
    name = ark(*NEW, "--file-id", "-", stdin=uploaded.encode())[0].strip()
    ark("run", "go", "--file-id", uploaded.split()[0])
    assert (len(fake_ark.sessions[name].mounts), "rules.txt" in remote.messages[0]) == (1, True)
    assert len(fake_ark.requests_to("upload_file")) == 1


def test_upload_checks_every_path_first_and_can_mount(ark, fake_ark, remote):
    Path("a.txt").write_text("a")
    assert "b.txt" in ark("upload", "a.txt", "b.txt", code=2)[1]
    assert fake_ark.requests == []
    out = ark("upload", "a.txt", "--mount")[0]
    assert out.endswith("\t/mnt/session/uploads/a.txt\n")
    assert (ark("upload", "a.txt", "--session", remote.id)[0], len(remote.mounts)) == (out, 1)


def test_a_title_is_only_text_on_a_terminal(in_a_shell):
    with ArkTasks() as client:
        name = client.create_session("a", "e", title=HOSTILE).id
    shown = on_terminal("sessions", "list")
    assert (name in shown, "red]你好" in shown, active_in(shown)) == (True, True, [])
