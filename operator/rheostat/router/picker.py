"""Runs the endpoint picker of one DispatchPolicy, for the Gateway API Inference Extension.

The picker is an Envoy ext_proc server. Envoy opens one gRPC stream for each HTTP request, and sends the
request's headers and body on it. The picker asks the balancer for a pod and answers with that pod's address.
Envoy then forwards the request itself. The request counts as load on the pod until the stream ends.
Envoy also sends the answer's headers, whose status tells the balancer whether the pod is failing.

This module needs the `envoy` extra.
"""

import asyncio
import functools
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import grpc
from envoy.config.core.v3.base_pb2 import HeaderValueOption
from envoy.extensions.filters.http.ext_proc.v3.processing_mode_pb2 import ProcessingMode
from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingRequest, ProcessingResponse
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped,unused-ignore]

from rheostat.dispatch.requests import read_request
from rheostat.kube.pods import host_port
from rheostat.router.assignment import Assignment, PendingRequest
from rheostat.router.balancer import Balancer
from rheostat.router.capacity import Claim
from rheostat.router.limits import LocalReply
from rheostat.runtime.tls import self_signed

SERVICE = "envoy.service.ext_proc.v3.ExternalProcessor"
DESTINATION = "x-gateway-destination-endpoint"

_SUBSET_NAMESPACE, _SUBSET = "envoy.lb.subset_hint", "x-gateway-destination-endpoint-subset"
_CHUNK = 62_000
"""Envoy asks that a streamed chunk stay under 64 kB."""
_WINDOW = 64 * 1024
"""gRPC accepts this many bytes of a stream before they are read."""
_STREAM_MEMORY = 24 * 1024
_HEAD_COPIES = 3
_MOST_CONNECTIONS = 4096
"""gRPC accepts its connections by itself, so they have a fixed limit and are not part of a policy's share."""
_READINESS_NAMES = ("", "readiness", "inference-extension", SERVICE)
_LAST_STATUS_SECONDS = 0.5
"""A health watch stays open for this long after the picker closes, to send its last status."""
_CONTINUE = {
    part: ProcessingResponse(**{part: {}}).SerializeToString()
    for side in ("request", "response")
    for part in (f"{side}_headers", f"{side}_body", f"{side}_trailers")
}


class _HealthService(health.aio.HealthServicer):  # type: ignore[misc]
    """Answers gRPC health checks. Unlike its base, it ends its watches, so that they do not delay a drain."""

    def __init__(self) -> None:
        super().__init__()
        self.closed = asyncio.Event()

    async def report(self, status: str, names: Iterable[str]) -> None:
        for name in names:
            await self.set(name, health_pb2.HealthCheckResponse.ServingStatus.Value(status))

    async def Watch(self, request: Any, context: Any) -> None:  # noqa: N802 (gRPC's name)
        watch = asyncio.create_task(super().Watch(request, context))
        try:
            await self.closed.wait()
            await asyncio.wait([watch], timeout=_LAST_STATUS_SECONDS)
        finally:
            watch.cancel()


