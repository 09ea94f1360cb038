"""Client CPU time beside arkruntime and bare httpx: interleaved, medians, default settings.

Arguments: our virtual environment, theirs, and optionally the jobs to run. A job is a
key of `ROWS`, or `turn` or `streams`. Ours on aiohttp runs in the environment of this script.
"""

import contextlib
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import httpx
from packaging.requirements import Requirement

from tests.benchmarks import samples
from tests.benchmarks.worker import fresh

HERE = Path(__file__).parent
ROUNDS = 5
ROWS = {  # The title, and the target for each client that is measured.
    "busy": ("500 busy streams for 125 s", {"async": 1.2, "aiohttp": 2}),
    "paced": (
        "Stream, 1,000 events, each arriving alone",
        {"sync": 0.7, "async": 1, "aiohttp": 1.5},
    ),
    "chunks": ("Stream, 20,000 events, one chunk each", {"sync": 1.2, "async": 1.2, "aiohttp": 0}),
    "backlog": (
        "Stream backlog, 20,000 events in 64 KB reads",
        {"sync": 1.5, "async": 1.5, "aiohttp": 2},
    ),
    "history": ("History, 100 pages of 200", {"sync": 1.7, "async": 1.7, "aiohttp": 2}),
    "task": ("One task, 300 times", {"sync": 1.5, "async": 1.5, "aiohttp": 2.5}),
    "page": ("A page of 50 tasks, 200 times", {"sync": 1.2, "async": 1.2, "aiohttp": 0}),
    "reads": ("500 concurrent reads, answered at once", {"async": 2.9, "aiohttp": 5}),
    "slow": ("500 concurrent reads, each answered in 50 ms", {"async": 4, "aiohttp": 0}),
    "gap": ("Recovering a 100-event gap in 20,000", {"sync": 20, "async": 20}),
    "cold": ("Cold start to the first reply", {"sync": 2.4, "async": 2.4}),
}
NO_FLOOR = ("busy", "reads", "slow", "gap")
COLD = {
    "ours": (
        "ark_tasks",
        "ArkTasks",
        "AsyncArkTasks",
        "(api_key='k', base_url=URL).session('s').get_task('t')",
    ),
    "theirs": (
        "arkruntime",
        "Ark",
        "AsyncArk",
        "(api_key='k', base_url=URL).get('/sessions/s/tasks/t', cast_to=object)",
    ),
    "floor": ("httpx", "Client", "AsyncClient", "().get(URL + '/sessions/s/tasks/t')"),
}
COLD_TURN = {  # Theirs only sends, without the subscription and the history that make it safe.
    "ours": "from ark_tasks import ArkTasks as Ark; {client}.session(NAME).run_turn('go')",
    "theirs": "from arkruntime import Ark; {client}.sessions.events.send(NAME, events=[{message}])",
}


@contextlib.contextmanager
def process(*command):
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def replay_server():
    with process(sys.executable, "-m", "tests.benchmarks.replay") as server:
        yield f"http://127.0.0.1:{server.stdout.readline().strip()}"


def tell(worker, job, mode):
    print(job, mode, file=worker.stdin, flush=True)


def ask(worker, job, mode):
    tell(worker, job, mode)
    return json.loads(worker.stdout.readline())


def child_cpu(command, **options):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def cold_start(python, name, mode, url):
    module, sync, asynchronous, call = COLD[name]
    script = f"from {module} import {sync}; {sync}{call}"
    if mode == "async":
        script = f"import asyncio; from {module} import {asynchronous}; asyncio.run({asynchronous}{call})"
    return child_cpu([python, "-P", "-c", f"URL = {url!r}; {script}"])


def installed(venv, name):
    """Packages and megabytes, for one package without its extras."""
    site = str(next(Path(venv).glob("lib/*/site-packages")))
    found, wanted = {}, [name]
    for package in wanted:
        dist = next(metadata.distributions(name=package, path=[site]))
        if found.setdefault(dist.name, dist) is dist:
            needs = map(Requirement, dist.requires or [])
            wanted += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    size = sum(file.locate().stat().st_size for dist in found.values() for file in dist.files)
    return f"{len(found)} packages, {size / 1e6:.0f} MB"


