"""The ways of calling the service that this package's modules share."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._api.outage import Outage
from .._api.requester import Requester, encode_body
from .._api.session import SessionRef
from .._io.clock import Deadline
from .._io.port import Reply
from ..errors import ArkTasksError, NotFoundError
from ..models.sessions import SessionInfo

T = TypeVar("T")


async def poll(
    requester: Requester,
    look: Callable[[], Awaitable[T | None]],
    deadline: Deadline,
    seconds: float = math.inf,
) -> T | None:
    """What `look` finds, or `None` if a look that began after `seconds` finds nothing either."""
    port, outage = requester.port, Outage(requester)
    until, polls = port.now() + seconds, 0
    while True:
        is_last = port.now() >= until
        try:
            found = await look()
        except ArkTasksError as error:
            if is_last or not outage.is_bearable(error):
                raise
            pause = requester.pacer.pause_after(error, polls)
        else:
            if found is not None or is_last:
                return found
            outage.end()
            pause = requester.pacer.interval(polls)
        await port.sleep_until(min(port.now() + pause, until), deadline)
        await requester.pacer.admit(deadline)
        polls += 1


async def repeatable(
    requester: Requester, method: str, path: str, deadline: Deadline, value: object = None
) -> Reply:
    """A write that does no harm if it happens twice, and so is retried as a read is."""
    body = None if value is None else encode_body(value)
    return await requester.retrying(
        lambda: requester.call(method, path, deadline, body=body, once=True), deadline
    )


def is_gone(error: BaseException) -> bool:
    """A 404 can also mean a wrong base URL, or that the product is not activated."""
    codes = ("InvalidSession.NotFound", "ResourceNotFound")
    return isinstance(error, NotFoundError) and error.code in codes


async def info_if_any(session: SessionRef, deadline: Deadline) -> SessionInfo | None:
    try:
        return await session.info(deadline)
    except NotFoundError as error:
        if is_gone(error):
            return None
        raise
