"""A client whose process is slow, or dies, at chosen requests."""

import contextlib
import math

import httpx

from ark_tasks import ArkTasks, AsyncArkTasks
from tests.support import Blocking, Crash


class Process(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Counts two steps for each request: just before it arrives, and just after."""

    def __init__(self, fake, crash_at=math.inf, pause=lambda: 0):
        self.fake, self.steps_left, self.pause = fake, crash_at, pause

    def client(self, loop=None, *, is_async=False):
        cls, http = (
            (AsyncArkTasks, httpx.AsyncClient) if loop or is_async else (ArkTasks, httpx.Client)
        )
        fake = self.fake
        client = cls(
            api_key="k", base_url=fake.base_url, clock=fake.clock, http_client=http(transport=self)
        )
        return Blocking(client, loop) if loop else client

    def step(self):
        self.steps_left -= 1
        if self.steps_left < 0:
            raise Crash
        return self.pause()

    def handle_request(self, request):
        if seconds := self.step():
            self.fake.clock.sleep(seconds)
        response = self.fake._transport.handle_request(request)
        self.step()
        return response

    async def handle_async_request(self, request):
        if seconds := self.step():
            await self.fake.clock.asleep(seconds)
        response = await self.fake._transport.handle_async_request(request)
        if seconds := self.step():
            await self.fake.clock.asleep(seconds)
        return response


def until_crash(fake, clients, step, job):
    """What `job(client)` returns, or `None` if the process died first."""
    with contextlib.suppress(Crash):
        return job(Process(fake, step).client(clients.loop))
    return None
