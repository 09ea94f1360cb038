import io
import os
import tempfile

import pytest

from ark_tasks import PermissionDeniedError, UploadError, WaitTimeoutError

CONTENT = b"\r\n--\r\n\r\n" + bytes(range(256)) * 9000


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "数据 1;x.bin").write_bytes(CONTENT)
    return path


def stored(client, fake):
    """The name and content of each upload, as a session that mounts it gets them."""
    files = client.request("GET", "/files")["data"] or []
    resources = [{"type": "file", "file_id": file["id"]} for file in files]
    session = client.create_session("agent-1", "env-1", resources=resources)
    mounts = fake.sessions[session.id].mounts
    assert len(mounts) == len(files)
    return {path.rpartition("/")[2]: content for path, content in mounts.items()}


def test_a_path_arrives_whole_with_progress_and_is_usable(client, fake_ark, path):
    fake_ark.processing_time, seen = 20, []
    file = client.upload_file(path, on_progress=lambda *counts: seen.append(counts))
    assert (file.filename, file.status, file.bytes) == (path.name, "active", len(CONTENT))
    assert stored(client, fake_ark) == {path.name: CONTENT}
    assert seen == sorted(set(seen))
    assert len(seen) > 10
    assert seen[-1] == (len(CONTENT), len(CONTENT))
    assert "signature" not in repr(file)


@pytest.mark.parametrize(
    "make", [io.BytesIO, tempfile.SpooledTemporaryFile, tempfile.TemporaryFile]
)
@pytest.mark.parametrize("content", [b"", b"just written"])
def test_a_file_object_is_read_from_its_start_and_left_as_it_was(client, fake_ark, make, content):
    with make() as file:
        file.write(content)
        with pytest.raises(ValueError, match="has no name"):
            client.upload_file(file)
        client.upload_file(file, name=" a.txt\n")
        assert file.tell() == len(content)
    assert stored(client, fake_ark) == {"a.txt": content}


@pytest.mark.parametrize("typed", ["~/{}", " ~/{}\r\n"])
def test_a_path_as_people_type_it(client, path, monkeypatch, typed):
    monkeypatch.setenv("HOME", str(path.parent))
    assert client.upload_file(typed.format(path.name)).filename == path.name


def test_a_name_cannot_add_a_field(client):
    file = client.upload_file(io.BytesIO(b"a"), name='a"; name="purpose')
    assert (file.filename, file.bytes) == ("a%22; name=%22purpose", 1)


def test_what_cannot_be_uploaded_is_refused_before_any_request(client, fake_ark, path, tmp_path):
    with (tmp_path / "big").open("wb") as big:
        big.truncate(512 * 2**20 + 1)
    os.mkfifo(tmp_path / "pipe")
    reader, writer = os.pipe()
    with open(reader, "rb") as piped, open(writer, "wb") as unreadable, path.open() as text:
        for source, name, error, cause in [
            (tmp_path / "big", None, ValueError, "536,870,913 bytes.*512 MiB"),
            (tmp_path / "none", None, FileNotFoundError, "none"),
            ("file-123", None, FileNotFoundError, "UploadedFile"),
            ("", None, ValueError, "empty"),
            (tmp_path, None, IsADirectoryError, "folder"),
            (tmp_path / "pipe", None, ValueError, "pipe"),
            (piped, "a", ValueError, "cannot seek"),
            (unreadable, "a", ValueError, "not open for reading"),
            (big, "a", ValueError, "not open for reading"),
            (text, None, TypeError, "'rb'"),
            (b"bytes", "a", TypeError, "BytesIO"),
            (None, "a", TypeError, "NoneType"),
            (path, "a\r\nb", ValueError, "control character"),
            (path, "a/b", ValueError, "'/'"),
            (path, "", ValueError, "names no file"),
        ]:
            with pytest.raises(error, match=cause):
                client.upload_file(source, name=name)
    assert not fake_ark.requests


@pytest.mark.parametrize("size", [10, 2 * len(CONTENT)])
def test_a_file_that_changes_size_meanwhile_is_not_stored(client, fake_ark, path, size):
    with pytest.raises(OSError, match="changed size"):
        client.upload_file(path, on_progress=lambda done, total: os.truncate(path, size))
    assert stored(client, fake_ark) == {}


@pytest.mark.parametrize("error", [KeyError, ConnectionError, TimeoutError])
def test_an_error_of_the_callback_is_raised_as_it_is(client, fake_ark, path, error):
    def refuse(done, total):
        raise error("mine")

    with pytest.raises(error, match="mine") as caught:
        client.upload_file(path, on_progress=refuse)
    assert type(caught.value) is error
    assert not fake_ark.requests


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        (lambda fake: fake.lose_reply(), 1),
        (lambda fake: fake.fail(504, took_effect=True), 1),
        (lambda fake: fake.fail(500), 2),
        (lambda fake: fake.fail(429), 2),
        (lambda fake: fake.refuse_connection(), 2),
    ],
)
def test_a_fault_leaves_one_whole_copy(client, fake_ark, path, fault, tries):
    fault(fake_ark)
    client.upload_file(path)
    assert len(fake_ark.requests_to("upload_file")) == tries
    assert stored(client, fake_ark) == {path.name: CONTENT}


def test_a_full_quota_is_not_tried_again(client, fake_ark, path):
    fake_ark.fail(403, "OperationDenied.FileQuotaExceeded")
    with pytest.raises(PermissionDeniedError):
        client.upload_file(path)
    assert len(fake_ark.requests) == 1


def test_failed_processing_gives_the_reason(client, fake_ark, path):
    fake_ark.processing_error = "The PDF is encrypted."
    with pytest.raises(UploadError, match="is encrypted") as caught:
        client.upload_file(path)
    assert client.request("GET", f"/files/{caught.value.file_id}")["status"] == "failed"


def test_processing_is_waited_for_through_faults_but_not_for_ever(client, fake_ark, path):
    fake_ark.processing_time = 700
    with pytest.raises(WaitTimeoutError, match=r"uploaded as file-.* still being processed"):
        client.upload_file(path, timeout=30)
    assert fake_ark.clock.elapsed == 30
    with pytest.raises(UploadError, match="after 600 s"):
        client.upload_file(path)
    fake_ark.fail(503, on="get_file", times=10)
    assert client.upload_file(path, timeout=800).status == "active"
