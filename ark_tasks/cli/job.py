"""Carries one turn from wherever it stands to its end, its outputs and its exit code."""

import contextlib
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from .. import BadRequestError, ClientClosedError, DeliveryUnknownError
from .approvals import Approver
from .context import EXPECTED, INTERRUPTED, NOT_SUCCEEDED, TIMEOUT, code_of, describe
from .job_options import JobOptions
from .options import InSession
from .output import fault_of, on_terminal, one_line, say, say_json, task_json, tell
from .shell import Options, command_line

if TYPE_CHECKING:
    from .. import ArkTasks, Session, ToolCall, Turn, TurnStream
    from .terminal import TurnView

_LONGEST_QUOTED = 4000
"""A longer message is not written out in the command that goes on."""


@dataclass
class Message:
    text: str
    files: list[str]
    file_ids: list[str]
    key: str | None


@dataclass
class Answer:
    call_ids: list[str]
    """Those that are still to be answered."""
    deny: bool = False
    reason: str | None = None

    def send(self, session: "Session") -> Iterator[str]:
        while self.call_ids:
            call_id = self.call_ids[0]
            try:
                session.confirm_tool(call_id, allow=not self.deny, deny_message=self.reason)
            except BadRequestError:  # There is no such open call, so trying again would not help.
                del self.call_ids[0]
                raise
            tell(f"{'Denied' if self.deny else 'Allowed'} {call_id}.")
            yield self.call_ids.pop(0)


class _Terminated(KeyboardInterrupt):
    """SIGTERM, with which CI systems stop a job."""


