"""The ledger and the floor, with no fake and no clock."""

from datetime import UTC, datetime

import pytest

from ark_tasks import Checkpoint, Event
from ark_tasks._events.audit import floor_after
from ark_tasks._events.ledger import QUEUE_LIFE, Ledger

LATER = 1e10


def event(name, at=None, kind="agent.message", **more):
    stamp = None if at is None else datetime.fromtimestamp(at, UTC)
    return Event(id=name, type=kind, processed_at=stamp, **more)


def reloaded(ledger):
    return Ledger.restore(Checkpoint.parse(ledger.checkpoint().token))


def in_token(ledger, *names):
    return "".join(name for name in names if reloaded(ledger).has(name))


@pytest.fixture(params=["in memory", "with checkpoints", "through tokens"])
def step(request):
    """What happens to the ledger between two calls."""
    if request.param == "through tokens":
        return reloaded
    return lambda ledger: (request.param == "in memory" or ledger.checkpoint()) and ledger


@pytest.mark.parametrize(
    ("newest", "began", "floor"), [(1000, 1001, 936), (1000, 1060, 995), (1000, 9000, 995)]
)
def test_the_floor_is_under_both_the_newest_stamp_and_the_lag(newest, began, floor):
    assert floor_after(newest, began, 60) == floor


def test_an_event_is_admitted_once(step):
    ledger, admitted = Ledger("s"), []
    for name, at in [("a", 10), ("b", 10), ("a", 10), ("c", 5), ("b", 10.5), ("c", None)]:
        admitted.append((ledger := step(ledger)).admit(event(name, at)))
    assert admitted == [True, True, False, True, False, False]
    assert ledger.checkpoint().session_id == "s"


def test_an_event_with_no_id_is_known_by_its_content(step):
    ledger = Ledger("s")
    assert ledger.admit(event("", 10, n=1))
    assert not step(ledger).admit(event("", 10, n=1, session_thread_id="sthr-1"))
    assert step(ledger).admit(event("", 10, n=2))


def test_an_unreadable_frame_is_always_admitted():
    ledger = Ledger("s")
    assert [ledger.admit(event("", kind="")) for _ in range(2)] == [True, True]


def test_the_floor_never_falls_and_survives_to_the_millisecond(step):
    ledger = Ledger("s")
    assert step(ledger).floor == 0
    for floor in (100.5, 50):
        (ledger := step(ledger)).raise_floor(floor)
    assert step(ledger).floor == 100.5


def test_a_token_keeps_the_ids_from_a_second_under_the_floor(step):
    ledger = Ledger("s")
    for name, at in zip("abcd", (200, 98.999, 99, 100), strict=True):
        (ledger := step(ledger)).admit(event(name, at))
    (ledger := step(ledger)).raise_floor(100)
    assert in_token(ledger, *"abcd") == "acd"


@pytest.mark.parametrize(("live_from", "kept"), [(LATER, "cd"), (51, "bcd"), (0, "abcd")])
def test_ids_that_the_live_stream_may_yet_bring_are_not_forgotten(step, live_from, kept):
    ledger = Ledger("s")
    for name, at in zip("abcd", (10, 50, 99, 200), strict=True):
        ledger.admit(event(name, at))
    (ledger := step(ledger)).raise_floor(100)
    ledger.forget(live_from, 300)
    assert "".join(filter(ledger.has, "abcd")) == kept


def test_a_large_ledger_is_gone_through_only_once_it_has_grown_by_half(step):
    ledger = Ledger("s")
    for number in range(200):
        ledger.admit(event(f"old-{number}", 10))
    (ledger := step(ledger)).forget(LATER, 300)
    ledger.raise_floor(100)
    for number in range(100):
        ledger.forget(LATER, 300)
        assert ledger.has("old-0")
        ledger.admit(event(f"new-{number}", 200))
    ledger.forget(LATER, 300)
    assert (ledger.has("old-0"), ledger.has("new-0")) == (False, True)


def test_a_queued_input_is_kept_until_a_day_after_the_time_is_known(step):
    ledger = Ledger("s")
    ledger.admit(event("a"))
    (ledger := step(ledger)).raise_floor(5)
    assert in_token(ledger, "a") == "a"
    for now in (1000, 5000):
        (ledger := step(ledger)).forget(LATER, now)
    for floor, kept in ((1000 + QUEUE_LIFE, "a"), (1002 + QUEUE_LIFE, "")):
        ledger.raise_floor(floor)
        assert in_token(ledger, "a") == kept


def test_a_queued_input_is_dated_by_its_processed_copy(step):
    ledger = Ledger("s")
    ledger.admit(event("a"))
    ledger = step(ledger)
    assert not ledger.admit(event("a", 50))
    ledger.raise_floor(50)
    assert in_token(ledger, "a") == "a"
    ledger.raise_floor(52)
    assert in_token(ledger, "a") == ""


def test_a_second_copy_with_a_coarser_stamp_changes_nothing(step):
    ledger = Ledger("s")
    ledger.admit(event("a", 51))
    before = (ledger := step(ledger)).checkpoint()
    ledger.admit(event("a", 50))
    assert ledger.checkpoint() == before


def test_a_skipped_input_that_was_still_queued_is_owed_once_it_is_processed(step):
    ledger = step(Ledger("s"))
    ledger.skip(event("old", 10))
    ledger.skip(event("queued"))
    assert in_token(ledger, "old", "queued") == "old"
    copies = [event("old", 10), event("queued"), event("queued", 20), event("queued", 20)]
    admitted = [(ledger := step(ledger)).admit(copy) for copy in copies]
    assert admitted == [False, False, True, False]
    ledger.raise_floor(12)
    assert in_token(ledger, "old", "queued") == "queued"


@pytest.mark.parametrize(("at", "floor"), [(-5, 0), (1e12, (256**6 - 1) / 1000)])
def test_a_time_that_a_token_cannot_hold_is_clamped(at, floor):
    ledger = Ledger("s")
    ledger.floor = at
    assert reloaded(ledger).floor == floor
