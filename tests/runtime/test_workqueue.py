import asyncio

import pytest

from rheostat.runtime.workqueue import WorkQueue

pytestmark = pytest.mark.looptime


async def drive(clock, steps, answers=(), takes=0.0):
    """Adds a key at each (time, key, delay) of `steps`, and returns when each key was handled."""
    began, handled, answers = clock.monotonic(), [], iter(answers)

    async def handle(key):
        handled.append((round(clock.monotonic() - began, 3), key))
        await asyncio.sleep(takes)
        return next(answers, lambda: True)()

    queue = WorkQueue(handle, workers=2, longest_delay=1)
    running = asyncio.create_task(queue.run())
    for at, key, delay in steps:
        asyncio.get_running_loop().call_later(at, queue.add, key, delay)
    await asyncio.sleep(600)
    running.cancel()
    return handled


async def test_a_key_that_is_added_while_it_is_handled_is_handled_once_more_afterwards(clock):
    steps = [(0, "a", 0), (1, "a", 0), (2, "a", 0), (3, "b", 0)]
    assert await drive(clock, steps, takes=10) == [(0, "a"), (3, "b"), (10, "a")]


async def test_a_delay_is_cut_short_only_by_an_add_without_one(clock):
    steps = [(0, "a", 5), (1, "a", 9), (0, "b", 5), (2, "b", 0)]
    assert await drive(clock, steps) == [(2, "b"), (5, "a")]


async def test_failures_are_retried_with_growing_delays_until_one_succeeds(clock):
    times = [at for at, _ in await drive(clock, [(0, "a", 0)], [lambda: False] * 4 + [lambda: 1 / 0])]
    assert len(times) == 6
    for before, after, longest in zip(times, times[1:], (0.2, 0.4, 0.8, 1, 1), strict=False):
        assert 0.75 * longest - 0.002 <= after - before <= longest + 0.002
