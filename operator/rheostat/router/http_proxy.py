"""The HTTP/1.1 reverse proxy of one DispatchPolicy.

For each request, the proxy asks the balancer for a pod and sends the request over a pooled connection. Bodies
stream in both directions. A request's body is buffered only if a rule reads it. WebSockets are relayed
message by message. A caller that disconnects cancels its request at the pod.

A request goes to another pod only if no connection could be made, so it is never sent twice.
"""

import asyncio
import contextlib
import io
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp
from aiohttp import StreamReader, WSCloseCode, WSMsgType, web
from aiohttp.http import HttpProcessingError, RawResponseMessage
from multidict import CIMultiDict, CIMultiDictProxy, istr
from yarl import URL

from rheostat.dispatch.requests import read_request
from rheostat.kube.waiting import Trigger
from rheostat.router import upstream
from rheostat.router.balancer import Assignment, Balancer, PendingRequest
from rheostat.router.limits import Refused
from rheostat.router.upstream import Body, ConnectionPool, Unreachable

log = logging.getLogger(__name__)

_REFUSALS = 3
"""The caller gets 502 when one pod has refused the connection for its request this many times."""
_KEEPALIVE = 3630.0
"""This is longer than any gateway's idle timeout, so that it is the gateway that closes a connection."""
_BODY_TIMEOUT = 60.0
_SMALL_BODY = 64 * 1024
"""A buffered body up to this size is sent in one write. A larger one is freed once it has been sent."""

_HOP_BY_HOP = tuple(
    map(
        istr,
        (
            "Connection",
            "Keep-Alive",
            "Proxy-Authenticate",
            "Proxy-Authorization",
            "Proxy-Connection",
            "TE",
            "Trailer",
            "Transfer-Encoding",
            "Upgrade",
        ),
    )
)
_FRAMING = ("content-length", "host")
"""A caller cannot have these headers dropped by naming them in `Connection`."""

_MESSAGE_LIMIT = 16 * 2**20
_REFUSAL_LIMIT = 64 * 1024
"""If a pod refuses a WebSocket with a longer body than this, the refusal is relayed without the body."""

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class _Server(web.Server):
    """Adds a limit on connections to aiohttp's server, and calls `changed` when one opens or closes."""

    def __init__(self, limit: int, changed: Callable[[], object], **options: Any) -> None:
        super().__init__(**options)
        self.open: set[web.RequestHandler] = set()
        self._limit = limit
        self._changed = changed

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.open.add(handler)
        self._changed()
        if len(self.open) > self._limit:
            asyncio.get_running_loop().call_soon(transport.abort)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self.open.discard(handler)
        self._changed()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drops aiohttp's log of a malformed request, which gets 400. Its traceback would quote the headers."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


