"""What all commands share: their client, their session, and the exit code of each fault."""

import contextlib
import io
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from .. import (
    ArkTasksError,
    ClientClosedError,
    ConfigurationError,
    InvalidCheckpointError,
    SessionBusyError,
    WaitTimeoutError,
)
from .inputs import one_id
from .options import Connection, InSession
from .output import tell
from .shell import command_line

if TYPE_CHECKING:
    from .. import ArkTasks, Session

NOT_SUCCEEDED, USAGE, SERVICE, TIMEOUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 3, 124, 130, 141
EXPECTED = (ArkTasksError, ValueError, OSError)

# The library's errors give advice for Python. This is the same advice for a shell.
_ADVICE = {
    r"\b(overwrite|force)=True": r"--\1",
    r"Pass api_key= or set": "Set",
    r"\bbase_url=": "--base-url",
    r"pass UploadedFile\(id=\.\.\.\)": "use --file-id",
    r"create_session\(resources=\.\.\.\)": "'sessions create --file-id'",
    r"call cancel\(\)": "use 'cancel'",
    r"\b(list|download)_outputs\(\)": "the 'outputs' command",
    r" Call follow_turn\(\)[^.]*\.": "",
}


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"warning: {record.getMessage()}")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn each expected fault into one line and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    log, handler = logging.getLogger("ark_tasks"), _ToStderr(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        raise typer.Exit(PIPE_CLOSED) from None
    except EXPECTED as error:
        tell(describe(error))
        raise typer.Exit(code_of(error)) from None
    finally:
        log.removeHandler(handler)


def describe(error: Exception) -> str:
    text = str(error)
    for python, shell in _ADVICE.items():
        text = re.sub(python, shell, text)
    return f"error: {text}"


def code_of(error: Exception) -> int:
    if isinstance(error, WaitTimeoutError):
        return TIMEOUT
    if isinstance(error, SessionBusyError):
        return NOT_SUCCEEDED
    ours = isinstance(error, ConfigurationError | InvalidCheckpointError)
    return USAGE if ours or not isinstance(error, ArkTasksError) else SERVICE


@contextlib.contextmanager
def client_for(options: Connection, *, own_timeout: bool = False) -> Iterator["ArkTasks"]:
    """Closing the client ends any call at `--timeout`, unless the command has its `own_timeout`."""
    with explained():
        from .. import ArkTasks

        timeout = options.timeout
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"--timeout must be 0 or more, not {timeout}.")
        with ArkTasks(base_url=options.base_url) as client:
            timer = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), client.close)
            timer.daemon = True
            if timeout is not None and not own_timeout:
                timer.start()
            try:
                yield client
            except ClientClosedError:
                raise WaitTimeoutError(f"The command had not ended after {timeout:g} s.") from None
            finally:
                timer.cancel()


@contextlib.contextmanager
def connected(options: InSession, *, own_timeout: bool = False) -> Iterator["Session"]:
    with client_for(options, own_timeout=own_timeout) as client:
        session = session_of(client, options)
        try:
            yield session
        except KeyboardInterrupt:
            stop = command_line(client, "cancel", [], {"--all": True, "--session": session.id})
            tell(f"Interrupted. Tasks are still running; stop them with:\n  {stop}")
            raise


def session_of(client: "ArkTasks", options: InSession) -> "Session":
    return client.session(required_id(options.session_id, "session", "--session", "SESSION_ID"))


def required_id(given: str | None, kind: str, option: str, variable: str) -> str:
    """An option that is given but empty, as from an unset shell variable, has no default."""
    name = os.environ.get(variable, "") if given is None else given
    if not name.strip():
        raise ValueError(f"No {kind}. Pass {option} or set {variable}.")
    return one_id(name, kind)
