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
import uuid
from itertools import islice

import httpx

EVENTS = 20_000
HISTORY = f"still.{EVENTS}"
BUSY_STREAMS = 500
BUSY_FRAMES = 625
"""Five a second for 125 s, which takes in two audits of each stream."""


def fresh(scene, old=0):
    """The id of a new session of the replay server."""
    return f"{scene}.{old}.{uuid.uuid4().hex}"


def transport(mode):
    if mode != "aiohttp":
        return {}
    from httpx_aiohttp import HttpxAiohttpClient

    return {"http_client": HttpxAiohttpClient(limits=httpx.Limits(max_connections=None))}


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
        self.options = transport(mode)
        self.client = cls(api_key="k", base_url=url, **self.options)

    async def get(self, path, **params):
        return await done(self.client.request("GET", f"/sessions/{path}", params=params))

    async def task(self, name="s"):
        assert (await done(self.client.session(name).get_task("t"))).state == "succeeded"

    async def page(self):
        assert await count(self.client.session("s").list_tasks()) == 50

    async def history(self):
        assert await count(self.client.session(HISTORY).list_events()) == EVENTS

    async def stream(self, name, most, opened=list):
        session = self.client.session(name)
        async with entered(session.stream_events(previews=name.startswith("busy"))) as events:
            opened()
            assert await count(events, most) == most

    async def before_gap(self):
        self.session = self.client.session(fresh("still", EVENTS - 100))
        async with entered(self.session.stream_events()) as events:
            self.checkpoint = events.checkpoint
        await self.get(f"{self.session.id}/grow", to=EVENTS)

    async def gap(self):
        async with entered(self.session.stream_events(start=self.checkpoint)) as events:
            assert await count(events, 100) == 100

    async def turn(self, name):
        assert (await done(self.client.session(name).run_turn("go"))).text == "done"


class Theirs:
    def __init__(self, url, mode):
        import arkruntime

        cls = arkruntime.Ark if mode == "sync" else arkruntime.AsyncArk
        self.options = transport(mode)
        self.client = cls(api_key="k", base_url=url, **self.options)
        self.known = {f"sevt-20260926143025-{number:010}" for number in range(EVENTS - 100)}

    async def get(self, path):
        return await done(self.client.get(f"/sessions/{path}", cast_to=object))

    async def task(self, name="s"):
        assert (await self.get(f"{name}/tasks/t"))["state"] == "succeeded"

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
        assert await self.read_all(HISTORY, ()) == EVENTS

    async def stream(self, name, most, opened=list):
        events = await done(self.client.sessions.events.stream(name))
        opened()  # Only the server knows when it has really subscribed.
        assert await count(events, most) == most
        await done((getattr(events, "aclose", None) or events.close)())

    async def gap(self):
        assert await self.read_all(HISTORY, self.known) == 100

    async def turn(self, name):
        """The vendor's safe recipe: subscribe, read all history, send."""
        subscribed = asyncio.Event()

        async def note_reply(response):
            subscribed.set()

        async def until_idle():
            async with contextlib.aclosing(self.client.sessions.events.stream(name)) as events:
                async for event in events:
                    if event.type == "session.status_idle":
                        return

        # Its stream connects when it is first read, and gives no sign of having done so.
        self.client._client.event_hooks["response"].append(note_reply)
        reading = asyncio.create_task(until_idle())
        await subscribed.wait()
        await self.read_all(name, ())
        message = {"type": "user.message", "content": [{"type": "text", "text": "go"}]}
        await self.client.sessions.events.send(name, events=[message])
        await reading


