"""A caller's client that speaks HTTP/2, against a real server on loopback."""

import contextlib
import json
import socket
import threading

import h2.config
import h2.connection
import h2.events
import pytest

from ark_tasks import ConfigurationError


def answer(connection, request):
    path = dict(request.headers)[b":path"].partition(b"?")[0]
    is_stream = path.endswith(b"/stream")
    kind = "text/event-stream" if is_stream else "application/json"
    body = {"data": []} if path.endswith(b"/events") else {"id": "sesn-1", "status": "idle"}
    connection.send_headers(request.stream_id, [(":status", "200"), ("content-type", kind)])
    data = ": ready\n\n" if is_stream else json.dumps(body)
    connection.send_data(request.stream_id, data.encode(), end_stream=not is_stream)


@pytest.fixture
def session(clients):
    """An idle session whose stream stays quiet, on a server that takes one connection."""

    def serve():
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        with contextlib.suppress(OSError), listener.accept()[0] as peer:
            while data := peer.recv(65536):
                for event in connection.receive_data(data):
                    if isinstance(event, h2.events.RequestReceived):
                        answer(connection, event)
                peer.sendall(connection.data_to_send())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        http = clients.http_client(http1=False, http2=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield clients.at(url, http_client=http, timeout=5).session("sesn-1")


def test_a_quiet_stream_never_holds_up_calls(clients, session):
    with contextlib.ExitStack() as streams:
        if clients.kind == "async":
            streams.enter_context(session.stream_events())
        else:
            with pytest.raises(ConfigurationError, match="without http2=True"):
                streams.enter_context(session.stream_events())
        assert [session.info().status for _ in range(20)] == ["idle"] * 20
