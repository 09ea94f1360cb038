"""Client CPU time beside arkruntime and bare httpx: interleaved, medians, default settings.

Arguments: our virtual environment, theirs, and optionally the jobs to run.
"""

import contextlib
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
from pathlib import Path

import httpx

HERE = Path(__file__).parent
ROUNDS = 7
ROWS = {
    "cold": ("Cold start to the first reply", 2.3),
    "history": ("History, 100 pages of 200", 2),
    "backlog": ("Stream backlog, 20,000 events in 64 KB reads", 1.5),
    "chunks": ("Stream, 20,000 events, one chunk each", 1.2),
    "paced": ("Stream, 1,000 events, each arriving alone", None),
    "task": ("One task, 300 times", 1.3),
    "page": ("A page of 50 tasks, 200 times", 1.2),
    "500": ("500 concurrent reads, answered at once", 4),
    "1000": ("1,000 concurrent reads, answered at once", 4),
    "500s": ("500 concurrent reads, each answered in 50 ms", 4),
    "1000s": ("1,000 concurrent reads, each answered in 50 ms", 4),
    "gap": ("Recovering a 100-event gap in 20,000", 20),
}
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
    with process(sys.executable, HERE / "replay.py") as server:
        yield f"http://127.0.0.1:{server.stdout.readline().strip()}"


def ask(worker, job, mode):
    print(job, mode, file=worker.stdin, flush=True)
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


def installed(venv):
    """Packages and megabytes, without pip and setuptools."""
    site = next(Path(venv).glob("lib/*/site-packages"))
    tools = ("pip", "setuptools", "pkg_resources", "_distutils")
    tops = [path for path in site.iterdir() if not path.name.startswith(tools)]
    size = sum(
        file.stat().st_size for top in tops for file in [top, *top.rglob("*")] if file.is_file()
    )
    return f"{sum(path.suffix == '.dist-info' for path in tops)} packages, {size / 1e6:.0f} MB"


def row(job, mode, measure):
    names = ["ours", "theirs"] + ["floor"] * (job != "gap" and not job[0].isdigit())
    runs = [
        {name: measure(name) for name in names}
        for _ in range(1 + (3 if job[0].isdigit() else ROUNDS))
    ]
    ms = {name: 1000 * statistics.median(run[name] for run in runs[1:]) for name in names}
    (title, target), ratio = ROWS[job], ms["theirs"] / ms["ours"]
    verdict = "none" if target is None else f"{target}x" + (", missed" if ratio < target else "")
    floor = f"{ms['floor']:.0f}" if "floor" in ms else ""
    print(
        f"| {title} | {mode} | {ms['ours']:.0f} | {ms['theirs']:.0f} | {floor} | {ratio:.2f}x | {verdict} |",
        flush=True,
    )


def main(ours, theirs, *jobs):
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    pythons = {
        "ours": f"{ours}/bin/python",
        "theirs": f"{theirs}/bin/python",
        "floor": f"{ours}/bin/python",
    }
    with replay_server() as url, contextlib.ExitStack() as stack:

        def start(name):
            return process(pythons[name], HERE / "worker.py", name, url)

        mean = httpx.get(f"{url}/sessions/s").json()["mean_event_bytes"]
        print(
            f"Python {platform.python_version()}, {os.cpu_count()} cores, mean event {mean} bytes\n"
        )
        print(
            "| Work | Client | Ours, ms | arkruntime, ms | httpx, ms | Ratio | Target |\n"
            + "|---" * 7
            + "|"
        )
        workers = {name: stack.enter_context(start(name)) for name in pythons}
        for job in [job for job in ROWS if job in jobs or not jobs]:
            for mode in ["async"] if job[0].isdigit() else ["sync", "async"]:

                def measure(name, job=job, mode=mode):
                    if job == "cold":
                        return cold_start(pythons[name], name, mode, url)
                    return ask(workers[name], job, mode)

                row(job, mode, measure)
        for name, venv in (("ours", ours), ("theirs", theirs)):
            if "streams" in jobs or not jobs:
                with start(name) as worker:
                    print(f"\n2,000 streams, {name}: {ask(worker, 'streams', 'async')}")
                print(f"Installed, {name}: {installed(venv)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
