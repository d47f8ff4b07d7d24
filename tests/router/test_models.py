"""Tests signals, routes and fairness in the balancer, and through the proxy and the picker alike."""

import asyncio
import contextlib
import json
from collections import Counter

import pytest

from rheostat.dispatch.requests import read_request
from rheostat.router.assignment import PendingRequest
from rheostat.router.capacity import MIB, Claim
from rheostat.router.limits import Refused
from rheostat.router.picker import EndpointPicker
from tests.support import envoy, routing
from tests.support.waiting import eventually_async

SCORE = "-(4.0 * target.uncachedTokens + target.pendingTokens)"
TENANT = "request.headers[?'tenant'].orValue('')"
ONE_AT_A_TIME = "target.load < 1"
TWO = {"a": "10.0.0.1:8000", "b": "10.0.0.2:8000"}


def text(name, tokens=1000):
    return name.ljust(4 * tokens, ".")


def request(prompt="", model="llama", **headers):
    body = json.dumps({"model": model, "prompt": prompt}).encode()
    return PendingRequest(read_request("POST", "/", headers.items()), body=body)


def route(name, model="llama", **more):
    return {
        "name": name,
        "when": f"request.model == '{model}'",
        "selector": {"matchLabels": {"r": name}},
    } | more


def pending(balancer):
    return {name: pod.view["pendingTokens"] for name, pod in balancer.pool.live.items()}


async def pod_for(balancer, asked):
    with await balancer.acquire(asked) as assignment:
        return assignment.pod


async def queued(balancer, *requests):
    before = len(balancer.queue)
    tasks = [asyncio.create_task(pod_for(balancer, asked)) for asked in requests]
    await eventually_async(lambda: len(balancer.queue) == before + len(tasks))
    return tasks


@pytest.fixture(params=["proxy", "picker"])
async def front(request, serve):
    """Returns a function that gives the URL of a balancer's proxy, or of an Envoy that asks its picker."""
    async with contextlib.AsyncExitStack() as stack:

        async def through_envoy(balancer):
            picker = EndpointPicker(balancer, asyncio.Event())
            port = await picker.listen("127.0.0.1", 0, tls=False)
            stack.push_async_callback(picker.close, 0)
            return stack.enter_context(envoy.asking(f"127.0.0.1:{port}", tls=False)).urls["http"]

        yield serve if request.param == "proxy" else through_envoy


async def test_tokens_are_pending_until_the_body_begins_and_a_chat_stays_with_its_cache(front, new_pod, http):
    pods = {name: await new_pod(name) for name in "ab"}
    balancer = routing.balancer(score=SCORE, pods={name: pod.address for name, pod in pods.items()})
    url = await front(balancer)
    stream = await http.post(f"{url}/events", json={"prompt": text("first")})
    [busy] = [name for name, pod in pods.items() if pod.requests]
    assert (stream.status, pending(balancer)[busy]) == (200, 1000)
    assert (await (await http.post(url, json={"prompt": text("other")})).json())["pod"] != busy
    assert (await (await http.post(url, json={"prompt": text("first", 1100)})).json())["pod"] == busy

    pods[busy].proceed.release()
    await stream.content.readline()
    await eventually_async(lambda: pending(balancer) == {"a": 0, "b": 0})
    assert balancer.pool.load(busy) >= 1
    stream.close()
    await eventually_async(lambda: balancer.stats.load.in_flight == 0)


async def test_one_model_is_served_while_another_waits_and_an_unknown_one_gets_404(front, new_pod, http):
    balancer = routing.balancer(routes=[route("chat", "chat"), route("code", "code")])
    routing.join(balancer, "a", (await new_pod("a")).address, r="chat")
    url, (chat, code) = await front(balancer), balancer.routes.values()
    waiting = asyncio.ensure_future(http.post(url, json={"model": "code"}))
    await eventually_async(lambda: code.activity.waiting == 1)
    assert (await (await http.post(url, json={"model": "chat"})).json())["pod"] == "a"
    unknown = await http.post(url, json={"model": "other"})
    assert (unknown.status, "no route" in (await unknown.json())["error"]["message"]) == (404, True)
    assert (chat.activity.needs_wake, chat.load.queueing, code.load.queueing) == (False, False, True)
    assert code.load.report(60) == {"waiting": 1, "inFlight": 0, "arrivals": 1, "late": 0}

    routing.join(balancer, "b", (await new_pod("b")).address, r="code")
    assert (await (await waiting).json())["pod"] == "b"
    await eventually_async(lambda: (code.activity.open, code.load.in_flight, code.answers[2]) == (0, 0, 1))


