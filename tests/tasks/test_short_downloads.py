"""A body that ends early, with no fault that HTTP itself would report, is not the file."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ark_tasks import DownloadError, RetryPolicy, TransportError

CONTENT = bytes(range(256)) * 200
HALF = CONTENT[: len(CONTENT) // 2]


class HalfAndHangUp(BaseHTTPRequestHandler):
    """With no Content-Length, the close of the connection looks like the body's proper end."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(HALF)

    def log_message(self, *args):
        pass


@pytest.fixture
def short_link():
    with HTTPServer(("127.0.0.1", 0), HalfAndHangUp) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}/report.bin"
        server.shutdown()
        thread.join()


def test_a_file_under_its_listed_size_is_refused(
    clients, served, fake_ark, remote, short_link, tmp_path
):
    client = clients.at(served, retry=RetryPolicy(initial_delay=0))
    file_id = remote.add_output("report.bin", CONTENT)
    file = client.request("GET", f"/files/{file_id}")
    fake_ark.reply_with(file | {"download_url": short_link}, on="get_file", times=None)
    with pytest.raises((DownloadError, TransportError)):
        client.session(remote.id).download_output(file_id, tmp_path)
    assert not [*tmp_path.iterdir()]


def test_a_video_under_its_announced_length_is_refused(session, fake_ark, remote, tmp_path):
    task = remote.add_task("video_generate", states=["succeeded"], video=CONTENT)
    headers = {"Content-Length": str(len(CONTENT)), "Content-Type": "video/mp4"}
    fake_ark.reply_with(HALF, headers=headers, on="download", times=None)
    with pytest.raises((DownloadError, TransportError)):
        session.download_video(task.task_id, tmp_path)
    assert not [*tmp_path.iterdir()]
