import logging
import pickle
import socket
import traceback

import pytest

from ark_tasks import (
    BYTEPLUS_URL,
    VOLCENGINE_URL,
    ArkTasksError,
    AuthenticationError,
    ConfigurationError,
    RetryPolicy,
    TransportError,
)
from tests.support import KEY


@pytest.mark.parametrize("pasted", [f"{KEY}\n", f"  {KEY} \r\n"])
def test_a_pasted_key_and_url_work(clients, fake_ark, remote, served, monkeypatch, pasted):
    fake_ark.api_key = KEY
    monkeypatch.setenv("ARK_API_KEY", pasted)
    monkeypatch.setenv("ARK_BASE_URL", f" {served}/\n")
    assert clients.at(None, api_key=None).session(remote.id).info().id == remote.id


def test_the_default_is_volcengine(clients):
    assert clients.at(None).base_url == VOLCENGINE_URL


@pytest.mark.parametrize("key", [None, "", f"Bearer {KEY}", f"{KEY}\nx: y", f'"{KEY}"', f"{KEY}密"])
def test_a_missing_or_malformed_key_is_named_but_not_shown(clients, key):
    with pytest.raises(ConfigurationError, match="API key") as caught:
        clients.at("http://127.0.0.1:1", api_key=key)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        VOLCENGINE_URL.replace("https", "http"),
        BYTEPLUS_URL.replace("https", "HTTP").replace(".com", ".COM.:80"),
        "ark.test/api/v3",
        "ftp://ark.test",
        "https://user:pw@ark.test",
        "https://ark.test/?a=b",
        "https://",
        "http://127.0.0.1:99999",
    ],
)
def test_an_unsafe_or_malformed_base_url_is_refused(clients, url):
    with pytest.raises(ConfigurationError, match="base URL"):
        clients.at(url)


def everything_shown(error):
    """The error as a reporter would show it, with the locals of our frames."""
    shown = [repr(error), str(pickle.dumps(error)), *traceback.format_exception(error)]
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals["__name__"].startswith("ark_tasks"):
            shown.append(repr(frame.f_locals))
    return "".join(shown)


def test_no_key_shows_in_a_repr_log_traceback_or_pickle(clients, fake_ark, remote, served, caplog):
    caplog.set_level(logging.DEBUG)
    client = clients.at(served, retry=RetryPolicy(attempts=1))
    session = client.session(remote.id)
    fake_ark.reply_with({"error": {"message": f"Bad key {KEY}"}}, status=401)
    fake_ark.lose_reply()
    fake_ark.reply_with(b"<html>")
    for expected in (AuthenticationError, TransportError, ArkTasksError):
        with pytest.raises(expected) as caught:
            session.info()
        assert KEY not in everything_shown(caught.value)
        context = caught.value.__context__
        assert context is None or isinstance(context, ArkTasksError)
    assert KEY not in repr(client) + repr(session) + caplog.text
    for holder in (client, session):
        with pytest.raises((TypeError, AttributeError)):
            pickle.dumps(holder)


def test_a_wait_on_a_host_that_was_never_reached_gives_up(clients, fake_ark):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        client = clients.at(f"http://127.0.0.1:{unheard.getsockname()[1]}", clock=fake_ark.clock)
        with pytest.raises(TransportError, match="ConnectError") as caught:
            client.session("sesn-1").wait_for("task-1")
    assert not caught.value.maybe_sent
    assert fake_ark.clock.elapsed < 3
