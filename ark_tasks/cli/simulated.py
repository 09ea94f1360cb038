"""The commands that run the fake service."""

import os
import re
import runpy
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from .context import explained
from .options import AsJson
from .output import say, say_json, tell

if TYPE_CHECKING:
    from .. import Session
    from ..testing import FakeSession, Say, StartTask, Step


_REASONING = (
    "This may take longer than one step, so it belongs in a background task. "
    "I will start it, say what happens next, and look at the result when it ends."
)
_PLAN = (
    "I started it in the background. It runs in the session's sandbox, so it goes on even if you "
    "disconnect. When it ends I will read its output, write the full log to a file that you can "
    "download, and sum up the result here. Nothing is needed from you in the meantime."
)
_LOG = "test-log.txt"
_CHARACTERS_A_SECOND = 200


def scripted_agent(text: str) -> "list[Step | str]":
    """Starts a task for any message. Words in the message choose which, and what comes first."""
    from ..testing import AskConfirmation, Together

    request, _, attached = text.partition("\n\nAttached files:\n")
    task, reply = _background_work(request)
    calls: list[AskConfirmation | StartTask] = [task]
    if re.search(r"\b(delete|confirm)\b", request, re.IGNORECASE):
        arguments = {"command": "rm -rf build/ .cache/", "description": "Remove old build files"}
        denied = ["You did not allow that, so I left everything as it was."]
        calls.insert(0, AskConfirmation("bash", input=arguments, if_denied=denied))
    remark = f"I have your files: {', '.join(attached.splitlines())}." if attached else ""
    return [Together(calls[:1], remark=remark), *calls[1:], reply]


def _background_work(request: str) -> "tuple[StartTask, Say]":
    from ..testing import Deliver, Say, StartTask

    video, fail = "video" in request.lower(), "fail" in request.lower().split()
    passed: list[Step | str] = [
        Deliver(_LOG, b"128 passed in 2.00s\n"),
        f"All 128 pass. The log is /mnt/session/outputs/{_LOG}.",
    ]
    task = StartTask(
        "video_generate" if video else "bash",
        states=[("queued", 0.3), ("running", 2), "failed" if fail else "succeeded"],
        exit_code=None if video else int(fail),
        output="Saved the video." if video else "3 failed" if fail else "128 passed",
        description=request[:80],
        video=bytes(2_000_000) if video else None,
        on_cancel="refuse" if video else "accept",
        then=["The task failed."] if fail else ["The video is ready."] if video else passed,
    )
    reply = "I started it in the background." if video or fail else _PLAN
    return task, Say(reply, thinking=_REASONING, seconds=len(reply) / _CHARACTERS_A_SECOND)


def _environment(base_url: str, session_id: str) -> dict[str, str]:
    """The fake takes any key, agent and environment."""
    return {
        "ARK_BASE_URL": base_url,
        "SESSION_ID": session_id,
        "ARK_API_KEY": "fake-key",
        "AGENT_ID": "agent-fake",
        "ENVIRONMENT_ID": "env-fake",
    }


def fake_server(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0,
    speed: Annotated[float, typer.Option(help="How much faster than real time.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Serve a simulated Ark on loopback. Its agent starts a task for any message."""
    from ..testing import FakeArk

    fake = FakeArk(agent=scripted_agent)
    session = fake.add_session()
    session.add_output("report.txt", b"A file that the simulated agent delivered.\n")
    with explained(), fake.serve(port, speed=speed) as base_url:
        try:
            tell("This is a simulation of Ark. Any key works. Stop it with Ctrl-C.")
            variables = _environment(base_url, session.id)
            if as_json:
                ids = {name.lower(): variables[name] for name in variables if name.endswith("_ID")}
                say_json({"base_url": base_url} | ids)
            else:
                for name, value in variables.items():
                    say(f"export {name}={value}")
            while not threading.Event().wait(1):
                fake.requests.clear()  # Nobody asserts on them here, and they would pile up.
        except KeyboardInterrupt:
            raise typer.Exit(130) from None


def demo() -> None:
    """Show the library at work against a simulated Ark. It needs no key and no network."""
    from .. import ArkTasks
    from ..testing import FakeArk

    fake = FakeArk(agent=scripted_agent)
    remote = fake.add_session()
    with explained(), fake.serve() as base_url:
        os.environ.update(_environment(base_url, remote.id), NO_PROXY="*", no_proxy="*")
        say(f"Everything below is simulated, by a fake Ark at {base_url}.")
        say("\n1. Ask the agent and get its tasks (the README's first example)")
        runpy.run_module(f"{__package__}.first_example")
        with ArkTasks() as client:
            session = client.session(remote.id)
            _show_tasks(session, remote)
            _show_events(session, remote)


def _show_tasks(session: "Session", remote: "FakeSession") -> None:
    say("\n2. List tasks over several pages")
    for _ in range(6):
        remote.add_task(states=["succeeded"])
    for number, page in enumerate(session.list_tasks(page_size=3).pages(), 1):
        say(f"page {number}: {len(page.items)} of the tasks, next cursor {page.next_cursor}")

    say("\n3. Wait for a task through 'unknown'")
    shaky = remote.add_task(states=[("running", 0.3), ("unknown", 1.2), "succeeded"])
    session.wait_for(shaky.task_id, on_update=lambda task: say(f"{task.task_id} {task.state}"))

    say("\n4. Cancel a task, and read it 3 s later to see what happened")
    result = session.cancel_and_wait(remote.add_task(on_cancel="accept").task_id)
    say(f"{result.task_id} {result.outcome}")


def _show_events(session: "Session", remote: "FakeSession") -> None:
    from .. import AgentMessage

    say("\n5. Follow events across a forced disconnect")
    with session.stream_events(timeout=30) as events:
        remote.say("one, before the cut")
        for event in events:
            text = event.text if isinstance(event, AgentMessage) else event.type
            say(text)
            if text.startswith("one"):
                remote.drop_streams("mid_frame")
                remote.say("two, sent while we were away")
            elif text.startswith("two"):
                remote.say("three, live again")
            else:
                break
