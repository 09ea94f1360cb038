"""Where a file can be in a session's sandbox, by the service's rules."""

import os
import re

UPLOADS = "/mnt/session/uploads/"
MAX_MOUNTS = 100

# Half of a surrogate pair is how Python shows a file name that is not in the system's encoding.
_UNFIT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_mount_path(given: str | os.PathLike[str]) -> str:
    """The path below `UPLOADS`. The full path of a mounted file is understood too."""
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"mount_path must be a str, not {type(given).__name__}.")
    text = given.strip() if isinstance(given, str) else os.fspath(given).replace(os.sep, "/")
    path = text.removeprefix(UPLOADS if text.startswith(UPLOADS) else "/")
    if fault := _fault_of(path):
        raise ValueError(f"{text[:200]!r} cannot be a mount path below {UPLOADS}: {fault}.")
    return path


def check_file_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}.")
    name = name.strip()
    if fault := "it has a '/'" if "/" in name else _fault_of(name):
        raise ValueError(f"{name[:200]!r} cannot name an upload: {fault}. Give it another name.")
    return name


def _fault_of(path: str) -> str | None:
    parts = path.split("/")
    faults = {
        "it names no file": not parts[-1],
        "it has a backslash": "\\" in path,
        "it has a control character, or is not valid text": bool(_UNFIT.search(path)),
        "it has '//'": "" in parts,
        "it has '.' or '..' as a part": "." in parts or ".." in parts,
        "a part is over 255 bytes": any(len(p.encode(errors="replace")) > 255 for p in parts),
    }
    return next((fault for fault, applies in faults.items() if applies), None)
