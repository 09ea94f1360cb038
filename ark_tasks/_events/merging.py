"""Puts events from history and from the live stream into one order. Pure."""

from .._api.server_time import ServerTime
from ..models.events import Event
from .stamps import OVERLAP, is_input, key_of, stamp_of


def merge(history: list[Event], live: list[Event]) -> tuple[list[Event], int]:
    """All of `history`, with the live events that belong before its end. Also, how many those are.

    Each list is in the server's order, and either can lack events. An event in both pins the two
    together, unless it is an input: history files one by when it was queued, and the stream by
    when it was taken up. Stamps decide only where nothing else does.
    """
    if not live:
        return history, 0
    place = {key_of(event): index for index, event in enumerate(live)}
    merged: list[Event] = []
    passed: set[int] = set()  # Live inputs that history has already listed.
    taken = 0
    for event in history:
        at, stamp = place.get(key_of(event)), stamp_of(event)
        if at is not None and not is_input(event):
            merged += live[taken : at + 1]
            taken = max(taken, at + 1)
        elif at is not None and (stamp is None or live[at].processed_at is not None):
            passed.add(at)
        else:
            end = taken if stamp is None else _before(live, taken, passed, stamp, is_input(event))
            merged += live[taken:end]
            merged.append(event)
            taken = end
    return merged, taken


def _before(
    live: list[Event], start: int, passed: set[int], stamp: ServerTime, queued: bool
) -> int:
    """Where the live events end that come before an event which only history has."""
    end = start
    for index in range(start, len(live)):
        if (other := stamp_of(live[index])) is None:
            continue
        if is_input(live[index]):  # Its own stamp can be off, so it keeps close to what it follows.
            is_before = other - OVERLAP <= stamp and (index in passed or not queued)
        else:
            is_before = other < stamp and not queued
        if not is_before:
            break
        end = index + 1
    return end
