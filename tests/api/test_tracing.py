"""OpenTelemetry spans: where they hang, when they end, and what they never hold."""

import asyncio
import gc
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased

from ark_tasks import ArkTasksError, NotFoundError, ToolError, WaitTimeoutError
from ark_tasks.testing import AskConfirmation, CallCustomTool, Fail, Pause, StartTask, Together
from tests.support import ROOT

SECRET = "s3cr3t"
VIDEO = b"\0\0\0\x10ftypmp42\0\0\0\0"
OUTCOME = "ark_tasks.outcome"


class Spans:
    def __init__(self, **options):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.own = self.provider.get_tracer("application").start_as_current_span

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def one(self, name):
        (span,) = self.named(name)
        return span

    def tree(self):
        """Each finished span's path from its root, sorted."""
        by_id = {span.context.span_id: span for span in self.exporter.get_finished_spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, by_id.values()))


@pytest.fixture
def spans(monkeypatch, caplog):
    """Afterwards, no span of the library may hold the secret, a link or an event."""
    spans = Spans()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: spans.provider)
    yield spans
    for span in spans.exporter.get_finished_spans():
        if span.instrumentation_scope.name == "ark_tasks":
            assert SECRET not in span.to_json()
            assert not any("://" in str(value) for value in span.attributes.values())
            assert not span.events and not span.status.description
    assert not [r for r in caplog.get_records("call") if r.name.startswith("opentelemetry")]


def ending(span):
    failed = span.status.status_code is trace.StatusCode.ERROR
    assert failed == ("error.type" in span.attributes)
    return span.attributes[OUTCOME], span.attributes.get("error.type")


def test_a_turn_nests_under_the_callers_span_with_ids_and_tokens(session, remote, spans):
    remote.on_message(StartTask(output=SECRET, description=SECRET, then=[SECRET]), SECRET)
    with spans.own("job"):
        turn = session.run_turn(SECRET, system=SECRET, key=SECRET)
    assert spans.tree() == ["job", "job > invoke_agent"]
    span = spans.one("invoke_agent")
    assert span.kind is trace.SpanKind.CLIENT
    assert turn.usage.input_tokens > turn.usage.output_tokens > 0
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "ark",
        "gen_ai.conversation.id": remote.id,
        "gen_ai.usage.input_tokens": turn.usage.input_tokens,
        "gen_ai.usage.output_tokens": turn.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": turn.usage.cache_read_input_tokens,
        "gen_ai.usage.cache_creation.input_tokens": turn.usage.cache_creation_input_tokens,
        "ark_tasks.message.id": turn.message_id,
        "ark_tasks.turn.shared": False,
        "ark_tasks.task.count": 1,
        "ark_tasks.task.ids": (turn.tasks[0].task_id,),
        "ark_tasks.task.states": ("succeeded",),
        OUTCOME: "end_turn",
    }


def test_tools_nest_in_the_turn_from_threads_and_parallel_tasks(session, remote, spans):
    def blocking(word: str):
        with spans.own("query"):
            return word

    async def awaited(word: str):
        with spans.own("fetch"):
            await asyncio.sleep(0)
            return word

    names = ["blocking", "awaited"] * 2
    remote.on_message(Together([CallCustomTool(name, {"word": SECRET}) for name in names]), "Done.")
    with spans.own("job"):
        session.run_turn("go", tools=[blocking, awaited])
    tool = "job > invoke_agent > execute_tool"
    inner = ["awaited", "awaited > fetch", "blocking", "blocking > query"]
    assert spans.tree() == ["job", "job > invoke_agent", *sorted(f"{tool} {n}" for n in inner * 2)]
    assert len({span.parent.span_id for span in spans.named("fetch") + spans.named("query")}) == 4
    calls = [e.id for e in session.list_events(types="agent.custom_tool_use") if e.name == names[0]]
    found = [dict(span.attributes) for span in spans.named("execute_tool blocking")]
    assert sorted(attributes.pop("gen_ai.tool.call.id") for attributes in found) == sorted(calls)
    assert found[0] == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.conversation.id": remote.id,
        "gen_ai.tool.name": "blocking",
        "gen_ai.tool.type": "function",
        OUTCOME: "ok",
    }


@pytest.mark.parametrize("kind", [ToolError, KeyError])
def test_a_tool_that_raises_gives_only_the_type_and_does_not_fail_the_turn(
    session, remote, spans, kind
):
    def broken():
        raise kind(SECRET)

    remote.on_message(CallCustomTool("broken"), "Sorry.")
    session.run_turn("go", tools=[broken])
    assert ending(spans.one("execute_tool broken")) == ("error", kind.__name__)
    assert ending(spans.one("invoke_agent")) == ("end_turn", None)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (Fail(SECRET), ("retries_exhausted", "model_request_failed_error")),
        (Fail(SECRET, terminal=True), ("terminated", "model_request_failed_error")),
        (AskConfirmation(SECRET, input={"command": SECRET}), ("requires_action", None)),
    ],
)
def test_only_a_turn_that_failed_is_an_error(session, remote, spans, step, expected):
    remote.on_message(step)
    session.run_turn("go")
    assert ending(spans.one("invoke_agent")) == expected


