import shutil
import socket
import subprocess

import pytest

from tests.fleet.processes import Fleet, running, until

MISSING = """The `temporal` program is not on PATH. Install Temporal's CLI, or get it with:
    micromamba create -y -p "$PWD/.temporal" -c conda-forge temporalio-cli
and run `make test-fleet` again."""


@pytest.fixture
def temporal():
    """The address of a server that is this test's alone, so that no batch outlives its test."""
    if shutil.which("temporal") is None:
        pytest.exit(MISSING, returncode=1)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    start = ["temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    ask = ["temporal", "workflow", "list", f"--address={address}"]

    def is_ready():
        assert server.poll() is None, "Temporal's server did not start"
        return subprocess.run(ask, capture_output=True, timeout=60).returncode == 0

    with running([*start, "--log-level=never"], stdout=subprocess.DEVNULL) as server:
        until(is_ready)
        yield address


@pytest.fixture
def fleet(temporal, tmp_path):
    with Fleet(temporal, tmp_path) as fleet:
        yield fleet
