import gc
import signal
import threading

import pytest
from hypothesis import settings

from tests.support import Clients

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the processes that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # What is loaded by now stays, and need not be looked through after every test.


@pytest.fixture(autouse=True)
def _garbage_collected(request):
    """A socket that is left open then fails the test that left it, and not some later one."""
    yield
    request.node.funcargs.clear()
    gc.collect()


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    """No test sees the developer's key or proxy, or leaves a reader running."""
    for name in ("ARK_API_KEY", "ARK_BASE_URL", "SESSION_ID"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    yield
    assert not [thread for thread in threading.enumerate() if thread.name == "ark-tasks-reader"]


@pytest.fixture(params=["sync", "async"])
def clients(request):
    with Clients(request.param) as made:
        yield made


@pytest.fixture
def remote(fake_ark):
    """A session as the service sees it."""
    return fake_ark.add_session()


@pytest.fixture
def session(clients, fake_ark, remote):
    """The same session through each client, in virtual time."""
    return clients.of(fake_ark).session(remote.id)


@pytest.fixture
def served(fake_ark):
    with fake_ark.serve() as base_url:
        yield base_url


@pytest.fixture
def live(served, clients, remote):
    """The same session through each client, over a real socket."""
    return clients.at(served).session(remote.id)
