"""Writes commands that work when pasted into another POSIX shell, in any folder."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .output import inert

if TYPE_CHECKING:
    from .. import ArkTasks

Options = Mapping[str, str | list[str] | bool | None]


def command_line(client: "ArkTasks", command: str, arguments: list[str], options: Options) -> str:
    """It names the client's base URL, but never its key."""
    from .. import VOLCENGINE_URL

    base_url = None if client.base_url == VOLCENGINE_URL else client.base_url
    flags: list[str] = []
    for name, value in {**options, "--base-url": base_url}.items():
        if value is True:
            flags.append(name)
        elif value:
            for each in [value] if isinstance(value, str) else value:
                flags += [name, each]
    looks_like_option = any(word.startswith("-") and word != "-" for word in arguments)
    rest = [*flags, "--", *arguments] if looks_like_option else [*arguments, *flags]
    return " ".join(map(_quoted, [*_program(), *command.split(), *rest]))


def _program() -> list[str]:
    """This installation's command, which need not be the one on the PATH."""
    ours = shutil.which("ark-tasks", path=os.path.dirname(sys.executable))
    if os.path.basename(sys.argv[0]) == "ark-tasks":
        ours = shutil.which(sys.argv[0]) or ours
    if ours is None:
        return [sys.executable, "-m", "ark_tasks"]
    found = shutil.which("ark-tasks")
    return ["ark-tasks" if found and os.path.samefile(found, ours) else os.path.abspath(ours)]


def _quoted(word: str) -> str:
    """What cannot be printed as it is goes as its bytes, in the shell's own escapes."""
    if inert(word) == word and word.encode(errors="replace").decode() == word:
        return shlex.quote(word)
    chars = (
        chr(b) if 32 <= b < 127 and b not in b"\\'" else f"\\{b:03o}" for b in os.fsencode(word)
    )
    return f"$'{''.join(chars)}'"
