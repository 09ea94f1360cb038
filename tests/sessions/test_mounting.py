import io
import itertools

import pytest

from ark_tasks import (
    MountError,
    PermissionDeniedError,
    ServerError,
    UploadedFile,
    WaitTimeoutError,
)
from ark_tasks._io.blocking import run
from ark_tasks._io.clock import NEVER
from ark_tasks._sessions.mounting import FileBatch
from ark_tasks.testing import FakeArk
from tests.sessions.crashes import until_crash

UPLOADS = "/mnt/session/uploads/"
READABLE = ["copy", "bare_copy", "original"]


def named(content, name="report.txt"):
    file = io.BytesIO(content)
    file.name = name
    return file


def mounted(client, remote):
    return client.request("GET", f"/sessions/{remote.id}/resources")["data"]


def test_a_file_keeps_its_name_and_gets_the_sessions_id(client, session, remote, tmp_path):
    (path := tmp_path / "发票　1.pdf").write_bytes(b"pdf")
    file = session.add_file(path)
    assert remote.mounts == {file.mount_path: b"pdf"} == {UPLOADS + path.name: b"pdf"}
    assert [file.file_id] == [resource["file_id"] for resource in mounted(client, remote)]


@pytest.mark.parametrize("typed", ["in/a.txt", "/in/a.txt", " in/a.txt\n", f"{UPLOADS}in/a.txt"])
def test_a_mount_path_is_below_the_uploads_folder(session, typed):
    assert session.add_file(io.BytesIO(b"a"), mount_path=typed).mount_path == f"{UPLOADS}in/a.txt"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("../a", r"'\.\.'"),
        ("a/./b", r"'\.'"),
        ("a\\b", "backslash"),
        ("a//b", "'//'"),
        ("//a", "'//'"),
        ("a\tb", "control"),
        ("a/", "names no file"),
        ("", "names no file"),
        ("长" * 86, "255 bytes"),
    ],
)
def test_a_bad_mount_path_is_refused_before_any_request(session, fake_ark, path, cause):
    with pytest.raises(ValueError, match=cause):
        session.add_file(named(b"a"), mount_path=path)
    assert not fake_ark.requests


def test_a_file_past_the_limit_is_refused_before_any_request(session, fake_ark, tmp_path):
    with (tmp_path / "big").open("wb") as big:
        big.truncate(100 * 2**20 + 1)
    for source in (big.name, UploadedFile(id="file-1", filename="big", bytes=100 * 2**20 + 1)):
        with pytest.raises(ValueError, match=r"104,857,601 bytes.*100 MiB"):
            session.add_file(source)
    assert not fake_ark.requests


@pytest.mark.parametrize("how", READABLE)
@pytest.mark.parametrize("refuses", [False, True])
def test_files_of_one_name_are_all_kept_and_each_is_mounted_once(
    client, session, remote, fake_ark, how, refuses
):
    fake_ark.mounted_as, fake_ark.refuse_taken_paths = how, refuses
    contents = [b"one", b"two", b"longer"]
    files = [session.add_file(named(content)) for content in contents]
    assert [remote.mounts[file.mount_path] for file in files] == contents
    assert all(file.mount_path.endswith("/report.txt") for file in files)
    assert [session.add_file(named(content)) for content in contents] == files
    assert len(fake_ark.requests_to("upload_file")) == 3
    assert [session.add_file(client.upload_file(named(content))) for content in contents] == files
    assert len(mounted(client, remote)) == 3


def test_content_that_cannot_be_compared_is_never_taken_for_ours(session, remote, fake_ark):
    fake_ark.mounted_as = "hidden_copy"
    for content in [b"one", b"two", b"one"] * 2:
        assert remote.mounts[session.add_file(named(content)).mount_path] == content
    assert len(remote.mounts) == 3
    with pytest.raises(MountError, match="does not show"):
        session.add_file(named(b"two"), mount_path="report.txt")


@pytest.mark.parametrize("path", ["in/a.txt", "in", "in/a.txt/b"])
def test_a_chosen_path_that_is_taken_is_an_error_before_the_upload(session, fake_ark, path):
    first = session.add_file(named(b"one"), mount_path="in/a.txt")
    assert session.add_file(named(b"one"), mount_path="in/a.txt") == first
    with pytest.raises(MountError, match=r"in/a\.txt is another file"):
        session.add_file(named(b"two"), mount_path=path)
    assert len(fake_ark.requests_to("upload_file")) == 1


def test_an_upload_serves_many_sessions_even_by_its_id_alone(client, session, remote, fake_ark):
    upload = client.upload_file(named(b"one"))
    other = client.create_session("agent-1", "env-1", resources=[upload])
    assert session.add_file(UploadedFile(id=upload.id)) == session.add_file(upload)
    session.add_file(UploadedFile(id=upload.id, filename=upload.filename))
    other.add_file(named(b"one"))
    assert remote.mounts == fake_ark.sessions[other.id].mounts == {f"{UPLOADS}report.txt": b"one"}
    assert [len(fake_ark.requests_to(name)) for name in ("upload_file", "add_resource")] == [1, 1]


