"""The commands about events and turns."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .context import NOT_SUCCEEDED, AsJson, BaseUrl, SessionId, Timeout, connected
from .output import gist_of, inert, on_terminal, say, say_json, say_row, task_json, tell

if TYPE_CHECKING:
    from .. import Checkpoint, Event, Turn, TurnStream


def events(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new events.")] = False,
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Resume from this file, and keep it up to date."),
    ] = None,
    from_now: Annotated[bool, typer.Option("--from-now", help="Skip the past events.")] = False,
    types: Annotated[
        list[str] | None, typer.Option("--type", help="Only these types. Repeat it, or use commas.")
    ] = None,
    session_id: SessionId = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """Print the session's events, oldest first."""
    streaming = follow or from_now or checkpoint is not None
    with connected(session_id, base_url, None if streaming else timeout) as session:
        from .. import StreamNotice

        terminal = on_terminal(as_json)
        if not streaming:
            for event in session.list_events(types=types or None):
                _say_event(event, as_json, terminal)
            return
        default: Literal["now", "beginning"] = "now" if from_now else "beginning"
        checkpoint = checkpoint and checkpoint.resolve()  # So that a link is not replaced.
        start = _load(checkpoint) or default
        with session.stream_events(start=start, types=types or None, timeout=timeout) as stream:
            if checkpoint is not None:
                _save(checkpoint, stream.checkpoint)
            for item in stream.with_notices():
                if not isinstance(item, StreamNotice):
                    _say_event(item, as_json, terminal)
                if checkpoint is not None:
                    _save(checkpoint, stream.checkpoint)
                if not follow and isinstance(item, StreamNotice) and item.kind == "caught_up":
                    break


def run(
    text: Annotated[str, typer.Argument(help="The message. '-' reads it from standard input.")],
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Do not wait for tasks.")] = False,
    session_id: SessionId = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """Send a message, and print the agent's answer once its tasks have ended."""
    with connected(session_id, base_url) as session:
        content = sys.stdin.buffer.read().decode("utf-8-sig") if text == "-" else text
        with session.stream_turn(content, timeout=timeout, wait_for_tasks=not no_wait) as stream:
            turn = _watch(stream) if on_terminal(as_json) else stream.result()
        if as_json:
            error = turn.error and turn.error.model_dump(mode="json")
            parts = {"tasks": [*map(task_json, turn.tasks)], "usage": turn.usage.model_dump()}
            parts["messages"] = [message.to_dict() for message in turn.messages]
            parts["pending_calls"] = [vars(call) for call in turn.pending_calls]
            say_json(vars(turn) | parts | {"error": error})
        elif turn.text and not on_terminal(as_json):
            say(turn.text)
        faults = [
            f"Task {t.task_id} ended as {t.state}."
            for t in turn.tasks
            if t.done and not t.succeeded
        ]
        if turn.outcome != "end_turn":
            why = turn.error.message if turn.error else " ".join(turn.pending_event_ids)
            faults.append(f"The turn ended as {turn.outcome}. {why}".strip())
        for fault in faults:
            tell(fault)
    raise typer.Exit(NOT_SUCCEEDED if faults else 0)


def _watch(stream: "TurnStream") -> "Turn":
    from .. import AgentMessage, TaskUpdate
    from . import terminal

    with terminal.live_tasks() as update:
        for item in stream:
            if isinstance(item, TaskUpdate):
                update(item.task)
            elif isinstance(item, AgentMessage) and item.text.strip():
                terminal.print_above(inert(item.text))
    return stream.result()


def _say_event(event: "Event", as_json: bool, terminal: bool) -> None:
    moment = event.processed_at
    if as_json:
        say_json(event.to_dict())
    elif terminal:
        time = f"{moment.astimezone():%H:%M:%S}" if moment else "queued"
        gist = gist_of(event).strip().replace("\n", "\n" + " " * 10)
        say(f"{time:8}  {' '.join(event.type.split())}  {gist}".rstrip())
    else:
        say_row(moment and moment.isoformat(), event.id, event.type, gist_of(event))


def _load(path: Path | None) -> "Checkpoint | None":
    from .. import Checkpoint, InvalidCheckpointError

    if path is None or not path.exists():
        return None
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return Checkpoint.parse(file.read(17 * 2**20))  # Enough to pass the limit of a token.
    except InvalidCheckpointError as error:
        raise InvalidCheckpointError(f"{path}: {error} Delete the file to start over.") from None


def _save(path: Path, checkpoint: "Checkpoint") -> None:
    partial = path.with_name(f".{path.name}.part")
    try:
        partial.write_text(f"{checkpoint.token}\n")
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise
