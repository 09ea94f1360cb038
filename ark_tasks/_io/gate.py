"""A limit on how many callers do something at once."""

import math
from collections import OrderedDict
from typing import TYPE_CHECKING

from .clock import Deadline, Wakeup

if TYPE_CHECKING:
    from .port import Port


class Gate:
    """First come, first served. Each `enter` that returns must be matched by a `leave`."""

    def __init__(self, port: "Port", places: int) -> None:
        self._port = port
        self._free = places
        self._queue: OrderedDict[Wakeup, None] = OrderedDict()

    async def enter(self, deadline: Deadline) -> None:
        port = self._port
        with port.lock:
            if self._free:
                self._free -= 1
                return
            wakeup = port.wakeup()
            self._queue[wakeup] = None
        try:
            while wakeup in self._queue:
                await port.wait(wakeup, math.inf, deadline)
        except BaseException:
            with port.lock:
                if wakeup in self._queue:
                    del self._queue[wakeup]
                else:
                    self.leave()  # The place came to us just as we gave up.
            raise

    def leave(self) -> None:
        with self._port.lock:
            if self._queue:
                self._queue.popitem(last=False)[0].ring()
            else:
                self._free += 1
