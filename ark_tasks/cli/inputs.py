"""Ids, paths and text as people paste or pipe them. What cannot be one is a `ValueError`."""

import json
import os
import re
import sys
from collections.abc import Iterator

_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_SEPARATORS = re.compile(r"[\s,;\uff0c\u3001]+")
_ID = re.compile(r"[\w.:=+@~-]{1,256}", re.ASCII)
_MISSING = ("null", "None", "undefined")
"""What jq and other programs print for a field that is not there."""
_WORD = re.compile(r"[a-z]+|\w+_id|[\d.:-]+", re.IGNORECASE)
"""A heading or another column of a table. Ids are opaque, but none looks like this."""
_PREFIXES = {"session": "sesn-", "task": "task-", "file": "file-"}
_JSON_FIELDS = {"task": "task_id", "session": "session_id", "message": "message_id"}


def decoded(data: bytes, source: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # No text has one, but UTF-16 without its mark is valid UTF-8 full of them.
        raise ValueError(f"{source} must be UTF-8 text. Convert it to that encoding.")
    return text


def _standard_input() -> str:
    if sys.stdin is None:
        raise ValueError("'-' stands for standard input, which is closed.")
    return decoded(sys.stdin.buffer.read(), "Standard input")


def read_text(given: str) -> str:
    if given == "-":
        return _standard_input()
    # Python gives each byte of an argument that it could not decode as a surrogate.
    return decoded(given.encode(errors="surrogatepass"), "The message")


def one_id(given: str, *kinds: str) -> str:
    name = _unquoted(given.replace("\ufeff", ""))
    other = next((kind for kind, start in _PREFIXES.items() if name.startswith(start)), kinds[0])
    if other not in kinds:
        raise ValueError(f"{_not_an_id(name, kinds)} It is a {other}'s.")
    if name.lower().startswith(start := _PREFIXES.get(other, "")) and not name.startswith(start):
        raise ValueError(f"{_not_an_id(name, kinds)} Its case was changed.")
    if name in _MISSING or not _ID.fullmatch(name):
        raise ValueError(_not_an_id(name, kinds))
    return name


def read_ids(given: list[str], *kinds: str) -> list[str]:
    """Each id once, with `-` for standard input. The commands' own output can be fed back in."""
    ids = []
    for argument in given:
        # Files that were joined have a byte order mark each.
        text = (_standard_input() if argument == "-" else argument).replace("\ufeff", "")
        is_json = text.lstrip().startswith(("{", "["))
        for place, word in _json_values(text, kinds) if is_json else _first_column(text):
            try:
                ids.append(one_id(word, *kinds))
                if _WORD.fullmatch(ids[-1]):
                    hint = "Give only ids, or put a tab between each and the rest of its line."
                    raise ValueError(f"{_not_an_id(ids[-1], kinds)} {hint}")
            except ValueError as error:
                where = f"Standard input, {place}: " if argument == "-" else ""
                raise ValueError(f"{where}{error}") from None
    return list(dict.fromkeys(ids))


def local_path(given: str) -> str:
    """Spaces and quotes around it are dropped, unless something really has that name."""
    path = given if os.path.lexists(given) else os.path.expanduser(_unquoted(given))
    if not path:
        raise ValueError("A path is empty.")
    return path


def _unquoted(text: str) -> str:
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES
    return text[1:-1].strip() if is_quoted else text


def _not_an_id(word: str, kinds: tuple[str, ...]) -> str:
    article = "an" if kinds[0][0] in "aeiou" else "a"
    return f"{word[:80]!r} is not {article} {' or '.join(kinds)} id."


def _first_column(text: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        for word in filter(None, _SEPARATORS.split(line.strip().split("\t")[0])):
            yield f"line {number}", word


def _json_values(text: str, kinds: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Objects and arrays one after another, as `--json` and jq print them."""
    fields = [*(_JSON_FIELDS[kind] for kind in kinds if kind in _JSON_FIELDS), "id"]
    decoder, more, end = json.JSONDecoder(), re.compile(r"\S"), 0
    items: list[object] = []
    while start := more.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The ids begin like JSON, but are not valid JSON: {error}") from None
        items += value if isinstance(value, list) else [value]
    for number, item in enumerate(items, 1):
        if isinstance(item, dict):
            item = next((item[field] for field in fields if field in item), None)
        if not isinstance(item, str):
            raise ValueError(f"JSON item {number} is not an id, and has no {fields[0]!r}.")
        yield f"item {number}", item