class Bench:
    """A contender is a library and a client: sync, async, or async over aiohttp."""

    def __init__(self, ours, theirs, url, stack):
        self.venvs = {"ours": ours, "theirs": theirs, "floor": ours}
        self.url, self.stack, self.workers = url, stack, {}

    def python(self, name, mode="sync"):
        has_extra = mode == "aiohttp" and name != "theirs"
        return sys.executable if has_extra else f"{self.venvs[name]}/bin/python"

    def start(self, name, mode):
        return process(self.python(name, mode), HERE / "worker.py", name, self.url)

    def worker(self, name, mode):
        if (name, mode) not in self.workers:
            self.workers[name, mode] = self.stack.enter_context(self.start(name, mode))
        return self.workers[name, mode]

    def once(self, job, name, mode):
        if job == "cold":
            return cold_start(self.python(name), name, mode, self.url)
        return ask(self.worker(name, mode), job, mode)

    def interleaved(self, job, contenders):
        rounds = {"paced": 9, "cold": 15, "reads": 3, "gap": 3, "slow": 1}.get(job, ROUNDS)
        runs = [{one: self.once(job, *one) for one in contenders} for _ in range(1 + rounds)]
        return {one: statistics.median(run[one] for run in runs[1:]) for one in contenders}

    def side_by_side(self, job, modes):
        """For a job that is long and mostly waits."""
        seconds = {}
        for mode in modes:
            with self.start("ours", mode) as ours, self.start("theirs", mode) as theirs:
                tell(theirs, job, mode)
                seconds["ours", mode] = ask(ours, job, mode)
                seconds["theirs", mode] = json.loads(theirs.stdout.readline())
        return seconds

    def cpu_rows(self, job):
        title, targets = ROWS[job]
        names = ["ours", "theirs"] + ["floor"] * (job not in NO_FLOOR)
        if job == "busy":
            seconds = self.side_by_side(job, targets)
        else:
            seconds = self.interleaved(job, [(name, mode) for mode in targets for name in names])
        ms = {one: f"{1000 * value:.0f}" for one, value in seconds.items()}
        for mode, target in targets.items():
            default = "sync" if mode == "sync" else "async"
            ratio = round(seconds["theirs", default] / seconds["ours", mode], 2)
            verdict = f"{target}x" + ", missed" * (ratio < target) if target else "none"
            times = (ms.get((name, mode), "") for name in ("ours", "theirs", "floor"))
            row(title, mode, *times, f"{ratio:.2f}x", verdict)

    def cold_turn(self, name):
        session = fresh("still")
        script = COLD_TURN[name].format(
            client=f"Ark(api_key='k', base_url={self.url!r})",
            message={"type": "user.message", "content": [{"type": "text", "text": "go"}]},
        )
        began = time.monotonic()
        subprocess.run([self.python(name), "-P", "-c", f"NAME = {session!r}; {script}"], check=True)
        return httpx.get(f"{self.url}/sessions/{session}/counts").json()["sent_at"] - began

    def turn_rows(self):
        def medians(title, runs):
            ours, theirs = (statistics.median(times[1:]) for times in zip(*runs, strict=True))
            row(title, f"{1000 * ours:.1f}", f"{1000 * theirs:.1f}", f"{theirs / ours:.2f}x")

        header("Time", "Ours, ms", "arkruntime, ms", "Ratio")
        names, rounds = ("ours", "theirs"), range(1 + ROUNDS)
        for old in (0, 2000):
            runs = [[self.once(f"turn{old}", name, "async") for name in names] for _ in rounds]
            for at, span in enumerate(("the call to the message", "the idle event to the return")):
                medians(f"From {span}, {old:,} old events", [[t[at] for t in run] for run in runs])
        cold = [[self.cold_turn(name) for name in names] for _ in rounds]
        medians("From the start of the process to the message, with nothing added", cold)

    def many_streams(self):
        for name, package in (("ours", "ark-tasks"), ("theirs", "arkruntime")):
            with self.start(name, "async") as worker:
                print(f"\n2,000 streams, {name}: {ask(worker, 'streams', 'async')}")
            print(f"Installed, {name}: {installed(self.venvs[name], package)}", flush=True)


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def main(ours, theirs, *jobs):
    known = [*ROWS, "turn", "streams"]
    if unknown := set(jobs) - set(known):
        sys.exit(f"No such job: {', '.join(unknown)}. There are: {', '.join(known)}.")
    jobs = jobs or known
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    mean = len(samples.dated(samples.event_id(0), 0, b"")) + statistics.mean(
        map(len, samples.tails())
    )
    print(
        f"Python {platform.python_version()}, {os.cpu_count()} cores, mean event {mean:.0f} bytes"
    )
    with replay_server() as url, contextlib.ExitStack() as stack:
        bench = Bench(ours, theirs, url, stack)
        if rows := [job for job in ROWS if job in jobs]:
            header("Work", "Client", "Ours, ms", "arkruntime, ms", "httpx, ms", "Ratio", "Target")
        for job in rows:
            bench.cpu_rows(job)
        if "turn" in jobs:
            bench.turn_rows()
        if "streams" in jobs:
            bench.many_streams()


if __name__ == "__main__":
    main(*sys.argv[1:])
