import pytest

from ark_tasks import BadRequestError, InvalidResponseError


def ids(listing):
    return [info.id for info in listing]


def test_tags_select_whatever_the_service_makes_of_the_filter(client, any_tag_filter):
    def create(**tags):
        return client.create_session("agent-1", "env-1", tags=tags).id

    both, one, other, _ = create(a="甲&=", b=""), create(a="甲&="), create(a="2"), create()
    assert ids(client.list_sessions(tags={"a": "甲&="})) == [one, both]
    assert ids(client.list_sessions(tags={"a": "甲&=", "b": ""})) == [both]
    assert ids(client.list_sessions(tags={"a": ""})) == [other, one, both]


@pytest.mark.parametrize("syntax", ["brackets", "json"])
def test_either_syntax_spares_the_other_pages(client, fake_ark, syntax):
    fake_ark.tag_filter = syntax
    wanted = client.create_session("agent-1", "env-1", tags={"a": "1"})
    for _ in range(250):
        fake_ark.add_session()
    assert ids(client.list_sessions(tags={"a": "1"})) == [wanted.id]
    assert len(fake_ark.requests_to("list_sessions")) == 1


def test_pages_are_read_lazily_and_newest_first(client, fake_ark):
    made = [fake_ark.add_session().id for _ in range(250)]
    listing = client.list_sessions()
    assert not fake_ark.requests
    assert ids(listing) == made[::-1]
    assert len(fake_ark.requests) == 3


def test_agent_status_and_archived(client, fake_ark):
    idle, busy, old = (client.create_session(f"agent-{n}", "env-1") for n in range(3))
    fake_ark.sessions[busy.id].add_task()
    old.archive()
    assert ids(client.list_sessions()) == [busy.id, idle.id]
    assert ids(client.list_sessions(include_archived=True)) == [old.id, busy.id, idle.id]
    assert ids(client.list_sessions(agent_id="agent-0")) == [idle.id]
    assert ids(client.list_sessions(status="Running, terminated")) == [old.id, busy.id]


@pytest.mark.parametrize(
    "options", [{"status": "runing"}, {"tags": "a"}, {"agent_id": ""}, {"include_archived": "no"}]
)
def test_a_bad_filter_is_refused_at_once(client, options):
    with pytest.raises((ValueError, TypeError)):
        client.list_sessions(**options)


def test_a_refusal_or_a_strange_reply_is_not_an_empty_list(client, fake_ark):
    fake_ark.reply_with({"sessions": []}, times=3)
    with pytest.raises(InvalidResponseError):
        list(client.list_sessions())
    fake_ark.fail(400, times=None)
    with pytest.raises(BadRequestError):
        list(client.list_sessions(tags={"a": "1"}))
