"""Helpers that let one test body drive both clients."""

import asyncio
import contextlib
import inspect
import re
import time
from itertools import count, islice
from pathlib import Path

import httpx

import ark_tasks

ROOT = Path(__file__).parent.parent
KEY = "sk-test-0123456789abcdef"
STAMP = "2026-10-16T14:38:39.554155192+08:00"


class Blocking:
    """Shows an async client, and whatever it returns, as its sync twin."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def _adapt(self, value):
        if inspect.isawaitable(value):
            value = self._loop.run_until_complete(value)
        if hasattr(value, "__aiter__") or isinstance(value, ark_tasks.AsyncSession):
            return Blocking(value, self._loop)
        return value

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if callable(value):
            return lambda *args, **kwargs: self._adapt(value(*args, **kwargs))
        return value

    def __repr__(self):
        return repr(self._target)

    def __reduce_ex__(self, protocol):
        return tuple, ([self._target],)

    def __enter__(self):
        self._adapt(self._target.__aenter__())
        return self

    def __exit__(self, *exc_info):
        self._adapt(self._target.__aexit__(*exc_info))

    def __iter__(self):
        return Blocking(aiter(self._target), self._loop)

    def __next__(self):
        async def step():
            return await anext(self._target, None)

        if (item := self._loop.run_until_complete(step())) is None:
            raise StopIteration
        return item


class Clients(contextlib.ExitStack):
    """Makes clients of one kind, and checks on closing that they left no task behind."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.loop = asyncio.new_event_loop() if kind == "async" else None
        if self.loop:
            self.callback(self._close_loop)

    def _close_loop(self):
        self.loop.run_until_complete(asyncio.sleep(0))
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.run_until_complete(self.loop.shutdown_default_executor())
        left = asyncio.all_tasks(self.loop)
        self.loop.close()
        assert not left

    def _keep(self, client):
        client = Blocking(client, self.loop) if self.loop else client
        self.callback(client.close)
        return client

    def of(self, fake, **options):
        return self._keep((fake.async_client if self.loop else fake.client)(**options))

    def at(self, base_url, **options):
        cls = ark_tasks.AsyncArkTasks if self.loop else ark_tasks.ArkTasks
        return self._keep(cls(base_url=base_url, **({"api_key": KEY} | options)))

    def http_client(self, **options):
        if not self.loop:
            return self.enter_context(httpx.Client(**options))
        client = httpx.AsyncClient(**options)
        self.callback(lambda: self.loop.run_until_complete(client.aclose()))
        return client


class Crash(BaseException):
    """Stands for the death of the process, which no code can handle."""


def crash_at(fake, point):
    """Crash once, before request `point // 2` arrives, or if `point` is odd just after it has."""
    handle, numbers = fake._transport._handle, count()

    def crashing(*request):
        if (number := next(numbers)) != point // 2:
            return handle(*request)
        if point % 2 and (feed := handle(*request).feed):
            feed.end("eof")
        raise Crash(number)

    fake._transport._handle = crashing


def take(events, number):
    return list(islice(events, number))


def texts(events):
    return [event.text for event in events if isinstance(event, ark_tasks.AgentMessage)]


def drain(events):
    """Everything up to the stream's end or its timeout."""
    found = []
    with contextlib.suppress(ark_tasks.WaitTimeoutError):
        for event in events:
            found.append(event)
    return found


def times(fake, operation):
    return [request.at for request in fake.requests_to(operation)]


def eventually(condition, seconds=10):
    """For what another thread or process does in real time."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.01)
    return value


def task_json(**fields):
    base = {"task_id": "task-1", "state": "running", "tool": {"name": "bash"}}
    return base | {"session_id": "sesn-1", "created_at": 1789032810494} | fields


def message_json(text, **fields):
    content = [{"type": "text", "text": text}]
    return {
        "id": "sevt-1",
        "type": "agent.message",
        "processed_at": STAMP,
        "content": content,
    } | fields


def code_blocks(language):
    """The fenced blocks of the README and the manual, by page and position."""
    return {
        f"{page.stem}-{number}": code
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        for number, (kind, code) in enumerate(
            re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text("utf-8"))
        )
        if re.fullmatch(language, kind)
    }
