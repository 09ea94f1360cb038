import logging
import pickle
from email.utils import formatdate

import pytest

import ark_tasks
from ark_tasks import InvalidResponseError, RetryPolicy, ServerError, TransportError
from tests.support import times


def test_backoff_doubles_with_jitter_and_is_logged(clients, fake_ark, remote, caplog):
    caplog.set_level(logging.INFO, "ark_tasks")
    fake_ark.fail(503, times=3)
    clients.of(fake_ark, retry=RetryPolicy(attempts=4)).session(remote.id).info()
    at = times(fake_ark, "get_session")
    for before, after, full in zip(at, at[1:], (0.5, 1, 2), strict=False):
        assert 0.75 * full <= after - before < full
    assert caplog.text.count("Trying again") == 3


def test_retry_after_is_honoured_as_seconds_or_a_date(session, fake_ark):
    fake_ark.fail(429, retry_after=7)
    date = formatdate(fake_ark.clock.time() + 27, usegmt=True)
    fake_ark.reply_with(b"", status=503, headers={"Retry-After": date})
    session.info()
    assert times(fake_ark, "get_session") == [0, 7, 27]


def test_a_long_retry_after_is_raised_at_once(session, fake_ark):
    fake_ark.fail(429, retry_after=3600)
    with pytest.raises(ark_tasks.RateLimitError) as caught:
        session.info()
    assert (caught.value.retry_after, fake_ark.clock.elapsed) == (3600, 0)


def test_a_write_is_resent_only_if_it_never_left(clients, fake_ark):
    client = clients.of(fake_ark)
    fake_ark.refuse_connection(times=2)
    client.create_session("agent-1", "env-1")
    fake_ark.lose_reply()
    with pytest.raises(TransportError, match="RemoteProtocolError"):
        client.request("POST", "/sessions", json={"agent": "agent-1", "environment_id": "env-1"})
    assert len(fake_ark.sessions) == 2


def test_timeout_bounds_one_attempt(session, fake_ark):
    fake_ark.delay(100)
    assert session.info().status == "idle"
    assert 30 < times(fake_ark, "get_session")[1] < 30.5


@pytest.mark.parametrize(
    "body", [b"<h1>Bad\x1b[2J gateway</h1>", b"", b"[]", b'{"error": "x"}', b"[" * 9999]
)
def test_any_error_body_gives_a_printable_error(session, fake_ark, body):
    fake_ark.reply_with(body, status=502, times=None)
    with pytest.raises(ServerError, match="HTTP 502") as caught:
        session.info()
    assert str(caught.value).isprintable()


def test_absurd_nesting_is_named(session, fake_ark):
    fake_ark.reply_with(
        b'{"id": "s", "status": "idle", "x":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    )
    with pytest.raises(InvalidResponseError, match="nested"):
        session.info()


@pytest.mark.parametrize("name", [name for name in ark_tasks.__all__ if name.endswith("Error")])
def test_every_error_descends_from_the_root_and_survives_pickling(name):
    error = getattr(ark_tasks, name)("What happened.")
    error.fact = 7
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, ark_tasks.ArkTasksError)
    assert (type(copy), str(copy), vars(copy)) == (type(error), "What happened.", vars(error))
