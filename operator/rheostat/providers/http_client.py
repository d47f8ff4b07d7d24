"""Provides a small HTTP/1.1 client that fetches one URL repeatedly over a connection that it keeps.

A general client takes more CPU than the rest of a scrape, and more memory than all else that is kept for a
pod. This one follows no redirects and uses no proxy. It hands the body over in pieces as it arrives, so a
large page is never held whole. It charges that work to the source's CPU account.

`exchange` serves the small calls of an API instead, whose requests differ and whose errors have a meaning.
"""

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import cast

from yarl import URL

from rheostat.metrics.sampler import JSON_LIMIT
from rheostat.metrics.samples import FetchError, too_large
from rheostat.providers.address_filter import AddressFilter
from rheostat.providers.auth import SourceCredentials
from rheostat.providers.http_response import HEAD_LIMIT, Answer, HttpError, Response
from rheostat.providers.server import connection_error, dial
from rheostat.runtime.budget import Account

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
Sink = Callable[[bytes], None]
"""A sink takes the next piece of a body, and raises FetchError when the body is too large."""

_USER_AGENT = f"rheostat/{version('rheostat')}"
_WORTH_COMPRESSING = 2**18
"""For a body that is smaller than this, gzip costs both ends more than it saves."""
_BACKLOG = 4
"""When this many reads wait to be parsed, the client stops reading from the socket."""
_WORK_PER_TURN = 0.005
"""After this many CPU seconds on one answer, the client asks the CPU budget for another turn."""
_EXCHANGE_LIMIT = 2**16


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    """Describes one request to a client's server. It is a POST if it has a body."""

    url: URL
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None

    @property
    def method(self) -> str:
        return "GET" if self.body is None else "POST"


class _UnansweredError(FetchError):
    """Reports a connection that closed before any byte came. The server may just have closed an idle one."""

    def __init__(self) -> None:
        super().__init__("the server closed the connection without answering; check the TLS settings")


class HttpClient:
    """Fetches one URL. Leave out the address filter only for an IP address that Kubernetes gave."""

    __slots__ = (
        "_accept",
        "_connection",
        "_credentials",
        "_filter",
        "_large",
        "_path",
        "_secure",
        "_usual",
        "address",
    )

    def __init__(
        self,
        address: tuple[str, int],
        path: str,
        accept: str,
        *,
        secure: bool,
        address_filter: AddressFilter | None,
    ) -> None:
        self.address, self._path, self._accept = address, path, accept
        self._secure, self._filter = secure, address_filter
        self._connection = _Connection()
        """A connection that is closed, or was never opened, leaves a request unanswered."""
        self._usual = b""
        """This is the request for the client's own URL, once it has been encoded."""
        self._credentials: SourceCredentials | None = None
        self._large = True

    @classmethod
    def of_url(cls, url: URL, address_filter: AddressFilter, accept: str = JSON) -> "HttpClient":
        """Returns a client for a URL that a source's author gave."""
        address = url.raw_host or "", url.port or 0
        return cls(
            address, url.raw_path_qs, accept, secure=url.scheme == "https", address_filter=address_filter
        )

    async def stream(
        self, credentials: SourceCredentials, sink: Sink, account: Account, request: Request | None = None
    ) -> None:
        """Passes the body to `sink` in pieces, or raises FetchError. The caller sets the time limit."""
        self._use(credentials)
        if request is not None:
            message = self._encode(credentials.headers, request)
        elif not (message := self._usual):
            message = self._usual = self._encode(credentials.headers, None)
        try:
            size = await self._connection.get(message, sink, account)
        except _UnansweredError:
            self._connection = await self._connect(credentials)
            size = await self._connection.get(message, sink, account)
        if self._large != (size > _WORTH_COMPRESSING):
            self._large, self._usual = not self._large, b""

    async def read(
        self, credentials: SourceCredentials, account: Account, request: Request | None = None
    ) -> bytes:
        """Returns the whole body, up to the limit for JSON."""
        body = bytearray()

        def collect(piece: bytes) -> None:
            if len(body) + len(piece) > JSON_LIMIT:
                raise FetchError(too_large(JSON_LIMIT))
            body.extend(piece)

        await self.stream(credentials, collect, account, request)
        return bytes(body)

    async def exchange(self, credentials: SourceCredentials, request: Request) -> Answer:
        """Returns an answer of up to 64 KiB. Of `credentials`, only the TLS settings are used."""
        self._use(credentials)
        self._large = False
        message = self._encode({}, request)
        try:
            return await self._connection.exchange(message)
        except _UnansweredError:
            self._connection = await self._connect(credentials)
            return await self._connection.exchange(message)

    def close(self) -> None:
        self._connection.close()

    def _use(self, credentials: SourceCredentials) -> None:
        if credentials is not self._credentials:
            self.close()  # The connection was made with other certificates.
            self._credentials, self._usual = credentials, b""

    def _encode(self, given: Mapping[str, str], request: Request | None) -> bytes:
        headers = {
            "Host": host_header(*self.address, self._secure),
            "User-Agent": _USER_AGENT,
            "Accept": self._accept,
            "Accept-Encoding": "gzip" if self._large else "identity",
            **given,
        }
        start, body = f"GET {self._path}", b""
        if request is not None:
            if not all(re.fullmatch(r"[ -~]{0,20000}", value) for value in request.headers.values()):
                raise FetchError("a credential is not one line of ASCII; check the Secret")
            start, body = f"{request.method} {request.url.raw_path_qs}", request.body or b""
            headers |= {**request.headers, "Content-Length": str(len(body))} if body else request.headers
        lines = [f"{name}: {value}\r\n" for name, value in headers.items()]
        return f"{start} HTTP/1.1\r\n{''.join(lines)}\r\n".encode("latin-1") + body

    async def _connect(self, credentials: SourceCredentials) -> "_Connection":
        host, port = self.address

        async def connect(ip: str) -> _Connection:
            _, connection = await asyncio.get_running_loop().create_connection(
                _Connection,
                ip,
                port,
                ssl=credentials.tls_context() if self._secure else None,
                server_hostname=(credentials.server_name or host.rstrip(".")) if self._secure else None,
            )
            return connection

        if self._filter is not None:
            return await dial(self._filter, host, port, connect)
        try:
            return await connect(host)
        except OSError as error:
            raise connection_error(error, port) from None


