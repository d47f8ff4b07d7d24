"""The CPU budget, on a clock that moves only as work is done or as everyone waits."""

import asyncio
import contextlib
from collections import Counter

import pytest

from rheostat.runtime.budget import BURST, CAPACITY, CpuBudget
from rheostat.runtime.clock import Clock


class Core:
    def __init__(self):
        self.now = self.cpu = 0.0
        self.budget = CpuBudget(Clock(lambda: self.now, cpu=lambda: self.cpu), longest_sleep=0)
        self.used = Counter()
        self.longest_turn = 0.0

    def work(self, account, seconds):
        with account:
            self.now += seconds
            self.cpu += seconds

    async def keep_working(self, namespace, account, seconds):
        while True:
            await account.turn()
            self.work(account, seconds)
            self.used[namespace] += seconds
            await asyncio.sleep(0)

    @contextlib.contextmanager
    def running(self, *policies):
        """Each policy is a namespace and the length of its pieces of work. Gives their accounts."""
        accounts = [self.budget.account(namespace) for namespace, _ in policies]
        tasks = [
            asyncio.create_task(self.keep_working(namespace, account, seconds))
            for account, (namespace, seconds) in zip(accounts, policies, strict=True)
        ]
        try:
            yield accounts
        finally:
            for task in tasks:
                task.cancel()

    async def pass_time(self, seconds):
        until, idle = self.now + seconds, 0
        while self.now < until:
            before = self.cpu
            await asyncio.sleep(0)
            self.longest_turn = max(self.longest_turn, self.cpu - before)
            idle = idle + 1 if self.cpu == before else 0
            self.now += 0.005 * (idle > 3)


@pytest.fixture
def core():
    return Core()


async def test_namespaces_share_equally_however_many_policies_they_have(core):
    with core.running(*[("many", 0.005)] * 30, ("one", 0.005)):
        await core.pass_time(30)
    assert core.used["many"] == pytest.approx(core.used["one"], rel=0.05)
    assert core.used.total() == pytest.approx(30 * CAPACITY, rel=0.05)


async def test_a_namespace_that_is_alone_gets_all_of_the_capacity(core):
    with core.running(("alone", 0.005)):
        await core.pass_time(20)
    assert core.used["alone"] == pytest.approx(20 * CAPACITY, rel=0.05)


async def test_work_that_holds_the_loop_for_long_gets_about_a_fifth_of_a_core(core):
    with core.running(*[("slow", 0.1)] * 30):
        await core.pass_time(30)
    assert core.used["slow"] == pytest.approx(30 / 5, rel=0.1)


async def test_a_light_namespace_is_not_held_up_and_only_the_heavy_one_says_that_it_is(core):
    light = core.budget.account("light")
    with core.running(*[("heavy", 0.1)] * 4) as heavy:
        for _ in range(40):
            await core.pass_time(0.2)
            began = core.now
            await light.turn()
            assert core.now - began < 0.11
            core.work(light, 0.001)
    assert all(account.throttled_for for account in heavy)
    assert (light.throttled_for, light.refuses(BURST)) == (0, False)
    await core.pass_time(16)
    assert not any(account.throttled_for for account in heavy)


async def test_one_turn_of_the_loop_starts_one_long_piece_however_many_namespaces_ask(core):
    with core.running(*[(f"tenant-{number}", 0.05) for number in range(40)]):
        await core.pass_time(10)
    assert len(core.used) == 40
    assert core.longest_turn < 0.11


async def test_work_that_cannot_wait_is_refused_until_the_debt_is_paid(core):
    account = core.budget.account("webhook")
    core.work(account, 1)
    await asyncio.sleep(0)
    assert (account.refuses(), core.budget.account("other").refuses()) == (True, False)
    core.now += 3
    assert not account.refuses()


async def test_many_short_pieces_in_one_turn_of_the_loop_are_cut_off(core):
    account = core.budget.account("listing")
    while not account.refuses():
        core.work(account, 0.005)
    assert core.cpu < 0.6


async def test_a_waiter_that_gives_up_does_not_strand_the_next(core):
    account = core.budget.account("tenant")
    core.work(account, 0.2)
    first, second = (asyncio.create_task(account.turn()) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    await core.pass_time(1)
    assert second.done()


async def test_work_in_a_thread_is_charged_even_if_it_fails(core):
    def fail():
        core.cpu += 1
        raise ValueError("invalid")

    account = core.budget.account("tenant")
    with pytest.raises(ValueError, match="invalid"):
        await account.in_thread(fail)
    assert (account.must_wait, core.budget.account("other").must_wait) == (True, False)


async def test_a_busy_namespace_s_queue_drains_although_more_arrives_in_each_turn_of_the_loop(core):
    busy, served = core.budget.account("busy"), []

    async def request():
        await busy.turn()
        core.work(busy, 50e-6)
        served.append(core.now)

    core.work(core.budget.account("neighbour"), 0.025)
    async with asyncio.TaskGroup() as tasks:
        for turn in range(200):
            if turn == 1:
                core.work(core.budget.account("neighbour"), 0.025)
            for _ in range(5):
                tasks.create_task(request())
            core.now += 0.005
            await asyncio.sleep(0)
        assert len(served) > 970


async def test_a_policy_is_compiled_ahead_of_its_namespace_s_other_work(core):
    with core.running(*[("tenant", 0.1)] * 30):
        await core.pass_time(5)
        before, compiling = (
            core.used["tenant"],
            asyncio.create_task(core.budget.account("tenant").turn(first=True)),
        )
        while not compiling.done():
            await core.pass_time(0.005)
        assert core.used["tenant"] - before < 0.25
