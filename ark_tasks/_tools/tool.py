"""A plain function as a custom tool: its name and its definition."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from .signature import Signature

_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_LONGEST_DESCRIPTION = 10_000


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
        named = fn.func if isinstance(fn, functools.partial) else fn  # Which has no name.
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
        self._signature = Signature(fn, self.name)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @property
    def definition(self) -> dict[str, Any]:
        """The entry for the `tools` of an agent's configuration.

        Raises:
            ValueError: It has no description, or one over the service's 10,000 characters.
            TypeError: A type hint has no JSON schema.
        """
        description = (self._description or "").strip()
        if not 0 < len(description) <= _LONGEST_DESCRIPTION:
            raise ValueError(
                f"Tool {self.name} needs a description of 1 to 10,000 characters. Give its "
                "function a docstring, or pass description=."
            )
        head = {"type": "custom", "name": self.name, "description": description}
        return head | {"input_schema": self._signature.schema()}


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
