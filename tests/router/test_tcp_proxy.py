import asyncio
import random
from collections import defaultdict
from types import SimpleNamespace

import pytest

from rheostat.api.scaling_window import Wake
from rheostat.router.activator import Activity
from rheostat.router.tcp_proxy import asks_for
from tests.support import routing
from tests.support.raw_http import is_reset, reset
from tests.support.waiting import eventually_async

SCRAPE = b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n"


class WakePort:
    def __init__(self, listen, limits=None, **wake):
        self.listen = listen
        self.activity = Activity()
        self.pods = defaultdict(list)
        self.proxy = routing.holding_proxy(
            Wake(service="s", **wake), self.activity, self.pods.__getitem__, **(limits or {})
        )

    async def call(self, first=b"", port="80"):
        bound = await self.listen(lambda: self.proxy.protocol(port))
        reader, writer = await asyncio.open_connection("127.0.0.1", bound)
        writer.write(first)
        return reader, writer

    async def add_pod(self, handler, port="80"):
        self.pods[port].append(("127.0.0.1", await self.listen(handler, streams=True)))
        self.proxy.pods_changed()

    async def until_waiting(self, count):
        await eventually_async(lambda: self.activity.waiting == count)


async def echo(reader, writer):
    while chunk := await reader.read(65536):
        writer.write(chunk)
        await writer.drain()
    writer.close()


async def test_a_connection_is_held_until_a_pod_is_ready_and_loses_no_byte(listen):
    wake_port, sent = WakePort(listen), random.Random(1).randbytes(3_000_000)
    reader, writer = await wake_port.call(sent)
    writer.write_eof()
    await wake_port.until_waiting(1)
    await wake_port.add_pod(echo)
    assert await reader.read() == sent
    await eventually_async(
        lambda: (wake_port.activity.open, wake_port.proxy.held, wake_port.proxy.callers) == (0, 0, set())
    )


async def test_two_ports_wake_and_work_when_the_server_speaks_first(listen):
    def greeting(text):
        async def greet(reader, writer):
            writer.write(text)
            await echo(reader, writer)

        return greet

    wake_port = WakePort(listen)
    calls = {port: await wake_port.call(port=port) for port in ("25", "3306")}
    await wake_port.until_waiting(2)
    for port in calls:
        await wake_port.add_pod(greeting(f"this is {port}\n".encode()), port)
    for port, (reader, writer) in calls.items():
        assert await reader.readline() == f"this is {port}\n".encode()
        writer.write(b"hello\n")
        assert await reader.readline() == b"hello\n"


@pytest.mark.parametrize("first", [b"", b"question"])
async def test_a_caller_that_has_finished_sending_still_gets_its_answer(listen, first):
    async def answer(reader, writer):
        writer.write(b"got " + await reader.read())
        writer.close()

    wake_port = WakePort(listen)
    reader, writer = await wake_port.call(first)
    writer.write_eof()
    await wake_port.until_waiting(1)
    await wake_port.add_pod(answer)
    assert await reader.read() == b"got " + first


async def test_a_pod_that_has_finished_sending_still_hears_the_caller(listen):
    heard = asyncio.get_running_loop().create_future()

    async def listener(reader, writer):
        writer.write_eof()
        heard.set_result(await reader.read())

    wake_port = WakePort(listen)
    await wake_port.add_pod(listener)
    reader, writer = await wake_port.call(b"one ")
    assert await reader.read() == b""
    writer.write(b"two")
    writer.close()
    assert await heard == b"one two"


@pytest.mark.parametrize("joined", [False, True])
async def test_a_side_that_does_not_read_slows_the_other(listen, joined):
    wake_port, stay = WakePort(listen), asyncio.Event()
    if joined:
        await wake_port.add_pod(lambda reader, writer: stay.wait())
    _, writer = await wake_port.call()
    sent = 0
    with pytest.raises(TimeoutError):  # noqa: PT012
        while sent < 256 * 2**20:
            writer.write(bytes(2**20))
            sent += 2**20
            await asyncio.wait_for(writer.drain(), 0.3)
    (caller,) = wake_port.proxy.callers
    assert len(caller.inbox) <= 48 * 1024
    stay.set()
    writer.transport.abort()


async def test_a_scrape_of_a_sleeper_is_refused_and_wakes_nothing(listen):
    wake_port = WakePort(listen)
    reader, _ = await wake_port.call(SCRAPE)
    assert (await reader.read()).startswith(b"HTTP/1.1 503")
    assert not wake_port.activity.needs_renewal
    assert not wake_port.activity.needs_wake


@pytest.mark.parametrize(
    ("request_line", "status"),
    [(b"GET /healthz", 200), (b"HEAD /healthz?full", 200), (b"HEAD /metrics", 503), (b"GET /both", 200)],
)
async def test_a_health_check_of_a_sleeper_is_answered_and_wakes_nothing(listen, request_line, status):
    wake_port = WakePort(listen, health_paths=["/healthz", "/both"], ignore_paths=["/metrics", "/both"])
    reader, _ = await wake_port.call(request_line + b" HTTP/1.1\r\nHost: x\r\n\r\n")
    assert (await reader.read()).startswith(b"HTTP/1.1 %d " % status)
    assert (wake_port.activity.needs_renewal, wake_port.activity.needs_wake) == (False, False)


