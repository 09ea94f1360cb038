"""Over real sockets: the bytes on disk are the stored bytes, or there is an error and no file."""

import base64
import gzip
import hashlib
import logging
import os
import random
import subprocess
import sys
import traceback

import httpx
import pytest
import respx

from ark_tasks import ArkTasksError, DownloadError, OutputFile, RetryPolicy, TransportError
from tests.support import Clients
from tests.tasks.download_host import SIGNATURE, Answer, Host

SIZE = 50_000
VIDEO = b"\0\0\0\x10ftypisom\0\0\0\0" + (SIZE - 16).to_bytes(4) + b"mdat"
VIDEO += random.Random(0).randbytes(SIZE - len(VIDEO))
PAGE = b"<html><h1>Blocked!</h1></html>"
HTML = {"Content-Type": "text/html"}
FRAMINGS = ["length", "chunked", "close"]
QUICK = RetryPolicy(initial_delay=0)


@pytest.fixture
def host():
    with Host(VIDEO) as serving:
        yield serving


@pytest.fixture
def session(clients, host):
    return clients.at(host.url, retry=QUICK).session("sesn-1")


@pytest.fixture(params=["video", "file"])
def download(request, session, tmp_path):
    """Saves a video, whose size the service does not give, or a file, whose size it does."""
    if request.param == "video":
        return lambda **options: session.download_video("task-1", tmp_path, **options)
    return lambda **options: session.download_output("file-1", tmp_path, **options)


def dropping(after, framing="length"):
    def meddle(answer):
        answer.cut_after, answer.framing = after, framing

    return meddle


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (PAGE, HTML),
        (b"\r\n" + PAGE, {"Content-Type": "video/mp4", "ETag": '"page"'}),
        (b'{"error": "blocked"}', {}),
        (b"Blocked", {"Content-Type": "text/plain"}),
        (gzip.compress(PAGE), {"Content-Encoding": "gzip"}),
        (PAGE * 3000, HTML),
        (b"", {}),
    ],
    ids=["html", "mislabelled", "json", "text", "gzip", "longer", "empty"],
)
def test_a_proxys_page_is_not_saved(download, host, tmp_path, framing, body, headers):
    host.meddle = lambda answer: Answer(200, body, headers, framing if body else "length")
    with pytest.raises(DownloadError, match="Nothing was saved") as caught:
        download()
    assert not caught.value.expired
    assert not [*tmp_path.iterdir()]


def test_the_listings_size_rules_if_the_record_has_none(session, host, tmp_path):
    del host.record["bytes"]
    with pytest.raises(DownloadError, match="50,000 bytes, and the service lists 7"):
        session.download_output(OutputFile(id="file-1", bytes=7), tmp_path)


def test_with_no_size_a_page_is_saved_only_if_the_file_is_one(session, host, tmp_path):
    del host.record["bytes"]
    host.meddle = lambda answer: Answer(200, PAGE, HTML)
    with pytest.raises(DownloadError, match="web page"):
        session.download_output("file-1", tmp_path)
    host.record["filename"] = "index.html"
    assert session.download_output("file-1", tmp_path).read_bytes() == PAGE


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("compressed", [False, True])
def test_the_real_thing_is_saved_however_it_is_sent(download, host, framing, compressed):
    body, headers = VIDEO, {"Content-Type": "text/plain"}
    if compressed:
        body, headers = gzip.compress(VIDEO), {"Content-Encoding": "gzip"}
    host.meddle = lambda answer: Answer(200, body, headers, framing)
    assert download().read_bytes() == VIDEO


def test_an_encoding_that_was_not_asked_for_is_not_saved_undecoded(download, host):
    host.meddle = lambda answer: Answer(200, VIDEO[::-1], {"Content-Encoding": "compress"})
    with pytest.raises(DownloadError, match="encoded as 'compress'"):
        download()


def test_the_hosts_checksum_is_checked(download, host):
    checksum = {"Content-MD5": base64.b64encode(hashlib.md5(VIDEO).digest()).decode()}
    host.meddle = lambda answer: Answer(200, VIDEO[:-4] + bytes(4), checksum)
    with pytest.raises(DownloadError, match="checksum"):
        download()
    host.meddle = lambda answer: Answer(200, VIDEO, checksum)
    assert download().read_bytes() == VIDEO


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_short_download_is_never_accepted(download, host, tmp_path, framing):
    host.obeys, host.meddle = set(), dropping(SIZE - 1, framing)
    with pytest.raises((DownloadError, TransportError)):
        download()
    assert not [*tmp_path.iterdir()]
    assert len(host.downloads) <= 5


@pytest.mark.parametrize("framing", ["length", "chunked"])
@pytest.mark.parametrize("share", [0.4, 0.05])
def test_a_link_that_keeps_dropping_is_resumed(download, host, framing, share):
    host.meddle, progress = dropping(int(SIZE * share), framing), []
    assert download(on_progress=lambda done, total: progress.append(done)).read_bytes() == VIDEO
    assert progress == sorted(set(progress))
    assert progress[-1] == SIZE
    assert host.sent < 2 * SIZE


