"""An object store on loopback, with the two service endpoints that lead to it.

It also takes the request line that a forwarding proxy gets, so it can stand in for one.
"""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support import task_json

SIGNATURE = "X-Tos-Signature=5ecre7516"


@dataclass(repr=False)
class Answer:
    status: int
    body: bytes
    headers: dict = field(default_factory=dict)
    framing: str = "length"
    """Or `chunked`, or `close`."""
    cut_after: int | None = None


class Host(ThreadingHTTPServer):
    """Serves `content` as task-1's video and as file-1. `meddle(answer)` may change each reply."""

    def __init__(self, content):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.content = content
        self.record = {"id": "file-1", "filename": "data.bin", "bytes": len(content)}
        self.meddle = lambda answer: None
        self.obeys = {"Range", "If-Range"}
        self.downloads = []
        """The request line's target and the headers of each download request."""
        self.sent = 0

    def __enter__(self):
        self._thread = threading.Thread(target=self.serve_forever, args=[0.005])
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self._thread.join()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that refuses a reply hangs up in the middle of it."""

    def answer(self, target, headers):
        link, url = f"{self.url}/blob?{SIGNATURE}", urlsplit(target)
        if "/tasks/" in url.path:
            result = {"meta_info": {"video_url": link}, "content": [{"type": "text", "text": link}]}
            return Answer(200, json.dumps(task_json(state="succeeded", result=result)).encode())
        if "/files/" in url.path:
            return Answer(
                200,
                json.dumps(
                    self.record | {"download_url": link, "scope": {"id": "sesn-1"}}
                ).encode(),
            )
        self.downloads.append((target, headers))
        answer = self._blob(headers) if url.query == SIGNATURE else Answer(403, b"<Error/>")
        answer = self.meddle(answer) or answer
        self.sent += len(answer.body[: answer.cut_after])
        return answer

    def _blob(self, headers):
        content = self.content
        about = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", ""))
        changed = "If-Range" in self.obeys and headers.get("If-Range") != about["ETag"]
        if not asked or changed or "Range" not in self.obeys:
            return Answer(200, content, about)
        first = int(asked[1])
        if not (part := content[first : int(asked[2] or len(content)) + 1]):
            return Answer(416, b"")
        about["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(content)}"
        return Answer(206, part, about)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def do_GET(self):
        answer = self.server.answer(self.path, self.headers)
        body = answer.body[: answer.cut_after]
        framing = {
            "length": {"Content-Length": len(answer.body)},
            "chunked": {"Transfer-Encoding": "chunked"},
            "close": {},
        }[answer.framing]
        self.send_response(answer.status)
        for name, value in (framing | answer.headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        if answer.framing == "chunked":
            end = b"0\r\n\r\n" if body == answer.body else b""
            body = b"%x\r\n%b\r\n%b" % (len(body), body, end)
        self.wfile.write(body)
