"""The package as a user gets it, in clean environments outside the checkout."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile

import pytest

from ark_tasks.cli.simulated import scripted_agent
from tests.support import ROOT, code_blocks


def run(*command, cwd, code=0, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def install(folder, requirement, cwd=None):
    venv.create(folder / "env", with_pip=True)
    run(folder / "env/bin/pip", "install", requirement, cwd=cwd or folder)
    return folder / "env/bin"


def test_the_wheel_holds_the_package_alone(built):
    with zipfile.ZipFile(built["wheel"]) as wheel:
        names = wheel.namelist()
    assert "ark_tasks/py.typed" in names
    assert all(name.startswith(("ark_tasks/", "ark_tasks-")) for name in names)


@pytest.mark.parametrize("extras", ["", "[cli,testing]"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git", "clone"])
def test_the_main_job_runs(built, source, extras, fake_ark, remote, tmp_path):
    if source == "clone":
        scripts = install(tmp_path, f".{extras}", cwd=ROOT)
    else:
        url = f"git+file://localhost{ROOT}" if source == "git" else built[source].as_uri()
        scripts = install(tmp_path, f"ark-tasks{extras} @ {url}")
    remote.on_message(scripted_agent)
    with fake_ark.serve(speed=10) as base_url:
        user = {
            "cwd": tmp_path,
            "ARK_API_KEY": "k",
            "ARK_BASE_URL": base_url,
            "SESSION_ID": remote.id,
        }
        assert "end_turn All 128 pass." in run(
            scripts / "python", "-c", code_blocks("python")["README-0"], **user
        )
        listed = run(scripts / "ark-tasks", "list", code=0 if extras else 2, **user)
    assert ("succeeded" if extras else "'cli' extra") in listed
    if not extras:
        frozen = run(
            scripts / "python",
            "-c",
            "import importlib.metadata as m; print(*(d.name for d in m.distributions()))",
            cwd=tmp_path,
        )
        assert len(set(frozen.split()) - {"pip", "setuptools"}) <= 15


def test_a_project_with_the_testing_extra_runs_the_manuals_tests(built, tmp_path):
    scripts = install(tmp_path, f"{built['wheel']}[testing]")
    examples = [code for name, code in code_blocks("python").items() if name.startswith("testing")]
    for number, code in enumerate(examples):
        (tmp_path / f"test_{number}.py").write_text(code)
    assert f"{len(examples)} passed" in run(scripts / "pytest", "-W", "error", cwd=tmp_path)


def test_a_users_program_type_checks_and_the_plugin_does_no_harm_without_the_extra(built, tmp_path):
    python = install(tmp_path, str(built["wheel"])) / "python"
    shutil.copy(ROOT / "tests/packaging/typed_program.py", tmp_path)
    (tmp_path / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    mypy = ["mypy", "--strict", "--python-executable", python]
    for checker in (mypy, ["pyright", "--pythonpath", python]):
        run(
            sys.executable,
            "-m",
            *checker,
            "typed_program.py",
            cwd=tmp_path,
            PYRIGHT_PYTHON_IGNORE_WARNINGS="1",
        )
    run(python, "-m", "pip", "install", "pytest", cwd=tmp_path)
    (tmp_path / "test_it.py").write_text(
        "def test_it(fake_ark):\n    assert not fake_ark.requests\n"
    )
    assert "1 passed" in run(python, "-m", "pytest", cwd=tmp_path)
