import pickle
import re

import pytest

from ark_tasks import Checkpoint, InvalidCheckpointError
from ark_tasks._events import ledger
from ark_tasks.models import checkpoint
from tests.support import drain, take, texts

# Format 1, issued after "a" and "b" of the history below. Every release must read it.
FROZEN = (
    "ark1.ABlzZXNuLTIwMjYwOTEwMTcxNTAwLWFiY2RlAaDeHuXQAaDeH9vo8C7kznDt-TkBoN4f47jqVGJ3dilzOk_OOzo"
)


def frozen_history(fake):
    remote = fake.add_session("sesn-20260910171500-abcde")
    for name, time in (
        ("old", "14:00:00"),
        ("a", "14:30:25"),
        ("b", "14:30:27"),
        ("c", "14:30:27"),
    ):
        content = [{"type": "text", "text": name}]
        remote.emit(
            "agent.message", id=f"sevt-{name}", processed_at=f"2026-09-26T{time}Z", content=content
        )
    return remote


def test_format_1_is_frozen(clients, fake_ark):
    session = clients.of(fake_ark).session(frozen_history(fake_ark).id)
    with session.stream_events(start=Checkpoint.parse(f" {FROZEN}\r\n"), timeout=100) as events:
        assert texts(drain(events)) == ["c"]
    fake_ark.send_date = False  # So that the floor does not depend on today's date.
    with session.stream_events(start="beginning") as events:
        take(events, 3)
        assert events.checkpoint.token == FROZEN


def test_a_checkpoint_covers_exactly_what_was_handed_over(session, remote):
    for number in range(5):
        remote.say(f"secret {number}")
    start, got = "beginning", []
    for _ in range(5):
        with session.stream_events(start=start) as events:
            got += take(events, 1)
            token = events.checkpoint.token
        start = pickle.loads(pickle.dumps(Checkpoint.parse(token)))
        assert re.fullmatch(r"[\w.-]+", token, re.ASCII)
        assert b"secret" not in pickle.dumps(start)
    assert texts(got) == [f"secret {number}" for number in range(5)]


def test_any_change_to_a_token_is_refused():
    damaged = [FROZEN[:end] for end in range(len(FROZEN))] + [FROZEN + "A", FROZEN.upper(), "é"]
    for at, char in enumerate(FROZEN):
        damaged += [FROZEN[:at] + other + FROZEN[at + 1 :] for other in "Az9 é" if other != char]
    for token in damaged:
        with pytest.raises(InvalidCheckpointError):
            Checkpoint.parse(token)


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        (lambda: "ark2" + FROZEN[4:], "Upgrade"),
        (lambda: FROZEN + "A" * 2**24, "16 MiB"),
        (str, "empty"),
    ],
)
def test_a_refusal_names_its_cause(token, cause):
    with pytest.raises(InvalidCheckpointError, match=cause):
        Checkpoint.parse(token())


def test_a_token_from_another_session_is_refused_before_any_request(session, fake_ark):
    with pytest.raises(InvalidCheckpointError, match="sesn-20260910171500-abcde"):
        session.stream_events(start=Checkpoint.parse(FROZEN))
    assert not fake_ark.requests


def test_a_token_that_would_be_refused_is_not_issued(monkeypatch):
    parsed = Checkpoint.parse(FROZEN)
    monkeypatch.setattr(checkpoint, "MAX_TOKEN", len(FROZEN) - 1)
    with pytest.raises(InvalidCheckpointError, match="too many"):
        _ = parsed.token


def test_at_one_event_a_second_tokens_stay_small(session, remote, fake_ark):
    for second in range(1500):
        fake_ark.clock.call_later(second + 1, lambda: remote.say("x"))
    for second in (*range(200, 500, 25), 559, 618):
        fake_ark.clock.call_later(second, remote.drop_streams)
    sizes = []
    with session.stream_events() as events:
        for count in range(1500):
            next(events)
            sizes.append(len(events.checkpoint.token))
            if count == 620:
                fake_ark.clock.advance(600)  # A caller that is far behind when an audit is due.
    assert max(sizes) < 4096


def test_iteration_hashes_nothing_and_each_ask_only_what_is_new(session, remote, monkeypatch):
    hashed, digest = [], ledger._digest
    monkeypatch.setattr(ledger, "_digest", lambda key: hashed.append(key) or digest(key))
    with session.stream_events() as events:
        for _ in range(600):
            remote.say("x")
        take(events, 300)
        assert not hashed
        assert len({events.checkpoint.token for _ in range(300) if next(events)}) == 300
    assert len(hashed) == 600


def test_a_queued_input_that_is_discarded_leaves_the_token_in_the_end(session, remote, fake_ark):
    remote.publish_queued = remote.hold_messages = True
    for moment in (100, 200, 90_000, 90_100):
        fake_ark.clock.call_later(moment, lambda: remote.say("x"))
    with session.stream_events() as events:
        session.send_message("never taken up")
        take(events, 3)
        with_it = len(events.checkpoint.token)
        take(events, 2)
        assert len(events.checkpoint.token) < with_it