class EndpointPicker:
    """Serves ext_proc and gRPC health on one port. Its readiness fails once `stopping` is set."""

    def __init__(self, balancer: Balancer, stopping: asyncio.Event) -> None:
        self._balancer = balancer
        self._stopping = stopping
        self._health = _HealthService()
        self._readiness: asyncio.Task[None] | None = None
        largest_message = balancer.limits.body_bytes + 2**20
        connections = min(balancer.share.capacity.other_files // 4, _MOST_CONNECTIONS)
        self._server = grpc.aio.server(
            options=[
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", largest_message),
                ("grpc.max_allowed_incoming_connections", connections),
                ("grpc.server_handshake_timeout_ms", int(1000 * balancer.limits.head_seconds)),
                # Otherwise, gRPC lets each stream send megabytes that nothing has asked for yet.
                ("grpc.http2.bdp_probe", 0),
                ("grpc.http2.lookahead_bytes", _WINDOW),
            ]
        )
        process = grpc.stream_stream_rpc_method_handler(self._process, ProcessingRequest.FromString)
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE, {"Process": process})]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)

    async def listen(self, host: str, port: int, *, tls: bool) -> int:
        """Starts the server and returns its port, or raises `OSError`."""
        address = host_port(host or "::", port)
        try:
            if tls:
                pair = self_signed(["rheostat-router"], self._balancer.clock.now(), timedelta(days=3650))
                credentials = grpc.ssl_server_credentials([(pair.key, pair.certificate)])
                port = self._server.add_secure_port(address, credentials)
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise OSError(f"cannot bind {address}") from error
        await self._health.report("SERVING", ("liveness", *_READINESS_NAMES))
        await self._server.start()
        self._readiness = asyncio.create_task(self._fail_readiness_when_stopping())
        return port

    async def close(self, grace: float = 24 * 3600) -> None:
        """Stops listening at once, and returns when the open streams have ended."""
        self._health.closed.set()
        await asyncio.gather(self._health.report("NOT_SERVING", _READINESS_NAMES), self._server.stop(grace))
        if self._readiness is not None:
            self._readiness.cancel()

    async def _process(self, _: object, context: Any) -> None:
        first = await context.read()
        if first is grpc.aio.EOF:
            return
        if not first.HasField("request_headers"):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "set request_header_mode to SEND")
        try:
            await _ProcessingStream(self._balancer, context, first).run()
        except LocalReply as reply:
            self._balancer.stats.count_answer(reply.status)
            await context.write(_immediate_response(reply))
        except EOFError:
            pass

    async def _fail_readiness_when_stopping(self) -> None:
        await self._stopping.wait()
        await self._health.report("NOT_SERVING", _READINESS_NAMES)