def test_a_timeout_and_the_call_that_goes_on_have_a_span_each(session, remote, spans):
    remote.on_message(Pause(100), "Done.")
    with pytest.raises(WaitTimeoutError) as caught:
        session.run_turn("go", timeout=5)
    session.follow_turn(caught.value.message_id)
    both = spans.named("invoke_agent")
    assert [ending(span) for span in both] == [("error", "WaitTimeoutError"), ("end_turn", None)]
    assert {span.attributes["ark_tasks.message.id"] for span in both} == {caught.value.message_id}


def test_a_refused_send_ends_the_span_without_the_services_words(session, fake_ark, spans):
    fake_ark.reply_with(f'{{"error": {{"message": "{SECRET}"}}}}', status=400, on="send")
    with pytest.raises(ArkTasksError, match=SECRET), session.stream_turn("go"):
        pass
    assert ending(spans.one("invoke_agent")) == ("error", "BadRequestError")


def test_a_stream_that_is_left_early_ends_its_span(session, remote, spans):
    remote.on_message(Pause(100))
    session.stream_turn("never entered")
    with pytest.raises(KeyError), session.stream_turn("go") as stream:
        next(stream)
        assert spans.tree() == []
        raise KeyError("the caller's own fault is not the turn's")
    assert ending(spans.one("invoke_agent")) == ("abandoned", None)