@pytest.mark.parametrize("how", [*READABLE, "hidden_copy"])
def test_a_lost_reply_mounts_once(session, remote, fake_ark, how):
    fake_ark.mounted_as = how
    fake_ark.lose_reply(on="add_resource")
    file = session.add_file(named(b"one"))
    assert remote.mounts == {file.mount_path: b"one"}
    assert len(fake_ark.requests_to("add_resource")) == 1


def test_an_unclear_mount_that_is_not_seen_is_not_sent_again(session, remote, fake_ark):
    fake_ark.fail(500, on="add_resource")
    with pytest.raises(ServerError, match="Adding it again is safe"):
        session.add_file(named(b"one"))
    assert (remote.mounts, len(fake_ark.requests_to("add_resource"))) == ({}, 1)


@pytest.mark.parametrize("how", READABLE)
def test_a_job_that_crashes_at_any_request_mounts_each_file_once(clients, how):
    for step in itertools.count():
        fake = FakeArk()
        fake.mounted_as, remote = how, fake.add_session("sesn-1")

        def job(client):
            return [client.session("sesn-1").add_file(named(text)) for text in (b"one", b"two")]

        first = until_crash(fake, clients, step, job)
        files = job(client := clients.of(fake))
        assert [remote.mounts[file.mount_path] for file in files] == [b"one", b"two"]
        assert len(mounted(client, remote)) == 2
        if first:
            break
    assert step >= 20


@pytest.mark.parametrize("theirs", [b"one", b"two"])
@pytest.mark.parametrize("during", ["upload", "mount"])
def test_a_path_that_another_takes_meanwhile(client, session, remote, fake_ark, during, theirs):
    with fake_ark.client() as rival:
        other, ours = rival.upload_file(named(theirs)), named(b"one")
        body = {"type": "file", "file_id": other.id}
        path = f"/sessions/{remote.id}/resources"
        fake_ark.clock.call_later(1, lambda: rival.request("POST", path, json=body))
        if during == "mount":
            fake_ark.refuse_taken_paths, ours = True, rival.upload_file(ours)
        fake_ark.delay(2, on="upload_file" if during == "upload" else "list_resources")
        file = session.add_file(ours)
    assert (remote.mounts[file.mount_path], remote.mounts[f"{UPLOADS}report.txt"]) == (
        b"one",
        theirs,
    )
    assert len(mounted(client, remote)) == len({b"one", theirs})


def test_a_full_session_is_an_error_before_the_upload(client, fake_ark):
    upload = client.upload_file(named(b"a"))
    resources = [{"type": "file", "file_id": upload.id, "mount_path": f"{n}"} for n in range(100)]
    session = client.create_session("agent-1", "env-1", resources=resources)
    assert session.add_file(named(b"a", "7")).mount_path == f"{UPLOADS}7"
    with pytest.raises(MountError, match="100 files"):
        session.add_file(named(b"b"))
    assert len(fake_ark.requests_to("upload_file")) == 1


def test_every_page_of_resources_is_read(session, fake_ark):
    file = session.add_file(named(b"one"))
    page = {"data": [{"type": "tos"}], "has_more": True, "next_page": "next"}
    fake_ark.reply_with(page, on="list_resources")
    assert session.add_file(named(b"one")) == file
    assert fake_ark.requests_to("list_resources")[-1].param("after") == "next"


def test_an_ended_session_refuses_files(session, remote):
    remote.terminate()
    with pytest.raises(PermissionDeniedError, match="has ended"):
        session.add_file(named(b"one"))


@pytest.mark.parametrize(
    ("slow", "told"),
    [
        ("list_resources", "had not been mounted"),
        ("upload_file", "had not answered"),
        ("get_file", "still being processed"),
        ("add_resource", "not known whether"),
    ],
)
def test_the_deadline_says_how_far_it_got(session, fake_ark, slow, told):
    fake_ark.delay(20, on=slow)
    with pytest.raises(WaitTimeoutError, match=told):
        session.add_file(named(b"one"), timeout=5)
    assert fake_ark.clock.elapsed == 5


def test_a_batch_is_checked_whole_and_added_in_order(clients, session, remote, fake_ark):
    finish = clients.loop.run_until_complete if clients.loop else run
    with pytest.raises(FileNotFoundError):
        FileBatch(session._ref, [named(b"one"), "missing.txt"])
    assert finish(FileBatch(session._ref, []).add(NEVER)) == []
    assert not fake_ark.requests
    files = finish(FileBatch(session._ref, map(named, [b"one", b"two", b"one"])).add(NEVER))
    assert [remote.mounts[file.mount_path] for file in files] == [b"one", b"two", b"one"]
    assert finish(FileBatch(session._ref, named(b"two")).add(NEVER)) == [files[1]]
    assert len(remote.mounts) == 2
