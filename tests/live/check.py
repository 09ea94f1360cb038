"""Checks our assumptions against real Ark, given ARK_API_KEY and SESSION_ID. It spends tokens.

With `--fake` it runs against the loopback fake instead, which checks only this script.
"""

import contextlib
import os
import re
import sys
import time
from itertools import pairwise

from ark_tasks import (
    ArkTasks,
    ArkTasksError,
    NotFoundError,
    SessionIdle,
    TaskUpdate,
    UnknownEvent,
    UserMessage,
)
from ark_tasks.testing import AskConfirmation, CallCustomTool, FakeArk, Say, StartTask, Together
from tests.live import sessions, tools, turns
from tests.live.turns import PROMPT


def a_turn_with_a_task(session):
    with session.stream_turn(PROMPT.format(20), timeout=600) as stream:
        items = list(stream)
        turn = stream.result()
    ended = time.monotonic()
    live = [item for item in items if not isinstance(item, TaskUpdate)]
    stamps = [event.processed_at.timestamp() for event in live if event.processed_at]
    echo = next((e for e in live if isinstance(e, UserMessage) and e.id == turn.message_id), None)
    yield "The turn ends normally", turn.outcome == "end_turn"
    yield "The id that we give a message is kept", turn.message_id.startswith("sevt-ch")
    yield "The message is echoed under that id", echo is not None
    yield "Every event has a class", not any(isinstance(event, UnknownEvent) for event in live)
    yield (
        "Stamps follow the stream's order to within 5 s",
        all(b > a - 5 for a, b in pairwise(stamps)),
    )
    yield "The task is found by listing", len(turn.tasks) == 1
    for task in turn.tasks[:1]:
        yield "An ended task has a result", task.result is not None
        yield "An ended task has finished_at", task.finished_at is not None
        if echo and echo.processed_at and task.finished_at:
            yield (
                "Tasks and events share a clock",
                echo.processed_at.timestamp() - 0.001 <= task.created_at.timestamp() <= stamps[-1],
            )
            yield "The agent follows up on a task's end", stamps[-1] >= task.finished_at.timestamp()
    yield (
        "Idle is sent while a task is open",
        f"{sum(isinstance(e, SessionIdle) for e in live) > 1}",
    )

    pushed = [event.id for event in live if event.type != "user.message"]
    while time.monotonic() < ended + 60:
        newest = next(iter(session.list_events(order="desc").pages())).items
        stored = [event.id for event in reversed(newest) if event.id in pushed]
        if len(stored) == len(pushed):
            break
        time.sleep(0.5)
    yield "History has each pushed event, under its id, within 60 s", set(stored) == set(pushed)
    yield "History's order is the stream's", stored == pushed
    yield "History trailed the turn's end by", f"at most {time.monotonic() - ended:.1f} s"
    again = session.follow_turn(turn.message_id, timeout=300)
    yield "History alone gives the same turn", again == turn


def a_cancel(session):
    turn = session.run_turn(PROMPT.format(120), wait_for_tasks=False, timeout=600)
    if not (running := [task for task in turn.tasks if not task.done]):
        yield "A cancel stops bash", "not tried: no task was still running at the first idle"
        return
    result = session.cancel_and_wait(running[0], timeout=60)
    yield "A cancel stops bash", result.outcome == "cancelled"
    yield "Repeating a cancel is harmless", session.cancel(running[0]).outcome == "cancelled"


def an_unknown_task(session):
    try:
        session.get_task("task-20200101000000-nosuch")
    except ArkTasksError as error:
        yield "An unknown task id is a 404", isinstance(error, NotFoundError)
    else:
        yield "An unknown task id is a 404", False


def report(client, session):
    broken = 0
    checks = [check(session) for check in (an_unknown_task, a_turn_with_a_task, a_cancel)]
    checks += [check(client, session) for part in (turns, tools, sessions) for check in part.CHECKS]
    for check in checks:
        try:
            for assumption, finding in check:
                broken += finding is False
                label = {True: "held", False: "BROKEN"}.get(finding, "seen")
                print(
                    f"{label:7}{assumption}{f': {finding}' if label == 'seen' else ''}", flush=True
                )
        except ArkTasksError as error:
            broken += 1
            print(f"BROKEN {check.__name__} could not finish: {error}")
    return broken


def scripted_agent(text):
    """Does what each prompt asks, and says so, as a model would."""
    if text == tools.LOOK_UP:
        first = CallCustomTool("look_up", {"key": "a"}, then=lambda value: [f"a is {value}."])
        return [Together([first, *(CallCustomTool("look_up", {"key": key}) for key in "bc")])]
    if text == tools.RUN:
        call = AskConfirmation(input={"command": "echo hello"}, if_denied=["It was not allowed."])
        return [call, "It printed hello."]
    if sleep := re.search(r"`sleep (\d+)`", text):
        task = StartTask(states=[("running", int(sleep[1])), "succeeded"], then=["It has ended."])
        return [task, "I started it in the background."]
    return [Say("Hello, and welcome.", thinking="A greeting will do.")]


def main():
    with contextlib.ExitStack() as stack:
        if "--fake" in sys.argv:
            fake = FakeArk(agent=scripted_agent)
            url = stack.enter_context(fake.serve(speed=10))
            os.environ.update(
                ARK_API_KEY="k", ARK_BASE_URL=url, SESSION_ID=fake.add_session().id, no_proxy="*"
            )
            print("This is the simulated service, so it shows nothing about real Ark.")
        elif not (os.environ.get("ARK_API_KEY") and os.environ.get("SESSION_ID")):
            sys.exit("Set ARK_API_KEY, and SESSION_ID to an idle session whose agent has bash.")
        else:
            print(
                "This sends eight messages to real Ark and SPENDS TOKENS. It also creates and "
                "deletes nine sessions and a file. Ctrl-C within 5 s stops it."
            )
            time.sleep(5)
        client = stack.enter_context(ArkTasks())
        sys.exit(bool(report(client, client.session(os.environ["SESSION_ID"]))))


if __name__ == "__main__":
    main()
