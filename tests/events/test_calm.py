"""A healthy stream plans once for many events, and still does all that falls due."""

from ark_tasks._events.schedule import Schedule
from ark_tasks.testing import FakeArk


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
