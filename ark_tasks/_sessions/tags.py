"""A session's tags: the service's rules for them, and those that the library sets."""

import re
from collections.abc import Mapping

OURS = "ark-tasks."
CREATION = f"{OURS}creation"
"""A random value, by which a session is found if the reply to its creation is lost."""
KEY = f"{OURS}key"
"""A digest of the caller's key, since the service's limits on a value are not known."""
CHOSEN = f"{OURS}chosen"
"""On the one session of a key that callers are given."""

MAX_TAGS = 20
_NAME = re.compile(r"[\w .:/=+@-]{1,128}")


def check_tags(given: Mapping[str, str] | None) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"tags must be a dict of names and values, not {type(given).__name__}.")
    tags = {}
    for name, value in given.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise TypeError(f"The tag {name!r} needs a str as its name and a str as its value.")
        if not _NAME.fullmatch(name := name.strip()):
            raise ValueError(
                f"{name[:80]!r} cannot name a tag. A name has 1 to 128 letters, digits, spaces "
                "or any of _.:/=+-@"
            )
        if name in tags:
            raise ValueError(f"The tag {name!r} is given twice.")
        tags[name] = value.strip()
    return tags


def on_wire(tags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"key": k, "value": value} if value else {"key": k} for k, value in tags.items()]


def has_tags(own: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    """As the service's filter is documented: an empty value matches the name alone."""
    return all(name in own and value in ("", own[name]) for name, value in wanted.items())
