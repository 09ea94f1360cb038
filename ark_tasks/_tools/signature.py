"""Which of a tool's arguments the model gives, and the checking of them."""

import functools
import inspect
import json
from collections.abc import Callable
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, cast, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ..errors import ToolError
from ..models.calls import ToolCall

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL)
_FAULTS_NAMED = 10


class Signature:
    def __init__(self, fn: Callable[..., object], name: str) -> None:
        self._name = name
        # What a partial has bound is the application's to say, and must not be the model's.
        inner, self._bound = _unwrap(fn)
        if inspect.isasyncgenfunction(inner):
            raise TypeError(f"Tool {name} must return its result, not yield it.")
        parameters = inspect.signature(fn).parameters.values()
        if any(p.kind in _BY_POSITION for p in parameters):
            raise TypeError(f"Tool {name} must take all of its arguments by name.")
        free = [p for p in parameters if p.name not in self._bound]
        try:
            hints = _hints_of(free, inner)
            self._for_call = [key for key, hint in hints.items() if _is_call(hint)]
            self._checker = _checker([p for p in free if p.name not in self._for_call], hints)
        except (NameError, PydanticUserError) as error:
            raise self._unusable(error) from None

    def schema(self) -> dict[str, Any]:
        try:
            return self._checker.json_schema()
        except PydanticUserError as error:
            raise self._unusable(error) from None

    def bind(self, call: ToolCall) -> dict[str, Any]:
        """The function's keyword arguments. The service checks only that they are JSON."""
        try:
            arguments: dict[str, Any] = self._checker.validate_json(json.dumps(call.input))
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
        else:  # A `**kwargs` lets any name through.
            faults = [f"{key}: Unexpected keyword argument" for key in self._bound & {*arguments}]
        if not faults:
            return arguments | dict.fromkeys(self._for_call, call)
        if len(faults) > _FAULTS_NAMED:
            faults[_FAULTS_NAMED:] = [f"and {len(faults) - _FAULTS_NAMED} more"]
        raise ToolError(f"Bad arguments for {self._name}. {'; '.join(faults)}.")

    def _unusable(self, error: Exception) -> TypeError:
        reason = str(error).splitlines()[0]
        return TypeError(f"The type hints of tool {self._name} cannot be used: {reason}")


def _unwrap(fn: Callable[..., object]) -> tuple[object, set[str]]:
    """The function under any partials and decorators, and the names that the partials bind."""
    bound: set[str] = set()
    while isinstance(fn := inspect.unwrap(fn, stop=_is_partial), functools.partial):
        bound.update(fn.keywords)
        fn = fn.func
    if not inspect.isroutine(fn):
        fn = inspect.unwrap(getattr(fn, "__init__" if inspect.isclass(fn) else "__call__"))
    return fn, bound


def _is_partial(fn: object) -> bool:
    return isinstance(fn, functools.partial)


def _hints_of(parameters: list[inspect.Parameter], fn: object) -> dict[str, Any]:
    """Only theirs, since the function's other hints may exist only for a type checker."""
    written = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    names = getattr(fn, "__globals__", {})
    return get_type_hints(SimpleNamespace(__annotations__=written), names, include_extras=True)


def _is_call(hint: object) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(map(_is_call, get_args(hint)))
    return hint is ToolCall


def _checker(parameters: list[inspect.Parameter], hints: dict[str, Any]) -> TypeAdapter[Any]:
    """pydantic checks a function's arguments by calling it, so it gets one that returns them."""

    def collect(**arguments: object) -> dict[str, object]:
        return arguments

    vars(collect)["__signature__"] = inspect.Signature(
        [p if p.kind is p.VAR_KEYWORD else p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    )
    collect.__annotations__ = {p.name: hints[p.name] for p in parameters if p.name in hints}
    return TypeAdapter(cast(Any, collect))