class _Connection(asyncio.Protocol):
    """Carries one request at a time over a socket, and applies backpressure to the server."""

    __slots__ = ("_broken", "_expecting", "_transport", "_unread", "_waiter")

    def __init__(self) -> None:
        self._transport: asyncio.Transport | None = None
        self._unread: list[bytes] = []
        self._waiter: asyncio.Future[None] | None = None
        self._expecting = self._broken = False

    async def get(self, request: bytes, sink: Sink, account: Account) -> int:
        """Sends a request and returns the size of the body. A failure or a cancellation closes the socket."""
        response, worked = self._send(request, any_status=False), 0.0
        try:
            while not response.complete:
                while not self._unread and self._transport is not None:
                    await self._arrival()
                pieces, has_more = self._take_read(response), True
                while has_more:
                    with account:
                        has_more = _take_piece(pieces, sink) and response.is_compressed
                    if (worked := worked + account.last_charge) > _WORK_PER_TURN:
                        await account.turn()
                        worked = 0.0
            response.finish()
            return response.size
        finally:
            self._end(response)

    async def exchange(self, request: bytes) -> Answer:
        """Sends a request and reads the whole answer, so that an error's status leaves the socket open."""
        response, body = self._send(request, any_status=True), b""
        try:
            while not response.complete:
                while not self._unread and self._transport is not None:
                    await self._arrival()
                for piece in self._take_read(response):
                    if len(body := body + piece) > _EXCHANGE_LIMIT:
                        break
                if len(body) > _EXCHANGE_LIMIT or response.received > HEAD_LIMIT + 2 * _EXCHANGE_LIMIT:
                    raise FetchError(too_large(_EXCHANGE_LIMIT))
            response.finish()
        finally:
            self._end(response)
        if response.status not in (200, 204):
            raise HttpError(response.status, Answer(response.headers, body))
        return Answer(response.headers, body)

    def close(self) -> None:
        self._unread.clear()
        if self._transport is not None:
            self._transport.abort()
            self._transport = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self._expecting:
            self.close()  # Otherwise this data would be read as the answer to the next request.
        elif self._transport is not None:
            self._unread.append(data)
            self._arrived()
            if len(self._unread) == _BACKLOG:
                self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport, self._broken = None, exc is not None
        self._arrived()

    def _send(self, request: bytes, *, any_status: bool) -> "Response":
        if self._transport is None or self._transport.is_closing():
            raise _UnansweredError
        self._transport.write(request)
        self._expecting = True
        return Response(any_status=any_status)

    def _end(self, response: "Response") -> None:
        self._expecting = False
        response.release()
        if not (response.finished and response.keep_alive) or self._unread:
            self.close()

    def _arrival(self) -> asyncio.Future[None]:
        """Returns a future that is done at the next read, or when the connection is lost."""
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def _arrived(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    def _take_read(self, response: "Response") -> Iterator[bytes]:
        """Returns the pieces of the next read, which are decoded as they are taken."""
        if not self._unread:
            if not response.received:
                raise _UnansweredError
            response.closed(cleanly=not self._broken)
            return iter(())
        data = self._unread.pop(0)
        if len(self._unread) == _BACKLOG - 1 and self._transport and not self._transport.is_closing():
            self._transport.resume_reading()
        return response.feed(data)


def _take_piece(pieces: Iterator[bytes], sink: Sink) -> bool:
    """Decodes the next piece and passes it to the sink. Returns whether there was one."""
    for piece in pieces:
        sink(piece)
        return True
    return False


def host_header(host: str, port: int, secure: bool) -> str:
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return authority.removesuffix(":443" if secure else ":80")
