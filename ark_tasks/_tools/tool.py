"""A plain function as a custom tool: its definition, and the checking of its arguments."""

import inspect
import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, cast, get_args

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ..errors import ToolError
from ..models.calls import ToolCall

_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_LONGEST_DESCRIPTION = 10_000
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL)


class Tool:
    """A function that answers one of the agent's custom tools. It can be sync or async.

    `tools=` also takes the bare function. Wrap it to rename it, or to get its `definition`.
    Arguments are checked against its type hints. A parameter of type `ToolCall` is given the call.

    Args:
        fn: The function.
        name: Defaults to the function's name.
        description: Tells the model when to use it. Defaults to the function's docstring.
    """

    def __init__(
        self, fn: Callable[..., object], *, name: str | None = None, description: str | None = None
    ) -> None:
        if not callable(fn):
            raise TypeError(f"A tool must be a function, not {type(fn).__name__}.")
        named = getattr(fn, "func", fn)  # A `functools.partial` has no name of its own.
        self.fn = fn
        """The function."""
        self.name: str = (getattr(named, "__name__", "") if name is None else name).strip()
        """The name by which the agent calls it."""
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"{self.name!r} cannot name a tool, which takes 1 to 128 ASCII letters, digits, "
                "'_' or '-'. Pass Tool(fn, name=...)."
            )
        self._description = inspect.getdoc(named) if description is None else description
        self._call_parameters, self._arguments = _read_signature(fn, self.name)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @cached_property
    def definition(self) -> dict[str, Any]:
        """The entry for the `tools` of an agent's configuration.

        Raises:
            ValueError: It has no description, or one over the service's 10,000 characters.
        """
        description = (self._description or "").strip()
        if not 0 < len(description) <= _LONGEST_DESCRIPTION:
            raise ValueError(
                f"Tool {self.name} needs a description of 1 to 10,000 characters. Give its "
                "function a docstring, or pass description=."
            )
        head = {"type": "custom", "name": self.name, "description": description}
        return head | {"input_schema": self._arguments.json_schema()}

    def _bind(self, call: ToolCall) -> dict[str, Any]:
        """The function's keyword arguments. The service checks only that they are JSON."""
        try:
            arguments: dict[str, Any] = self._arguments.validate_json(json.dumps(call.input))
        except ValidationError as error:
            faults = error.errors(include_input=False, include_url=False)
            named = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
            raise ToolError(f"Bad arguments for {self.name}. {'; '.join(named)}.") from None
        return arguments | dict.fromkeys(self._call_parameters, call)


def _read_signature(fn: Callable[..., object], name: str) -> tuple[list[str], TypeAdapter[Any]]:
    """The parameters that take the call, and a checker of the others that returns them."""

    def collect(**arguments: object) -> dict[str, object]:
        return arguments

    try:
        parameters = inspect.signature(fn, eval_str=True).parameters.values()
        if any(p.kind in _BY_POSITION for p in parameters):
            raise TypeError(f"Tool {name} must take all of its arguments by name.")
        for_call = [
            p.name for p in parameters if ToolCall in (p.annotation, *get_args(p.annotation))
        ]
        # What a partial has bound is the application's to say, and must not be the model's.
        hidden = {*for_call, *getattr(fn, "keywords", ())}
        checked = [
            p if p.kind is p.VAR_KEYWORD else p.replace(kind=p.KEYWORD_ONLY)
            for p in parameters
            if p.name not in hidden
        ]
        vars(collect)["__signature__"] = inspect.Signature(checked)
        collect.__annotations__ = {
            p.name: p.annotation for p in checked if p.annotation is not p.empty
        }
        return for_call, TypeAdapter(cast(Any, collect))
    except (NameError, PydanticUserError) as error:
        reason = str(error).splitlines()[0]
        raise TypeError(f"The type hints of tool {name} cannot be used: {reason}") from None


def tools_by_name(given: Iterable[Tool | Callable[..., object]]) -> dict[str, Tool]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"tools must be a list of functions, not {type(given).__name__}.")
    tools: dict[str, Tool] = {}
    for each in given:
        tool = each if isinstance(each, Tool) else Tool(each)
        if tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(
                f"Two tools are named {tool.name}. Rename one with Tool(fn, name=...)."
            )
    return tools
