"""The commands about turns."""

import os
from typing import Annotated

import typer

from .context import client_for, connected, required_id, session_of
from .inputs import local_path, one_id, read_ids, read_text
from .job import Answer, Job, Message
from .job_options import JobOptions
from .options import EnvironmentId, FileIds, InSession
from .output import say_json, tell


def run(
    text: Annotated[str, typer.Argument(help="The message. '-' reads it from standard input.")],
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="ID", help="Create a session of this agent.")
    ] = None,
    environment: EnvironmentId = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--file", metavar="PATH", help="Add a file to the session. Repeat it."),
    ] = None,
    file_ids: FileIds = None,
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="NAME", help="Names the job, so that it is sent only once."),
    ] = None,
    *,
    wishes: JobOptions,
    options: InSession,
) -> None:
    """Send a message, wait for its tasks, and print the answer."""
    with client_for(options) as client:
        if agent is None and environment is not None:
            raise ValueError("--env goes with --agent, to create a session.")
        if agent is not None and options.session_id is not None:
            raise ValueError("Give --agent for a new session or --session, but not both.")
        job = Job(client, wishes, options)
        if agent is None:
            job.session = session_of(client, options)
        else:
            job.new_session = (
                one_id(agent, "agent"),
                required_id(environment, "environment", "--env", "ENVIRONMENT_ID"),
            )
        job.message = Message(
            read_text(text),
            [os.path.abspath(local_path(path)) for path in files or []],
            read_ids(file_ids or [], "file"),
            key,
        )
        code = job.carry_out()
    raise typer.Exit(code)


def follow(
    message_id: Annotated[
        str, typer.Argument(metavar="MESSAGE_ID", help="'-' reads it, or what 'run --json' gave.")
    ],
    *,
    wishes: JobOptions,
    options: InSession,
) -> None:
    """Go on with a turn, as 'run' would have. It sends no message."""
    with client_for(options) as client:
        job = Job(client, wishes, options)
        job.session = session_of(client, options)
        if len(ids := read_ids([message_id], "message")) != 1:
            raise ValueError(f"Give one message id, not {len(ids)}.")
        job.message_id = ids[0]
        code = job.carry_out()
    raise typer.Exit(code)


def confirm(
    ids: Annotated[
        list[str], typer.Argument(metavar="CALL_ID...", help="'-' reads them from standard input.")
    ],
    deny: Annotated[bool, typer.Option("--deny", help="Refuse the calls.")] = False,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="With --deny, tell the agent why.")
    ] = None,
    message_id: Annotated[
        str | None,
        typer.Option("--follow", metavar="MESSAGE_ID", help="Then go on with this turn."),
    ] = None,
    *,
    wishes: JobOptions,
    options: InSession,
) -> None:
    """Allow or deny tool calls that await permission."""
    code = 0
    with client_for(options) as client:
        if reason is not None and not deny:
            raise ValueError("--reason goes with --deny.")
        session = session_of(client, options)
        answer = Answer(read_ids(ids, "tool call"), deny, reason)
        if not answer.call_ids:
            raise ValueError("No tool call was named.")
        if message_id is not None:
            job = Job(client, wishes, options)
            job.session, job.answer = session, answer
            job.message_id = one_id(message_id, "message")
            code = job.carry_out()
        elif wishes.are_given:
            raise ValueError("The options of a turn, such as --outputs, go with --follow.")
        else:
            for call_id in answer.send(session):
                if options.as_json:
                    say_json({"id": call_id, "result": "deny" if deny else "allow"})
    raise typer.Exit(code)


def interrupt(*, options: InSession) -> None:
    """Stop the agent's turn. It drops queued messages, and tries to cancel tasks."""
    with connected(options) as session:
        receipt = session.interrupt()
        if options.as_json:
            say_json(receipt.to_dict())
        else:
            tell("The agent was told to stop. A task that cannot be cancelled runs on.")
