"""The Temporal example in real time, with a real server and real processes."""

import os
import random
import signal
import time

from tests.fleet.processes import until
from tests.fleet.service import video_of

JOBS = int(os.environ.get("FLEET_JOBS", 200))
KILLS = int(os.environ.get("FLEET_KILLS", 24))


def test_killed_workers_never_pay_twice(fleet, capfd):
    prompts = [f"A video of 第 {number} sunrise" for number in range(1, JOBS + 1)]
    at_once, draw, began = min(JOBS // 2, 24), random.Random(0), time.monotonic()
    fleet.serve(requests_per_second=at_once * 3 // 2)
    for _ in range(3):
        fleet.add_worker()
    fleet.start_batch("\n".join(prompts), at_once)
    for kill in range(KILLS):
        # Spread over the batch, but clear of its end, so that there is always a try to kill.
        due = 1 + kill * (JOBS - at_once) // KILLS
        until(lambda due=due: fleet.state()["sessions"] >= due)
        worker, _ = draw.choice(until(fleet.tries))
        fleet.kill(worker)
        fleet.add_worker()
    assert fleet.batch.wait(120 + JOBS) == 0

    state, rows = fleet.state(), fleet.report()
    assert state["sessions"] == JOBS
    assert sorted(state["messages"]) == sorted(prompts)
    assert (state["tasks"], state["interrupts"]) == (["succeeded"] * JOBS, 0)
    assert len(list(fleet.videos.iterdir())) == JOBS
    for prompt, row in zip(prompts, rows, strict=True):
        assert (fleet.videos / row["videos"]).read_bytes() == video_of(prompt)
        assert [int(row["input_tokens"]), int(row["output_tokens"])] == state["tokens"][prompt]
    assert 1 < state["most_at_once"] <= at_once
    assert state["throttled"] > 0
    with capfd.disabled():
        print(
            f"\n{JOBS} jobs and {KILLS} kills in {time.monotonic() - began:.0f} s: "
            f"{state['sessions']} sessions, {len(state['messages'])} messages, {len(rows)} videos, "
            f"{state['streams']} streams, {state['requests']} requests, {state['throttled']} 429s"
        )


def test_only_a_cancelled_workflow_stops_its_tasks(fleet):
    def is_followed_by(worker):
        tries = fleet.tries()
        is_waiting = [by is worker and beat.startswith("task task-") for by, beat in tries]
        return is_waiting == [True, True] and fleet.state()["open_streams"] == 2

    def check_nothing_stopped():
        state = fleet.state()
        assert (state["tasks"], state["interrupts"]) == (["running"] * 2, 0)

    fleet.serve(requests_per_second=100)
    first = fleet.add_worker()
    fleet.start_batch("endless 1\nendless 2\nendless, and never begun", at_once=2)
    until(lambda: is_followed_by(first))

    second = fleet.add_worker()
    first.terminate()
    assert first.wait(60) == 0
    until(lambda: is_followed_by(second))
    check_nothing_stopped()

    second.send_signal(signal.SIGSTOP)  # Its tries time out, and it learns of that on waking.
    third = fleet.add_worker()
    until(lambda: fleet.state()["open_streams"] == 4)
    second.send_signal(signal.SIGCONT)
    until(lambda: is_followed_by(third))
    check_nothing_stopped()

    fleet.cancel()
    assert fleet.batch.wait(120) == 1
    state = fleet.state()
    assert (fleet.status(), state["tasks"]) == ("CANCELED", ["cancelled"] * 2)
    assert (state["sessions"], sorted(state["messages"])) == (2, ["endless 1", "endless 2"])


def test_a_cancel_stops_the_tasks_of_a_worker_that_has_died(fleet):
    fleet.serve(requests_per_second=100)
    worker = fleet.add_worker()
    fleet.start_batch("endless", at_once=1)
    until(lambda: fleet.state()["tasks"] == ["running"])
    fleet.kill(worker)
    fleet.cancel()
    fleet.add_worker()
    assert fleet.batch.wait(120) == 1
    assert (fleet.status(), fleet.state()["tasks"]) == ("CANCELED", ["cancelled"])


def test_jobs_that_give_no_video_are_reported_and_the_rest_go_on(fleet):
    fleet.serve(requests_per_second=100)
    fleet.add_worker()
    fleet.start_batch("\ufeff forbidden \r\n\r\nA dog\r\nA cat\r\n", at_once=1)
    assert fleet.batch.wait(120) == 1
    refused, failed, made = fleet.report()
    assert ("BadRequestError" in failed["error"], failed["output_tokens"]) == (True, "")
    assert "I cannot make that." in refused["error"]
    assert (refused["videos"], refused["output_tokens"], made["error"]) == ("", "20", "")
    assert (fleet.videos / made["videos"]).read_bytes() == video_of("A cat")
    assert sorted(fleet.state()["messages"]) == ["A cat", "forbidden"]
