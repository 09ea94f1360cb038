"""A request that a stream makes in the middle of a read."""

from collections.abc import Coroutine
from typing import Any


class Errand:
    """Work whose caller may be cancelled and come back, as under `asyncio.wait_for` in a loop.

    Starting afresh each time, a request that is slower than that timeout would never end. The
    blocking port's callers cannot be cancelled, so this class just does the work.
    """

    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        self._work = work
        self.is_over = False
        """Its outcome has been given."""

    async def finish(self) -> None:
        self.is_over = True
        await self._work

    async def abandon(self) -> None:
        if not self.is_over:
            self._work.close()