class Floor:
    """An httpx client that parses nothing."""

    def __init__(self, url, mode):
        cls = httpx.Client if mode == "sync" else httpx.AsyncClient
        self.mode, self.options = mode, {}
        self.client = transport(mode).get("http_client") or cls()
        self.client.base_url, self.client.timeout = url, 600

    async def task(self, name="s"):
        await done(self.client.get(f"/sessions/{name}/tasks/t"))

    async def page(self):
        await done(self.client.get("/sessions/s/tasks?limit=50"))

    async def history(self):
        for start in range(0, EVENTS, 200):
            await done(
                self.client.get(f"/sessions/{HISTORY}/events?order=asc&limit=200&page={start}")
            )

    async def stream(self, name, most):
        async with entered(self.client.stream("GET", f"/sessions/{name}/events/stream")) as reply:
            pieces = reply.iter_raw() if self.mode == "sync" else reply.aiter_raw()
            last = b"-%010d" % (most - 1)
            tail = b""
            while last not in tail:
                piece = await done(next(pieces) if self.mode == "sync" else anext(pieces))
                tail = tail[-len(last) :] + piece
            await done((getattr(pieces, "aclose", None) or pieces.close)())


async def repeat(call, times):
    for _ in range(times):
        await call()


async def timed(work):
    gc.collect()
    began = time.process_time()
    await work
    return time.process_time() - began


async def open_streams(library, names, most):
    """Start a reader of each. Returns them, and how many have opened once no more do."""
    before, opened = (await library.get("s/counts")).get("streams", 0), []
    readers = [
        asyncio.create_task(library.stream(name, most, lambda: opened.append(1))) for name in names
    ]
    async with httpx.AsyncClient(base_url=sys.argv[2]) as control:  # The library's may be full.
        counts = [-3, -2, -1]
        while counts[-1] < len(names) and (counts[-1] <= 0 or counts[-1] > counts[-4]):
            await asyncio.sleep(2)
            subscribed = (await control.get("/sessions/s/counts")).json().get("streams", 0)
            counts.append(min(len(opened), subscribed - before))
    return readers, counts[-1]


async def many_streams(library):
    async def read_cost():
        return statistics.median([await timed(repeat(library.task, 100)) for _ in range(7)])

    alone, before = await read_cost(), (await library.get("s/counts"))["bytes"]
    names = [fresh("still", 2000 + number % 100) for number in range(2000)]
    _readers, opened = await open_streams(library, names, 1)
    result = {"open": opened, "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}
    if opened == len(names):
        result["MB read"] = round(((await library.get("s/counts"))["bytes"] - before) / 1e6, 1)
        result["a read beside them"] = round(await read_cost() / alone, 2)
    print(json.dumps(result), flush=True)
    await asyncio.Event().wait()  # The driver ends this process.


async def busy_streams(library):
    """The CPU time once all are open."""
    group = uuid.uuid4().hex
    names = [f"busy.0.{group}.{number}" for number in range(BUSY_STREAMS)]
    readers, opened = await open_streams(library, names, BUSY_FRAMES)
    assert opened == BUSY_STREAMS
    await library.get(f"{group}/start")
    return await timed(asyncio.gather(*readers))


async def far_turn(library, old):
    """Seconds from the call to the message's arrival, and from the idle event to the return."""
    name, began = fresh("far", old), time.monotonic()
    await library.turn(name)
    ended, marks = time.monotonic(), await library.get(f"{name}/counts")
    return marks["sent_at"] - began, ended - marks["idle_at"]


JOBS = {
    "history": lambda library: library.history(),
    "backlog": lambda library: library.stream(fresh("backlog"), EVENTS),
    "chunks": lambda library: library.stream(fresh("chunks"), EVENTS),
    "paced": lambda library: library.stream(fresh("paced"), 1000),
    "task": lambda library: repeat(library.task, 300),
    "page": lambda library: repeat(library.page, 200),
    "reads": lambda library: asyncio.gather(*(library.task() for _ in range(500))),
    "slow": lambda library: asyncio.gather(*(library.task("slow") for _ in range(500))),
    "gap": lambda library: library.gap(),
}
SELF_TIMED = {
    "streams": many_streams,
    "busy": busy_streams,
    "turn0": lambda library: far_turn(library, 0),
    "turn2000": lambda library: far_turn(library, 2000),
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

        result = await (SELF_TIMED[job](library) if job in SELF_TIMED else timed(work()))
        for client in (library.client, *library.options.values()):
            await done((getattr(client, "aclose", None) or client.close)())
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
