"""Real proxies on loopback. They connect to loopback alone, whatever host they are asked for."""

import base64
import contextlib
import re
import select
import socket
import socketserver
import threading

LOGIN = b"user", b"p@ss"
LOGIN_IN_URL = "user:p%40ss@"


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        with self.request:
            self.server.connections += 1
            if self.server.faults:
                self.misbehave(self.server.faults.pop(0))
            else:
                self.serve()

    def misbehave(self, answer):
        """Give this answer to the greeting and hang up. With `None`, stay silent."""
        self.request.recv(65536)
        if answer is None:
            self.request.recv(1)
        else:
            self.request.sendall(answer)

    def relay(self, port, *, answer=b"", rewrite=lambda data: data, first=b""):
        port = self.server.detours.pop() if self.server.detours else port
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.request.sendall(answer)
            far.sendall(rewrite(first))
            while ready := select.select([far, self.request], [], [], 5)[0]:
                if not (data := ready[0].recv(65536)):
                    break
                self.request.sendall(data) if ready[0] is far else far.sendall(rewrite(data))


class _Http(_Handler):
    def serve(self):
        head = self.request.recv(65536)
        if self.server.login and base64.b64encode(b":".join(LOGIN)) not in head:
            self.request.sendall(b"HTTP/1.1 407 Who is it\r\nContent-Length: 0\r\n\r\n")
        elif tunnel := re.match(rb"CONNECT [\w.]+:(\d+) ", head):
            self.relay(int(tunnel[1]), answer=b"HTTP/1.1 200 OK\r\n\r\n")
        elif plain := re.match(rb"\w+ http://[\w.]+:(\d+)/", head):
            self.relay(int(plain[1]), first=head, rewrite=_without_origin)
        else:
            self.request.sendall(b"HTTP/1.1 400 Bad target\r\nContent-Length: 0\r\n\r\n")


def _without_origin(data):
    return re.sub(rb"^(\w+) http://[^/]+", rb"\1 ", data)


class _Socks(_Handler):
    """SOCKS 5, by RFC 1928 and RFC 1929."""

    def serve(self):
        self.request.recv(257)
        self.request.sendall(b"\x05\x02" if self.server.login else b"\x05\x00")
        if self.server.login:
            right = self.request.recv(513)[1:] == b"".join(bytes([len(x)]) + x for x in LOGIN)
            self.request.sendall(b"\x01\x00" if right else b"\x01\x01")
            if not right:
                return
        port = int.from_bytes(self.request.recv(262)[-2:])
        self.relay(port, answer=b"\x05\x00\x00\x01" + bytes(6))


@contextlib.contextmanager
def running(scheme, *, login=False, tls=None):
    handler = _Socks if scheme.startswith("socks") else _Http
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads, server.handle_error = True, lambda *args: None
        server.login, server.tls, server.connections, server.faults = login, tls, 0, []
        server.detours = []  # Ports that the next connections go to, in place of the one asked for.
        server.address = f"127.0.0.1:{server.server_address[1]}"
        server.url = f"{scheme}://{LOGIN_IN_URL * login}{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
