import pytest

from ark_tasks import RateLimitError, ServerError, TransportError, UploadedFile

STORE = {"type": "memory_store", "memory_store_id": "mem-1"}


def test_every_option_reaches_the_service(client, fake_ark):
    agent = {"type": "agent_with_overrides", "id": "agent-1", "system": "Be brief", "tools": []}
    config = {"type": "cloud", "env": {"A": "1"}}
    environment = {"type": "environment_with_overrides", "id": "env-1", "config": config}
    session = client.create_session(
        agent,
        environment,
        title="夜间",
        tags={" team ": "support", "urgent": ""},
        resources=[STORE],
        vault_ids=["vault-1 ", "vault-1"],
    )
    (request,) = fake_ark.requests
    body = request.json
    assert body.pop("tags")[:2] == [{"key": "team", "value": "support"}, {"key": "urgent"}]
    assert body == {
        "agent": agent,
        "environment": environment,
        "title": "夜间",
        "resources": [STORE],
        "vault_ids": ["vault-1"],
    }
    info = session.info()
    assert (info.environment_id, info.tags["team"], info.tags["urgent"]) == ("env-1", "support", "")
    assert session._ref.created_here
    assert not client.session(session.id)._ref.created_here


FILE = UploadedFile(id="file-1", filename="a.txt")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"agent": {"type": "agent"}}, "needs the 'id'"),
        ({"environment_id": None}, "environment id must be a str"),
        ({"title": "x" * 256}, "256 characters"),
        ({"tags": [{"key": "a"}]}, "must be a dict"),
        ({"tags": {"user": 7}}, "'user' needs a str"),
        ({"tags": {"a[0]": "x"}}, "cannot name a tag"),
        ({"tags": {"a": "x", "a ": "y"}}, "given twice"),
        ({"tags": {"a": "\ud800"}, "key": "k"}, "surrogate"),
        ({"tags": {"ark-tasks.key": "x"}}, "the library's"),
        ({"tags": dict.fromkeys(map(str, range(20)), "")}, "needs 1 of those"),
        ({"tags": dict.fromkeys(map(str, range(18)), ""), "key": "k"}, "needs 3 of those"),
        ({"resources": STORE}, "must be a list"),
        ({"resources": ["a.txt"]}, "upload_file"),
        ({"resources": [STORE] * 11}, "takes 10"),
        ({"resources": [FILE, FILE.model_copy(update={"id": "file-2"})]}, "Two files"),
        ({"resources": [{"type": "file", "file_id": "f", "mount_path": "../a"}]}, r"'\.\.'"),
        ({"vault_ids": ["a b"]}, "not a vault id"),
        ({"key": " \n"}, "blank"),
        ({"key": 7}, "key must be a str"),
    ],
)
def test_a_bad_option_is_refused_before_any_request(client, fake_ark, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        client.create_session(**{"agent": "agent-1", "environment_id": "env-1"} | options)
    assert not fake_ark.requests


@pytest.mark.parametrize(("count", "key"), [(19, None), (17, "k")])
def test_the_stated_number_of_tags_fits(client, count, key):
    tags = {f"t{number}": "v" for number in range(count)}
    info = client.create_session("agent-1", "env-1", tags=tags, key=key).info()
    assert tags.items() <= info.tags.items()


UNCLEAR = {
    "lost": lambda fake: fake.lose_reply(on="create_session"),
    "cut": lambda fake: fake.lose_reply(on="create_session", midway=True),
    "504": lambda fake: fake.fail(504, on="create_session", took_effect=True),
    "late": lambda fake: fake.delay(45, on="create_session"),
}


@pytest.mark.parametrize("lag", [0, 55])
@pytest.mark.parametrize("fault", UNCLEAR)
def test_a_session_whose_reply_was_unclear_is_found(client, fake_ark, any_tag_filter, fault, lag):
    client.create_session("agent-1", "env-1")
    fake_ark.listing_lag = lag
    UNCLEAR[fault](fake_ark)
    fake_ark.fail(503, on="list_sessions", times=4)
    session = client.create_session("agent-1", "env-1")
    assert list(fake_ark.sessions)[1:] == [session.id]


def test_a_creation_that_cannot_be_found_is_not_repeated_and_names_its_tag(client, fake_ark):
    fake_ark.listing_lag = 600
    fake_ark.lose_reply(on="create_session")
    with pytest.raises(TransportError, match="within 60 s") as caught:
        client.create_session("agent-1", "env-1")
    (remote,) = fake_ark.sessions.values()
    assert f"ark-tasks.creation={remote.tags['ark-tasks.creation']}" in str(caught.value)


def test_a_search_that_is_refused_does_not_hide_the_first_error(client, fake_ark):
    fake_ark.fail(500, on="create_session")
    fake_ark.fail(403, on="list_sessions")
    with pytest.raises(ServerError, match=r"Looking for the session failed too.*403"):
        client.create_session("agent-1", "env-1")


def test_a_clear_refusal_is_raised_with_no_search(client, fake_ark):
    fake_ark.fail(429, "SessionQuotaExceeded")
    with pytest.raises(RateLimitError):
        client.create_session("agent-1", "env-1")
    assert len(fake_ark.requests) == 1