class Job:
    """Its attributes always say what is left to do, so it can be stopped at any point."""

    def __init__(self, client: "ArkTasks", wishes: JobOptions, options: InSession) -> None:
        wishes.check(options.timeout)
        self._client = client
        self._wishes = wishes
        self._options = options
        self._approver = Approver(wishes.allowed or [], options.timeout)
        self.session: Session | None = None
        self.new_session: tuple[str, str] | None = None
        """The agent and environment of a session that is still to be created."""
        self.message: Message | None = None
        """Set until the message is known to have been sent."""
        self.message_id: str | None = None
        """Set once the message may have been sent."""
        self.answer = Answer([])
        self._stream: TurnStream | None = None
        self._view: TurnView | None = None
        self._began: datetime | None = None
        self._turn: Turn | None = None
        self._saved: list[str] = []
        self._problems: list[str] = []
        self._is_deleting = self._is_deleted = self._is_over = False

    def carry_out(self) -> int:
        """Returns the exit code. A fault of usage is raised, before any request."""
        if self.message is not None:  # Making a turn checks its message and files, and no more.
            self._new_turn(self._client.session("unsent"), self.message, self.message.key)
        former = signal.signal(signal.SIGTERM, _terminate)
        try:
            self._work()
            return NOT_SUCCEEDED if self._problems else 0
        except KeyboardInterrupt as error:
            self._complain("Interrupted. The agent and its tasks were not stopped.")
            return 128 + signal.SIGTERM if isinstance(error, _Terminated) else INTERRUPTED
        except ClientClosedError:  # That is how `--timeout` ends any call.
            what = self._stream and self._stream.waiting_for
            waiting = f" It was waiting for {one_line(what)}." if what else ""
            self._complain(
                f"error: The job had not ended after {self._options.timeout:g} s.{waiting}"
            )
            return TIMEOUT
        except BrokenPipeError:
            raise
        except EXPECTED as error:
            self._complain(one_line(describe(error)))
            return code_of(error)
        finally:
            signal.signal(signal.SIGTERM, former)
            self._report()

    def _work(self) -> None:
        if self.new_session is not None:
            key = self.message.key if self.message else None
            self.session = self._client.create_session(*self.new_session, key=key)
            self.new_session = None
            tell(self.session.id)
        assert self.session is not None
        list(self.answer.send(self.session))
        turn = self._turn = self._follow(self.session)
        self._judge(turn)
        if self._approver.timed_out:  # The timer that closes the client may be a moment behind.
            raise ClientClosedError("Nobody answered.")
        if turn.outcome in ("requires_action", "unknown"):
            return
        folder = self._wishes.outputs
        # A terminated session has no outputs left. After any other ending they may tell why.
        if folder and turn.outcome != "terminated" and not self._save(self.session, folder):
            return
        if self._wishes.delete and turn.outcome == "end_turn" and not turn.shared:
            self._is_deleting = True
            self.session.delete()
            self._is_deleted = True
            tell(f"Deleted session {self.session.id}.")
        self._is_over = True

    def _new_turn(
        self, session: "Session", message: Message, key: str | None, previews: bool = False
    ) -> "TurnStream":
        from .. import UploadedFile

        return session.stream_turn(
            message.text,
            files=[*message.files, *(UploadedFile(id=name) for name in message.file_ids)],
            approve=self._approve,
            key=key,
            first_try=message.key is None,
            wait_for_tasks=not self._wishes.no_wait,
            previews=previews,
        )

    def _follow(self, session: "Session") -> "Turn":
        from .. import Event

        live, message = on_terminal(self._options.as_json), self.message
        given_key = message.key if message else None
        if message is None:
            stream = session.follow_turn_stream(
                self.message_id or "",
                approve=self._approve,
                wait_for_tasks=not self._wishes.no_wait,
                previews=live,
            )
        else:
            # Every message gets a key, so that one whose sending was cut short can be run again.
            key = given_key or f"run-{os.urandom(12).hex()}"
            stream = self._new_turn(session, message, key, live)
            message.key, self.message_id = key, stream.message_id
        self._stream = stream
        with contextlib.ExitStack() as stack:
            if live:
                from .terminal import TurnView

                self._view = stack.enter_context(TurnView(lambda: stream.waiting_for))
            try:
                stack.enter_context(stream)
            except EXPECTED as error:
                if message is not None and not (given_key or getattr(error, "message_id", None)):
                    message.key = self.message_id = None  # It was certainly not sent.
                raise
            # With a key, the turn can stop at another's open call before anything is sent.
            self.message = message if given_key else None
            try:
                for item in stream:
                    if isinstance(item, Event):
                        self.message = None
                        self._approver.note(item)
                        if not item.type.startswith(("user.", "system.")):
                            self._began = self._began or item.processed_at
                    if self._view is not None:
                        self._view.add(item)
            except DeliveryUnknownError:
                self.message = message
                raise
            return stream.result()

    def _approve(self, call: "ToolCall") -> bool | None:
        pause = self._view.paused if self._view else contextlib.nullcontext
        return self._approver.decide(call, pause)

    def _judge(self, turn: "Turn") -> None:
        if not (self._options.as_json or self._view):
            texts = [message.text for message in turn.messages] if turn.shared else [turn.text]
            for text in filter(None, texts):
                say(text)
        for fault in filter(None, map(fault_of, turn.tasks)):
            self._complain(fault)
        if turn.shared:
            self._complain("Other work was mixed into this turn, so its result may not be yours.")
        if turn.outcome != "end_turn":
            why = one_line(turn.error.message if turn.error else " ".join(turn.pending_event_ids))
            self._complain(f"The turn ended as {turn.outcome}. {why}".strip())
        for call in turn.pending_calls:
            tell(self._approver.describe(call))
        if any(call.kind == "custom_tool" for call in turn.pending_calls):
            tell("Only a program can answer your own tool, with send_tool_result().")
        self.answer = Answer([c.id for c in turn.pending_calls if c.kind == "confirmation"])

    def _save(self, session: "Session", folder: str) -> bool:
        """Returns whether the turn delivered anything. Earlier turns' files are saved too."""
        wait = self._wishes.outputs_wait
        tell(f"Waiting for outputs, until none has come for {wait:g} s.")
        count = 0
        while len(files := session.list_outputs(wait, at_least=count + 1)) > count:
            count = len(files)
        for path in session.download_outputs(folder, overwrite=self._wishes.overwrite):
            self._saved.append(str(path))
            tell(f"Saved {os.path.relpath(path, folder)}")
        began = self._began and self._began.replace(microsecond=0)  # As files are stamped.
        if any(not (began and file.created_at) or file.created_at >= began for file in files):
            return True
        self._complain(f"The turn had delivered no output after {wait:g} s.")
        return False

    def _complain(self, problem: str) -> None:
        self._problems.append(problem)
        tell(problem)

    def _report(self) -> None:
        command = None if self._is_over else self._next_command()
        if self._wishes.delete and self.session is not None and not self._is_deleting:
            tell(f"Session {self.session.id} was kept.")
        if command is not None:
            how = "To go on"
            if self.answer.call_ids and self._turn is not None:
                place = "" if self.message is None else " before the &&"
                how = f"To allow that and go on (to refuse, add --deny{place})"
            elif self.message is not None and len(self.message.text) > _LONGEST_QUOTED:
                how = "To go on, with the same message on standard input"
            tell(f"{how}:\n  {command}")
        if self._options.as_json:
            say_json(
                _turn_json(self._turn)
                | {
                    "session_id": self.session and self.session.id,
                    "message_id": self.message_id,
                    "outputs": self._saved,
                    "deleted": self._is_deleted,
                    "problems": self._problems,
                    "next_command": command,
                }
            )

    def _next_command(self) -> str:
        """It leaves out `--timeout`, which has just proved too short or played no part."""
        client, message, answer = self._client, self.message, self.answer
        where: Options = {"--session": self.session.id if self.session else None}
        same = {**self._wishes.as_flags(), "--json": self._options.as_json, **where}
        verdict: Options = {"--deny": answer.deny, "--reason": answer.reason}
        if message is not None:
            agent, environment = self.new_session or (None, None)
            text = message.text if len(message.text) <= _LONGEST_QUOTED else "-"
            own = {"--file": message.files, "--file-id": message.file_ids, "--key": message.key}
            run = command_line(
                client, "run", [text], {"--agent": agent, "--env": environment, **own, **same}
            )
            first = answer.call_ids and command_line(client, "confirm", answer.call_ids, where)
            return f"{first} && {run}" if first else run
        if answer.call_ids:
            then = {**verdict, "--follow": self.message_id, **same}
            return command_line(client, "confirm", answer.call_ids, then)
        # The session may be gone by now. But a red job must stay red, which only its turn can say.
        is_red = self._turn is not None and any(map(fault_of, self._turn.tasks))
        if self._is_deleting and self.session and not is_red:
            return command_line(client, "sessions delete", [self.session.id], {})
        return command_line(client, "follow", [self.message_id or ""], same)


def _terminate(*_: object) -> None:
    raise _Terminated


def _turn_json(turn: "Turn | None") -> dict[str, object]:
    if turn is None:
        return {"outcome": None}
    return vars(turn) | {
        "tasks": [*map(task_json, turn.tasks)],
        "usage": turn.usage.model_dump(),
        "messages": [message.to_dict() for message in turn.messages],
        "pending_calls": [vars(call) for call in turn.pending_calls],
        "error": turn.error and turn.error.model_dump(mode="json"),
    }
