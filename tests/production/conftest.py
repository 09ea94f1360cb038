import socket
import ssl

import pytest
import trustme


@pytest.fixture
def tls(tmp_path):
    """A server's context for loopback. Its authority's certificate is in `ca.pem`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def secure(fake_ark, tls, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with fake_ark.serve(tls=tls) as url:
        yield url


@pytest.fixture
def unheard():
    """A loopback address that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def use_everything(remote, tmp_path):
    """Calls, a write, a stream and a download."""
    remote.hold_messages = True

    def use(client):
        session = client.session(remote.id)
        with session.stream_events(timeout=10) as events:
            remote.say("live")
            assert next(events).text == "live"
        session.send_message("hi")
        assert remote.messages == ["hi"]
        video = bytes(range(256)) * 1000
        task = remote.add_task(states=["succeeded"], video=video)
        assert session.download_video(task.task_id, tmp_path).read_bytes() == video

    return use
