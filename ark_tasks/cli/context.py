"""What all commands share: their options, their session, and the exit code of each fault."""

import contextlib
import io
import logging
import os
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from .. import (
    ArkTasksError,
    ClientClosedError,
    ConfigurationError,
    InvalidCheckpointError,
    WaitTimeoutError,
)
from .output import tell

if TYPE_CHECKING:
    from .. import Session

NOT_SUCCEEDED, USAGE, SERVICE, TIMEOUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 3, 124, 130, 141

SessionId = Annotated[
    str | None, typer.Option("--session", envvar="SESSION_ID", metavar="ID", help="The session.")
]
BaseUrl = Annotated[
    str | None,
    typer.Option("--base-url", metavar="URL", help="Default: ARK_BASE_URL, then Volcengine."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Timeout = Annotated[
    float | None, typer.Option("--timeout", metavar="SECONDS", help="Give up with exit code 124.")
]


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"warning: {record.getMessage()}")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn each expected fault into one line and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.getLogger("ark_tasks").addHandler(_ToStderr(logging.WARNING))
    try:
        yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        tell("Interrupted. Tasks are still running; stop them with: ark-tasks cancel --all")
        raise typer.Exit(INTERRUPTED) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        raise typer.Exit(PIPE_CLOSED) from None
    except (ArkTasksError, ValueError, OSError) as error:
        text = str(error).replace("overwrite=True", "--overwrite")
        tell(f"error: {text.replace('Pass api_key= or set', 'Set')}")
        raise typer.Exit(_exit_code(error)) from None


def _exit_code(error: Exception) -> int:
    if isinstance(error, WaitTimeoutError):
        return TIMEOUT
    ours = isinstance(error, ConfigurationError | InvalidCheckpointError)
    return USAGE if ours or not isinstance(error, ArkTasksError) else SERVICE


@contextlib.contextmanager
def connected(
    session_id: str | None, base_url: str | None, timeout: float | None = None
) -> Iterator["Session"]:
    """`timeout` is for calls that take none of their own: closing the client ends them."""
    with explained():
        from .. import ArkTasks

        if not (session_id or "").strip():
            raise ConfigurationError("No session. Pass --session or set SESSION_ID.")
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be 0 or more, not {timeout}.")
        with ArkTasks(base_url=base_url) as client:
            timer = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), client.close)
            timer.daemon = True
            if timeout is not None:
                timer.start()
            try:
                yield client.session(session_id or "")
            except ClientClosedError:
                raise WaitTimeoutError(f"The command had not ended after {timeout:g} s.") from None
            finally:
                timer.cancel()


def read_ids(given: list[str]) -> list[str]:
    """`-` stands for standard input. Only a line's first column counts, so `list` can feed it."""
    ids = [name for name in given if name != "-"]
    if "-" in given:
        lines = sys.stdin.buffer.read().decode("utf-8-sig").splitlines()
        ids += [
            name for line in lines for name in line.strip().split("\t")[0].replace(",", " ").split()
        ]
    return ids
