"""What can be a tool, and how its arguments are checked and described."""

import asyncio
import functools
import threading
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from ark_tasks import Tool, ToolCall
from ark_tasks.testing import CallCustomTool


class Item(BaseModel):
    sku: str
    count: int = Field(1, gt=0)


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


def double(number: int):
    """Double a number."""
    return number * 2


async def double_later(number: int):
    await asyncio.sleep(0)
    return number * 2


def multiply(factor: int, number: int):
    """Multiply a number."""
    return factor * number


def decorated(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


class Doubler:
    keywords, func = ("number",), print  # A partial has attributes of these names too.

    def __call__(self, number: int):
        return number * 2

    def method(self, number: "int"):
        return number * 2

    @classmethod
    async def of_class(cls, number: int):
        return number * 2


class AsyncDoubler:
    async def __call__(self, number: int):
        return number * 2


class Promise:
    def __init__(self, number: int):
        self.number = number

    def __await__(self):
        return double_later(self.number).__await__()


DOUBLERS = {
    "function": double,
    "async": double_later,
    "method": Doubler().method,
    "class method": Doubler.of_class,
    "object": Tool(Doubler(), name="double"),
    "async object": Tool(AsyncDoubler(), name="double"),
    "awaitable": Promise,
    "lambda": Tool(lambda number: int(number) * 2, name="double"),
    "partial by position": functools.partial(multiply, 2),
    "partial by name": functools.partial(multiply, factor=2),
    "async partial": functools.partial(double_later),
    "decorated": decorated(double),
    "decorated async": decorated(double_later),
    "cached": functools.cache(double),
}


@pytest.mark.parametrize("kind", DOUBLERS)
def test_any_callable_is_a_tool(told, kind):
    assert told(DOUBLERS[kind], number="21") == "42"


def test_the_sync_client_runs_an_async_tool_inside_a_running_loop(ark_client, remote):
    async def notebook():
        return ark_client.session(remote.id).run_turn("go", tools=[double_later])

    remote.on_message(CallCustomTool("double_later", {"number": 4}, then=lambda text: [text]))
    assert asyncio.run(notebook()).text == "8"


def test_arguments_arrive_as_their_types(told):
    def order(items: list["Item"], day: date, speed: Speed, note: str = Field("none")):
        return repr((items, day, speed, note))

    expected = ([Item(sku="a")], date(2026, 1, 2), Speed.FAST, "none")
    assert told(order, items=[{"sku": "a"}], day="2026-01-02", speed="fast") == repr(expected)


POSTPONED = """
from __future__ import annotations
import functools
from typing import TYPE_CHECKING
from pydantic import BaseModel
from ark_tasks import ToolCall
if TYPE_CHECKING:
    from shop import Database, Receipt

class Line(BaseModel):
    count: int

def total(db: Database, lines: list[Line], call: ToolCall) -> Receipt:
    return f"{db} {sum(line.count for line in lines)} {call.name}"

class Till:
    def __call__(self, line: Line) -> Receipt:
        return line.count
"""


def test_postponed_hints_need_to_exist_only_for_what_the_model_gives(told):
    exec(POSTPONED, module := {"__name__": __name__})
    for bound in (
        functools.partial(module["total"], "db"),
        functools.partial(module["total"], db="db"),
    ):
        assert told(bound, lines=[{"count": 2}, {"count": "3"}]) == "db 5 total"
    assert told(Tool(module["Till"](), name="till"), line={"count": 7}) == "7"
    with pytest.raises(TypeError, match=r"tool total .*'Database' is not defined"):
        Tool(module["total"])


@pytest.mark.parametrize("hint", [ToolCall, ToolCall | None, Annotated[ToolCall, "x"], "ToolCall"])
def test_a_tool_call_parameter_is_given_the_call_and_hidden_from_the_model(told, remote, hint):
    def which(call: hint, number: int):
        return f"{call.id} {call.kind} {call.name} {call.input}"

    text = told(which, number=1)
    assert text == f"{remote.inputs[-1]['custom_tool_use_id']} custom_tool which {{'number': 1}}"
    assert list(Tool(which, description="d").definition["input_schema"]["properties"]) == ["number"]


def test_keyword_arguments_are_checked_too(told):
    def total(**numbers: int):
        return sum(numbers.values())

    assert told(total, self=1, fn="2", call=3) == "6"
    assert told(total, a="x").startswith("error: Bad arguments for total. a: ")


@pytest.mark.parametrize("wrap", [lambda fn: fn, decorated], ids=["bare", "decorated"])
def test_the_model_cannot_replace_what_a_partial_has_bound(told, wrap):
    def search(text: str, user: str, **filters):
        return user

    def read(text: str, user: str):
        return user

    for fn in (search, read):
        tool = Tool(wrap(functools.partial(fn, user="alice")), name="t", description="d")
        assert told(tool, text="a") == "alice"
        assert told(tool, text="a", user="root").startswith("error: Bad arguments for t. user: ")
        assert "alice" not in str(tool.definition)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({}, "item: Missing required"),
        ({"item": "a"}, "item: Input should be an object"),
        ({"item": {"sku": "a", "count": 0}}, "item.count: Input should be greater than 0"),
        ({"item": {"sku": "a"}, "extra": 1}, "extra: Unexpected keyword"),
    ],
)
def test_bad_arguments_go_back_to_the_agent_and_the_tool_does_not_run(told, arguments, fault):
    def order(item: Item):
        pytest.fail("It ran.")

    assert told(order, **arguments).startswith(f"error: Bad arguments for order. {fault}")


