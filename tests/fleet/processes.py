"""Starts the processes of a fleet on loopback, and asks them how things stand."""

import asyncio
import contextlib
import csv
import json
import os
import subprocess
import sys
import time

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from tests.fleet.service import HISTORY_LAG
from tests.support import ROOT

EXAMPLE = [sys.executable, ROOT / "examples/temporal_batch.py"]


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition, seconds=120):
    """It asks seldom, since each question takes CPU from the fleet."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.25)
    return value


class Fleet(contextlib.ExitStack):
    """The fake, the example's workers, and one batch."""

    def __init__(self, address, folder):
        super().__init__()
        self._address, self._folder = address, folder
        self.videos = folder.resolve() / "videos"
        self.workers = {}
        self._wait = self.enter_context(asyncio.Runner()).run
        temporal = self._wait(Client.connect(address))
        self._workflow = temporal.get_workflow_handle(f"videos:{self.videos}")

    def serve(self, requests_per_second):
        command = [sys.executable, "-m", "tests.fleet.service", str(requests_per_second)]
        self._service = self._start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        url = self._service.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:")
        settings = {"ARK_API_KEY": "k", "ARK_BASE_URL": url, "TEMPORAL_ADDRESS": self._address}
        self._env = os.environ | settings

    def state(self):
        print(file=self._service.stdin, flush=True)
        return json.loads(self._service.stdout.readline())

    def add_worker(self):
        worker = self._start([*EXAMPLE, "work"], env=self._env)
        self.workers[worker.pid] = worker
        return worker

    def kill(self, worker):
        self.workers.pop(worker.pid).kill()
        worker.wait()

    def start_batch(self, text, at_once):
        (prompts := self._folder / "prompts.txt").write_bytes(text.encode())
        command = [*EXAMPLE, "run", prompts, self.videos, "--agent=agent-1", "--env=env-1"]
        command += [f"--at-once={at_once}", f"--history-lag={2 * HISTORY_LAG}"]
        with (self._folder / "tokens.csv").open("w") as report:
            self.batch = self._start(
                [*command, "--heartbeat-timeout=6"], env=self._env, stdout=report
            )

    def report(self):
        return list(csv.DictReader((self._folder / "tokens.csv").read_text().splitlines()))

    def cancel(self):
        self._wait(self._workflow.cancel())

    def status(self):
        return self._wait(self._workflow.describe()).status.name

    def tries(self):
        """For each activity that a living worker has: that worker, and its last heartbeat."""
        try:
            pending = self._wait(self._workflow.describe()).raw_description.pending_activities
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return []
        return [
            (worker, json.loads(activity.heartbeat_details.payloads[0].data))
            for activity in pending
            if activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
            and activity.heartbeat_details.payloads
            and (worker := self.workers.get(int(activity.last_worker_identity.split("@")[0])))
        ]

    def _start(self, command, **options):
        return self.enter_context(running(command, cwd=ROOT, **options))
