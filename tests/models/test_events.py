import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ark_tasks
from ark_tasks import AgentMessage, AgentToolUse, UnknownEvent
from ark_tasks.models.decoding import decode
from ark_tasks.models.event_parsing import CLASSES, event_adapter
from tests.support import STAMP, message_json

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