class HttpProxy:
    """Serves one policy's HTTP requests. `server` is the protocol factory to listen with."""

    def __init__(self, balancer: Balancer, is_draining: Callable[[], bool] = bool) -> None:
        self._balancer = balancer
        self._is_draining = is_draining
        self._upstreams = ConnectionPool(balancer.clock)
        self._busy: set[web.RequestHandler] = set()
        self._connections_changed = Trigger()
        log.addFilter(_is_worth_logging)
        self.server = _Server(
            balancer.limits.http_connections,
            self._connections_changed,
            handler=self._handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=log,
            keepalive_timeout=_KEEPALIVE,
            max_line_size=upstream.LINE_LIMIT,
            max_field_size=upstream.LINE_LIMIT,
            max_headers=upstream.HEADER_LIMIT,
        )

    async def close(self) -> None:
        """Closes each connection as soon as it has no request in progress, and returns when all are closed.

        aiohttp's own shutdown is not used, because it stops reading and would stall uploads and WebSockets.
        """
        self._is_draining = lambda: True
        while self.server.open or self._busy:
            for connection in self.server.open - self._busy:
                connection.force_close()
            await self._connections_changed.wait()
        self._upstreams.expire(0)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._busy.add(request.protocol)
        try:
            return await self._dispatch(request)
        except Refused as refused:
            return web.Response(status=refused.status, body=refused.body, headers=refused.headers)
        finally:
            self._busy.discard(request.protocol)
            self._connections_changed()

    async def _dispatch(self, request: web.BaseRequest) -> web.StreamResponse:
        """Checks the request, gets a pod for it, and tries again while pods refuse the connection."""
        balancer = self._balancer
        path = request.raw_path if request.raw_path.startswith("/") else request.rel_url.raw_path_qs
        if request.method == "CONNECT" or not path.startswith("/"):
            raise Refused(400, "the request's target must be a path")
        if request.body_exists and request.headers.get("Transfer-Encoding", "chunked").lower() != "chunked":
            raise Refused(501, "the only transfer coding is chunked; use Content-Encoding to compress")
        if request.headers.get("Expect", "").lower() == "100-continue" and request.version >= (1, 1):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0  # This tells aiohttp that the response has not begun.
        pending, read = PendingRequest({}), [b""]  # The list lets `_send_once` free the body.
        body: Body | StreamReader
        if balancer.chooser.rules.reads_body and request.body_exists:
            with balancer.bodies.buffering() as grow:
                read[0] = await _read_body(request, grow)
                body = read[0] if len(read[0]) <= _SMALL_BODY else _send_once(read)
                assignment = await self._acquire(pending, request, path, read[0])
        else:
            assignment = await self._acquire(pending, request, path, read[0])
            body = request.content if request.body_exists else b""
        refusals: list[str] = []
        while True:
            with assignment:
                try:
                    return await self._exchange(request, assignment, path, body)
                except Unreachable:
                    balancer.eject(assignment.pod)
            refusals.append(assignment.pod)
            if refusals.count(assignment.pod) == _REFUSALS:
                raise Refused(502, "the pod refuses connections")
            assignment = await self._acquire(pending, request, path, read[0])

    async def _acquire(
        self, pending: PendingRequest, request: web.BaseRequest, path: str, body: bytes
    ) -> Assignment:
        """Gets a pod, and then drops the parsed body, which can take many times the memory of its text."""
        with self._balancer.bodies.parsing(body) if body else contextlib.nullcontext():
            pending.view = read_request(request.method, path, request.headers.items(), body)
            assignment = await self._balancer.acquire(pending)
        pending.view = {}
        return assignment

    async def _exchange(
        self, request: web.BaseRequest, assignment: Assignment, path: str, body: Body | StreamReader
    ) -> web.StreamResponse:
        """Sends the request to its pod and relays the response. Raises `Unreachable` if nothing was sent."""
        connection = None
        try:
            if _is_websocket(request):
                return await _relay_websocket(request, f"http://{assignment.address}{path}")
            connection = await self._upstreams.take(assignment.address)
            if isinstance(body, StreamReader):  # Sending a complete body at once saves a task and a packet.
                body = body.read_nowait() if body.is_eof() else body.iter_any()
            sent = _forwarded_headers(request)
            sent.setdefault("Host", assignment.address)
            head, payload = await connection.request(request.method, path, sent, body)
            return await self._relay_response(request, head, payload)
        except upstream.EXCHANGE_ERRORS:
            self._balancer.stats.pod_failures.inc()
            raise Refused(502, "the pod gave no valid answer") from None
        finally:
            if connection is not None:
                self._upstreams.release(assignment.address, connection)

    async def _relay_response(
        self, request: web.BaseRequest, head: RawResponseMessage, payload: StreamReader
    ) -> web.StreamResponse:
        kept, whole = _end_to_end_headers(head.headers), payload.is_eof()
        response = (
            web.Response(status=head.code, reason=head.reason, headers=kept, body=payload.read_nowait())
            if whole
            else web.StreamResponse(status=head.code, reason=head.reason, headers=kept)
        )
        if self._is_draining():
            response.force_close()  # The caller then sends no request into a connection that will close.
        if whole:
            return response
        if request.version < (1, 1) and "Content-Length" not in kept:
            response.force_close()  # In HTTP/1.0, only closing the connection can end such a body.
        try:
            await response.prepare(request)
            async for chunk in payload.iter_any():
                await response.write(chunk)
        except upstream.EXCHANGE_ERRORS:
            if payload.exception() is not None:
                self._balancer.stats.pod_failures.inc()
            if request.transport is not None:
                request.transport.close()  # No last chunk is sent, so the caller sees that the body is cut.
        return response


async def _send_once(read: list[bytes]) -> AsyncIterator[bytes]:
    """Takes the body out of the list and yields it, so that it is freed while the response streams."""
    body = read.pop()
    for start in range(0, len(body), _SMALL_BODY):
        yield body[start : start + _SMALL_BODY]


async def _read_body(request: web.BaseRequest, grow: Callable[[int], None]) -> bytes:
    body = io.BytesIO()  # Joining a list of chunks would hold each body twice.
    try:
        async with asyncio.timeout(None if request.content.is_eof() else _BODY_TIMEOUT):
            async for chunk in request.content.iter_any():
                grow(len(chunk))
                body.write(chunk)
    except TimeoutError:
        raise Refused(408, f"the body did not arrive within {_BODY_TIMEOUT:g} s") from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise Refused(400, "the body is not valid HTTP") from None
    return body.getvalue()


