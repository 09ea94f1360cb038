"""A healthy stream plans once for many events, and still does all that falls due."""

from functools import partial

from ark_tasks._events.history import History
from ark_tasks._events.schedule import Schedule
from ark_tasks.testing import FakeArk
from tests.support import take, texts


def hear(fake, remote, events, count):
    for number in range(count):
        fake.clock.advance(0.25)
        remote.say(str(number))
        assert next(events).text == str(number)


def test_events_that_arrive_alone_are_not_each_planned_for(monkeypatch):
    plans, due = [], Schedule.due
    monkeypatch.setattr(Schedule, "due", lambda *a, **k: plans.append(1) or due(*a, **k))
    fake = FakeArk()
    remote = fake.add_session()
    with fake.client() as client, client.session(remote.id).stream_events() as events:
        hear(fake, remote, events, 100)
    assert 1 <= len(plans) <= 2


def test_a_steady_flow_does_not_put_off_the_audits():
    fake = FakeArk()
    remote = fake.add_session()
    with fake.client() as client, client.session(remote.id).stream_events(history_lag=10) as events:
        fake.requests.clear()
        hear(fake, remote, events, 140)
    audits = [r for r in fake.requests_to("list_events") if r.params["order"] == ["asc"]]
    assert [round(request.at) for request in audits] == [10, 20, 30]


def test_an_audit_builds_typed_events_only_of_a_page_with_something_new(monkeypatch):
    built, as_events = [], History._as_events

    def counted(self, reply):
        built.extend((page := as_events(self, reply)).items)
        return page

    monkeypatch.setattr(History, "_as_events", counted)
    fake = FakeArk()
    remote = fake.add_session()
    with fake.client() as client, client.session(remote.id).stream_events(history_lag=10) as events:
        for number in range(200):
            fake.clock.call_later(0.1 + number / 4, partial(remote.say, str(number)))
        assert texts(take(events, 200)) == list(map(str, range(200)))
        assert len(fake.requests_to("list_events")) > 4
        assert len(events.checkpoint.token) < 200 * 14  # So the floor has risen all the same.
        assert not built
        remote.is_pushed = lambda event: False
        remote.say("never pushed")
        assert next(events).text == "never pushed"
        assert built
