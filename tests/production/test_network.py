"""TLS and proxies, for calls, streams and downloads alike."""

import ssl
import sys

import httpx
import pytest
import trustme

from ark_tasks import ConfigurationError, PollPolicy, RetryPolicy, TransportError
from ark_tasks._io.connector import Connector
from ark_tasks.testing import FakeArk
from tests.production import proxies

ONCE = RetryPolicy(attempts=1)
QUICKLY = RetryPolicy(initial_delay=0.01)


def test_tls_is_verified_and_a_bad_certificate_fails_soon(
    clients, secure, remote, fake_ark, monkeypatch
):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(TransportError, match="CERTIFICATE_VERIFY_FAILED"):
        clients.at(secure, clock=fake_ark.clock).session(remote.id).wait_for("task-1")
    assert not fake_ark.requests


def test_a_wait_rides_out_a_sign_in_pages_certificate(
    clients, secure, remote, fake_ark, monkeypatch
):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    task = remote.add_task(states=["succeeded"])
    with proxies.running("http") as proxy, FakeArk() as portal, portal.serve(tls=context) as url:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        poll = PollPolicy(initial_interval=0.01)
        session = clients.at(secure, poll=poll).session(remote.id)
        session.info()
        fake_ark.lose_reply()
        proxy.detours += [httpx.URL(url).port] * 4
        assert session.wait_for(task.task_id, timeout=20).succeeded
    assert not proxy.detours and not portal.requests


@pytest.mark.parametrize(
    ("target", "name", "scheme", "login"),
    [
        ("secure", "HTTPS_PROXY", "http", False),
        ("secure", "https_proxy", "http", True),
        ("secure", "HTTPS_PROXY", "https", False),
        ("secure", "ALL_PROXY", "socks5", False),
        ("secure", "all_proxy", "socks5h", True),
        ("served", "all_proxy", "socks", False),
        ("served", "http_proxy", "http", True),
    ],
)
def test_proxy_and_ca_variables_apply_everywhere(
    clients, request, monkeypatch, use_everything, tls, target, name, scheme, login
):
    with proxies.running(scheme, login=login, tls=tls if scheme == "https" else None) as proxy:
        monkeypatch.setenv(name, proxy.url)
        use_everything(clients.at(request.getfixturevalue(target)))
    assert proxy.connections == 3


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("target", ["served", "secure"])
def test_the_proxy_of_a_callers_client_applies_everywhere(
    clients, request, use_everything, target, scheme
):
    url = request.getfixturevalue(target)
    with proxies.running(scheme, login=True) as proxy:
        use_everything(clients.at(url, http_client=clients.http_client(proxy=proxy.url)))
    assert proxy.connections >= 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("all_proxy", "socks5://127.0.0.1:1"),
        ("all_proxy", "socks4://127.0.0.1:1"),
        ("http_proxy", "not a URL"),
        ("no_proxy", "[::1],fe80::/10,10.0.0.0/8,<local>,*.internal,,"),
    ],
)
def test_an_entry_for_other_hosts_stops_nothing(
    clients, secure, monkeypatch, use_everything, name, value
):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv(name, value)
    with proxies.running("http") as proxy:
        monkeypatch.setenv("https_proxy", f" {proxy.address}\r\n")
        use_everything(clients.at(secure))
    assert proxy.connections == 3


def test_an_exempt_host_needs_no_working_proxy(clients, served, monkeypatch, use_everything):
    monkeypatch.setenv("ALL_PROXY", "socks4://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "localhost, 127.0.0.1")
    use_everything(clients.at(served))


@pytest.mark.parametrize(
    ("no_proxy", "url", "exempt"),
    [
        ("", "https://ark.cn.test", False),
        ("*", "https://ark.cn.test", True),
        ("localhost,*", "https://ark.cn.test", True),
        ("ARK.cn.test", "https://ark.cn.test", True),
        ("cn.test", "https://ark.cn.test", True),
        (".cn.test", "https://ark.cn.test", True),
        ("a, *.cn.test", "https://ark.cn.test", True),
        ("https://ark.cn.test", "https://ark.cn.test", True),
        ("http://ark.cn.test", "https://ark.cn.test", False),
        ("n.test,*.other.test", "https://ark.cn.test", False),
        ("ark.cn.test:8443", "https://ark.cn.test:8443", True),
        ("ark.cn.test:8443", "https://ark.cn.test:9443", False),
        ("::1", "https://[::1]:8443", True),
        ("[::1]", "https://[::1]:8443", True),
    ],
)
def test_no_proxy_is_read_as_people_write_it(monkeypatch, no_proxy, url, exempt):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert ("proxy" not in Connector().make(dict, httpx.URL(url))) == exempt


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("SSL_CERT_FILE", "missing.pem", "cannot be loaded"),
        ("HTTP_PROXY", "ftp://127.0.0.1", "must look like"),
        ("HTTP_PROXY", "http://", "must look like"),
        ("HTTP_PROXY", "http://127.0.0.1:99999", "must look like"),
        ("HTTP_PROXY", "http://user:hunter2/x@127.0.0.1:1", "percent-encoded"),
        ("ALL_PROXY", "socks5://user:hunter2@127.0.0.1:1", r"httpx\[socks\]"),
    ],
)
def test_a_bad_variable_is_named(clients, served, monkeypatch, name, value, cause):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigurationError, match=f"{name}.*{cause}") as caught:
        clients.at(served).session("sesn-1").info()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize(
    "answer", [b"", b"HTTP/1.1 502 Bad gateway\r\n\r\n", b"\x05\xff", None], ids=repr
)
def test_a_send_goes_again_if_the_proxy_made_no_tunnel(
    clients, secure, remote, monkeypatch, scheme, answer
):
    with proxies.running(scheme) as proxy:
        proxy.faults.append(answer)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        clients.at(secure, timeout=0.5, retry=QUICKLY).session(remote.id).send_message("hi")
    assert (remote.messages, proxy.connections) == (["hi"], 2)


@pytest.mark.parametrize(("scheme", "cause"), [("http", "407"), ("socks5", "password")])
def test_a_proxy_that_refuses_the_login_is_named(clients, secure, monkeypatch, scheme, cause):
    with proxies.running(scheme, login=True) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://user:wrong@{proxy.address}")
        with pytest.raises(TransportError, match=f"ProxyError.*{cause}.*It was not sent"):
            clients.at(secure, retry=ONCE).create_session("agent-1", "env-1")


def test_a_proxy_that_is_not_running_is_named(clients, served, monkeypatch, unheard):
    monkeypatch.setenv("http_proxy", f"http://user:hunter2@{unheard}")
    with pytest.raises(TransportError, match=f"proxy at {unheard}") as caught:
        clients.at(served, retry=ONCE).session("sesn-1").info()
    assert "hunter2" not in str(caught.value)


def test_a_quiet_stream_outlasts_the_clients_timeout(clients, served, remote, fake_ark):
    session = clients.at(served, timeout=0.3).session(remote.id)
    with session.stream_events(timeout=1) as events, pytest.raises(TimeoutError):
        next(events)
    assert len(fake_ark.requests_to("stream")) == 1