def test_a_file_is_resumed_where_a_drop_looks_like_the_end(session, host, tmp_path):
    host.meddle = dropping(20_000, "close")
    assert session.download_output("file-1", tmp_path).read_bytes() == VIDEO


def test_a_host_that_gives_the_rest_in_parts_is_asked_until_it_is_whole(download, host):
    def meddle(answer):
        if answer.status == 200:
            answer.cut_after = 20_000
        else:
            first, answer.body = SIZE - len(answer.body), answer.body[:4000]
            answer.headers["Content-Range"] = f"bytes {first}-{first + len(answer.body) - 1}/{SIZE}"

    host.meddle = meddle
    assert download().read_bytes() == VIDEO
    assert [headers["Range"] for _, headers in host.downloads[1:]] == [
        f"bytes={first}-" for first in range(20_000, SIZE, 4000)
    ]


def test_an_old_date_does_for_an_etag(download, host):
    def meddle(answer):
        del answer.headers["ETag"]
        answer.headers["Last-Modified"] = "Thu, 01 Jan 2015 00:00:00 GMT"
        answer.cut_after = 20_000

    host.obeys, host.meddle = {"Range"}, meddle
    assert download().read_bytes() == VIDEO


@pytest.mark.parametrize("obeys", [{"Range", "If-Range"}, {"Range"}, set()], ids=len)
@pytest.mark.parametrize("etag", ["strong", "weak", "none"])
def test_two_versions_of_a_file_are_never_spliced(download, host, obeys, etag):
    changed = VIDEO[:24] + VIDEO[24:][::-1]

    def meddle(answer):
        if etag != "strong":
            del answer.headers["ETag"]
            answer.headers |= {"ETag": 'W/"same"'} if etag == "weak" else {}
        if len(host.downloads) == 1:
            answer.cut_after, host.content = 20_000, changed

    host.obeys, host.meddle = obeys, meddle
    assert download().read_bytes() == changed


@pytest.mark.parametrize(
    "rest",
    [
        lambda tag: Answer(206, VIDEO[:30_000], tag | {"Content-Range": "bytes 0-29999/50000"}),
        lambda tag: Answer(206, bytes(30_000), tag),
        lambda tag: Answer(416, b""),
        lambda tag: Answer(503, b""),
    ],
    ids=["another range", "no range", "416", "503"],
)
def test_one_bad_answer_to_a_range_does_no_harm(download, host, rest):
    def meddle(answer):
        answer.cut_after = 20_000 if len(host.downloads) == 1 else None
        return rest({"ETag": answer.headers["ETag"]}) if len(host.downloads) == 2 else None

    host.meddle = meddle
    assert download().read_bytes() == VIDEO


def test_a_file_that_never_stops_changing_ends_in_an_error(download, host):
    def meddle(answer):
        answer.cut_after = 20_000 + len(host.downloads)
        if answer.status == 206:
            host.content = VIDEO[:-1] + bytes([len(host.downloads)])

    host.meddle = meddle
    with pytest.raises(TransportError):
        download()
    assert len(host.downloads) < 12


def test_one_attempt_means_no_resuming(clients, host, tmp_path):
    host.meddle = dropping(20_000)
    session = clients.at(host.url, retry=RetryPolicy(attempts=1)).session("sesn-1")
    with pytest.raises(TransportError):
        session.download_video("task-1", tmp_path)
    assert len(host.downloads) == 1


def test_the_advice_on_an_expired_link_is_to_get_a_new_copy(download, host):
    host.meddle = lambda answer: Answer(403, b"<Error>Request has expired</Error>")
    with pytest.raises(DownloadError, match="Ask the agent to copy") as caught:
        download()
    assert caught.value.expired
    assert "list_outputs" not in str(caught.value)


@pytest.mark.parametrize("status", [403, 404, 407])
def test_a_proxys_refusal_is_not_called_an_expiry(download, host, status):
    host.meddle = lambda answer: Answer(status, PAGE, HTML)
    with pytest.raises(DownloadError, match="proxy") as caught:
        download()
    assert (caught.value.expired, caught.value.status_code) == (False, status)


def as_reported(error):
    """What an error reporter sends: each error of the chain, with its frames' locals."""
    seen = ""
    while error is not None:
        frames = traceback.StackSummary.extract(
            traceback.walk_tb(error.__traceback__), capture_locals=True
        )
        seen += f"{error!r} {[frame.locals for frame in frames]}"
        error = error.__cause__ or error.__context__
    return seen


