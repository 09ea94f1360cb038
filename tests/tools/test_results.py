"""What the agent is told, whatever a tool returns or raises."""

import asyncio
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, computed_field

from ark_tasks import ArkTasksError, ContentBlock, Tool, ToolError
from ark_tasks.testing import CallCustomTool

SECRET = "postgres://admin:hunter2@db"
LIMIT = 10 * 1024 * 1024
IMAGE = {"type": "image", "source": {"type": "file", "file_id": "file-1"}}
PAPER = {"type": "document", "source": {"type": "url", "url": "https://a.test/"}, "title": "A"}
HIT = {"type": "search_result", "source": "https://a.test/", "title": "A", "content": []}


class Order(BaseModel):
    day: date
    weight: float


@dataclass
class Price:
    amount: Decimal


class Leaky(BaseModel):
    @computed_field
    def link(self) -> str:
        raise OSError(SECRET)


def returning(value):
    return Tool(lambda: value, name="tool")


def raising(error, is_async=False):
    def fail():
        raise error

    async def fail_later():
        raise error

    return fail_later if is_async else fail


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('他说 "hi"\n', '他说 "hi"\n'),
        (None, "null"),
        (False, "false"),
        ([], "[]"),
        (["a", "b"], '["a","b"]'),
        (b"abc", '"abc"'),
        ({"城市": float("nan"), 1: float("inf")}, '{"城市":null,"1":null}'),
        (Order(day=date(2026, 1, 2), weight=float("nan")), '{"day":"2026-01-02","weight":null}'),
        ((Price(Decimal("1.10")),), '[{"amount":"1.10"}]'),
    ],
)
def test_text_goes_as_it_is_and_anything_else_as_json(told, value, text):
    assert told(returning(value)) == text


def test_blocks_go_as_blocks(answer):
    caption = {"type": "text", "text": "See:"}
    assert answer(returning(IMAGE))["content"] == [IMAGE]
    assert answer(returning(["See:", IMAGE, PAPER, HIT]))["content"] == [caption, IMAGE, PAPER, HIT]
    assert answer(returning((ContentBlock(**caption), ContentBlock(**IMAGE))))["content"] == [
        caption,
        IMAGE,
    ]


@pytest.mark.parametrize(
    "data",
    [
        {"type": "text", "text": "a", "author": "b"},
        {"type": "text", "text": 1},
        {"type": "image", "source": "camera"},
        {"type": "document", "source": {"system": "crm"}},
        {"type": "video", "source": {"type": "upload"}},
        {"type": ["image"], "source": {"type": ["url"]}},
        IMAGE | {"id": 7},
        HIT | {"score": 0.5},
        [IMAGE, {"count": 1}],
    ],
)
def test_data_that_only_looks_like_blocks_arrives_whole(told, data):
    assert json.loads(told(returning(data))) == data


def circular():
    (loop := []).append(loop)
    return loop


UNSENDABLE = {
    "an object": object,
    "binary": lambda: b"\xff\xfe",
    "half a surrogate pair": lambda: "\ud83d",
    "the same in data": lambda: {"name": "\udcff"},
    "circular": circular,
    "a field that raises": Leaky,
    "huge": lambda: "x" * (LIMIT + 1),
    "too much only with the request around it": lambda: "x" * (LIMIT - 150),
}


@pytest.mark.parametrize("kind", UNSENDABLE)
def test_the_agent_is_told_that_a_tool_ran_even_if_its_result_cannot_be_sent(told, caplog, kind):
    text = told(returning(UNSENDABLE[kind]()))
    assert text.startswith("error: The tool ran, but its result could not be sent")
    assert SECRET not in text
    assert [record.levelname for record in caplog.records] == ["ERROR"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_error_goes_to_the_agent_with_its_text(told, caplog, is_async):
    assert told(raising(ToolError("No such order."), is_async)) == "error: No such order."
    assert not caplog.records


@pytest.mark.parametrize("text", ["", "\ud83d", "x" * LIMIT], ids=["empty", "surrogate", "huge"])
def test_a_tool_error_with_no_usable_text_is_still_an_answer(told, text):
    assert told(raising(ToolError(text))).startswith("error: The tool ")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [KeyError, TimeoutError, ArkTasksError, asyncio.CancelledError])
def test_any_other_exception_is_logged_and_the_agent_gets_only_its_type(
    told, fake_ark, caplog, kind, is_async
):
    assert told(raising(kind(SECRET), is_async)) == f"error: The tool failed with {kind.__name__}."
    assert not any(SECRET.encode() in request.body for request in fake_ark.requests)
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert SECRET in caplog.text


def test_a_search_that_finds_nothing_does_not_hang_the_turn(session, remote):
    def first():
        return next(iter([]))

    remote.on_message(CallCustomTool("first", then=lambda text: [text]))
    assert session.run_turn("go", tools=[first], timeout=5).text.startswith("The tool failed with")