def test_a_flood_of_bad_arguments_is_summed_up(told):
    def total(numbers: list[int]):
        return sum(numbers)

    text = told(total, numbers=["x"] * 5000)
    assert len(text) < 2000
    assert text.endswith("and 4990 more.")


def test_the_definition_has_the_descriptions_limits_and_defaults():
    def order(
        item: Item,
        note: Annotated[str, Field(description="For the driver", max_length=9)],
        speed: Literal["slow", "fast"] = "slow",
        tip: float = Field(0, description="In yuan"),
    ):
        """Order an item.

        It cannot be undone.
        """

    definition = Tool(order).definition
    schema = definition.pop("input_schema")
    description = "Order an item.\n\nIt cannot be undone."
    assert definition == {"type": "custom", "name": "order", "description": description}
    assert (schema["type"], schema["required"]) == ("object", ["item", "note"])
    item, note, speed, tip = schema["properties"].values()
    assert (item, schema["$defs"]["Item"]["required"]) == ({"$ref": "#/$defs/Item"}, ["sku"])
    assert (note["description"], note["maxLength"]) == ("For the driver", 9)
    assert (speed["enum"], speed["default"]) == (["slow", "fast"], "slow")
    assert (tip["description"], tip["default"]) == ("In yuan", 0)


def test_a_tool_without_arguments_still_takes_an_object(told):
    tool = Tool(lambda: "noon", name=" now ", description=" The time. ")
    assert (tool.definition["name"], tool.definition["description"]) == ("now", "The time.")
    assert tool.definition["input_schema"]["type"] == "object"
    assert told(tool) == "noon"


def test_changing_a_definition_does_not_change_the_tool():
    tool = Tool(functools.partial(multiply, 2))
    tool.definition["input_schema"].clear()
    assert list(tool.definition["input_schema"]["properties"]) == ["number"]
    assert tool.definition["description"] == "Multiply a number."


@pytest.mark.parametrize("description", [None, " ", "x" * 10_001])
def test_a_definition_needs_a_description_that_the_service_takes(description):
    with pytest.raises(ValueError, match="double_later needs a description"):
        _ = Tool(double_later, description=description).definition


def test_a_hint_with_no_schema_is_named():
    class Holder(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        event: threading.Event

    def hold(holder: Holder):
        """Hold it."""

    with pytest.raises(TypeError, match="type hints of tool hold"):
        _ = Tool(hold).definition


def waits(event: threading.Event): ...


def by_position(number, /): ...


async def trickles():
    yield "a"


@pytest.mark.parametrize(
    ("tools", "error", "cause"),
    [
        (double, TypeError, "list of functions"),
        ("double", TypeError, "list of functions"),
        ([{"name": "double"}], TypeError, "must be a function, not dict"),
        ([lambda: 1], ValueError, "'<lambda>' cannot name a tool"),
        ([Doubler()], ValueError, r"Pass Tool\(fn, name="),
        ([double, Tool(multiply, name="double")], ValueError, "Two tools are named double"),
        ([by_position], TypeError, "by name"),
        ([waits], TypeError, "type hints of tool waits"),
        ([trickles], TypeError, "must return its result"),
    ],
)
def test_bad_tools_are_refused_before_any_request(session, fake_ark, tools, error, cause):
    with pytest.raises(error, match=cause):
        session.run_turn("go", tools=tools)
    assert not fake_ark.requests
