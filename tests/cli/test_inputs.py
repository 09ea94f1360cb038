"""Ids and paths as people paste or pipe them work, or get a usage error before any request."""

import json
from pathlib import Path

import pytest


@pytest.fixture
def ids(remote):
    return [remote.add_task(states=["succeeded"]).task_id for _ in range(2)]


def first_column(out):
    return sorted(line.split("\t")[0] for line in out.splitlines())


@pytest.mark.parametrize(
    "form",
    [
        '"A"\n"B"\n',
        "'A', 'B'",
        "`A` \u201cB\u201d",
        "\ufeff\r\n A \r\n\r\nB\r\nA",
        "A;B",
        "A\uff0cB",
        '["A","B"]',
        '[\n  "A",\n  "B"\n]\n',
        '{"task_id": "A"}\n{\n  "task_id": "B"\n}',
        '[{"task_id": "A"}, {"task_id": "B"}]',
    ],
)
def test_ids_are_understood_piped_and_as_an_argument(ark, ids, form):
    text = form.replace("A", ids[0]).replace("B", ids[1])
    assert first_column(ark("wait", "-", stdin=text.encode())[0]) == ids
    assert first_column(ark("wait", text)[0]) == ids


def test_each_listing_feeds_its_commands_as_json_too(ark, ids, remote):
    remote.add_output("notes.txt", b"notes")
    assert first_column(ark("wait", "-", stdin=ark("list", "--json")[0].encode())[0]) == ids
    ark("download", "-", stdin=ark("outputs", "--json")[0].encode())
    ark("sessions", "delete", "-", stdin=ark("sessions", "list", "--json")[0].encode())
    assert (Path("notes.txt").read_text(), remote.status) == ("notes", "deleted")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"task-1\nnull\n", "line 2: 'null' is not a task id"),
        (b"task_id\ntask-1\n", "line 1: 'task_id'"),
        (b"task-1  succeeded  0:02", "'succeeded' is not a task id"),
        (b"task-1\nsesn-1", "It is a session's"),
        (b"task-1 \xe2\x80\xa6", "is not a task id"),
        (b"TASK-1", "case was changed"),
        (b'"task-1', "is not a task id"),
        (b'{"task_id": "task-1"', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"state": "failed"}', "no 'task_id'"),
        ("task-1".encode("utf-16"), "must be UTF-8"),
        ("task-1".encode("utf-16-le"), "must be UTF-8"),
        ("task-1\t你好".encode("gbk"), "must be UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_not_a_list_of_ids_cancels_nothing(ark, fake_ark, data, cause):
    assert cause in ark("cancel", "-", stdin=data, code=2)[1]
    assert fake_ark.requests == []


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "gbk"])
def test_a_message_or_checkpoint_in_another_encoding_is_refused(ark, fake_ark, encoding):
    data = "ark1. 你好".encode(encoding)
    Path("position").write_bytes(data)
    for args in (["run", "-"], ["events", "--checkpoint", "position"]):
        err = ark(*args, stdin=data, code=2)[1]
        assert ("must be UTF-8" in err, "Delete" in err) == (True, False)
    assert (fake_ark.requests, Path("position").read_bytes()) == ([], data)


def test_a_session_id_may_be_quoted_but_not_missing(ark, ids, remote, monkeypatch):
    monkeypatch.setenv("SESSION_ID", f'"{remote.id}"\r')
    assert first_column(ark("list")[0]) == ids
    assert "No session" in ark("list", "--session", "", code=2)[1]
    assert "not a session id" in ark("list", "--session", "null", code=2)[1]


def test_every_path_takes_a_tilde_quotes_and_stray_spaces(ark, remote, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    file = remote.add_output("notes.txt", b"notes")
    ark("events", "--checkpoint=~/position ")
    ark("download", file, "--output='~/a b.txt'")
    assert json.loads(ark("upload", '"~/a b.txt"', "--json")[0])["filename"] == "a b.txt"
    ark("run", "go", "--file=~/a b.txt\r", "--outputs=~/out")
    assert sorted(path.name for path in home.iterdir()) == ["a b.txt", "out", "position"]


@pytest.mark.parametrize(
    ("path", "cause"), [("gone/p.txt", "no folder {}/gone "), (".", "is a folder"), ("", "empty")]
)
def test_a_checkpoint_needs_a_place(ark, fake_ark, tmp_path, path, cause):
    assert cause.format(tmp_path) in ark("events", "--checkpoint", path, code=2)[1]
    assert fake_ark.requests == []
