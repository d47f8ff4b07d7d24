"""The proxy's connections to pods.

This uses aiohttp's parser and writer without its client session, which would double the cost of a request,
rewrite its target and headers, and send it again after a pod had hung up on it.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterable

from aiohttp import ClientError, ClientPayloadError, StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from aiohttp.streams import EofStream
from multidict import CIMultiDict

from rheostat.router.tcp_proxy import enable_keepalive
from rheostat.runtime.clock import Clock

LINE_LIMIT = 16 * 1024
"""Of a request or status line, and of each header."""
HEADER_LIMIT = 128
CONNECT_TIMEOUT = 2.0
EXCHANGE_ERRORS = (ClientError, HttpProcessingError, EofStream, OSError)
"""How an exchange fails once it has begun."""

_KEEPALIVE = 1.0
"""Shorter than any server's own (gunicorn's is 2 s): a request sent into a closing connection is lost."""
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
"""aiohttp reads these in an answer, but refuses to write them."""

Body = bytes | AsyncIterable[bytes]


class Unreachable(Exception):
    """No connection was made, so nothing was sent."""


class _ResponseHandler(ResponseHandler):
    def connection_lost(self, exc: BaseException | None) -> None:
        """aiohttp hangs up on a malformed chunk without telling the body's reader, who would wait on."""
        payload, malformed = self._payload, isinstance(self.exception(), HttpProcessingError)
        super().connection_lost(exc)
        if malformed and payload is not None and not payload.is_eof():
            payload.set_exception(ClientPayloadError("the answer is not valid HTTP"))


class UpstreamConnection:
    def __init__(self, protocol: ResponseHandler) -> None:
        self.idle_since = 0.0
        self._protocol = protocol
        self._bodiless: bool | None = None
        self._sending: asyncio.Task[None] | None = None
        self._answered = False

    @property
    def reusable(self) -> bool:
        sent = self._sending is None or self._sending.done()
        return self._answered and sent and self._protocol.is_connected() and not self._protocol.should_close

    async def request(
        self, method: str, target: str, headers: CIMultiDict[str], body: Body
    ) -> tuple[RawResponseMessage, StreamReader]:
        """Returns at the answer's headers. A body that streams may still be going up."""
        self._answered = False
        self._expect(bodiless=method == "HEAD")
        writer = StreamWriter(self._protocol, asyncio.get_running_loop())
        if "Content-Length" not in headers and body:
            headers["Transfer-Encoding"] = "chunked"
            writer.enable_chunking()
        await writer.write_headers(f"{method} {target} HTTP/1.1", headers)
        if isinstance(body, bytes):
            await writer.write_eof(body)
        else:
            writer.send_headers()
            self._sending = asyncio.create_task(self._send(writer, body))
        head, payload = await self._protocol.read()
        while head.code < 200:
            if head.code == 101:
                raise ClientError("the pod switched protocols unasked")
            head, payload = await self._protocol.read()
        if _CONTROL.search("".join([head.reason, *head.headers.values()])):
            raise ClientError("the answer has a control character in its head")
        self._answered = True
        return head, payload

    def close(self) -> None:
        if self._sending is not None:
            self._sending.cancel()
        self._protocol.abort()

    def _expect(self, *, bodiless: bool) -> None:
        if bodiless != self._bodiless:
            self._bodiless = bodiless
            self._protocol.set_response_params(
                skip_payload=bodiless,
                read_until_eof=True,
                auto_decompress=False,
                max_line_size=LINE_LIMIT,
                max_field_size=LINE_LIMIT,
                max_headers=HEADER_LIMIT,
            )

    async def _send(self, writer: StreamWriter, body: AsyncIterable[bytes]) -> None:
        try:
            async for chunk in body:
                await writer.write(chunk)
            await writer.write_eof()
        except Exception:  # The caller's body broke off, or the pod hung up. The answer's reader is told.
            self._protocol.force_close()
            if self._protocol.transport is not None:
                self._protocol.transport.close()


class ConnectionPool:
    """Idle connections by address. The most recent is used first, so that the others expire."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._idle: dict[str, list[UpstreamConnection]] = {}
        self._sweep: asyncio.TimerHandle | None = None

    async def take(self, address: str) -> UpstreamConnection:
        """Raises `Unreachable`. The connection is to be given back, whatever becomes of it."""
        idle, oldest = self._idle.get(address), self._clock.monotonic() - _KEEPALIVE
        while idle:
            connection = idle.pop()
            if connection.idle_since > oldest and connection.reusable:
                return connection
            connection.close()
        loop = asyncio.get_running_loop()
        host, _, port = address.rpartition(":")
        with contextlib.suppress(OSError):
            async with asyncio.timeout(CONNECT_TIMEOUT):
                transport, protocol = await loop.create_connection(
                    lambda: _ResponseHandler(loop), host.strip("[]"), int(port)
                )
            enable_keepalive(transport)
            return UpstreamConnection(protocol)
        raise Unreachable

    def release(self, address: str, connection: UpstreamConnection) -> None:
        """Closing one whose answer is unfinished is what tells the pod that its caller has gone."""
        if not connection.reusable:
            connection.close()
            return
        connection.idle_since = self._clock.monotonic()
        self._idle.setdefault(address, []).append(connection)
        if self._sweep is None:
            self._sweep = asyncio.get_running_loop().call_later(_KEEPALIVE, self.expire)

    def expire(self, age: float = _KEEPALIVE) -> None:
        oldest, idle, self._idle = self._clock.monotonic() - age, self._idle, {}
        for address, connections in idle.items():
            for connection in connections:
                if connection.idle_since > oldest:
                    self._idle.setdefault(address, []).append(connection)
                else:
                    connection.close()
        self._sweep = asyncio.get_running_loop().call_later(_KEEPALIVE, self.expire) if self._idle else None
