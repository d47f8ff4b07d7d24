"""The HTTP proxy's pooled connections to pods.

This module uses aiohttp's parser and writer without its client session. The session would double the cost of
a request, rewrite its target and headers, and send it again after a pod had closed the connection.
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
"""This is the longest request line, status line or header, in bytes."""
HEADER_LIMIT = 128
CONNECT_TIMEOUT = 2.0
EXCHANGE_ERRORS = (ClientError, HttpProcessingError, EofStream, OSError)
"""These are the errors with which an exchange can fail after the connection has been made."""

_KEEPALIVE = 1.0
"""A request sent into a closing connection is lost, so this is below any server's timeout (gunicorn: 2 s)."""
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
"""aiohttp accepts these characters in a response's head, but refuses to write them."""

Body = bytes | AsyncIterable[bytes]


class Unreachable(Exception):
    """Reports that no connection to the pod could be made, so nothing was sent."""


class _ResponseHandler(ResponseHandler):
    """Extends aiohttp's response parser so that a malformed chunk reaches the body's reader as an error."""

    def connection_lost(self, exc: BaseException | None) -> None:
        """Fails the body after a malformed chunk. aiohttp would leave its reader waiting for ever."""
        payload, malformed = self._payload, isinstance(self.exception(), HttpProcessingError)
        super().connection_lost(exc)
        if malformed and payload is not None and not payload.is_eof():
            payload.set_exception(ClientPayloadError("the answer is not valid HTTP"))


class UpstreamConnection:
    """Sends requests to one pod over one connection, one request at a time."""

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
        """Sends a request and returns at the response's headers. A streamed body may still be uploading."""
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
        except Exception:  # The caller or the pod disconnected. Closing tells the response's reader.
            self._protocol.force_close()
            if self._protocol.transport is not None:
                self._protocol.transport.close()


class ConnectionPool:
    """Keeps idle connections by address. The newest is reused first, so that surplus ones expire."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._idle: dict[str, list[UpstreamConnection]] = {}
        self._sweep: asyncio.TimerHandle | None = None

    async def take(self, address: str) -> UpstreamConnection:
        """Returns a connection, which must always be passed to `release`, or raises `Unreachable`."""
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
        """Keeps a reusable connection. Any other is closed, which tells the pod that its caller has gone."""
        if not connection.reusable:
            connection.close()
            return
        connection.idle_since = self._clock.monotonic()
        self._idle.setdefault(address, []).append(connection)
        if self._sweep is None:
            self._sweep = asyncio.get_running_loop().call_later(_KEEPALIVE, self.expire)

    def expire(self, age: float = _KEEPALIVE) -> None:
        """Closes the connections that have been idle for `age` seconds."""
        oldest, idle, self._idle = self._clock.monotonic() - age, self._idle, {}
        for address, connections in idle.items():
            for connection in connections:
                if connection.idle_since > oldest:
                    self._idle.setdefault(address, []).append(connection)
                else:
                    connection.close()
        self._sweep = asyncio.get_running_loop().call_later(_KEEPALIVE, self.expire) if self._idle else None
