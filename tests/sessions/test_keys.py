import asyncio
import contextlib
import itertools
import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from ark_tasks import PermissionDeniedError, WaitTimeoutError
from ark_tasks.testing import FakeArk
from tests.sessions.crashes import Crash, Process, until_crash


def open_job(client, key="job-1", **options):
    return client.create_session("agent-1", "env-1", key=key, **options)


def alive(fake):
    return [name for name, s in fake.sessions.items() if s.status not in ("deleted", "terminated")]


def test_a_key_gives_its_session_again_with_no_waiting(client, fake_ark, any_tag_filter):
    other, first, again = open_job(client, "job-2"), open_job(client), open_job(client, " job-1\n")
    assert alive(fake_ark) == [other.id, first.id]
    assert (again.id, first._ref.created_here, again._ref.created_here) == (first.id, True, False)
    assert fake_ark.clock.elapsed == 0


def test_the_first_call_makes_six_requests_and_later_ones_two(client, fake_ark):
    open_job(client)
    assert len(fake_ark.requests) == 6
    open_job(client)
    assert len(fake_ark.requests) == 8


def test_a_key_is_any_text_and_never_reaches_the_service(client, fake_ark):
    keys = ["secret", "Secret", "a&b=[c]", "用户 7", "x" * 100_000, "x" * 100_001, "\ud800", "\0"]
    assert [open_job(client, key).id for key in keys * 2] == alive(fake_ark) * 2
    assert not any("secret" in f"{r.params}{r.body}" for r in fake_ark.requests)


@pytest.mark.parametrize("ending", ["terminate", "fail", "delete"])
def test_a_key_whose_session_has_ended_gets_a_new_one(client, fake_ark, ending):
    first = open_job(client)
    stale = client.request("GET", "/sessions")
    getattr(fake_ark.sessions[first.id], ending)()
    fake_ark.reply_with(stale, on="list_sessions", times=2)
    assert open_job(client).id == open_job(client).id != first.id


def test_a_session_that_fails_to_start_is_returned_once(client, fake_ark):
    fake_ark.listing_lag = 30
    fake_ark.clock.call_later(1, lambda: next(iter(fake_ark.sessions.values())).fail())
    assert open_job(client).info().status == "failed"
    assert open_job(client).info().status == "idle"


@pytest.mark.parametrize(
    ("lags", "startup", "syntax"),
    [
        ((0, 0), 0, "brackets"),
        ((0, 0), 20, "ignored"),
        ((10, 10), 20, "json"),
        ((45, 0), 0, "ignored"),
        ((0, 10), 0, "json"),
    ],
)
def test_a_crash_at_any_request_leaves_one_session(clients, lags, startup, syntax):
    for step in itertools.count():
        fake = FakeArk()
        fake.tag_filter, fake.startup_time, fake.listing_lag = syntax, startup, lags[0]
        first = until_crash(fake, clients, step, open_job)
        made_by_first = list(fake.sessions)
        fake.listing_lag = lags[1]
        second = open_job(clients.of(fake))
        assert not (second._ref.created_here and second.id in made_by_first)
        if lags[0] <= lags[1]:
            assert alive(fake) == [second.id]
        fake.clock.advance(300)  # What was listed too late for the rerun, a later call removes.
        assert [open_job(clients.of(fake)).id] == alive(fake) == [second.id]
        if first:
            assert first.id == second.id
            break
    assert step >= 12


def race(seed):
    """Callers start close together, stall and crash. Each session has its own listing lag."""
    draw, fake = random.Random(seed), FakeArk(seed=seed)
    fake.tag_filter = draw.choice(["brackets", "json", "ignored"])
    fake.startup_time = draw.choice([0, 0, 8])
    lag, spread = draw.choice([0, 0, 1, 45]), draw.choice([0, 1, 10, 60])
    slowest = draw.choice([0.1, 1, 1, 20])
    operations = ["create_session", "update_session", "delete_session", "list_sessions"]
    if draw.random() < 0.3:
        fake.lose_reply(on=draw.choice(operations))
    given = []

    def pause():
        fake.listing_lag = lag * draw.random()
        return slowest * draw.random() ** 4

    async def worker():
        await fake.clock.asleep(spread * draw.random())
        for crash_at in (*(draw.randrange(30) for _ in range(draw.randrange(3))), math.inf):
            with contextlib.suppress(Crash):
                session = await open_job(Process(fake, crash_at, pause).client(is_async=True))
                given.append(session)
                await fake.async_client().session(session.id).send_message("Work")

    async def main():
        await asyncio.gather(*(worker() for _ in range(draw.randrange(2, 5))))
        await fake.clock.asleep(60)
        given.append(await open_job(fake.async_client()))

    asyncio.run(main())
    assert list({session.id for session in given}) == alive(fake), seed
    assert sum(session._ref.created_here for session in given) <= 1, seed


