"""What `run`, `follow` and `confirm` are asked to do about a turn and after it."""

import math
import os
from dataclasses import dataclass
from typing import Annotated

import typer

from .inputs import local_path
from .options import Overwrite
from .shell import Options

_OUTPUTS_WAIT = 30.0
"""Files are registered late and one by one, and nothing marks the last. The delay is not known."""


@dataclass(kw_only=True)
class JobOptions:
    allowed: Annotated[
        list[str] | None,
        typer.Option("--allow-tool", metavar="NAME", help="Approve this tool's calls. Repeat it."),
    ] = None
    outputs: Annotated[
        str | None,
        typer.Option("--outputs", metavar="FOLDER", help="Save the delivered files there."),
    ] = None
    outputs_wait: Annotated[
        float,
        typer.Option(
            "--outputs-wait",
            metavar="SECONDS",
            envvar="ARK_OUTPUTS_WAIT",
            help="Wait for files until none has come for this long.",
        ),
    ] = _OUTPUTS_WAIT
    overwrite: Overwrite = False
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete the session once all has ended and is saved.")
    ] = False
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Do not wait for tasks.")] = False

    @property
    def are_given(self) -> bool:
        return self != JobOptions(outputs_wait=self.outputs_wait)

    def check(self, timeout: float | None) -> None:
        """Also brings names and paths into their plain form."""
        self.allowed = [name.strip() for given in self.allowed or [] for name in given.split(",")]
        if not all(self.allowed):
            raise ValueError("--allow-tool needs a tool's name.")
        if self.no_wait and (self.outputs is not None or self.delete):
            raise ValueError("--outputs and --delete need the tasks to end. Leave out --no-wait.")
        if self.outputs is None:
            return
        if not 0 <= self.outputs_wait < math.inf:
            raise ValueError(f"--outputs-wait must be 0 or more, not {self.outputs_wait}.")
        if timeout is not None and timeout <= self.outputs_wait:
            raise ValueError(f"--timeout must be over --outputs-wait ({self.outputs_wait:g} s).")
        self.outputs = nearest = os.path.abspath(local_path(self.outputs))
        while not os.path.lexists(nearest) and nearest != os.path.dirname(nearest):
            nearest = os.path.dirname(nearest)
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
            raise ValueError(f"--outputs: {nearest} is not a folder that can be written to.")

    def as_flags(self) -> Options:
        is_usual = self.outputs is None or self.outputs_wait == _OUTPUTS_WAIT
        return {
            "--allow-tool": self.allowed,
            "--outputs": self.outputs,
            "--outputs-wait": None if is_usual else f"{self.outputs_wait:g}",
            "--overwrite": self.overwrite,
            "--delete": self.delete,
            "--no-wait": self.no_wait,
        }
