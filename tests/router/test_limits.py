"""The router's limits. `make limits` runs these under a memory cap."""

import asyncio
import contextlib
import io
import resource
import socket
import tracemalloc

import aiohttp
import pytest

from rheostat.api.scaling_window import Wake
from rheostat.router.activator import Activity
from rheostat.router.http_proxy import HttpProxy
from tests.support import routing
from tests.support.waiting import eventually_async

MIB = 2**20
READS_BODY = "request.model == ''"


@pytest.fixture
async def serve(listen):
    async with contextlib.AsyncExitStack() as proxies:

        async def start(balancer):
            proxy = HttpProxy(balancer)
            proxies.push_async_callback(proxy.close)
            return f"http://127.0.0.1:{await listen(proxy.server)}"

        yield start


async def post(http, url, body):
    async with http.post(url, data=io.BytesIO(body)) as answer:
        return answer.status


def dense(size):
    """Returns JSON that takes dozens of times its size in memory once it is parsed."""
    item = b"[" * 50 + b"]" * 50 + b","
    return b'{"a": [' + item * (size // len(item)) + b"0]}"


async def test_a_body_that_a_rule_reads_may_have_16_mib(serve, new_pod, http):
    url = await serve(routing.balancer(READS_BODY, pods={"a": (await new_pod("a")).address}))
    assert [await post(http, url, bytes(16 * MIB + more)) for more in (0, 1)] == [200, 413]


async def test_waiting_bodies_may_have_128_mib_together(serve, http):
    balancer = routing.balancer(READS_BODY)
    url, body = await serve(balancer), bytes(16 * MIB)
    waiting = [asyncio.create_task(post(http, url, body)) for _ in range(8)]
    await eventually_async(lambda: balancer.stats.activity.waiting == 8)
    assert await post(http, url, b"x") == 429
    for call in waiting:
        call.cancel()
    await eventually_async(lambda: balancer.bodies.used == 0)


async def test_a_body_is_counted_for_what_it_takes_once_parsed(serve, http):
    balancer = routing.balancer(READS_BODY)
    url = await serve(balancer)
    assert await asyncio.wait_for(post(http, url, dense(15 * MIB)), 20) == 413
    waiting = asyncio.create_task(post(http, url, dense(2 * MIB)))
    await eventually_async(lambda: balancer.stats.activity.waiting == 1)
    assert await asyncio.wait_for(post(http, url, dense(MIB)), 20) == 429
    waiting.cancel()


async def test_a_request_at_a_pod_does_not_keep_its_parsed_body(serve, new_pod, http):
    pod = await new_pod("a")
    url, body = await serve(routing.balancer(READS_BODY, pods={"a": pod.address})), dense(MIB // 32)
    tracemalloc.start()
    try:
        calls = [asyncio.create_task(post(http, f"{url}/wait", body)) for _ in range(20)]
        await eventually_async(lambda: pod.requests == 20)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    for _ in calls:
        pod.proceed.release()
    assert set(await asyncio.gather(*calls)) == {200}
    assert held < 20 * len(body) * 15


async def test_a_websocket_message_may_have_16_mib(serve, new_pod, http):
    url = await serve(routing.balancer(pods={"a": (await new_pod("a")).address}))
    async with http.ws_connect(f"{url}/socket", headers={"Authorization": "t"}) as websocket:
        await websocket.receive_str()
        with contextlib.suppress(ConnectionError):
            await websocket.send_bytes(bytes(16 * MIB + 1))
        ending = await websocket.receive()
    assert ending.type in (aiohttp.WSMsgType.CLOSE, aiohttp.WSMsgType.CLOSED, aiohttp.WSMsgType.ERROR)


@pytest.mark.parametrize(
    ("fits", "too_much"),
    [
        ({"X": "x" * 16_000}, {"X": "x" * 16_385}),
        ({f"X-{n}": "1" for n in range(120)}, {f"X-{n}": "1" for n in range(125)}),
    ],
    ids=["long", "many"],
)
async def test_headers_may_have_16_kb_each_and_be_128(serve, listen, http, fits, too_much):
    async def accept_anything(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 X\r\nConnection: close\r\n\r\n")
        writer.close()

    url = await serve(
        routing.balancer(pods={"a": f"127.0.0.1:{await listen(accept_anything, streams=True)}"})
    )
    assert [(await http.get(url, headers=sent)).status for sent in (fits, too_much)] == [204, 400]


async def test_4096_connections_are_held_and_one_more_is_closed(listen):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 9000:
        pytest.skip("it takes 9,000 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    proxy = routing.holding_proxy(Wake(service="s"), Activity(), lambda _: ())
    port = await listen(lambda: proxy.protocol("80"))
    with contextlib.ExitStack() as callers:
        for count in range(1, 4097):
            callers.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(bytes(4096))
            while proxy.held < count:  # noqa: ASYNC110 (the next turn of the loop accepts it)
                await asyncio.sleep(0)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        assert (await reader.read(), proxy.held) == (b"", 4096)
        writer.close()
        for caller in tuple(proxy.callers):
            caller.transport.abort()
    await eventually_async(lambda: not proxy.held)


async def test_a_connection_past_the_limit_is_closed_and_the_others_are_served(serve, new_pod):
    pods = {"a": (await new_pod("a")).address}
    url = await serve(routing.balancer(pods=pods, limits={"http_connections": 2}))

    async def connect_and_ask():
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        writers.append(writer)
        writer.write(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        with contextlib.suppress(ConnectionError):
            return b" 200 " in await reader.readline()
        return False

    writers = []
    assert [await connect_and_ask() for _ in range(3)] == [True, True, False]
    writers[0].close()
    await eventually_async(connect_and_ask)
    for writer in writers:
        writer.close()
