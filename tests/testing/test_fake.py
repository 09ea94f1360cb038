import asyncio
import subprocess
import sys

import httpx
import pytest

from ark_tasks import ArkTasks, AsyncArkTasks
from ark_tasks.testing import StartTask, StuckError
from tests.support import texts


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (lambda session, task: session.wait_for(task), "task task-"),
        (lambda session, task: session.run_turn("go"), "a turn of sesn-"),
        (lambda session, task: session.cancel_all(), "the tasks of sesn-"),
    ],
)
def test_a_wait_that_could_never_end_fails_and_says_for_what(session, remote, call, what):
    remote.on_message(StartTask(states=["running"]))
    with pytest.raises(StuckError, match=f"for ever for {what}"):
        call(session, remote.add_task(on_cancel="ignore").task_id)


def test_a_wait_is_not_failed_while_another_task_may_still_end_it(fake_ark, remote):
    task = remote.add_task()

    async def main():
        asyncio.get_running_loop().call_later(0.4, task.set_state, "succeeded")
        return await asyncio.create_task(
            fake_ark.async_client().session(remote.id).wait_for(task.task_id)
        )

    assert asyncio.run(main()).succeeded


def test_an_endless_stream_arrives_one_by_one_and_time_waits_for_the_test(
    session, remote, fake_ark
):
    def again():
        remote.say("tick")
        fake_ark.clock.call_later(1, again)

    with session.stream_events() as events:
        again()
        assert [(next(events).text, fake_ark.clock.elapsed) for _ in range(3)] == [
            ("tick", n) for n in range(3)
        ]


def test_a_turn_has_the_order_of_events_that_the_service_is_seen_to_use(session, remote):
    session.run_turn("hi")
    assert [event["type"].split(".")[1] for event in remote.events] == [
        *("status_running", "thread_status_running", "message", "model_request_start", "thinking"),
        *("message", "model_request_end", "thread_status_idle", "usage", "status_idle"),
    ]


def test_the_33rd_task_is_refused(session, remote):
    remote.on_message(*[StartTask()] * 33)
    assert len(session.run_turn("go").tasks) == 32
    assert sum(event.get("is_error", False) for event in remote.events) == 1


def test_a_result_on_an_ended_session_wakes_nobody(session, remote):
    remote.on_message(StartTask(then=["never"]))
    (task,) = session.run_turn("go", wait_for_tasks=False).tasks
    remote.terminate()
    assert session.wait_for(task).succeeded
    assert remote.events[-1]["type"] == "session.status_terminated"


def test_mistakes_in_a_scenario_are_named(fake_ark, remote):
    with pytest.raises(ValueError, match="list_tasks"):
        fake_ark.fail(500, on="list")
    with pytest.raises(ValueError, match="seconds"):
        remote.add_task(states=["running", "succeeded"])


@pytest.mark.parametrize("virtual", [True, False])
def test_mount_serves_code_that_builds_its_own_client(
    clients, fake_ark, remote, respx_mock, tmp_path, virtual
):
    fake_ark.mount(respx_mock, base_url="https://ark.test/api/v3")
    seconds = 600 if virtual else 0.1
    remote.model_time = 0.01
    remote.on_message(
        StartTask(states=[("running", seconds), "succeeded"], video=b"v", then=["ok"])
    )
    fake_ark.delay(seconds / 100, on="send")
    client = clients.at("https://ark.test/api/v3", clock=fake_ark.clock if virtual else None)
    session = client.session(remote.id)
    with session.stream_turn("go") as stream:
        assert texts(stream) == ["ok"]
        assert session.download_video(stream.result().tasks[0], tmp_path).read_bytes() == b"v"
    assert (remote.open_streams, fake_ark.clock.elapsed > seconds) == (0, True)


def test_mount_covers_the_base_url_variable_and_leaves_other_routes(
    fake_ark, remote, respx_mock, monkeypatch
):
    monkeypatch.setenv("ARK_BASE_URL", "https://ark.test/v3")
    fake_ark.mount(respx_mock)
    respx_mock.get("https://other.test/files").respond(text="theirs")
    with ArkTasks(api_key="k") as client:
        assert client.session(remote.id).info().status == "idle"
    assert httpx.get("https://other.test/files").text == "theirs"


def test_the_fixtures_are_clients_of_the_same_fake(ark_client, async_ark_client, remote):
    assert isinstance(async_ark_client, AsyncArkTasks)
    assert (
        asyncio.run(async_ark_client.session(remote.id).info())
        == ark_client.session(remote.id).info()
    )


def test_the_plugin_imports_nothing_heavy():
    script = "import sys, ark_tasks.testing.plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"httpx", "pydantic", "respx", "tenacity"} & set(loaded)


def test_a_call_that_waits_out_the_rate_limit_is_not_stuck(session, remote, fake_ark):
    remote.say("old")
    fake_ark.limit_rate(1, per=0.5)
    fake_ark.clock.advance(5000)
    with session.stream_events(start="beginning") as events:
        assert texts([next(events)]) == ["old"]