def _end_to_end_headers(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """Returns a copy of the headers without the hop-by-hop ones."""
    kept = headers.copy()
    for listed in headers.getall("Connection", ()):
        for name in listed.lower().split(","):
            if name.strip() not in _FRAMING:
                kept.popall(name.strip(), None)
    for name in _HOP_BY_HOP:
        kept.popall(name, None)
    return kept


def _forwarded_headers(request: web.BaseRequest) -> CIMultiDict[str]:
    """Returns the headers to send to the pod. Forwarding headers that a gateway has set are kept."""
    headers = _end_to_end_headers(request.headers)
    headers.popall("Expect", None)
    headers["X-Forwarded-For"] = ", ".join(
        [*headers.getall("X-Forwarded-For", ()), request.remote or "unknown"]
    )
    headers.setdefault("X-Forwarded-Proto", "http")
    if host := headers.get("Host"):
        headers.setdefault("X-Forwarded-Host", host)
    headers.add("Via", f"{request.version.major}.{request.version.minor} rheostat")
    return headers


def _is_websocket(request: web.BaseRequest) -> bool:
    return request.headers.get("Upgrade", "").lower() == "websocket"


class _UpgradeRefused(Exception):
    """Carries the pod's response to a WebSocket handshake that it did not accept."""

    def __init__(self, response: web.Response) -> None:
        self.response = response


async def _relay_websocket(request: web.BaseRequest, url: str) -> web.StreamResponse:
    """Relays a WebSocket until either side closes it.

    The handshake with the pod comes first, so that the caller gets the pod's refusal or subprotocol.
    """
    listed = ",".join(request.headers.getall("Sec-WebSocket-Protocol", ()))
    offered = [name.strip() for name in listed.split(",") if name.strip()]
    if request.method != "GET" or not web.WebSocketResponse(protocols=offered).can_prepare(request):
        raise Refused(400, "the WebSocket handshake is not valid")
    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(sock_connect=upstream.CONNECT_TIMEOUT),
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        auto_decompress=False,
        middlewares=(_require_upgrade,),
    ) as session:
        try:
            pod = await session.ws_connect(
                URL(url, encoded=True),
                headers=_without(_forwarded_headers(request), "sec-websocket-", "content-length"),
                protocols=offered,
                autoping=False,
                max_msg_size=_MESSAGE_LIMIT,
            )
        except _UpgradeRefused as declined:
            return declined.response
        protocols = [pod.protocol] if pod.protocol else ()
        caller = web.WebSocketResponse(
            protocols=protocols, autoping=False, compress=False, max_msg_size=_MESSAGE_LIMIT
        )
        try:
            await caller.prepare(request)
            await asyncio.gather(_copy_messages(caller, pod), _copy_messages(pod, caller))
        finally:
            # A disconnect cancels this task, often just after a close frame that the pod must still get.
            await pod.close(code=_sendable_code(caller.close_code))
    return caller


async def _require_upgrade(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Raises on any response but 101, so that the client neither follows a redirect nor retries."""
    try:
        answer = await send(request)
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        raise Unreachable from None
    except aiohttp.ClientError as error:
        raise aiohttp.ClientError from error
    if answer.status == 101:
        return answer
    async with answer:
        try:
            await answer.content.readexactly(_REFUSAL_LIMIT)
            body = b""
        except asyncio.IncompleteReadError as whole:
            body = whole.partial
    kept = _without(_end_to_end_headers(answer.headers), "content-length")
    raise _UpgradeRefused(web.Response(status=answer.status, headers=kept, body=body))


def _without(given: CIMultiDict[str], *prefixes: str) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value) for name, value in given.items() if not name.lower().startswith(prefixes)
    )


def _sendable_code(code: int | None) -> int:
    """Replaces a close code that the WebSocket protocol does not allow in a close frame."""
    return WSCloseCode.GOING_AWAY if code in (None, WSCloseCode.ABNORMAL_CLOSURE) else code or WSCloseCode.OK


async def _copy_messages(source: _Socket, sink: _Socket) -> None:
    """Copies messages until the source closes, and then closes the sink with the same code."""
    code, reason = int(WSCloseCode.GOING_AWAY), ""
    with contextlib.suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await sink.send_frame(message.data, message.type)
            else:
                if message.type is WSMsgType.CLOSE:
                    code, reason = _sendable_code(message.data), message.extra or ""
                break
    await sink.close(code=code, message=reason.encode())