def test_the_loop_body_keeps_the_callers_span(fake_ark, ark_client, remote, spans):
    with spans.own("job") as job, ark_client.session(remote.id).stream_turn("go") as stream:
        assert {trace.get_current_span() for _ in stream} == {job}
        assert spans.named("invoke_agent")
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_turns_in_parallel_tasks_keep_to_their_own_callers(fake_ark, async_ark_client, spans):
    async def job(name):
        session = async_ark_client.session(fake_ark.add_session().id)
        with spans.own(name) as own:
            async with session.stream_turn("go") as stream:
                assert {trace.get_current_span() async for _ in stream} == {own}

    async def main():
        await asyncio.gather(job("a"), job("b"))

    asyncio.run(main())
    assert spans.tree() == ["a", "a > invoke_agent", "b", "b > invoke_agent"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_cancelled_turn_ends_its_span(fake_ark, async_ark_client, remote, spans, streamed):
    remote.on_message(Pause(100))
    session = async_ark_client.session(remote.id)

    async def read():
        async with session.stream_turn("go") as stream:
            async for _ in stream:
                pass

    async def main():
        task = asyncio.create_task(read() if streamed else session.run_turn("go"))
        await fake_ark.clock.asleep(5)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert ending(spans.one("invoke_agent")) == ("abandoned", None)


def test_a_cancelled_read_does_not_end_the_span(fake_ark, async_ark_client, remote, spans):
    remote.on_message(Pause(100), "Done.")

    async def main():
        async with async_ark_client.session(remote.id).stream_turn("go") as stream:
            task = asyncio.create_task(stream.result())
            await fake_ark.clock.asleep(5)
            task.cancel()
            await asyncio.wait([task])
            await stream.result()

    asyncio.run(main())
    assert ending(spans.one("invoke_agent")) == ("end_turn", None)


def test_ctrl_c_ends_the_span(fake_ark, ark_client, remote, spans):
    def interrupt(call):
        raise KeyboardInterrupt

    remote.on_message(AskConfirmation())
    with pytest.raises(KeyboardInterrupt):
        ark_client.session(remote.id).run_turn("go", approve=interrupt)
    assert ending(spans.one("invoke_agent")) == ("abandoned", None)
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_a_wait_has_its_tasks_and_their_states(session, remote, spans):
    ids = [remote.add_task(states=[("running", 9), end]).task_id for end in ("failed", "succeeded")]
    with spans.own("job"):
        session.wait_for_all(ids)
    assert spans.tree() == ["job", "job > wait_for_tasks"]
    assert dict(spans.one("wait_for_tasks").attributes) == {
        "gen_ai.conversation.id": remote.id,
        "ark_tasks.task.count": 2,
        "ark_tasks.task.ids": tuple(ids),
        "ark_tasks.task.states": ("failed", "succeeded"),
        OUTCOME: "ok",
    }


def test_a_wait_that_raises_is_an_error(session, remote, spans):
    with pytest.raises(WaitTimeoutError):
        session.wait_for(remote.add_task().task_id, timeout=5)
    with pytest.raises(NotFoundError):
        session.wait_for("task-none")
    assert [ending(span) for span in spans.named("wait_for_tasks")] == [
        ("error", "WaitTimeoutError"),
        ("error", "NotFoundError"),
    ]


def test_as_completed_ends_its_span_with_the_last_task_or_when_dropped(session, remote, spans):
    first, second = (remote.add_task(states=[("running", s), "succeeded"]) for s in (5, 500))
    for _ in session.as_completed([first.task_id, second.task_id]):
        assert trace.get_current_span() is trace.INVALID_SPAN
        break
    gc.collect()
    rest = session.as_completed()
    next(rest)
    left, whole = spans.named("wait_for_tasks")
    assert (ending(left), ending(whole)) == (("abandoned", None), ("ok", None))
    assert left.attributes["ark_tasks.task.states"] == ("succeeded", "")


def test_a_span_names_only_so_many_tasks(session, remote, spans):
    session.wait_for_all([remote.add_task(states=["succeeded"]).task_id for _ in range(101)])
    attributes = spans.one("wait_for_tasks").attributes
    assert (attributes["ark_tasks.task.count"], len(attributes["ark_tasks.task.ids"])) == (101, 100)


def test_a_cancel_that_waits_has_its_outcomes(session, remote, spans):
    session.cancel_and_wait(remote.add_task().task_id)
    remote.add_task(on_cancel="refuse")
    session.cancel_all()
    outcomes = [s.attributes["ark_tasks.cancel.outcomes"] for s in spans.named("cancel_tasks")]
    assert outcomes == [("cancelled",), ("refused",)]


def test_a_turns_upload_nests_in_it_without_the_files_name(session, spans, tmp_path):
    (path := tmp_path / f"{SECRET}.txt").write_text(SECRET)
    session.run_turn("go", files=[path])
    assert spans.tree() == ["invoke_agent", "invoke_agent > upload"]
    attributes = spans.one("upload").attributes
    assert (attributes["ark_tasks.file.size"], attributes[OUTCOME]) == (len(SECRET), "ok")
    assert attributes["ark_tasks.file.id"].startswith("file-")


def test_an_upload_that_times_out_names_the_error_that_the_caller_gets(
    clients, fake_ark, spans, tmp_path
):
    (path := tmp_path / "a.txt").write_text("a")
    fake_ark.delay(20, on="upload_file")
    with pytest.raises(WaitTimeoutError):
        clients.of(fake_ark).upload_file(path, timeout=5)
    assert ending(spans.one("upload")) == ("error", "WaitTimeoutError")


def test_each_download_has_a_span_without_its_name_or_link(session, remote, spans, tmp_path):
    task = remote.add_task("video", states=["succeeded"], video=VIDEO)
    remote.add_output(f"{SECRET}.txt", SECRET.encode())
    (file,) = session.list_outputs()
    session.download_video(task.task_id, tmp_path)
    session.download_output(file, tmp_path)
    session.download_outputs(tmp_path / SECRET, wait=10)
    assert spans.tree() == ["download"] * 3 + ["wait_for_outputs"]
    common = {"gen_ai.conversation.id": remote.id, OUTCOME: "ok"}
    output = common | {"ark_tasks.file.id": file.id, "ark_tasks.file.size": len(SECRET)}
    video = common | {"ark_tasks.task.id": task.task_id, "ark_tasks.file.size": len(VIDEO)}
    assert [dict(span.attributes) for span in spans.named("download")] == [video, output, output]


def test_a_download_that_fails_is_an_error(session, remote, fake_ark, spans, tmp_path):
    remote.add_output(f"{SECRET}.txt", b"x")
    fake_ark.fail(403, on="download", times=None)
    with pytest.raises(ArkTasksError, match=SECRET):
        session.download_outputs(tmp_path)
    assert ending(spans.one("download")) == ("error", "DownloadError")


def test_what_runs_inside_an_unsampled_turn_is_not_a_trace_of_its_own(session, remote, monkeypatch):
    unsampled = Spans(sampler=ParentBased(ALWAYS_OFF))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: unsampled.provider)
    remote.on_message(AskConfirmation())
    parents = []
    session.run_turn("go", approve=lambda call: parents.append(trace.get_current_span()))
    assert parents[0].get_span_context().is_valid and not parents[0].is_recording()


def test_without_a_provider_the_callers_context_is_left_alone(session, remote):
    remote.on_message(AskConfirmation())
    incoming, seen = trace.NonRecordingSpan(trace.SpanContext(1, 2, is_remote=True)), []
    with trace.use_span(incoming):
        session.run_turn("go", approve=lambda call: seen.append(trace.get_current_span()))
    assert seen == [incoming]


def test_an_application_that_does_not_trace_imports_nothing_of_it():
    script = """
import sys
from ark_tasks.testing import FakeArk, StartTask
fake = FakeArk()
remote = fake.add_session()
remote.on_message(StartTask())
with fake.client() as client:
    session = client.session(remote.id)
    assert "ark_tasks._api.tracing" not in sys.modules
    session.wait_for_all(session.run_turn("go").tasks)
sys.exit(" ".join(name for name in sys.modules if "opentelemetry" in name) or None)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT, timeout=50)
