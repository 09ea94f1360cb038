import logging

import pytest

from ark_tasks import DownloadError, RetryPolicy, TransportError
from tests.support import times

VIDEO = bytes(range(256)) * 1000


@pytest.fixture
def video(remote):
    return remote.add_task("video_generate", states=["succeeded"], video=VIDEO).task_id


def test_a_video_is_saved_from_a_fresh_link_with_progress(live, fake_ark, video, tmp_path):
    task, progress = live.get_task(video), []
    path = live.download_video(task, tmp_path, on_progress=lambda *step: progress.append(step))
    assert (path, path.read_bytes()) == (tmp_path / f"{video}.mp4", VIDEO)
    assert [r.operation for r in fake_ark.requests] == ["get_task", "get_task", "download"]
    assert len(progress) > 1
    assert progress[-1] == (len(VIDEO), len(VIDEO))


def test_nothing_of_the_clients_goes_to_the_download_host_or_into_logs(
    clients, served, fake_ark, remote, video, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    secrets = {"headers": {"x-secret": "1"}, "auth": ("u", "p"), "cookies": {"c": "1"}}
    http = clients.http_client(params={"p": "1"}, **secrets)
    session = clients.at(served, http_client=http).session(remote.id)
    link = session.get_task(video).result.meta_info.video_url
    fake_ark.reply_with(b"", status=302, headers={"Location": link}, on="download")
    assert session.download_video(video, tmp_path / "v.mp4").read_bytes() == VIDEO
    assert len(fake_ark.requests_to("download")) == 2
    for request in fake_ark.requests_to("download"):
        assert set(request.headers) == {"host", "accept-encoding", "user-agent"}
        assert set(request.params) == {"signature"}
    assert "/downloads/" in caplog.text
    assert "signature" not in caplog.text


def test_a_cut_download_leaves_nothing_and_spares_the_old_file(
    clients, served, remote, fake_ark, video, tmp_path
):
    session = clients.at(served, retry=RetryPolicy(initial_delay=0)).session(remote.id)
    (path := tmp_path / "v.mp4").write_bytes(b"old")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        session.download_video(video, path)
    fake_ark.lose_reply(on="download", midway=True)
    fake_ark.lose_reply(on="download", times=3)  # Each try to resume.
    with pytest.raises(TransportError) as caught:
        session.download_video(video, path, overwrite=True)
    assert "signature" not in str(caught.value)
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], b"old")
    assert session.download_video(video, path, overwrite=True).read_bytes() == VIDEO


def test_a_file_that_appears_meanwhile_is_not_overwritten(session, video, tmp_path):
    path = tmp_path / "v.mp4"
    with pytest.raises(FileExistsError):
        session.download_video(video, path, on_progress=lambda *_: path.write_bytes(b"theirs"))
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], b"theirs")


def test_an_expired_link_says_so(session, fake_ark, video, tmp_path):
    fake_ark.expire_links()
    with pytest.raises(DownloadError, match="expired") as caught:
        session.download_video(video, tmp_path)
    assert caught.value.expired
    assert "signature" not in str(caught.value)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("state", "why"), [("running", "Wait for it"), ("failed", "ended as"), ("succeeded", "no link")]
)
def test_a_missing_link_is_explained(session, remote, tmp_path, state, why):
    with pytest.raises(DownloadError, match=why):
        session.download_video(remote.add_task(states=[state]).task_id, tmp_path)


def test_a_link_must_be_http(session, remote, tmp_path):
    result = {"result": {"meta_info": {"video_url": "file:///video.mp4"}}}
    with pytest.raises(DownloadError, match="not an http"):
        session.download_video(
            remote.add_task(states=["succeeded"], extra=result).task_id, tmp_path
        )


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("报告 1.txt", "报告 1.txt"),
        ("../../up.txt", "up.txt"),
        ("/tmp/abs.txt", "tmp/abs.txt"),
        ("a/../../../b/./c.txt", "a/b/c.txt"),
        (".git/hooks/pre-commit", "_.git/hooks/pre-commit"),
        ("C:\\x\\y.txt", "C_/x/y.txt"),
        ("..\\..\\win.txt", "win.txt"),
        ("..", "output"),
        (".bashrc", "_.bashrc"),
        ("NUL.txt", "_NUL.txt"),
        ("a\x1b\n:b", "a___b"),
        ("长" * 300 + ".md", "长" * 65 + ".md"),
    ],
)
def test_a_name_from_the_service_cannot_leave_the_folder(session, remote, tmp_path, name, saved):
    remote.add_output(name, b"data")
    (file,) = session.list_outputs()
    path = session.download_output(file, f"{tmp_path}/new/")
    assert (path, path.read_bytes()) == (tmp_path / "new" / saved, b"data")


def test_outputs_are_paged_filtered_and_waited_for(session, remote, fake_ark):
    assert session.list_outputs() == []
    remote.add_output("folder/", b"")
    remote.add_output("late.txt", b"", delay=5)
    assert [file.filename for file in session.list_outputs(wait=60)] == ["late.txt"]
    assert times(fake_ark, "list_files") == [0, 0, 2, 4, 6]
    for number in range(150):
        remote.add_output(f"{number}.txt", b"")
    files = session.list_outputs(wait=3, at_least=200)
    assert (len(files), files[0].expire_at, fake_ark.clock.elapsed) == (151, None, 9)
