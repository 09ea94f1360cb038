import functools
import io
import sys

import pytest

import ark_tasks
from ark_tasks.cli import main
from tests.support import KEY


@pytest.fixture
def _as_a_user(_isolated, remote, monkeypatch, tmp_path):
    for name in ("AGENT_ID", "ENVIRONMENT_ID", "ARK_OUTPUTS_WAIT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ARK_API_KEY", KEY)
    monkeypatch.setenv("SESSION_ID", remote.id)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_a_shell(_as_a_user, served, monkeypatch):
    """Subprocesses reach the fake on loopback, in real time."""
    monkeypatch.setenv("ARK_BASE_URL", served)


@pytest.fixture
def ark(_as_a_user, fake_ark, respx_mock, monkeypatch, capsys):
    """Runs a command in this process, in virtual time. Gives its output and its messages."""
    monkeypatch.setenv("ARK_BASE_URL", fake_ark.base_url)
    virtual = functools.partial(ark_tasks.ArkTasks, clock=fake_ark.clock)
    monkeypatch.setattr(ark_tasks, "ArkTasks", virtual)
    fake_ark.mount(respx_mock)

    def run(*args, code=0, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["ark-tasks", *args])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as caught:
            main()
        out, err = capsys.readouterr()
        assert caught.value.code == code, err
        return out, err

    return run
