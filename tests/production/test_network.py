"""TLS and proxies, for calls, streams and downloads alike."""

import select
import socket
import socketserver
import ssl
import threading

import pytest
import trustme

from ark_tasks import ConfigurationError, TransportError


@pytest.fixture
def secure(fake_ark, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with fake_ark.serve(tls=context) as url:
        yield url


@pytest.fixture
def proxy():
    """A CONNECT proxy that counts its tunnels."""

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            port = int(self.request.recv(4096).split()[1].split(b":")[1])
            server.tunnels += 1
            with socket.create_connection(("127.0.0.1", port)) as far:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.request, self.request: far}
                while (ready := select.select(list(other), [], [], 5)[0]) and (
                    data := ready[0].recv(65536)
                ):
                    other[ready[0]].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.tunnels, server.daemon_threads, server.handle_error = 0, True, lambda *args: None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_tls_is_verified_and_a_bad_certificate_is_not_retried(clients, secure, remote, fake_ark):
    with pytest.raises(TransportError, match="CERTIFICATE_VERIFY_FAILED"):
        clients.at(secure, clock=fake_ark.clock).session(remote.id).wait_for("task-1")
    assert not fake_ark.requests


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("", 3), ("127.0.0.1", 0)])
def test_proxy_and_ca_variables_apply_everywhere(
    clients, secure, proxy, remote, monkeypatch, tmp_path, no_proxy, tunnels
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    session = clients.at(secure).session(remote.id)
    with session.stream_events(timeout=10) as events:
        remote.say("live")
        assert next(events).text == "live"
    task = remote.add_task(states=["succeeded"], video=b"v")
    assert session.download_video(task.task_id, tmp_path).read_bytes() == b"v"
    assert proxy.tunnels == tunnels


@pytest.mark.parametrize(
    ("name", "value"), [("SSL_CERT_FILE", "missing.pem"), ("HTTP_PROXY", "ftp://x")]
)
def test_a_bad_variable_is_named(clients, served, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigurationError, match=name):
        clients.at(served).session("sesn-1").info()
