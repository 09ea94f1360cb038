"""The commands that find, create and remove sessions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from .. import APIError, SessionBusyError
from .context import client_for, code_of, describe, required_id
from .inputs import one_id, read_ids
from .options import Connection, EnvironmentId, FileIds
from .output import on_terminal, say, say_json, say_row, tell

if TYPE_CHECKING:
    from .. import Session, SessionInfo

Ids = Annotated[
    list[str], typer.Argument(metavar="ID...", help="'-' reads them from standard input.")
]
Force = Annotated[bool, typer.Option("--force", help="First stop the agent and its tasks.")]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="NAME=VALUE", help="A tag. Repeat it.")
]


def list_sessions(
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="ID", help="Only this agent's.")
    ] = None,
    status: Annotated[
        list[str] | None, typer.Option(help="Only these statuses. Repeat it, or use commas.")
    ] = None,
    tags: Tags = None,
    archived: Annotated[bool, typer.Option("--archived", help="Ended sessions too.")] = False,
    *,
    options: Connection,
) -> None:
    """List the account's sessions, newest first."""
    with client_for(options) as client:
        found = client.list_sessions(
            agent_id=None if agent is None else one_id(agent, "agent"),
            status=status or None,
            tags=_by_name(tags),
            include_archived=archived,
        )
        if not on_terminal(options.as_json):
            for info in found:
                record = _record(info)
                if options.as_json:
                    say_json(record)
                else:
                    say_row(*map(record.get, ("id", "status", "created_at", "agent_id", "title")))
        elif rows := [(i.id, i.status, _created(i), i.title) for i in found]:
            from . import terminal

            terminal.show(terminal.table(["SESSION", "STATUS", "CREATED", "TITLE"], rows))
        else:
            tell("No sessions.")


def create(
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="ID", help="Default: AGENT_ID.")
    ] = None,
    environment: EnvironmentId = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="Its title.")] = None,
    tags: Tags = None,
    file_ids: FileIds = None,
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="NAME", help="Reuse the live session with this key, if any."),
    ] = None,
    *,
    options: Connection,
) -> None:
    """Create a session, and print its id."""
    with client_for(options) as client:
        from .. import UploadedFile

        session = client.create_session(
            required_id(agent, "agent", "--agent", "AGENT_ID"),
            required_id(environment, "environment", "--env", "ENVIRONMENT_ID"),
            title=title,
            tags=_by_name(tags),
            resources=[UploadedFile(id=name) for name in read_ids(file_ids or [], "file")],
            key=key,
        )
        if options.as_json:
            say_json({"id": session.id})
        else:
            say(session.id)


def archive(ids: Ids, force: Force = False, *, options: Connection) -> None:
    """End sessions and keep their history. Their outputs go."""
    _remove(ids, options, "archived", lambda session: session.archive(force=force))


def delete(ids: Ids, force: Force = False, *, options: Connection) -> None:
    """Delete sessions with their history and outputs."""
    _remove(ids, options, "deleted", lambda session: session.delete(force=force))


def _remove(
    ids: list[str], options: Connection, outcome: str, act: Callable[["Session"], object]
) -> None:
    """One session's refusal does not stop the others."""
    code = 0
    with client_for(options) as client:
        if not (names := read_ids(ids, "session")):
            tell("No sessions were named.")
        for name in names:
            try:
                act(client.session(name))
            except (APIError, SessionBusyError) as error:
                tell(describe(error))
                code = max(code, code_of(error))
            else:
                if options.as_json:
                    say_json({"id": name, "outcome": outcome})
                else:
                    say_row(name, outcome)
    raise typer.Exit(code)


def _by_name(tags: list[str] | None) -> dict[str, str] | None:
    found: dict[str, str] = {}
    for name, _, value in (tag.partition("=") for tag in tags or []):
        if found.setdefault(name.strip(), value.strip()) != value.strip():
            raise ValueError(f"The tag {name.strip()!r} is given two values.")
    return found or None


def _record(info: "SessionInfo") -> dict[str, object]:
    """Without the agent's and the environment's settings, which can hold secrets."""
    agent = info.agent.get("id") if isinstance(info.agent, dict) else info.agent
    known = set(type(info).model_fields) - {"agent"}
    return info.model_dump(mode="json", include=known) | {"agent_id": agent}


def _created(info: "SessionInfo") -> str:
    return f"{info.created_at.astimezone():%Y-%m-%d %H:%M}" if info.created_at else ""
