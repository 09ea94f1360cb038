"""The options that commands share. A command takes a whole group of them as one parameter."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are in the way.")]
EnvironmentId = Annotated[
    str | None,
    typer.Option("--env", metavar="ID", help="The environment. Default: ENVIRONMENT_ID."),
]
FileIds = Annotated[
    list[str] | None,
    typer.Option("--file-id", metavar="ID", help="Add a file that 'upload' stored. Repeat it."),
]


@dataclass(kw_only=True)
class Connection:
    base_url: Annotated[
        str | None,
        typer.Option("--base-url", metavar="URL", help="Default: ARK_BASE_URL, then Volcengine."),
    ] = None
    as_json: AsJson = False
    timeout: Annotated[
        float | None,
        typer.Option("--timeout", metavar="SECONDS", help="Give up with exit code 124."),
    ] = None


@dataclass(kw_only=True)
class InSession(Connection):
    session_id: Annotated[
        str | None, typer.Option("--session", metavar="ID", help="Default: SESSION_ID.")
    ] = None


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass parameter of `command` as one option for each of its fields."""
    own = inspect.signature(command).parameters
    groups = [name for name, parameter in own.items() if is_dataclass(parameter.annotation)]
    fields = {name: inspect.signature(own[name].annotation).parameters for name in groups}
    shown = [p for name, p in own.items() if name not in groups]
    shown += [field for group in fields.values() for field in group.values()]

    def call(**given: Any) -> None:
        for name in groups:
            given[name] = own[name].annotation(**{key: given.pop(key) for key in fields[name]})
        command(**given)

    call.__doc__ = command.__doc__
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    vars(call)["__signature__"] = inspect.Signature(shown)
    return call
