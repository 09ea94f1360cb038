import asyncio
import time

from ark_tasks._io import loop_wakeup
from ark_tasks._io.loop_wakeup import LoopWakeup


async def rung_wait(wakeup, seconds):
    asyncio.get_running_loop().call_soon(wakeup.ring)
    await wakeup.wait(time.monotonic() + seconds)


async def lateness(wakeup, seconds):
    until = time.monotonic() + seconds
    await asyncio.wait_for(wakeup.wait(until), 10)
    return time.monotonic() - until


def test_waits_that_are_rung_share_one_timer(monkeypatch):
    async def main():
        loop, wakeup, timers = asyncio.get_running_loop(), LoopWakeup(), []
        call_later = loop.call_later
        monkeypatch.setattr(loop, "call_later", lambda *a: timers.append(1) or call_later(*a))
        for _ in range(100):
            await rung_wait(wakeup, 45)
        return len(timers)

    assert asyncio.run(main()) == 1


def test_a_timer_left_by_an_earlier_wait_neither_shortens_nor_lengthens_the_next():
    async def main(earlier):
        await rung_wait(wakeup := LoopWakeup(), earlier)
        return await lateness(wakeup, 0.05)

    assert asyncio.run(main(0.01)) > -0.02
    assert asyncio.run(main(3600)) > -0.02


def test_a_wait_can_be_longer_than_the_longest_timer(monkeypatch):
    monkeypatch.setattr(loop_wakeup, "_LONGEST_TIMER", 0.01)
    assert asyncio.run(lateness(LoopWakeup(), 0.08)) > -0.02


def test_a_timer_left_on_a_closed_loop_is_not_relied_on():
    wakeup = LoopWakeup()
    asyncio.run(rung_wait(wakeup, 0.05))
    assert asyncio.run(lateness(wakeup, 0.1)) > -0.02