async def test_a_short_request_waits_at_most_one_turn_behind_another_tenants_fifty(front, new_pod, http):
    pod = await new_pod("a")
    balancer = routing.balancer(ONE_AT_A_TIME, fairness=TENANT, pods={"a": pod.address})
    url = await front(balancer)

    def send(tenant, path, tokens):
        body, headers = {"prompt": text("", tokens)}, {"tenant": tenant}
        return asyncio.ensure_future(http.post(f"{url}/{path}", json=body, headers=headers))

    burst = [send("many", "wait", 500) for _ in range(50)]
    await eventually_async(lambda: len(balancer.queue) == 49 and pod.requests == 1)
    short = send("one", "describe", 20)
    await eventually_async(lambda: len(balancer.queue) == 50)
    pod.proceed.release()  # Only the request that is at the pod ends.
    assert (await asyncio.wait_for(short, 30)).status == 200
    for _ in burst:
        pod.proceed.release()
    assert {answer.status for answer in await asyncio.gather(*burst)} == {200}


async def test_a_tenant_that_fills_the_queue_loses_its_own_latest_request():
    balancer = routing.balancer(fairness=TENANT, queue={"limit": 4})
    burst = await queued(balancer, *(request(tenant="many") for _ in range(4)))
    with pytest.raises(Refused, match="queue is full"):
        await balancer.acquire(request(tenant="many"))
    other = asyncio.create_task(pod_for(balancer, request(tenant="one")))
    with pytest.raises(Refused, match="queue is full"):
        await burst.pop()
    routing.join(balancer, "a", "")
    assert await asyncio.gather(other, *burst) == ["a"] * 4
    assert (balancer.stats.outcomes["full"], balancer.stats.activity.open, balancer.share.memory) == (2, 0, 0)


async def test_a_shared_system_prompt_does_not_draw_everything_to_one_pod():
    balancer = routing.balancer(score=SCORE, pods=TWO)
    burst = [await balancer.acquire(request(text("system", 500) + text(str(n), 2000))) for n in range(20)]
    assert min(Counter(assignment.pod for assignment in burst).values()) >= 9
    for assignment in burst:
        assignment.release()
    assert pending(balancer) == {"a": 0, "b": 0}


async def test_a_restarted_pod_has_no_cache_and_no_backlog():
    balancer = routing.balancer(score=SCORE + " + (target.name == 'a' ? 1.0 : 0.0)", pods=TWO)
    first, second = [await balancer.acquire(request(text(name))) for name in "12"]
    balancer.forget_prompts("b")
    assert pending(balancer) == {"a": 1000, "b": 0}
    first.release()
    second.release()
    assert (second.pod, pending(balancer)) == ("b", {"a": 0, "b": 0})
    assert await pod_for(balancer, request(text("2"))) == "a"


async def test_a_filter_on_signals_holds_each_request_by_its_own_prompt():
    balancer = routing.balancer("target.uncachedTokens + target.pendingTokens < 1500", pods={"a": ""})
    with await balancer.acquire(request(text("cached"))) as first:
        [new] = await queued(balancer, request(text("new")))
        assert await pod_for(balancer, request(text("cached"))) == "a"
        first.body_began()
        assert await new == "a"


@pytest.mark.parametrize(
    ("score", "is_indexed"),
    [("-target.load - request.tokens", False), ("[target].map(t, t.pendingTokens)[0]", True), (SCORE, True)],
)
async def test_only_a_policy_that_reads_a_signal_has_an_index(score, is_indexed):
    balancer = routing.balancer(score=score, pods=TWO)
    await pod_for(balancer, request(text("")))
    assert (balancer.share.memory > 0) is is_indexed
    assert ("uncachedTokens" in balancer.explain().tables["Pods"][0]) is is_indexed
    balancer.configure(*routing.rules())
    assert balancer.share.memory == 0


def test_indexes_leave_room_for_traffic_and_for_other_namespaces():
    capacity = routing.capacity()
    shares = [capacity.share("greedy") for _ in range(40)]
    assert sum(share.keep_index(2**40) for share in shares) <= capacity.memory // 6
    assert capacity.share("other").keep_index(2**40) >= capacity.memory // 25
    assert Claim(shares[0]).resize(48 * MIB)
    before = shares[0].index
    assert shares[0].keep_index(2**40) < before  # It shrinks when it is next used.


