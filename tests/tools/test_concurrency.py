"""Handlers beside each other, and under deadlines, cancellation and closing."""

import asyncio
import contextlib
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ark_tasks import ClientClosedError, Tool, WaitTimeoutError
from ark_tasks.testing import AskConfirmation, CallCustomTool, Together

SLOW = CallCustomTool("slow", then=lambda text: [text])


class Held:
    """A handler, async or plain, that does not return until it is let go."""

    def __init__(self, is_async, result="late"):
        self.runs, self.was_cancelled, self._result = 0, False, result
        self.let_go = threading.Event()
        self.handler = self._later if is_async else self._blocking
        self.tools = [Tool(self.handler, name="slow")]

    def _blocking(self, call=None):
        self.runs += 1
        assert self.let_go.wait(20)
        return self._result

    async def _later(self, call=None):
        self.runs += 1
        try:
            while not self.let_go.is_set():
                await asyncio.sleep(0.002)
        except asyncio.CancelledError:
            self.was_cancelled = True
            raise
        return self._result

    async def started(self):
        while not self.runs:
            await asyncio.sleep(0.002)


@pytest.fixture(params=[True, False], ids=["async", "plain"])
def held(request, remote):
    remote.on_message(SLOW)
    yield (handler := Held(request.param))
    handler.let_go.set()


@pytest.fixture
def run(fake_ark, remote):
    """Runs a test's coroutine, and checks that the closed client leaves no task behind."""

    async def main(test):
        async with asyncio.timeout(20), fake_ark.async_client() as client:
            await test(client, client.session(remote.id))
        assert asyncio.all_tasks() == {asyncio.current_task()}

    return lambda test: asyncio.run(main(test))


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_parallel_calls_run_together_and_plain_ones_off_the_loop(run, remote):
    many = 40  # More than the threads of an event loop's own pool.
    everyone, both = threading.Barrier(many + 1, timeout=10), asyncio.Barrier(2)

    def plain():
        everyone.wait()

    async def awaited():
        if await both.wait():
            await asyncio.to_thread(everyone.wait)

    async def test(client, session):
        await session.run_turn("go", tools=[plain, awaited])

    remote.on_message(Together([CallCustomTool("plain")] * many + [CallCustomTool("awaited")] * 2))
    run(test)
    assert [event["is_error"] for event in remote.inputs[1:]] == [False] * (many + 2)


def test_approvals_are_asked_for_one_at_a_time_and_before_the_tools_run(session, remote):
    order = []

    async def approve(call):
        order.append(call.name)
        await asyncio.sleep(0.002)
        order.append(call.name)
        return True

    remote.on_message(Together([SLOW, AskConfirmation("a"), AskConfirmation("b")]))
    session.run_turn("go", tools=[Tool(lambda: order.append("t"), name="slow")], approve=approve)
    assert "".join(order) == "aabbt"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_sees_the_callers_context(session, remote, is_async):
    user = contextvars.ContextVar("user")

    async def later():
        return user.get()

    user.set("alice")
    remote.on_message(SLOW)
    tool = Tool(later if is_async else lambda: user.get(), name="slow")
    assert session.run_turn("go", tools=[tool]).text == "alice"


def test_a_deadline_ends_the_wait_for_a_tool_and_not_the_tool(run, remote, held):
    async def test(client, session):
        with pytest.raises(WaitTimeoutError, match="the tool 'slow'") as caught:
            await session.run_turn("go", tools=held.tools, timeout=0.05)
        with pytest.raises(WaitTimeoutError):
            await session.follow_turn(caught.value.message_id, tools=held.tools, timeout=30)
        held.let_go.set()
        turn = await session.follow_turn(caught.value.message_id, tools=held.tools)
        assert (turn.text, held.runs) == ("late", 1)

    remote.model_time = 0.001
    run(test)


def test_cancelling_a_turn_does_not_make_its_tool_run_twice(run, remote, held):
    async def test(client, session):
        turn = asyncio.create_task(session.run_turn("go", tools=held.tools))
        await held.started()
        await cancel(turn)
        assert (len(remote.inputs), remote.open_streams) == (1, 0)
        held.let_go.set()
        turn = await session.follow_turn(remote.inputs[0]["id"], tools=held.tools)
        assert (turn.text, held.runs) == ("late", 1)

    run(test)


def test_a_stream_that_is_read_with_short_waits_does_not_restart_its_tool(run, held):
    async def test(client, session):
        async with session.stream_turn("go", tools=held.tools) as stream:
            while not held.runs:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(anext(stream), 0.05)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.01)
            held.let_go.set()
            assert ((await stream.result()).text, held.runs) == ("late", 1)

    run(test)


def test_closing_the_client_ends_a_turn_that_waits_for_its_tool(run, remote, held):
    async def test(client, session):
        turn = asyncio.create_task(session.run_turn("go", tools=held.tools))
        await held.started()
        await client.close()
        with pytest.raises(ClientClosedError) as caught:
            await turn
        assert [caught.value.message_id] == [event["id"] for event in remote.inputs]

    run(test)
    assert held.was_cancelled == asyncio.iscoroutinefunction(held.handler)


def test_a_tool_may_close_the_client(run, remote):
    async def test(client, session):
        with pytest.raises(ClientClosedError):
            await session.run_turn("go", tools=[Tool(client.close, name="slow")])

    remote.on_message(SLOW)
    run(test)


def test_a_question_that_was_cancelled_with_its_turn_is_asked_anew(run, remote):
    person = Held(is_async=True, result=True)

    async def test(client, session):
        turn = asyncio.create_task(session.run_turn("go", approve=person.handler))
        await person.started()
        await cancel(turn)
        turn = await session.follow_turn(remote.inputs[0]["id"], approve=lambda call: False)
        assert (turn.text, person.was_cancelled) == ("Kept.", True)

    remote.on_message(AskConfirmation(if_denied=["Kept."]), "Gone.")
    run(test)


def test_a_question_in_a_thread_is_not_asked_twice(run, remote):
    person = Held(is_async=False, result=False)

    async def test(client, session):
        turn = asyncio.create_task(session.run_turn("go", approve=person.handler))
        await person.started()
        await cancel(turn)
        person.let_go.set()
        turn = await session.follow_turn(remote.inputs[0]["id"], approve=person.handler)
        assert (turn.text, person.runs) == ("Kept.", 1)

    remote.on_message(AskConfirmation(if_denied=["Kept."]), "Gone.")
    run(test)


def test_two_async_followers_run_a_tool_once(run, remote, fake_ark, held):
    async def test(client, session):
        message_id = (await session.run_turn("go")).message_id
        follow = [client.session(remote.id).follow_turn(message_id, tools=held.tools) for _ in "ab"]
        fake_ark.clock.call_later(100, held.let_go.set)  # Time passes only while one is waiting.
        assert [turn.text for turn in await asyncio.gather(*follow)] == ["late"] * 2

    run(test)
    assert (held.runs, len(remote.inputs)) == (1, 2)


def test_two_threads_that_follow_run_a_tool_once(ark_client, remote, fake_ark, held):
    def follow(_):
        return ark_client.session(remote.id).follow_turn(message_id, tools=held.tools).text

    message_id = ark_client.session(remote.id).run_turn("go").message_id
    fake_ark.clock.call_later(100, held.let_go.set)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(follow, "ab")) == ["late"] * 2
    assert (held.runs, len(remote.inputs)) == (1, 2)
