import asyncio
import itertools
import json
from collections import Counter

import pytest

from rheostat.dispatch.requests import read_body, read_request
from rheostat.kube.pods import host_port
from rheostat.router.assignment import PendingRequest
from rheostat.router.limits import Refused
from rheostat.runtime.budget import BURST, CpuBudget
from rheostat.runtime.clock import Clock
from tests.support import routing
from tests.support.waiting import eventually_async

TWO = {"a": "10.0.0.1:8000", "b": "10.0.0.2:8000"}
ONE = {"a": "10.0.0.1:8000"}
ONE_AT_A_TIME = "target.load < 1"
PRIORITY = "int(request.headers[?'priority'].orValue('0'))"


def request(subset=None, body=None, **headers):
    return PendingRequest(read_request("POST", "/", headers.items(), json.dumps(body or {}).encode()), subset)


async def queued(balancer, *requests):
    before = len(balancer.queue)
    tasks = [asyncio.create_task(balancer.acquire(pending)) for pending in requests]
    await eventually_async(lambda: len(balancer.queue) == before + len(tasks))
    return tasks


async def status_of(balancer, refused):
    with pytest.raises(Refused) as caught:
        await balancer.acquire(refused)
    return caught.value.status


async def test_a_burst_between_two_scrapes_spreads():
    balancer = routing.balancer(score="-(target.metrics.queue + target.load)", pods=TWO)
    for name, queue in (("a", 0.0), ("b", 1.0)):
        balancer.pool.live[name].measure({"queue": queue}, {})
    counts = Counter([(await balancer.acquire(request())).pod for _ in range(8)])
    assert counts in ({"a": 4, "b": 4}, {"a": 5, "b": 3})


async def test_a_pod_never_scraped_comes_last_but_is_used_when_it_is_the_only_one():
    balancer = routing.balancer(score="-target.metrics.kvCache", pods=TWO)
    balancer.pool.live["b"].measure({"kvCache": 0.1}, {})
    assert {(await balancer.acquire(request())).pod for _ in range(10)} == {"b"}
    balancer.pool.leave("b")
    assert (await balancer.acquire(request())).pod == "a"


async def test_load_is_exact_when_a_pod_goes_and_comes_back_with_requests_in_flight():
    balancer = routing.balancer(pods=ONE)
    with await balancer.acquire(request()), await balancer.acquire(request()):
        balancer.pool.leave("a")
        backend = routing.join(balancer, "a", ONE["a"])
        with await balancer.acquire(request()):
            assert (backend.load, balancer.stats.activity.open) == (3, 3)
    assert (backend.load, balancer.stats.load.in_flight, balancer.stats.activity.open) == (0, 0, 0)


async def test_an_ipv6_pod_is_written_with_brackets_and_matches_a_subset():
    balancer = routing.balancer(pods={**ONE, "six": host_port("fd00::1", 8000)})
    for spelling in ("[fd00::1]:8000", "fd00::1"):
        assert (await balancer.acquire(request(frozenset([spelling])))).address == "[fd00::1]:8000"
    assert await status_of(balancer, request(frozenset())) == 503


async def test_two_routers_send_a_key_to_the_same_pod_until_it_is_overloaded():
    pods = {f"pod-{n}": f"10.0.0.{n}:80" for n in range(8)}
    routers = [routing.balancer(affinity="request.headers.session", pods=pods) for _ in range(2)]
    seen = set()
    for session in map(str, range(40)):
        one, other = [await router.acquire(request(session=session)) for router in routers]
        with one, other:
            assert one.pod == other.pod
        seen.add(one.pod)
    assert len(seen) > 4
    assert len({(await routers[0].acquire(request(session="hot"))).pod for _ in range(40)}) > 1


async def test_waiting_requests_go_by_priority_and_then_arrival():
    balancer, order = routing.balancer(ONE_AT_A_TIME, priority=PRIORITY), []

    async def send(name, priority):
        with await balancer.acquire(request(priority=priority)):
            order.append(name)
            await asyncio.sleep(0)

    senders = asyncio.gather(*(send(*pair) for pair in zip("abcde", "01021", strict=True)))
    await eventually_async(lambda: len(balancer.queue) == balancer.stats.activity.waiting == 5)
    routing.join(balancer, "a", ONE["a"])
    await senders
    assert "".join(order) == "dbeac"


@pytest.mark.looptime
async def test_a_newcomer_does_not_take_the_room_that_a_waiting_request_is_owed():
    balancer = routing.balancer(ONE_AT_A_TIME, pods=ONE, queue={"timeout": "1h"})
    with await balancer.acquire(request()):
        (first,) = await queued(balancer, request())
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05):
            await balancer.acquire(request())
    assert (await first).pod == "a"


