import functools

import pytest

from ark_tasks import DownloadError, RateLimitError, ServerError
from tests.support import times


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def save_all(session, out):
    return functools.partial(session.download_outputs, out)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def deliver(remote, files):
    return [remote.add_output(name, content) for name, content in files.items()]


SITE = {"en/index.html": b"hello", "zh/index.html": "你好".encode(), "empty": b""}


@pytest.mark.parametrize("overwrite", [False, True])
def test_files_of_one_name_go_to_their_sub_folders_one_by_one(session, remote, out, overwrite):
    deliver(remote, SITE)
    for file in session.list_outputs():
        session.download_output(file, f"{out}/", overwrite=overwrite)
    assert contents(out) == SITE


@pytest.mark.parametrize(
    ("description", "saved"),
    [("/workspace/outputs/a/b.txt", "a/b.txt"), ("/etc/b.txt", "b.txt"), (None, "b.txt")],
)
def test_only_a_path_in_an_outputs_directory_gives_sub_folders(
    session, remote, fake_ark, clients, out, description, saved
):
    file_id = remote.add_output("b.txt", b"b")
    record = clients.of(fake_ark).request("GET", f"/files/{file_id}")
    fake_ark.reply_with(record | {"description": description}, on="get_file")
    assert session.download_output(file_id, f"{out}/") == out / saved


def test_every_output_is_saved_in_the_order_listed(save_all, remote, out):
    assert save_all() == []
    deliver(remote, SITE)
    assert save_all() == [out / name for name in reversed(SITE)]
    assert contents(out) == SITE


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ["a:b.txt", "a?b.txt", "a_b.txt"],
        ["README.md", "readme.md"],
        ["caf\u00e9", "cafe\u0301"],
        [".env", "_.env"],
        ["a" + "x" * 200, "b" + "x" * 200],
        ["a:", "a_/b", "a?/c"],
        ["a_/b", "a:"],
        ["../x", "x"],
    ],
    ids=lambda names: ascii(names[0][:9]),
)
def test_names_that_collide_are_all_kept_and_stay_put(save_all, remote, out, names, overwrite):
    paths = []
    for name in names:
        remote.add_output(name, name.encode())
        before, paths = paths, save_all(overwrite=overwrite)
        assert paths[1:] == before
    assert [path.read_text("utf-8") for path in reversed(paths)] == names
    assert len({name.lower() for name in contents(out)}) == len(names)


def test_a_path_that_was_written_twice_holds_the_newer_file(save_all, remote, out):
    old = remote.add_output("report.md", b"draft")
    remote.add_output("report.md", b"final")
    save_all()
    assert contents(out) == {"report.md": b"final", f"report.{old}.md": b"draft"}


def test_a_rerun_finishes_what_a_fault_cut_short(save_all, remote, fake_ark, out):
    deliver(remote, SITE)
    fake_ark.fail(403, on="download")
    with pytest.raises(DownloadError, match=r"2 of 3 outputs were saved .* Not saved: empty\.$"):
        save_all()
    kept = (out / "en/index.html").stat()
    (out / "zh/.ark-tasks-0123456789abcdef.part").touch()
    assert len(save_all()) == 3
    assert contents(out) == SITE
    assert (out / "en/index.html").stat().st_ino == kept.st_ino


def test_a_fault_of_the_service_stops_the_rest_and_says_so(save_all, remote, fake_ark):
    deliver(remote, SITE)
    fake_ark.fail(503, on="get_file", times=None)
    with pytest.raises(ServerError, match="0 of 3 outputs were saved"):
        save_all()
    assert len(times(fake_ark, "get_file")) == 3


@pytest.mark.parametrize("mine", [b"HELLO", b"of another size"])
def test_another_file_of_that_name_is_neither_lost_nor_passed_off(save_all, remote, out, mine):
    deliver(remote, SITE)
    (out / "en").mkdir(parents=True)
    (out / "en/index.html").write_bytes(mine)
    with pytest.raises(FileExistsError, match=r"overwrite=True.*2 of 3"):
        save_all()
    assert contents(out) == SITE | {"en/index.html": mine}
    save_all(overwrite=True)
    assert contents(out) == SITE


def test_a_symbolic_link_leads_no_file_out_of_the_folder(save_all, session, remote, out, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "theirs").write_bytes(b"theirs")
    out.mkdir()
    (out / "dir").symlink_to(elsewhere)
    (out / "file").symlink_to(elsewhere / "theirs")
    through, _ = deliver(remote, {"dir/new/theirs": b"x", "file": b"x"})
    with pytest.raises(DownloadError, match="symbolic link"):
        save_all(overwrite=True)
    with pytest.raises(DownloadError, match="symbolic link"):
        session.download_output(through, out, overwrite=True)
    assert [path.read_bytes() for path in elsewhere.iterdir()] == [b"theirs"]


def test_a_file_or_folder_in_the_way_is_named(save_all, remote, fake_ark, out):
    out.touch()
    with pytest.raises(NotADirectoryError, match="not a folder"):
        save_all()
    assert not fake_ark.requests
    out.unlink()
    (out / "empty").mkdir(parents=True)
    (out / "en").touch()
    deliver(remote, SITE)
    with pytest.raises(
        FileExistsError, match=r"en is not a folder.*Not saved: empty, en/index.html"
    ):
        save_all(overwrite=True)


def test_a_wait_lasts_until_files_stop_coming(save_all, remote, fake_ark):
    for delay in (3, 5, 7):
        remote.add_output(f"{delay}.txt", b"", delay=delay)
    assert len(save_all(wait=60)) == 3
    assert fake_ark.clock.elapsed == 10


def test_a_file_that_is_not_ready_is_not_left_out_in_silence(save_all, fake_ark):
    record = {"id": "file-1", "filename": "v.mp4", "status": "processing"}
    fake_ark.reply_with({"data": [record], "has_more": False}, on="list_files")
    fake_ark.reply_with(record, on="get_file")
    with pytest.raises(DownloadError, match="still processing"):
        save_all()


def test_an_unrelated_retry_after_does_not_stretch_the_wait(session, fake_ark):
    fake_ark.fail(429, retry_after=300)
    with pytest.raises(RateLimitError):
        session.info()
    assert session.list_outputs(wait=5) == []
    assert fake_ark.clock.elapsed == 5


def test_a_listings_own_retry_after_does_not_stretch_the_wait(session, fake_ark):
    fake_ark.clock.call_later(1, lambda: fake_ark.fail(429, retry_after=50))
    with pytest.raises(RateLimitError):
        session.list_outputs(wait=5)
    assert (times(fake_ark, "list_files"), fake_ark.clock.elapsed) == ([0, 2], 5)


def test_a_slow_listing_does_not_stretch_the_wait(session, fake_ark):
    fake_ark.clock.call_later(1, lambda: fake_ark.delay(25))
    assert session.list_outputs(wait=5) == []
    assert fake_ark.clock.elapsed == pytest.approx(7)


def test_a_wait_for_files_rides_out_faults(session, remote, fake_ark):
    remote.add_output("late.txt", b"", delay=5)
    fake_ark.clock.call_later(1, lambda: fake_ark.fail(503, times=10))
    assert len(session.list_outputs(wait=60)) == 1


def test_another_sessions_file_is_not_downloaded_by_its_id(session, fake_ark, tmp_path):
    theirs = fake_ark.add_session().add_output("secret.txt", b"secret")
    with pytest.raises(DownloadError, match="not among the outputs"):
        session.download_output(theirs, tmp_path)
    assert not list(tmp_path.iterdir())
