"""What identifies an event, and what its timestamp can be trusted for. Pure."""

import json
from collections.abc import Iterable
from hashlib import blake2b

from .._api.server_time import ServerTime
from ..models.event_parsing import Head
from ..models.events import INPUT_PREFIXES, Event

OVERLAP = 5.0
"""How far we assume that stamps can disagree with the order of events."""
MARGIN = 1.0
"""Allowed for wherever a stamp is compared with a floor, in case of different precisions."""

# An input gets its stamp long after it takes its place in history. An error may be the notice that
# we were dropped as a slow subscriber, which is stamped later than the events that it replaces.
_OUT_OF_STEP = (*INPUT_PREFIXES, "session.error")


def is_input(event: Event) -> bool:
    return event.type.startswith(INPUT_PREFIXES)


def key_of(event: Event) -> str:
    """The id. An event without one is known by its content, less what its copies differ in."""
    if event.id:
        return event.id
    content = event.to_dict() | {"session_id": None, "session_thread_id": None, "id": None}
    return blake2b(json.dumps(content, sort_keys=True).encode(), digest_size=8).hexdigest()


def stamp_of(event: Event | Head) -> ServerTime | None:
    return None if event.processed_at is None else ServerTime(event.processed_at.timestamp())


def is_under(event: Event | Head, floor: ServerTime) -> bool:
    return (stamp := stamp_of(event)) is not None and stamp < floor


def first_stamp(events: Iterable[Event | Head]) -> ServerTime | None:
    """The first stamp that can be trusted to tell an event's place."""
    for event in events:
        if event.processed_at and not event.type.startswith(_OUT_OF_STEP):
            return stamp_of(event)
    return None
