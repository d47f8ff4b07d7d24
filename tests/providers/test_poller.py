import asyncio
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rheostat.providers.poller import Poll, ScrapeScheduler, next_due
from rheostat.runtime.clock import Clock
from tests.support.waiting import eventually_async

INTERVALS = st.sampled_from([0.05, 1.0, 15.0, 3600.0])
MOMENTS = st.floats(0, 1e8)
SHARES = st.floats(0, 1)


@given(INTERVALS, MOMENTS, SHARES)
def test_a_quick_target_is_fetched_within_an_interval_but_not_at_once(interval, due, phase):
    gap = next_due(due, due, interval, phase * interval) - due
    assert 0.249 * interval < gap < 1.002 * interval


@given(INTERVALS, MOMENTS, MOMENTS, SHARES)
def test_polls_of_one_phase_fall_into_step_wherever_they_began(interval, first, second, phase):
    def settled(due):
        for _ in range(3):
            due = next_due(due, due, interval, phase * interval)
        assert next_due(due, due, interval, phase * interval) - due == pytest.approx(interval, rel=1e-4)
        return due

    beats = (settled(first) - settled(second)) / interval
    assert beats == pytest.approx(round(beats), abs=1e-4)


class Work(Poll):
    """Runs any coroutine function as the fetch of a poll that has no targets."""

    def __init__(self, scheduler, interval, work):
        policy = SimpleNamespace(interval=interval, timeout=300, has_rules=False)
        context = SimpleNamespace(
            policy=policy,
            scheduler=scheduler,
            clock=Clock(),
            next_phase=lambda: 0,
            targets=SimpleNamespace(fetches=0),
        )
        super().__init__(context, ())
        self._work = work

    async def fetch(self):
        await self._work()

    def read(self, target, answer, time): ...


async def test_a_closed_poll_is_never_started_again_whatever_it_was_doing():
    scheduler, attempts = (
        ScrapeScheduler(Clock()),
        dict.fromkeys(["unstarted", "waiting", "hung", "itself", "open"], 0),
    )

    def poll(name):
        async def attempt():
            attempts[name] += 1
            if name == "hung":
                await asyncio.Future()
            if name == "itself":
                polls[name].close()

        return Work(scheduler, 0.01, attempt)

    tasks = asyncio.all_tasks()
    polls = {name: poll(name) for name in attempts}
    polls["unstarted"].close()
    await eventually_async(lambda: attempts["waiting"] > 1 and attempts["hung"] and attempts["itself"])
    polls["waiting"].close()
    polls["hung"].close()
    before = dict(attempts)
    await eventually_async(lambda: attempts["open"] > before["open"] + 3)
    polls["open"].close()
    assert attempts | {"open": 0} == {
        "unstarted": 0,
        "waiting": before["waiting"],
        "hung": 1,
        "itself": 1,
        "open": 0,
    }
    await eventually_async(lambda: asyncio.all_tasks() == tasks)


async def test_a_crowd_that_is_due_at_once_starts_over_many_turns_of_the_loop():
    scheduler, started, most = ScrapeScheduler(Clock()), [], 0

    async def hang():
        started.append(None)
        await asyncio.Future()

    polls = [Work(scheduler, 0.05, hang) for _ in range(500)]
    time.sleep(0.11)  # noqa: ASYNC251 (a busy loop)
    while (before := len(started)) < len(polls):
        await asyncio.sleep(0)
        most = max(most, len(started) - before)
    for poll in polls:
        poll.close()
    assert most <= 64
