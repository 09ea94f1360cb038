import functools

import pytest

import ark_tasks


@pytest.fixture
def as_user(fake_ark, remote, respx_mock, monkeypatch, tmp_path):
    """Lets a program that builds its own client run against the fake, in virtual time."""
    monkeypatch.setenv("ARK_API_KEY", "k")
    monkeypatch.setenv("ARK_BASE_URL", fake_ark.base_url)
    monkeypatch.setenv("SESSION_ID", remote.id)
    monkeypatch.setenv("AGENT_ID", "agent-1")
    monkeypatch.setenv("ENVIRONMENT_ID", "env-1")
    monkeypatch.chdir(tmp_path)
    fake_ark.mount(respx_mock)
    for cls in (ark_tasks.ArkTasks, ark_tasks.AsyncArkTasks):
        on_our_clock = functools.partialmethod(cls.__init__, clock=fake_ark.clock)
        monkeypatch.setattr(cls, "__init__", on_our_clock)
    return remote
