"""Runs every code block of the README and the manual."""

import asyncio
import inspect
import os
import re
import subprocess
import sys
import tomllib

import pytest

import ark_tasks
from ark_tasks.background import BackgroundJobs
from ark_tasks.cli.simulated import scripted_agent
from ark_tasks.testing import AskConfirmation, CallCustomTool
from tests.support import ROOT, code_blocks

PYTHON = code_blocks("python")
PROGRAMS = {name: code for name, code in PYTHON.items() if not name.startswith("testing")}
INSTALL = 'pip install ".[cli,testing]"'


def test_no_block_is_in_a_language_that_is_not_run():
    assert code_blocks(r"\w*").keys() == (PYTHON | code_blocks("sh")).keys()


def manuals_agent(text):
    if "order A-17" in text:
        return [CallCustomTool("look_up_order", {"order_id": "A-17"}, then=lambda found: [found])]
    if "Delete" in text:
        return [AskConfirmation(input={"command": "rm -rf build/"}, if_denied=["Kept."]), "Gone."]
    return scripted_agent(text)


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("index-1", "Agent: All 128 pass"),
        ("index-2", "videos/harbour/"),
        ("tools-0", "shipped"),
        ("tools-1", "'maximum': 500"),
        ("tools-2", "Kept"),
        ("tools-3", "Gone"),
    ],
)
def test_the_recipes_and_the_examples_of_tools_do_what_they_say(
    as_user, fake_ark, name, printed, capsys
):
    fake_ark.agent = manuals_agent
    with ark_tasks.ArkTasks() as client:
        exec(PROGRAMS[name], {"client": client, "session": client.session(as_user.id)})
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(as_user, fake_ark, name, capsys):
    fake_ark.agent = manuals_agent
    as_user.add_task(states=[("running", 5), "succeeded"])
    as_user.add_output("notes.txt", b"notes")
    as_user.say("Earlier.")
    with ark_tasks.ArkTasks() as client:
        names = {"client": client, "session": client.session(as_user.id)}
        exec(compile(PROGRAMS[name], name, "exec"), names)
    if "converse" in names:
        asyncio.run(check_converse(names["converse"]))
    else:
        assert capsys.readouterr().out or os.listdir()


async def check_converse(converse):
    heard = []

    class Agent:
        steer, unread = heard.append, list

        def run(self, messages):
            heard.extend(messages)
            return self

        def __await__(self):
            return asyncio.sleep(0).__await__()

    async with BackgroundJobs() as jobs:
        await jobs.submit(asyncio.sleep(0.01, "late"))
        await converse(Agent(), jobs, ["go"])
    assert [heard[0], "late" in heard[1], len(heard)] == ["go", True, 2]


@pytest.mark.parametrize("name", sorted(PYTHON.keys() - PROGRAMS.keys()))
def test_testing_example(name, request):
    names = {}
    exec(compile(PYTHON[name], name, "exec"), names)
    (test,) = [value for key, value in names.items() if key.startswith("test_")]
    test(*map(request.getfixturevalue, inspect.signature(test).parameters))


def test_shell_commands(fake_ark, tmp_path):
    """`make` targets are run by CI, and the install line by `make test-package`."""
    lines = [line for code in code_blocks("sh").values() for line in code.splitlines()]
    fake_ark.agent = scripted_agent
    remote = fake_ark.add_session()
    (tmp_path / "repo.zip").write_bytes(b"PK")
    with fake_ark.serve(speed=20) as url:
        env = os.environ | {"ARK_API_KEY": "k", "ARK_BASE_URL": url, "SESSION_ID": remote.id}
        env |= {"AGENT_ID": "agent-1", "ENVIRONMENT_ID": "env-1", "ARK_OUTPUTS_WAIT": "1"}
        env["PATH"] = os.path.dirname(sys.executable) + os.pathsep + env["PATH"]
        for line in lines:
            if line.startswith("make"):
                assert " ".join(line.split()[:2]) in (ROOT / ".ci/run").read_text().splitlines()
            elif line != INSTALL:
                assert line.startswith("ark-tasks ")
                subprocess.run(
                    line, shell=True, check=True, env=env, cwd=tmp_path, capture_output=True
                )


def test_the_readmes_first_example_is_short_and_is_the_demos():
    assert PYTHON["README-0"] == (ROOT / "ark_tasks/cli/first_example.py").read_text()
    assert len(PYTHON["README-0"].splitlines()) < 10


def test_the_lowest_versions_that_are_tested_are_those_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pinned = dict(re.findall(r"([\w-]+)==([\d.]+)", (ROOT / "Makefile").read_text()))
    for needed in project["dependencies"] + extras["cli"] + extras["testing"]:
        name, lowest = re.match(r"([\w-]+)>=([\d.]+)", needed).groups()
        assert pinned[name] in (lowest, f"{lowest}.0")