async def test_a_request_that_no_pod_can_take_does_not_hold_up_others():
    balancer = routing.balancer("request.model == target.name", ONE_AT_A_TIME, pods=TWO)
    with await balancer.acquire(request(body={"model": "b"})):
        stuck, next_up = await queued(balancer, request(body={"model": "none"}), request(body={"model": "b"}))
    assert (await next_up).pod == "b"
    assert not stuck.done()
    balancer.configure(*routing.rules(ONE_AT_A_TIME))
    assert (await stuck).pod == "a"


async def test_a_negative_priority_and_a_full_queue_get_429_and_a_timeout_503():
    balancer = routing.balancer(ONE_AT_A_TIME, priority=PRIORITY, pods=ONE, queue={"limit": 1})
    with await balancer.acquire(request(priority="-1")):
        assert await status_of(balancer, request(priority="-1")) == 429
        assert not balancer.stats.activity.needs_wake
        (waiting,) = await queued(balancer, request())
        assert await status_of(balancer, request()) == 429
        balancer.configure(*routing.rules(ONE_AT_A_TIME, queue={"timeout": "10ms"}))
        assert await status_of(balancer, request()) == 503
    assert (await waiting).pod == "a"


async def test_a_request_that_gives_up_just_as_it_is_given_a_pod_leaves_no_load():
    balancer = routing.balancer()
    (leaver,) = await queued(balancer, request())
    backend = routing.join(balancer, "a", ONE["a"])
    balancer.queue.serve()
    assert backend.load == 1
    leaver.cancel()
    await asyncio.wait([leaver])
    assert (backend.load, balancer.stats.activity.open, len(balancer.queue)) == (0, 0, 0)


@pytest.mark.looptime
async def test_a_pod_that_has_refused_a_connection_gets_a_waiting_request_after_a_second(clock):
    balancer = routing.balancer(pods=ONE, clock=clock)
    with await balancer.acquire(request()) as assignment:
        assignment.refused()
    assert (await balancer.acquire(request())).pod == "a"
    assert 1 <= clock.monotonic() <= 1.25


@pytest.mark.looptime
async def test_the_queue_is_empty_once_its_last_request_has_timed_out(clock):
    balancer = routing.balancer(clock=clock, queue={"timeout": "1m"})
    (waiting,) = await queued(balancer, request())
    await balancer.queue.until_empty()
    assert 60 <= clock.monotonic() <= 60.25
    assert waiting.exception().status == 503


async def test_a_rule_that_fails_on_a_request_is_noted_and_the_request_is_served():
    absent = "request.headers.absent"
    balancer = routing.balancer(f"{absent} == ''", affinity=absent, pods=ONE)
    assert (await balancer.acquire(request())).pod == "a"
    assert "absent" in balancer.chooser.last_failure


async def fail(balancer, pod, times=5, **sent):
    """Has a pod answer 500 to as many requests as eject it. The score must prefer the pod in `x-pod`."""
    for _ in range(times):
        with await balancer.acquire(request(**{"x-pod": pod}, **sent)) as assignment:
            assert assignment.pod == pod
            assignment.answered(500)


PREFERRED = "request.headers[?'x-pod'].orValue('') == target.name ? 1 : 0"


@pytest.mark.parametrize("kind", ["filters", "required"])
@pytest.mark.parametrize("room", ["target.load < 1", "target.metrics.used < 1.0"])
async def test_an_ejected_pod_is_not_used_because_the_others_are_busy(room, kind):
    filters, required = ([room], []) if kind == "filters" else ([], [room])
    balancer = routing.balancer(*filters, required=required, score=PREFERRED, pods=TWO, queue={"limit": 0})
    for backend in balancer.pool.live.values():
        backend.measure({"used": 0.0}, {})
    await fail(balancer, "a")
    with await balancer.acquire(request(**{"x-pod": "a"})) as assignment:
        assert assignment.pod == "b"
        balancer.pool.live["b"].measure({"used": 1.0}, {})
        assert await status_of(balancer, request()) == 429


async def test_an_ejected_pod_is_used_if_no_other_could_ever_take_the_request():
    balancer = routing.balancer("request.model == target.name && target.load < 4", pods=TWO)
    await fail(balancer, "a", body={"model": "a"})
    with await balancer.acquire(request(body={"model": "b"})) as assignment:
        assignment.answered(200)
    assert balancer.ejections.names(balancer.clock.monotonic()) == ["a"]
    assert (await balancer.acquire(request(body={"model": "a"}))).pod == "a"


async def test_an_ejected_pod_is_used_if_it_is_all_of_a_gateways_subset():
    balancer = routing.balancer(score=PREFERRED, pods=TWO)
    await fail(balancer, "a")
    assert (await balancer.acquire(request(frozenset([TWO["a"]])))).pod == "a"


