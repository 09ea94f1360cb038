import json
import pickle
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ark_tasks
from ark_tasks import AgentMessage, AgentToolUse, Checkpoint, ContentBlock, UnknownEvent, Usage
from ark_tasks.models.decoding import decode
from ark_tasks.models.event_parsing import CLASSES, event_adapter
from tests.support import STAMP, message_json, take

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)
FIELDS = st.sampled_from(
    ["id", "processed_at", "content", "input", "name", "error", "is_error", "x"]
)


def parse(value):
    return decode(event_adapter().validate_json, json.dumps(value).encode(), "An event")


def test_an_event_gives_back_what_was_sent_to_the_nanosecond():
    sent = message_json("你好", session_id="sesn-1", novelty={"a": [1]})
    event = parse(sent)
    assert isinstance(event, AgentMessage)
    assert event.text == "你好"
    assert event.processed_at.isoformat() == "2026-10-16T14:38:39.554155+08:00"
    assert event.to_dict() == sent


@given(st.sampled_from([*CLASSES, "x.new"]), st.dictionaries(FIELDS, JSON))
def test_any_object_is_an_event_that_survives_every_round_trip(kind, fields):
    sent = {"id": "sevt-1", "type": kind, "processed_at": STAMP} | fields
    event = parse(sent)
    assert event.type == kind
    assert event.to_dict() == sent
    assert type(event).model_validate_json(event.model_dump_json()) == event
    assert pickle.loads(pickle.dumps(event)).to_dict() == sent


@pytest.mark.parametrize("kind", CLASSES)
def test_each_documented_type_has_an_exported_class(kind):
    assert getattr(ark_tasks, CLASSES[kind].__name__) is CLASSES[kind]


def test_null_content_and_input_as_a_string_keep_their_class():
    assert parse(message_json("", content=None)).text == ""
    call = parse({"id": "call_1", "type": "agent.tool_use", "name": "bash", "input": '{"a": null}'})
    assert isinstance(call, AgentToolUse)
    assert call.input == {"a": None}


def test_a_known_type_with_an_odd_shape_keeps_its_id_type_time_and_payload():
    event = parse(message_json("", content=7))
    assert isinstance(event, UnknownEvent)
    assert (event.id, event.type, event.payload["content"]) == ("sevt-1", "agent.message", 7)
    assert event.processed_at.year == 2026


def test_a_preview_piece_with_no_type_gives_its_text(session, remote):
    piece = {"type": "event_delta", "event_id": "sevt-9", "delta": {"content": {"text": "Hel"}}}
    start = {"type": "event_start", "event": {"id": "sevt-9", "type": "agent.message"}}
    with session.stream_events(previews=True, timeout=5) as events:
        for frame in (start, piece):
            remote.push_raw(f"data: {json.dumps(frame)}\n\n".encode())
        assert take(events, 2)[1].text == "Hel"
        assert events.text_so_far("sevt-9") == "Hel"


@pytest.mark.parametrize(
    "sent",
    [
        {"type": "event_delta", "event_id": "e", "delta": {"index": 0}},
        {"type": "event_delta", "event_id": "e", "delta": {"content": {"type": None, "text": "a"}}},
        {"type": "agent.message", "content": [{"type": "image", "text": None}]},
        {"type": "agent.tool_use"},
        {"type": "session.error"},
        {"type": "session.error", "error": {"retry_status": {}}},
        {"type": "session.status_idle", "stop_reason": {}},
        {"type": "user.tool_confirmation", "tool_use_id": "call-1"},
    ],
    ids=lambda sent: sent["type"],
)
def test_a_missing_field_that_we_do_not_need_costs_no_event_its_class(sent):
    assert type(parse(sent)) is CLASSES[sent["type"]]
    assert parse(sent).to_dict() == sent


def test_a_block_with_text_and_no_type_is_part_of_the_text():
    blocks = [{"text": "a"}, {"type": "text", "text": "b"}, {"type": "document", "text": "c"}]
    assert parse(message_json("", content=blocks)).text == "ab"


def test_usage_that_was_not_sent_is_not_taken_for_zero():
    assert isinstance(parse({"type": "session.usage"}), UnknownEvent)


@pytest.mark.parametrize("odd", [{}, {"content": None}, {"content": 7}, {"type": "x.new"}], ids=str)
def test_a_copy_gives_its_new_values(session, remote, odd):
    sent = message_json("old", novelty=None) | odd
    remote.emit(sent["type"], **sent)
    (event,) = session.list_events()
    before = event.to_dict()
    new = {"id": "sevt-2", "processed_at": datetime(2030, 1, 1, tzinfo=UTC)}
    copied = event.model_copy(update=new).model_copy(update={"session_thread_id": "t"})
    assert copied.to_dict() == before | {
        "id": "sevt-2",
        "processed_at": "2030-01-01T00:00:00Z",
        "session_thread_id": "t",
    }
    assert event.to_dict() == event.model_copy(deep=True).to_dict() == before


def test_a_copy_can_replace_the_field_that_was_null():
    event = parse(message_json("", content=None))
    copied = event.model_copy(update={"content": [ContentBlock(type="text", text="new")]})
    assert copied.to_dict() == message_json("new")


def test_usage_adds_up():
    a = Usage(input_tokens=1, output_tokens=2, speed="fast")
    b = Usage(input_tokens=10, cache_read_input_tokens=3, cache_creation_input_tokens=4)
    total = b.model_copy(update={"input_tokens": 11, "output_tokens": 2})
    assert a + b == sum([a, b]) == sum([a, b], Usage()) == total
    for other in (1, None):
        with pytest.raises(TypeError):
            a + other
        with pytest.raises(TypeError):
            other + a


def test_a_token_that_was_read_with_its_byte_order_mark_is_parsed(session, tmp_path):
    with session.stream_events() as events:
        checkpoint = events.checkpoint
    (path := tmp_path / "token").write_text(f"{checkpoint.token}\r\n", "utf-8-sig")
    assert Checkpoint.parse(path.read_text("utf-8")) == checkpoint
