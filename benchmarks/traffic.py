"""Cheap HTTP clients and servers for the router's benchmarks, and its fronts as processes of their own."""

import asyncio
import contextlib
import json
import re
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

import uvloop

from benchmarks.crowd import cpu_seconds
from rheostat.runtime import memory
from rheostat.sandbox.components import HOST, Component, Reservations
from tests.support.envoy import listens

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_EVENT = b'data: {"id":"cmpl-1","model":"llama","choices":[{"index":0,"text":" sky"}]}\n\n'
_TOKEN = b"%x\r\n%s\r\n" % (len(_EVENT), _EVENT)


class Messages(asyncio.Protocol, ABC):
    """Splits a connection into HTTP messages, which have a length or end with an empty chunk."""

    buffer = b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.buffer += data
        while (end := self.buffer.find(b"\r\n\r\n")) >= 0:
            head, start = self.buffer[:end], end + 4
            if b"chunked" in head:
                stop = self.buffer.find(b"\r\n0\r\n\r\n", end)
                if stop < 0:
                    return
                stop += 7
            else:
                stop = start + (int(found[1]) if (found := _LENGTH.search(head)) else 0)
                if stop > len(self.buffer):
                    return
            body, self.buffer = self.buffer[start:stop], self.buffer[stop:]
            self.received(head, body)

    @abstractmethod
    def received(self, head, body):
        """Called with each whole message."""


class Caller(Messages):
    answer = None

    @classmethod
    async def to(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, HOST, port))[1]

    async def ask(self, body):
        """Returns the head of the answer, which must be a 200."""
        self.answer = asyncio.get_running_loop().create_future()
        self.transport.write(
            b"POST /v1/completions HTTP/1.1\r\nHost: llama\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        head = await self.answer
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"a request failed: {head.decode()}")
        return head

    def received(self, head, body):
        self.answer.set_result(head)

    def connection_lost(self, error):
        if self.answer is not None and not self.answer.done():
            self.answer.set_exception(error or ConnectionError("closed before the answer"))


class Instant(Messages):
    def received(self, head, body):
        self.transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"
        )


class Streaming(Messages):
    """Answers with an endless stream, and sends one token whenever `Reader` has received the one before."""

    streams: ClassVar[dict[bytes, "Streaming"]] = {}

    def received(self, head, body):
        self.streams[body] = self
        self.transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            + _TOKEN
        )


class Reader(asyncio.Protocol):
    """Reads one stream. Only one token is ever on its way, so no proxy can save work by joining tokens."""

    tokens = 0

    def connection_made(self, transport):
        self.name = b"%d" % id(self)
        transport.write(
            b"POST / HTTP/1.1\r\nHost: llama\r\nContent-Length: %d\r\n\r\n%s" % (len(self.name), self.name)
        )

    def data_received(self, data):
        if b"\n\n" in data:
            self.tokens += 1
            Streaming.streams[self.name].transport.write(_TOKEN)


async def serve(protocol):
    server = await asyncio.get_running_loop().create_server(protocol, HOST, 0, backlog=4096)
    return f"{HOST}:{server.sockets[0].getsockname()[1]}"


def port_of(component):
    return int(component.urls["http"].rpartition(":")[2])


async def saturate(port, pid, seconds, connections=32):
    """Returns the requests answered per second of the clock, and per second of CPU that `pid` used."""
    body = json.dumps({"model": "llama", "prompt": "Why is the sky blue?", "max_tokens": 16}).encode()

    async def keep_asking(caller, until):
        answered = 0
        while time.monotonic() < until:
            await caller.ask(body)
            answered += 1
        return answered

    callers = [await Caller.to(port) for _ in range(connections)]
    await asyncio.gather(*(keep_asking(caller, time.monotonic() + 0.3) for caller in callers))
    began, used = time.monotonic(), cpu_seconds(pid)
    answered = sum(await asyncio.gather(*(keep_asking(caller, began + seconds) for caller in callers)))
    rates = answered / (time.monotonic() - began), answered / (cpu_seconds(pid) - used)
    for caller in callers:
        caller.transport.close()
    return rates


async def stream(port, pid, seconds, connections=128):
    """Returns the tokens relayed per second of the clock, and per second of CPU that `pid` used."""
    loop = asyncio.get_running_loop()
    readers = [await loop.create_connection(Reader, HOST, port) for _ in range(connections)]
    await asyncio.sleep(0.3)
    began, used, before = time.monotonic(), cpu_seconds(pid), sum(reader.tokens for _, reader in readers)
    await asyncio.sleep(seconds)
    tokens = sum(reader.tokens for _, reader in readers) - before
    rates = tokens / (time.monotonic() - began), tokens / (cpu_seconds(pid) - used)
    for transport, _ in readers:
        transport.close()
    return rates


async def race(*contenders, load=saturate, rounds=3, seconds=2):
    """Each contender is a port and a process ID. They take turns, and each keeps its best of both rates."""
    rates = [[await load(*contender, seconds) for contender in contenders] for _ in range(rounds)]
    return [tuple(map(max, zip(*own, strict=True))) for own in zip(*rates, strict=True)]


@contextlib.contextmanager
def front(kind, pods, *filters, news=None, **settings):
    """A process that is a proxy, picker or empty-picker for these pods. `settings` are the policy's.

    `news` holds the port on which it tells other routers of its prompts, and the ports of all routers.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Reservations()) as reservations:
        port = reservations.port()
        told = json.dumps([kind, port, pods, filters, news, settings])
        process = Component(
            kind,
            [sys.executable, "-c", f"import {__name__} as traffic; traffic.run_front()", told],
            Path(folder, "log"),
            is_ready=lambda: listens(port),
            urls={"http": f"http://{HOST}:{port}"},
        )
        try:
            process.start()
            yield process
        finally:
            process.kill()


def run_front():
    memory.tune()  # The router does this too.
    uvloop.run(_front(*json.loads(sys.argv[1])))


async def _front(kind, port, pods, filters, news, settings):
    from benchmarks.empty_picker import serve_empty_picker
    from rheostat.router.http_proxy import HttpProxy
    from rheostat.router.picker import EndpointPicker
    from tests.support.routing import balancer, tell_peers

    chooser = balancer(*filters, pods={address: address for address in pods}, **settings)
    for target in chooser.pool.live.values():
        target.measure({"queue": 0.0, "kvCache": 0.5}, {"adapters": []})
    if news:
        own, ports = news
        await tell_peers(chooser, own, [other for other in ports if other != own])
    if kind == "proxy":
        _server = await asyncio.get_running_loop().create_server(
            HttpProxy(chooser).server, HOST, port, backlog=4096
        )
    elif kind == "picker":
        _server = EndpointPicker(chooser, asyncio.Event())
        await _server.listen(HOST, port, tls=False)
    else:
        _server = await serve_empty_picker(f"{HOST}:{port}", pods[0])
    await asyncio.Event().wait()
