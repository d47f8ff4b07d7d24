import asyncio

import pytest

from rheostat.dispatch.requests import read_request
from rheostat.router.balancer import PendingRequest
from rheostat.router.limits import Refused
from rheostat.router.load import THRESHOLD_LIMIT, Load
from rheostat.runtime.clock import Clock
from tests.support import routing
from tests.support.waiting import eventually_async


def test_a_request_is_late_once_from_the_moment_that_it_has_waited_too_long():
    now = [0.0]
    load = Load(Clock(lambda: now[0]))

    def late():
        return [load.report(threshold)["late"] for threshold in (1, 5)]

    assert late() == [0, 0]
    load.begin_wait("slow")
    now[0] = 1.5
    load.begin_wait("quick")
    assert late() == [1, 0]
    now[0] = 2
    load.end_wait("slow")
    load.end_wait("quick")
    assert late() == [1, 0]
    load.refuse()
    assert late() == [2, 1]


def test_a_queue_that_comes_and_goes_is_announced_once_and_lingers():
    now, announced = [0.0], []
    load = Load(Clock(lambda: now[0]), lambda: announced.append(now[0]))
    for now[0] in (0, 1, 2, 60):
        load.begin_wait("request")
        load.end_wait("request")
    assert (announced, load.queueing) == ([0, 60], True)
    now[0] += 6
    assert not load.queueing


def test_thresholds_have_a_limit_and_unused_ones_make_room():
    now = [0.0]
    load = Load(Clock(lambda: now[0]))
    assert not any("problem" in load.report(number) for number in range(THRESHOLD_LIMIT))
    assert "lateAfter" in load.report(99)["problem"]
    now[0] += 3600
    assert "problem" not in load.report(99)


async def test_a_balancer_counts_each_request_once():
    balancer = routing.balancer("target.load < 1", pods={"a": "10.0.0.1:80"}, queue={"limit": 1})
    first, second, third = (PendingRequest(read_request("GET", "/", ())) for _ in range(3))
    with await balancer.acquire(first):
        pass
    with await balancer.acquire(first):  # Again, as after a refused connection.
        waiting = asyncio.create_task(balancer.acquire(second))
        await eventually_async(lambda: len(balancer.queue))
        with pytest.raises(Refused):
            await balancer.acquire(third)
        assert balancer.stats.load.report(60) == {"waiting": 1, "inFlight": 1, "arrivals": 3, "late": 1}
    with await waiting:
        pass
    assert balancer.stats.load.report(60) == {"waiting": 0, "inFlight": 0, "arrivals": 3, "late": 1}
