"""Reaches the fake over a loopback socket."""

import contextlib
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler

from ._clock import VirtualClock
from ._files import MAX_UPLOAD
from ._transport import Handler
from ._wire import Feed, Reply

_MAX_BODY = MAX_UPLOAD + 2**20


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 1024

    def __init__(
        self,
        port: int,
        clock: VirtualClock,
        handle: Handler,
        speed: float,
        tls: ssl.SSLContext | None,
    ) -> None:
        super().__init__(("127.0.0.1", port), _Exchange)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.clock = clock
        self.answer = handle
        self.speed = speed
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.connections: set[socket.socket] = set()
        self.stopping = threading.Event()

    def get_request(self) -> tuple[socket.socket, object]:
        connection, address = super().get_request()
        self.connections.add(connection)
        return connection, address

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """On the way out every connection is cut, as if the process had been killed."""
        thread = threading.Thread(target=self.serve_forever, args=(0.02,), name="fake-ark")
        thread.start()
        try:
            yield
        finally:
            self.stopping.set()
            self.shutdown()
            thread.join()
            for connection in self.connections.copy():
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
            self.server_close()


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: object) -> None:
        """Requests are recorded by the fake, not printed."""

    def handle(self) -> None:
        try:
            with contextlib.suppress(OSError):  # The client hung up.
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_GET(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > _MAX_BODY:
            self.send_error(413)
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(length))
        if len(body) < int(length):  # The client gave up part way, so nothing is carried out.
            self.close_connection = True
            return
        reply = self.server.answer(self.command, self.path, headers, body, self.server.origin)
        try:
            self._write(reply)
        finally:
            if reply.feed is not None:
                with self.server.clock.lock:
                    reply.feed.end("eof")

    do_POST = do_DELETE = do_PUT = do_PATCH = do_GET

    def _write(self, reply: Reply) -> None:
        self.close_connection |= bool(reply.broken or reply.feed)
        if self.server.stopping.wait(reply.delay / self.server.speed):
            self.close_connection = True
            return
        if reply.broken in ("refused", "lost"):
            return
        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if reply.feed is not None:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if reply.feed is not None:
            self._pour(reply.feed)
        else:
            self.wfile.write(reply.body[: len(reply.body) // 2] if reply.broken else reply.body)

    def _pour(self, feed: Feed) -> None:
        woken = threading.Event()
        feed.wake = woken.set
        while not self.server.stopping.is_set():
            with self.server.clock.lock:
                woken.clear()
                chunks, ending = list(feed.chunks), feed.ending
                feed.chunks.clear()
            self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(c), c) for c in chunks))
            if ending == "eof":
                self.wfile.write(b"0\r\n\r\n")
            if ending or (not woken.wait(0.1) and self._hung_up()):
                return

    def _hung_up(self) -> bool:
        self.connection.setblocking(False)
        try:
            return not self.connection.recv(1)
        except (BlockingIOError, ssl.SSLWantReadError):
            return False
        finally:
            self.connection.setblocking(True)