@pytest.mark.parametrize("first", range(0, 80, 40))
def test_racing_callers_agree_and_leave_nothing_over(first):
    for seed in range(first, first + 40):
        race(seed)


def test_racing_threads_agree(client, fake_ark):
    fake_ark.listing_lag = 2
    with fake_ark.client() as shared, ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(open_job, [shared] * 4))
    assert list({session.id for session in sessions}) == alive(fake_ark) == [open_job(client).id]


def test_a_creator_whose_session_another_took_first_is_told_so(clients, client, fake_ark):
    fake_ark.delay(10, on="create_session")
    taken = []
    with fake_ark.client() as rival:
        fake_ark.clock.call_later(5, lambda: taken.append(open_job(rival).id))
        session = open_job(client)
    assert (taken, session._ref.created_here) == ([session.id], False)


def test_a_creation_that_had_no_effect_is_tried_again(client, fake_ark):
    fake_ark.fail(500, on="create_session")
    assert [open_job(client).id] == alive(fake_ark)


def add_twin(client, session):
    tags = [{"key": name, "value": value} for name, value in session.info().tags.items()]
    body = {"agent": "agent-1", "environment_id": "env-1", "tags": tags}
    return client.session(client.request("POST", "/sessions", json=body)["id"])


def test_a_rival_that_is_about_to_settle_a_tie_is_given_time(client, fake_ark):
    older = open_job(client)
    twin = add_twin(client, older)
    fake_ark.clock.call_later(2, fake_ark.sessions[older.id].delete)
    assert [open_job(client).id] == alive(fake_ark) == [twin.id]


def test_a_listing_from_before_the_mark_does_not_prove_a_session_alone(client, fake_ark):
    older = open_job(client)
    record = client.request("GET", f"/sessions/{add_twin(client, older).id}")
    record["tags"] = [tag for tag in record["tags"] if tag["key"] != "ark-tasks.chosen"]
    fake_ark.reply_with({"data": [record]}, on="list_sessions")
    assert [open_job(client).id] == alive(fake_ark) == [older.id]


def test_a_spare_with_a_conversation_is_never_deleted(client, fake_ark, caplog):
    session = open_job(client)
    twin = add_twin(client, session)
    twin.run_turn("Hello")
    assert open_job(client).id == session.id
    assert alive(fake_ark) == [session.id, twin.id]
    assert "is in use" in caplog.text


def test_a_spare_that_cannot_be_deleted_goes_on_a_later_call(client, fake_ark, caplog):
    session = open_job(client)
    twin = add_twin(client, session)
    fake_ark.fail(403, on="delete_session")
    assert open_job(client).id == session.id
    assert f"{twin.id} could not be deleted" in caplog.text
    assert [open_job(client).id] == alive(fake_ark)


def test_a_session_that_is_not_listed_is_not_given_out_but_found_later(client, fake_ark):
    fake_ark.listing_lag = 900
    with pytest.raises(WaitTimeoutError, match=r"This call created sesn-.*is safe"):
        open_job(client)
    (first,) = fake_ark.sessions
    assert [open_job(client).id] == alive(fake_ark) == [first]


@pytest.mark.parametrize("operation", ["list_sessions", "get_session", "update_session"])
def test_a_refused_step_gives_an_error_and_no_second_session(client, fake_ark, operation):
    fake_ark.fail(403, on=operation)
    with pytest.raises(PermissionDeniedError):
        open_job(client)
    assert [open_job(client).id] == alive(fake_ark)
