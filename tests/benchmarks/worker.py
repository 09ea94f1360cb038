"""Does each job that it reads on standard input with one library, and prints the CPU time.

Jobs are written once, as coroutines. For a sync client, `done` and `count` simply never suspend.
"""

import asyncio
import contextlib
import gc
import inspect
import json
import resource
import statistics
import sys
import time
from itertools import islice

import httpx

EVENTS = 20_000


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def count(items, most=None):
    if not hasattr(items, "__aiter__"):
        return sum(1 for _ in islice(items, most))
    total = 0
    async for _ in items:
        if (total := total + 1) == most:
            break
    return total


@contextlib.asynccontextmanager
async def entered(manager):
    async with contextlib.AsyncExitStack() as stack:
        is_async = hasattr(manager, "__aenter__")
        yield await done((stack.enter_async_context if is_async else stack.enter_context)(manager))


class Ours:
    def __init__(self, url, mode):
        import ark_tasks

        cls = ark_tasks.ArkTasks if mode == "sync" else ark_tasks.AsyncArkTasks
        self.client = cls(api_key="k", base_url=url)

    async def task(self, name="s"):
        assert (await done(self.client.session(name).get_task("t"))).state == "succeeded"

    async def page(self):
        assert await count(self.client.session("s").list_tasks()) == 50

    async def history(self):
        assert await count(self.client.session("history").list_events()) == EVENTS

    async def stream(self, name, most):
        async with entered(self.client.session(name).stream_events()) as events:
            assert await count(events, most) == most

    async def before_gap(self):
        await done(self.client.request("GET", "/sessions/gap/resize", params={"to": EVENTS - 100}))
        async with entered(self.client.session("gap").stream_events()) as events:
            self.checkpoint = events.checkpoint
        await done(self.client.request("GET", "/sessions/gap/resize", params={"to": EVENTS}))

    async def gap(self):
        async with entered(
            self.client.session("gap").stream_events(start=self.checkpoint)
        ) as events:
            assert await count(events, 100) == 100

    async def hold_stream(self, opened):
        async with self.client.session("quiet").stream_events() as events:
            async for _ in events:
                opened.append(1)


class Theirs:
    def __init__(self, url, mode):
        import arkruntime

        self.client = (arkruntime.Ark if mode == "sync" else arkruntime.AsyncArk)(
            api_key="k", base_url=url
        )
        self.known = {f"sevt-20260926143025-{number:010}" for number in range(EVENTS - 100)}

    async def task(self, name="s"):
        assert (await done(self.client.get(f"/sessions/{name}/tasks/t", cast_to=object)))[
            "state"
        ] == "succeeded"

    async def page(self):
        options = {"params": {"limit": 50}}
        assert (
            len(
                (await done(self.client.get("/sessions/s/tasks", cast_to=object, options=options)))[
                    "items"
                ]
            )
            == 50
        )

    async def read_all(self, name, known):
        total, page = 0, {}
        while page is not None:
            reply = await done(self.client.sessions.events.list(name, limit=200, **page))
            total += sum(event.id not in known for event in reply.events)
            page = {"page": reply.next_page} if reply.next_page else None
        return total

    async def history(self):
        assert await self.read_all("history", ()) == EVENTS

    async def stream(self, name, most):
        events = await done(self.client.sessions.events.stream(name))
        assert await count(events, most) == most
        await done((getattr(events, "aclose", None) or events.close)())

    async def gap(self):
        assert await self.read_all("history", self.known) == 100

    async def hold_stream(self, opened):
        async for _ in await done(self.client.sessions.events.stream("quiet")):
            opened.append(1)


class Floor:
    """An httpx client that parses nothing."""

    def __init__(self, url, mode):
        self.mode = mode
        self.client = (httpx.Client if mode == "sync" else httpx.AsyncClient)(
            base_url=url, timeout=600
        )

    async def task(self, name="s"):
        await done(self.client.get(f"/sessions/{name}/tasks/t"))

    async def page(self):
        await done(self.client.get("/sessions/s/tasks?limit=50"))

    async def history(self):
        for start in range(0, EVENTS, 200):
            await done(
                self.client.get(f"/sessions/history/events?order=asc&limit=200&page={start}")
            )

    async def stream(self, name, most):
        async with entered(self.client.stream("GET", f"/sessions/{name}/events/stream")) as reply:
            pieces = reply.iter_raw() if self.mode == "sync" else reply.aiter_raw()
            last = b"-%010d" % (most - 1)
            while last not in await done(next(pieces) if self.mode == "sync" else anext(pieces)):
                pass
            await done((getattr(pieces, "aclose", None) or pieces.close)())


async def repeat(call, times):
    for _ in range(times):
        await call()


async def timed(work):
    gc.collect()
    began = time.process_time()
    await work
    return time.process_time() - began


async def many_streams(library):
    async def read_cost():
        return statistics.median([await timed(repeat(library.task, 100)) for _ in range(7)])

    alone, opened = await read_cost(), []
    holders = [asyncio.create_task(library.hold_stream(opened)) for _ in range(2000)]
    before, end = -1, time.monotonic() + 120
    while (before < len(opened) < 2000 or not opened) and time.monotonic() < end:
        before = len(opened)
        await asyncio.sleep(5)
    beside = None
    if len(opened) == 2000:
        await asyncio.sleep(25)  # Past the second audit, and before the last.
        beside = await read_cost() / alone
    result = {
        "open": len(opened),
        "read": beside,
        "mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    print(json.dumps(result), flush=True)
    await asyncio.wait(holders)  # The driver ends this process.


JOBS = {
    "history": lambda library: library.history(),
    "backlog": lambda library: library.stream("backlog", EVENTS),
    "chunks": lambda library: library.stream("chunks", EVENTS),
    "paced": lambda library: library.stream("paced", 1000),
    "task": lambda library: repeat(library.task, 300),
    "page": lambda library: repeat(library.page, 200),
    "500": lambda library: asyncio.gather(*(library.task() for _ in range(500))),
    "1000": lambda library: asyncio.gather(*(library.task() for _ in range(1000))),
    "500s": lambda library: asyncio.gather(*(library.task("slow") for _ in range(500))),
    "1000s": lambda library: asyncio.gather(*(library.task("slow") for _ in range(1000))),
    "gap": lambda library: library.gap(),
    "streams": many_streams,
}


async def main(name, url):
    cls = {"ours": Ours, "theirs": Theirs, "floor": Floor}[name]
    for line in sys.stdin:
        job, mode = line.split()
        library = cls(url, mode)
        await library.task()
        if job == "gap" and name == "ours":
            await library.before_gap()

        async def work(library=library, job=job):
            await JOBS[job](library)

        seconds = await timed(work())
        await done((getattr(library.client, "aclose", None) or library.client.close)())
        print(seconds, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