QUOTING = f"<html>/blob?{SIGNATURE} is blocked</html>".encode()
FAULTS = {
    "refusal": lambda answer: Answer(403, QUOTING),
    "page": lambda answer: Answer(200, QUOTING, HTML, "chunked"),
    "long page": lambda answer: Answer(200, QUOTING * 2000, HTML, "chunked"),
    "drop": lambda answer: Answer(200, VIDEO, cut_after=10),
    "garbage": lambda answer: Answer(200, b"", {"Content-Length": "x"}),
    "redirects": lambda answer: Answer(302, b"", {"Location": f"/blob?{SIGNATURE}"}),
    "bad redirect": lambda answer: Answer(302, b"", {"Location": f"ftp://127.0.0.1/?{SIGNATURE}"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_reporter_does_not_get_the_signature(download, host, fault, caplog):
    caplog.set_level(logging.INFO)
    host.meddle = FAULTS[fault]
    with pytest.raises(ArkTasksError) as caught:
        download()
    assert "StoredFile" in as_reported(caught.value)
    assert SIGNATURE not in as_reported(caught.value) + caplog.text


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize("own_client", [False, True])
def test_a_tracer_does_not_get_the_signature(
    clients, host, tmp_path, monkeypatch, own_client, proxied
):
    """OpenTelemetry wraps these two methods, and records `str(request.url)`."""
    traced = []

    def trace(cls, name):
        def wrapper(transport, request, send=getattr(cls, name)):  # noqa: B008
            traced.append(f"{request.url} {request!r}")
            return send(transport, request)

        monkeypatch.setattr(cls, name, wrapper)

    trace(httpx.HTTPTransport, "handle_request")
    trace(httpx.AsyncHTTPTransport, "handle_async_request")
    if proxied:
        monkeypatch.setenv("http_proxy", host.url)
    http = clients.http_client() if own_client else None
    session = clients.at(host.url, http_client=http).session("sesn-1")
    assert session.download_video("task-1", tmp_path).read_bytes() == VIDEO
    assert host.downloads[0][0] == f"{host.url if proxied else ''}/blob?{SIGNATURE}"
    assert "/blob" in traced[-1]
    assert SIGNATURE not in str(traced)


def test_a_transport_that_sends_the_urls_text_gets_all_of_it(clients, host, tmp_path, caplog):
    def forward(request):
        answer = host.answer(str(request.url), request.headers)
        if len(host.downloads) == 2:
            raise httpx.ConnectTimeout(f"Connection timeout to host {request.url}")
        return httpx.Response(answer.status, stream=httpx.ByteStream(answer.body))

    caplog.set_level(logging.INFO)
    http = clients.http_client(mounts={"http://127.0.0.1": httpx.MockTransport(forward)})
    client = clients.at(host.url, http_client=http, retry=RetryPolicy(attempts=1))
    assert client.session("sesn-1").download_video("task-1", tmp_path).read_bytes() == VIDEO
    with pytest.raises(TransportError, match="Connection timeout") as caught:
        client.session("sesn-1").download_output("file-1", tmp_path)
    assert SIGNATURE not in as_reported(caught.value) + caplog.text


def test_a_download_resumes_over_aiohttp(host, tmp_path):
    httpx_aiohttp = pytest.importorskip("httpx_aiohttp")
    host.meddle = dropping(20_000)
    with Clients("async") as clients:
        http = clients.http_client(transport=httpx_aiohttp.AiohttpTransport())
        session = clients.at(host.url, http_client=http, retry=QUICK).session("sesn-1")
        assert session.download_video("task-1", tmp_path).read_bytes() == VIDEO


@pytest.mark.parametrize("using", ["httpcore", "httpx"])
def test_respx_can_match_the_whole_link(clients, host, tmp_path, using):
    session = clients.at(host.url, http_client=clients.http_client()).session("sesn-1")
    with respx.mock(using=using) as router:
        router.get(f"{host.url}/blob?{SIGNATURE}").respond(stream=httpx.ByteStream(b"mocked"))
        router.route().respond(stream=httpx.ByteStream(host.answer("/tasks/", {}).body))
        assert session.download_video("task-1", tmp_path).read_bytes() == b"mocked"


KILLED = """
import os, sys
from ark_tasks import ArkTasks

session = ArkTasks(api_key="k", base_url=sys.argv[1]).session("sesn-1")
session.download_video("task-1", sys.argv[2], on_progress=lambda *_: os._exit(9))
"""


def test_a_rerun_removes_what_a_killed_download_left(session, host, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, host.url, tmp_path]).returncode == 9
    assert [path.suffix for path in tmp_path.iterdir()] == [".part"]
    (theirs := tmp_path / ".theirs.part").touch()
    assert {session.download_video("task-1", tmp_path), theirs} == {*tmp_path.iterdir()}


def test_a_download_under_way_is_not_taken_for_a_killed_one(session, host, tmp_path):
    with Clients("sync") as others:
        other = others.at(host.url).session("sesn-1")
        path = session.download_video(
            "task-1",
            tmp_path,
            on_progress=lambda *_: other.download_output("file-1", tmp_path, overwrite=True),
        )
    assert path.read_bytes() == VIDEO


def test_a_disk_without_hard_links_will_do(download, tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError("Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    assert [download()] == [*tmp_path.iterdir()]
