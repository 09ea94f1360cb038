import runpy
import sys

import pytest

from ark_tasks import ConfigurationError
from ark_tasks.cli.simulated import scripted_agent
from ark_tasks.testing import StartTask
from tests.support import ROOT


def run(name, *args):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *args])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_tour(as_user, capsys):
    as_user.on_message(
        lambda text: (
            scripted_agent(text)
            if "20" in text
            else [StartTask(states=["running"])] * ("600" in text)
        )
    )
    run("tour.py")
    printed = capsys.readouterr().out
    assert all(
        word in printed for word in ("page:", "succeeded", "cancelled", "session.status_idle")
    )


def test_a_missing_key_is_an_error(as_user, monkeypatch):
    monkeypatch.delenv("ARK_API_KEY")
    with pytest.raises(ConfigurationError):
        run("tour.py")


@pytest.mark.parametrize(("exit_code", "expected"), [(0, 0), (3, 3), (None, 1)])
def test_background_tests(as_user, exit_code, expected):
    as_user.on_message(StartTask(exit_code=exit_code, then=["Summed up."]))
    with pytest.raises(SystemExit) as caught:
        run("background_tests.py")
    assert caught.value.code == expected


def test_video(as_user, tmp_path):
    as_user.on_message(scripted_agent)
    run("video.py")
    assert [path.stat().st_size for path in tmp_path.glob("*.mp4")] == [2_000_000]


def test_deadline(as_user, capsys):
    as_user.add_task(states=[("running", 5), "succeeded"])
    as_user.add_task(on_cancel="accept"), as_user.add_task(on_cancel="refuse")
    run("deadline.py", "30")
    outcomes = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    assert outcomes == ["succeeded", "refused", "cancelled"]
