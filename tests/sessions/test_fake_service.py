"""What the fake does for calls that the library itself does not make."""

import httpx
import pytest

from ark_tasks import ArkTasks, BadRequestError

NEW = {"agent": "agent-1", "environment_id": "env-1"}
MESSAGE = {"type": "user.message", "content": [{"type": "text", "text": "Hi"}]}


@pytest.fixture
def http(fake_ark, respx_mock):
    fake_ark.mount(respx_mock)
    fake_ark.clock.now()  # Keeps time virtual.
    with httpx.Client(base_url=fake_ark.base_url, headers={"Authorization": "Bearer k"}) as client:
        yield client


def test_initial_events_start_the_agent(ark_client, fake_ark):
    made = ark_client.request("POST", "/sessions", json=NEW | {"initial_events": [MESSAGE]})
    remote = fake_ark.sessions[made["id"]]
    assert (made["status"], remote.messages) == ("idle", ["Hi"])
    assert ark_client.session(remote.id).follow_turn(remote.inputs[0]["id"]).text == "OK."


OVERRIDE = {"type": "environment_with_overrides", "id": "env-1", "config": {"type": "self_hosted"}}


@pytest.mark.parametrize(
    "bad",
    [
        {"initial_events": [MESSAGE, {"type": "user.interrupt"}]},
        {"initial_events": [MESSAGE] * 51},
        {"environment": OVERRIDE | {"id": "env-2"}},
        {"environment": OVERRIDE | {"config": {}}},
        {"environment": OVERRIDE, "resources": [{"type": "memory_store", "memory_store_id": "m"}]},
        {"resources": [{"type": "tos", "tos_bucket": "b", "tos_key": "no-slash"}]},
        {"tags": [{"key": "a"}, {"key": "a"}]},
        {"tags": {"a": "b"}},
        {"title": "x" * 256},
    ],
)
def test_a_bad_creation_leaves_no_session(ark_client, fake_ark, bad):
    with pytest.raises(BadRequestError):
        ark_client.request("POST", "/sessions", json=NEW | bad)
    assert not fake_ark.sessions


def test_a_mount_needs_an_active_file_a_good_path_and_is_not_repeated(http, fake_ark, remote):
    fake_ark.processing_time = 5
    file = http.post("/files", data={"purpose": "agent"}, files={"file": ("a.txt", b"a")}).json()
    assert (file["status"], "bytes" in file) == ("processing", False)

    def mount(**more):
        body = {"type": "file", "file_id": file["id"]} | more
        return http.post(f"/sessions/{remote.id}/resources", json=body)

    assert mount().status_code == 403
    fake_ark.clock.advance(5)
    assert mount(mount_path="../a").status_code == 400
    assert mount().json()["file_id"] != file["id"]
    assert mount().status_code == 400
    assert http.get("/files", params={"scope_id": remote.id}).json()["data"] is None


@pytest.mark.parametrize(
    ("headers", "status", "body"),
    [
        ({"Range": "bytes=2-4"}, 206, b"234"),
        ({"Range": "bytes=7-"}, 206, b"789"),
        ({"Range": "bytes=8-99"}, 206, b"89"),
        ({"Range": "bytes=-2"}, 206, b"89"),
        ({"Range": "bytes=10-"}, 416, b""),
        ({"Range": "bytes=2-4", "If-Range": '"other"'}, 200, b"0123456789"),
    ],
)
def test_a_listed_file_has_a_link_that_takes_ranges(http, remote, headers, status, body):
    remote.add_output("a.txt", b"0123456789")
    (file,) = http.get("/files", params={"scope_id": remote.id}).json()["data"]
    assert (file["purpose"], file["scope"]) == ("agent", {"type": "session", "id": remote.id})
    reply = httpx.get(file["download_url"], headers=headers)
    assert (reply.status_code, reply.content) == (status, body)


def test_a_download_that_keeps_dropping_resumes(session, remote, fake_ark, tmp_path):
    content = bytes(range(256)) * 1000
    remote.add_output("a.bin", content)
    fake_ark.lose_reply(on="download", midway=True, times=5)
    assert [path.read_bytes() for path in session.download_outputs(tmp_path)] == [content]


@pytest.mark.parametrize("prefix", ["", "/api/v1", "/api/v3/api/v3", "/x/api/v3"])
def test_only_the_base_url_answers(served, remote, prefix):
    url = f"{served.removesuffix('/api/v3')}{prefix}/sessions/{remote.id}"
    assert httpx.get(url, headers={"Authorization": "Bearer k"}).status_code == 404


def test_a_mounted_base_url_has_its_own_prefix(fake_ark, remote, respx_mock):
    fake_ark.mount(respx_mock, base_url="https://gateway.invalid/ark")
    with ArkTasks(api_key="k", base_url="https://gateway.invalid/ark") as client:
        assert client.session(remote.id).info().id == remote.id


def test_setting_the_agent_reaches_sessions_with_no_script_of_their_own(ark_client, fake_ark):
    plain, scripted = fake_ark.add_session(), fake_ark.add_session()
    scripted.on_message("Mine.")
    fake_ark.agent = ["New."]
    names = [plain.id, scripted.id, ark_client.create_session("agent-1", "env-1").id]
    replies = [ark_client.session(name).run_turn("Hi").text for name in names]
    assert replies == ["New.", "Mine.", "New."]