async def test_routes_share_by_weight_and_a_key_keeps_its_route():
    def canary(weight):
        return {"affinity": TENANT, "routes": [route("v1", weight=100 - weight), route("v2", weight=weight)]}

    async def taken(keys):
        return [await pod_for(balancer, request(tenant=key)) for key in keys]

    balancer, keys = routing.balancer(**canary(10)), list(map(str, range(1000)))
    balancer.chooser._random.seed(1)
    for name in balancer.routes:
        routing.join(balancer, name, "", r=name)
    assert 70 < (await taken([""] * 1000)).count("v2") < 130
    before = await taken(keys)
    assert (70 < before.count("v2") < 130, before) == (True, await taken(keys))
    balancer.configure(*routing.rules(**canary(50)))
    moves = Counter(zip(before, await taken(keys), strict=True))
    assert (moves["v2", "v1"], 350 < moves["v1", "v2"] < 450) == (0, True)


@pytest.mark.parametrize("after", [[route("v1"), route("v2", weight=0)], [route("v1")], []], ids=len)
async def test_a_rollback_moves_the_requests_that_wait_for_a_canary(after):
    balancer = routing.balancer(routes=[route("v1", weight=0), route("v2")])
    routing.join(balancer, "stable", "", r="v1")
    canary = balancer.routes["v2"]
    waiting = await queued(balancer, request(), request())
    balancer.configure(*routing.rules(routes=after))
    assert await asyncio.gather(*waiting) == ["stable"] * 2
    assert (canary.activity.open, canary.load.waiting, balancer.stats.load.arrivals) == (0, 0, 2)


async def test_each_route_has_its_own_limit_and_a_retry_stays_on_its_route():
    routes = [route("chat", "chat"), route("code", "code")]
    balancer = routing.balancer(routes=routes, queue={"limit": 1})
    waiting = await queued(balancer, request(model="chat"), request(model="code"))
    with pytest.raises(Refused, match="queue is full"):
        await balancer.acquire(request(model="code"))
    assert [route.load.report(60)["late"] for route in balancer.routes.values()] == [0, 1]
    for name in balancer.routes:
        routing.join(balancer, name, "", r=name)
    assert await asyncio.gather(*waiting) == ["chat", "code"]
    with await balancer.acquire(asked := request(model="code")):
        assert balancer.acquire_other(asked, "code") is None
    assert (
        balancer.explain().summary[-1].startswith("The latest request would now take the route code and go")
    )


async def test_two_routers_hear_of_each_others_prompts_until_one_goes():
    one, two = (routing.balancer(score=SCORE, pods=TWO) for _ in range(2))
    teller, server = await routing.tell_peers(one)
    hearer, other_server = await routing.tell_peers(two, others=[server.addresses[0][1]])
    await eventually_async(lambda: hearer.heard)
    sent = [await one.acquire(request(text(str(number)))) for number in range(10)]
    await eventually_async(lambda: pending(two) == {"a": 5000, "b": 5000})
    for assignment in sent[1:]:
        assignment.release()
    await eventually_async(lambda: sum(pending(two).values()) == 1000)
    assert [await pod_for(two, request(text(str(n)))) for n in range(10)] == [old.pod for old in sent]

    teller.close()
    await server.cleanup()
    await eventually_async(lambda: not hearer.heard and pending(two) == {"a": 0, "b": 0})
    assert await pod_for(two, request(text("0"))) == sent[0].pod
    hearer.close()
    await other_server.cleanup()


async def test_a_router_that_falls_behind_is_disconnected_and_comes_back():
    one, two = (routing.balancer(score=SCORE, pods=TWO) for _ in range(2))
    teller, server = await routing.tell_peers(one)
    hearer, other_server = await routing.tell_peers(two, others=[server.addresses[0][1]])
    await eventually_async(lambda: hearer.heard)
    one.tell("pendingTokens", "a", 7)
    await eventually_async(lambda: pending(two)["a"] == 7)
    for _ in range(100_000):
        one.tell("pendingTokens", "b", 9)
    await eventually_async(lambda: pending(two) == {"a": 0, "b": 0})
    await eventually_async(lambda: one.tell("pendingTokens", "a", 3) or pending(two)["a"] == 3)
    for peers, runner in ((teller, server), (hearer, other_server)):
        peers.close()
        await runner.cleanup()