class _ProcessingStream:
    """Handles Envoy's messages about one HTTP request. `first` is the one with the request's headers."""

    def __init__(self, balancer: Balancer, context: Any, first: Any) -> None:
        self._balancer = balancer
        self._arrived_at = balancer.clock.monotonic()
        self._context = context
        self._first = first
        self._body: bytearray | None = None
        """This holds a body that was read for the rules, and that must be sent back to Envoy."""
        self._has_trailers = False
        # A gateway that does not state its body modes uses the extension's default, which is full duplex.
        modes, has_modes = first.protocol_config, first.HasField("protocol_config")
        self._duplex = {
            "request_body": not has_modes or modes.request_body_mode == ProcessingMode.FULL_DUPLEX_STREAMED,
            "response_body": not has_modes or modes.response_body_mode == ProcessingMode.FULL_DUPLEX_STREAMED,
        }

    async def run(self) -> None:
        """Serves the stream to its end, or raises `LocalReply`, or `EOFError` if Envoy ends it early."""
        balancer, head = self._balancer, self._first.request_headers
        has_body = self._duplex["request_body"] and not head.end_of_stream
        with Claim(balancer.share) as stream_memory, Claim(balancer.share) as body_memory:
            memory = _STREAM_MEMORY + _HEAD_COPIES * self._first.ByteSize()
            if not stream_memory.resize(memory + _WINDOW * has_body):
                raise balancer.stats.refuse_for_memory()
            if has_body and balancer.chooser.rules.reads_body:
                self._body = await self._read_body(body_memory)
                stream_memory.resize(memory)
            with await balancer.acquire(self._pending_request()) as assignment:
                await self._send_destination(assignment)
                body_memory.resize(0)
                stream_memory.resize(memory)
                await self._pass_through(assignment)

    async def _send_destination(self, assignment: Assignment) -> None:
        """Tells Envoy which pod to use, and sends back any body that was read."""
        await self._context.write(_destination(assignment.address))
        if self._body is None:
            return
        body, self._body = self._body, None
        # An empty body needs a chunk to end it, but Envoy rejects such a chunk before trailers.
        for start in range(0, max(len(body), not self._has_trailers), _CHUNK):
            last = start + _CHUNK >= len(body) and not self._has_trailers
            await self._context.write(_chunk("request_body", bytes(body[start : start + _CHUNK]), last))
        if self._has_trailers:
            await self._context.write(_CONTINUE["request_trailers"])

    async def _pass_through(self, assignment: Assignment) -> None:
        """Passes the rest of the request and the response through unchanged, and reports the status."""
        read, write = self._context.read, self._context.write
        while (message := await read()) is not grpc.aio.EOF:
            part = message.WhichOneof("request")
            if assignment.awaiting_answer and message.response_body.body:
                assignment.body_began()
            if self._duplex.get(part):
                sent = getattr(message, part)
                await write(_chunk(part, sent.body, sent.end_of_stream))
            elif part in _CONTINUE:
                if part == "response_headers" and (status := _status(message.response_headers)):
                    assignment.answered(status)
                    self._balancer.stats.count_answer(
                        status, self._balancer.clock.monotonic() - self._arrived_at
                    )
                await write(_CONTINUE[part])

    async def _read_body(self, memory: Claim) -> bytearray:
        balancer, body, loop = self._balancer, bytearray(), asyncio.get_running_loop()
        latest = loop.time() + balancer.limits.body_seconds
        try:
            async with asyncio.timeout(None) as timeout:
                while True:
                    timeout.reschedule(min(loop.time() + balancer.stall_timeout, latest))
                    if (message := await self._context.read()) is grpc.aio.EOF:
                        raise EOFError
                    piece = message.request_body.body
                    balancer.claim_body(memory, len(body) + len(piece))
                    body += piece
                    self._has_trailers = message.HasField("request_trailers")
                    if self._has_trailers or message.request_body.end_of_stream:
                        return body
        except TimeoutError:
            raise balancer.stats.refuse(408, "stalled", "the body has stalled, or takes too long") from None

    def _pending_request(self) -> PendingRequest:
        pseudo, headers = {}, []
        for header in self._first.request_headers.headers.headers:
            name, value = header.key, header.raw_value.decode(errors="replace") or header.value
            if name[:1] == ":":
                pseudo[name] = value
            else:
                headers.append((name, value))
        if ":authority" in pseudo:
            headers.append(("host", pseudo[":authority"]))
        request = read_request(pseudo.get(":method", ""), pseudo.get(":path", ""), headers)
        kind = pseudo.get(":method"), pseudo.get(":path"), request["headers"].get("content-length")
        subset = self._subset()
        # A subset lists pods that the gateway knows, however new they are.
        withheld = self._balancer.new_pods.ready_at if subset is None else None
        return PendingRequest(request, subset, self._body or b"", kind, withheld=withheld)

    def _subset(self) -> frozenset[str] | None:
        """Returns the addresses in the gateway's subset hint, or None if it has sent no hint."""
        metadata = self._first.metadata_context.filter_metadata
        if _SUBSET_NAMESPACE not in metadata or _SUBSET not in metadata[_SUBSET_NAMESPACE]:
            return None
        hint = metadata[_SUBSET_NAMESPACE].fields[_SUBSET]
        listed = [value.string_value for value in hint.list_value.values] or hint.string_value.split(",")
        return frozenset(address.strip() for address in listed)


def _status(head: Any) -> int | None:
    for header in head.headers.headers:
        if header.key == ":status" and (value := header.raw_value or header.value).isdigit():
            return min(int(value), 999)
    return None


@functools.lru_cache(maxsize=4096)
def _destination(address: str) -> bytes:
    response = ProcessingResponse()
    common = response.request_headers.response
    common.clear_route_cache = True
    _set_headers(common.header_mutation, {DESTINATION: address})
    response.dynamic_metadata.update({"envoy.lb": {DESTINATION: address}})
    return bytes(response.SerializeToString())


def _chunk(part: str, body: bytes, last: bool) -> bytes:
    response = ProcessingResponse()
    streamed = getattr(response, part).response.body_mutation.streamed_response
    streamed.body, streamed.end_of_stream = body, last
    return bytes(response.SerializeToString())


def _immediate_response(reply: LocalReply) -> bytes:
    response = ProcessingResponse(immediate_response={"status": {"code": reply.status}, "body": reply.body})
    _set_headers(response.immediate_response.headers, reply.headers)
    return bytes(response.SerializeToString())


def _set_headers(mutation: Any, headers: dict[str, str]) -> None:
    for name, value in headers.items():
        mutation.set_headers.add(
            header={"key": name, "raw_value": value.encode()},
            append_action=HeaderValueOption.OVERWRITE_IF_EXISTS_OR_ADD,
        )
