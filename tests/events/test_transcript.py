from hypothesis import given
from hypothesis import strategies as st

from ark_tasks._events import transcript as module
from ark_tasks._events.batch import Batch
from ark_tasks._events.merging import merge
from ark_tasks._events.transcript import Transcript
from ark_tasks.models.event_parsing import event_adapter


def event(number, kind="agent.message", second=0):
    stamp = f"2026-01-01T00:00:{second:02}Z"
    return event_adapter().validate_python(
        {"id": f"e{number}", "type": kind, "processed_at": stamp}
    )


def add(transcript, live=(), stored=()):
    transcript.add(Batch([*stored, *live], list(live), list(stored)), 0, after_gap=False)


def test_pages_that_repeat_the_live_events_are_not_each_merged_with_all_of_them(monkeypatch):
    merges = []
    monkeypatch.setattr(module, "merge", lambda *lists: merges.append(1) or merge(*lists))
    events, transcript = [event(number) for number in range(100)], Transcript()
    add(transcript, live=events)
    for at in range(0, 100, 5):
        add(transcript, stored=events[at : at + 5])
    assert transcript.events == events
    assert len(merges) == 1


KINDS = st.sampled_from(["agent.message", "user.message"])


@given(st.lists(st.tuples(KINDS, st.integers(0, 20), st.booleans()), max_size=10), st.data())
def test_the_order_does_not_depend_on_how_history_is_paged(drawn, data):
    events = [event(number, kind, second) for number, (kind, second, _) in enumerate(drawn)]
    live = [one for one, (*_, is_pushed) in zip(events, drawn, strict=True) if is_pushed]
    history = data.draw(st.permutations(events))
    whole, paged = Transcript(), Transcript()
    for transcript in (whole, paged):
        add(transcript, live=live)
    add(whole, stored=history)
    for one in history:
        add(paged, stored=[one])
    assert paged.events == whole.events