async def test_a_required_filter_holds_when_the_other_rules_pass_their_step_limit():
    items = str(list(range(55)))
    costly = f"size({items}.map(a, {items}.map(b, {items}.map(c, target.load))))"
    pods = {f"pod-{number}": f"10.0.0.{number}:80" for number in range(50)}
    balancer = routing.balancer(required=["target.name.startsWith('pod-1')"], score=costly, pods=pods)
    assert all([(await balancer.acquire(request())).pod.startswith("pod-1") for _ in range(2)])
    assert "the rules together take more than" in balancer.chooser.last_failure


async def test_a_required_filter_is_not_skipped_when_its_namespace_has_no_cpu_left():
    account = CpuBudget(Clock(lambda: 0.0, cpu=itertools.count(step=0.2).__next__)).account("test")
    balancer = routing.balancer(
        required=["target.name == 'a'"], pods=TWO, account=account, queue={"timeout": "50ms"}
    )
    assert (await balancer.acquire(request())).pod == "a"
    assert await status_of(balancer, request()) == 503


async def test_parsing_a_body_is_charged_to_its_namespace_and_no_other(monkeypatch):
    processor = [0.0]

    def slowly(body, **options):
        processor[0] += 0.2
        return read_body(body, **options)

    monkeypatch.setattr("rheostat.router.balancer.read_body", slowly)
    budget = CpuBudget(Clock(lambda: 0.0, cpu=lambda: processor[0]))
    noisy, quiet = (
        routing.balancer(
            "request.model == target.name", pods=TWO, account=budget.account(name), queue={"timeout": "50ms"}
        )
        for name in ("noisy", "quiet")
    )
    large = [PendingRequest(read_request("POST", "/", ()), body=b'{"model": "b"}') for _ in range(2)]
    assert (await noisy.acquire(large[0])).pod == "b"
    assert await status_of(noisy, large[1]) == 503
    assert processor == [0.2]
    assert (await quiet.acquire(request(body={"model": "a"}))).pod == "a"


async def test_the_cpu_of_requests_that_never_wait_is_charged_too():
    clock = Clock(lambda: 0.0, cpu=itertools.count(step=0.0004).__next__)
    balancer, served = routing.balancer(pods=ONE, clock=clock), 0
    while balancer.try_acquire(request()):
        served += 1
        await asyncio.sleep(0)
    assert served == pytest.approx(BURST / 0.0004, abs=5)


async def test_slow_rules_past_their_namespace_s_share_give_way_to_load():
    account = CpuBudget(Clock(lambda: 0.0, cpu=itertools.count(step=0.2).__next__)).account("test")
    balancer = routing.balancer(score="target.name == 'a' ? 1 : 0", pods=TWO, account=account)
    assert [(await balancer.acquire(request())).pod for _ in range(2)] == list("ab")
    assert "simplify" in balancer.chooser.last_failure


@pytest.mark.looptime
async def test_quick_rules_wait_for_their_namespace_s_turn_and_are_never_skipped():
    now, processor = [0.0], [0.0]
    budget = CpuBudget(Clock(lambda: now[0], cpu=lambda: processor[0]))
    balancer = routing.balancer("target.name == 'b'", pods=TWO, account=budget.account("test"))
    with budget.account("test"):
        processor[0] += 1
    waiting = asyncio.create_task(balancer.acquire(request()))
    assert not (await asyncio.wait([waiting], timeout=10))[0]
    now[0] += 60
    assert ((await waiting).pod, balancer.chooser.last_failure, balancer.stats.load.queueing) == (
        "b",
        None,
        False,
    )


async def test_a_request_waits_for_cpu_no_longer_than_for_a_pod():
    account = CpuBudget(Clock(lambda: 0.0, cpu=itertools.count().__next__)).account("test")
    balancer = routing.balancer(pods=ONE, account=account, queue={"timeout": "50ms"})
    with account:
        pass
    with pytest.raises(Refused, match="share of the router's CPU"):
        await balancer.acquire(request())
    assert balancer.stats.load.queueing


async def test_a_choice_that_passes_its_step_limit_goes_by_load():
    items = str(list(range(55)))
    rule = f"size({items}.map(a, {items}.map(b, {items}.map(c, target.load)))) < 0"
    balancer = routing.balancer(rule, pods={f"pod-{number}": f"10.0.0.{number}:80" for number in range(50)})
    assert (await balancer.acquire(request())).pod.startswith("pod-")
    assert "the rules together take more than" in balancer.chooser.last_failure


async def test_a_pass_over_a_queue_of_many_lines_is_cut_short_and_a_later_one_goes_on():
    processor = itertools.count(step=0.03)
    account = CpuBudget(Clock(itertools.count().__next__, cpu=processor.__next__)).account("test")
    clock = Clock(itertools.count(step=0.03).__next__)
    balancer = routing.balancer("request.model != ''", account=account, clock=clock, queue={"timeout": "1h"})
    waiting = await queued(balancer, *(request(body={"model": str(number)}) for number in range(20)))
    routing.join(balancer, "a", ONE["a"])
    await waiting[0]
    assert len(balancer.queue) > 10
    assert len(await asyncio.gather(*waiting)) == 20