async def test_a_ready_pod_answers_its_own_health_checks_and_they_are_no_activity(listen):
    wake_port, check = (
        WakePort(listen, health_paths=["/healthz"]),
        b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n",
    )
    await wake_port.add_pod(echo)
    reader, writer = await wake_port.call(check[:-3])
    for sent, part in ((check[:-3], check[-3:] + check[:4]), (check[-3:] + check[:4], check[4:])):
        assert await reader.readexactly(len(sent)) == sent
        writer.write(part)
    await reader.readexactly(len(check) - 4)
    assert not wake_port.activity.needs_renewal
    writer.write(b"GET /work HTTP/1.1\r\n")
    await reader.readline()
    assert wake_port.activity.open == 1


async def test_a_pods_reset_reaches_the_caller_as_a_reset(listen):
    async def cut_short(reader, writer):
        await reader.readline()
        writer.write(b"half")
        reset(writer)

    wake_port = WakePort(listen)
    await wake_port.add_pod(cut_short)
    assert await is_reset(await listen(lambda: wake_port.proxy.protocol("80")), b"hello\n")


async def test_a_scrape_that_arrives_in_pieces_is_still_one(listen):
    wake_port = WakePort(listen, {"silence_seconds": 60})
    reader, writer = await wake_port.call(SCRAPE[:7])
    await eventually_async(lambda: any(caller.inbox for caller in wake_port.proxy.callers))
    writer.write(SCRAPE[7:])
    assert (await reader.read()).startswith(b"HTTP/1.1 503")
    assert not wake_port.activity.needs_renewal


async def test_scrapes_of_a_ready_pod_pass_but_only_other_requests_on_their_connection_are_activity(listen):
    wake_port = WakePort(listen)
    await wake_port.add_pod(echo)
    reader, writer = await wake_port.call(SCRAPE)
    writer.write(SCRAPE)
    assert await reader.readexactly(2 * len(SCRAPE)) == 2 * SCRAPE
    assert not wake_port.activity.needs_renewal
    writer.write(b"GET /work HTTP/1.1\r\n\r\n")
    await reader.readline()
    assert wake_port.activity.open == 1


@pytest.mark.parametrize(
    ("start", "ignored"),
    [
        (b"GET /metrics HTTP/1.1", True),
        (b"GET /metrics?format=text", True),
        (b"HEAD /metrics HTTP/1.1", True),
        (b"GET /metrics", None),
        (b"", None),
        (b"GET /metrics/more ", False),
        (b"GET /metricsx ", False),
        (b"POST /metrics ", False),
        (b"\x16\x03\x01", False),
    ],
)
def test_only_a_get_or_head_of_the_very_path_is_ignored(start, ignored):
    assert asks_for(start, ["/healthz", "/metrics"]) is ignored


async def test_the_timeout_closes_the_connection_and_the_wake_goes_on(listen):
    wake_port = WakePort(listen, timeout="100ms", ignore_paths=())
    reader, _ = await wake_port.call()
    assert await reader.read() == b""
    assert (wake_port.activity.waiting, wake_port.activity.needs_wake) == (0, True)


async def test_a_pod_that_is_ready_before_it_listens_is_tried_again(listen, free_port):
    wake_port, port = WakePort(listen), free_port()
    wake_port.pods["80"].append(("127.0.0.1", port))
    reader, _ = await wake_port.call(b"hello\n")
    await wake_port.until_waiting(1)
    await listen(echo, streams=True, port=port)
    assert await reader.readline() == b"hello\n"


async def test_past_the_limit_a_connection_is_closed_and_a_reset_makes_room(listen):
    wake_port = WakePort(listen, {"held_connections": 2})
    calls = [await wake_port.call(b"hello\n") for _ in range(2)]
    await wake_port.until_waiting(2)
    reader, _ = await wake_port.call()
    assert await reader.read() == b""
    reset(calls[0][1])
    await eventually_async(lambda: (wake_port.proxy.held, wake_port.activity.open) == (1, 1))
    await wake_port.add_pod(echo)
    assert await calls[1][0].readline() == b"hello\n"


async def test_a_connection_that_the_pod_has_closed_is_no_activity_while_a_pool_keeps_it(listen):
    async def answer_and_close(reader, writer):
        writer.write(await reader.readline())
        writer.close()

    wake_port = WakePort(listen)
    await wake_port.add_pod(answer_and_close)
    reader, writer = await wake_port.call(b"hello\n")
    assert await reader.read() == b"hello\n"
    assert (wake_port.activity.open, len(wake_port.proxy.callers)) == (0, 1)
    writer.close()
    await eventually_async(lambda: not wake_port.proxy.callers)
    assert wake_port.activity.open == 0


@pytest.mark.parametrize("terminating", [False, True])
async def test_an_environments_own_pod_may_wake_it_but_never_keeps_it_awake(listen, terminating):
    wake_port = WakePort(listen)
    wake_port.proxy.neighbour = {"127.0.0.1": SimpleNamespace(terminating=terminating)}.get
    reader, _ = await wake_port.call(b"SELECT 1")
    await eventually_async(lambda: wake_port.proxy.held and wake_port.activity.waiting == (not terminating))
    await wake_port.add_pod(echo)
    assert await reader.readexactly(8) == b"SELECT 1"
    activity = wake_port.activity
    assert (activity.needs_wake, activity.open, activity.needs_renewal) == (not terminating, 0, False)
    assert not wake_port.proxy.load.queueing
