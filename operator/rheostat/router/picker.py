"""The endpoint picker of one policy: Envoy's ext_proc, as the Gateway API Inference Extension uses it.

One gRPC stream is one HTTP request, and the pod's load includes it until the stream ends. This module needs
the `envoy` extra.
"""

import asyncio
import functools
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import grpc
from envoy.config.core.v3.base_pb2 import HeaderValueOption
from envoy.extensions.filters.http.ext_proc.v3.processing_mode_pb2 import ProcessingMode
from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingRequest, ProcessingResponse
from google.protobuf.wrappers_pb2 import Int32Value, StringValue

from rheostat.dispatch.requests import read_request
from rheostat.kube.pods import host_port
from rheostat.router.balancer import BODY_LIMIT, Assignment, Balancer, PendingRequest
from rheostat.router.limits import Refused
from rheostat.runtime.tls import KeyPair, self_signed

SERVICE = "envoy.service.ext_proc.v3.ExternalProcessor"
DESTINATION = "x-gateway-destination-endpoint"

_SUBSET_NAMESPACE, _SUBSET = "envoy.lb.subset_hint", "x-gateway-destination-endpoint-subset"
_CHUNK = 62_000
"""Envoy asks that a streamed chunk stay under 64 kB."""
_HEALTH_NAMES = ("", "liveness", "readiness", "inference-extension", SERVICE)
_SERVING, _NOT_SERVING = 1, 2
_CONTINUE = {
    part: ProcessingResponse(**{part: {}}).SerializeToString()
    for side in ("request", "response")
    for part in (f"{side}_headers", f"{side}_body", f"{side}_trailers")
}


class EndpointPicker:
    def __init__(self, balancer: Balancer, is_ready: Callable[[], bool]) -> None:
        self._balancer = balancer
        self._is_ready = is_ready
        self._server = grpc.aio.server(
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", BODY_LIMIT + 2**20)]
        )
        process = grpc.stream_stream_rpc_method_handler(self._process, ProcessingRequest.FromString)
        # The health messages have one field each, so these two wrappers are the same bytes.
        codec = (StringValue.FromString, Int32Value.SerializeToString)
        health = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *codec),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *codec),
        }
        self._server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(SERVICE, {"Process": process}),
                grpc.method_handlers_generic_handler("grpc.health.v1.Health", health),
            ]
        )
        self._closing = False

    async def listen(self, host: str, port: int, *, tls: bool) -> int:
        address = host_port(host or "::", port)
        try:
            if tls:
                pair = _key_pair()
                credentials = grpc.ssl_server_credentials([(pair.key, pair.certificate)])
                port = self._server.add_secure_port(address, credentials)
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise OSError(f"cannot bind {address}") from error
        await self._server.start()
        return port

    async def close(self, grace: float = 24 * 3600) -> None:
        """Stops listening at once, and returns when the open streams have ended."""
        self._closing = True
        await self._server.stop(grace)

    async def _process(self, _: object, context: Any) -> None:
        first = await context.read()
        if first is grpc.aio.EOF:
            return
        if not first.HasField("request_headers"):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "set request_header_mode to SEND")
        stream = _Stream(context, first)
        try:
            with await stream.pick(self._balancer) as assignment:
                await stream.send_destination(assignment)
                await stream.pass_through()
        except Refused as refused:
            await context.write(_refusal(refused))
        except EOFError:
            pass

    def _health(self, name: str) -> int:
        return _SERVING if name == "liveness" or (self._is_ready() and not self._closing) else _NOT_SERVING

    async def _check(self, request: Any, context: Any) -> Any:
        if request.value not in _HEALTH_NAMES:
            await context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
        return Int32Value(value=self._health(request.value))

    async def _watch(self, request: Any, context: Any) -> None:
        unknown_service, said = 3, None
        while True:
            health = self._health(request.value) if request.value in _HEALTH_NAMES else unknown_service
            if health != said:
                await context.write(Int32Value(value=health))
                said = health
            if self._closing:
                return
            await asyncio.sleep(0.5)


class _Stream:
    def __init__(self, context: Any, first: Any) -> None:
        self._context = context
        self._first = first
        self._body: bytes | None = None
        """What was read ahead, and is owed to Envoy."""
        self._has_trailers = False
        # A gateway that does not say how it sends bodies follows the protocol, which is full duplex.
        modes, has_modes = first.protocol_config, first.HasField("protocol_config")
        self._duplex = {
            "request_body": not has_modes or modes.request_body_mode == ProcessingMode.FULL_DUPLEX_STREAMED,
            "response_body": not has_modes or modes.response_body_mode == ProcessingMode.FULL_DUPLEX_STREAMED,
        }

    async def pick(self, balancer: Balancer) -> Assignment:
        head = self._first.request_headers
        if not (balancer.rules.reads_body and self._duplex["request_body"]) or head.end_of_stream:
            return await balancer.acquire(self._demand())
        with balancer.buffering() as grow:
            self._body = await self._read_body(grow)
            with balancer.parsing(self._body):
                return await balancer.acquire(self._demand())

    async def send_destination(self, assignment: Assignment) -> None:
        await self._context.write(_destination(assignment.address))
        if self._body is None:
            return
        body, self._body = self._body, None
        # An empty body needs a chunk to end it, unless trailers do: then Envoy takes one for an error.
        for start in range(0, max(len(body), not self._has_trailers), _CHUNK):
            last = start + _CHUNK >= len(body) and not self._has_trailers
            await self._context.write(_chunk("request_body", body[start : start + _CHUNK], last))
        if self._has_trailers:
            await self._context.write(_CONTINUE["request_trailers"])

    async def pass_through(self) -> None:
        """Lets the rest of the exchange through unchanged."""
        read, write = self._context.read, self._context.write
        while (message := await read()) is not grpc.aio.EOF:
            part = message.WhichOneof("request")
            if self._duplex.get(part):
                sent = getattr(message, part)
                await write(_chunk(part, sent.body, sent.end_of_stream))
            elif part in _CONTINUE:
                await write(_CONTINUE[part])

    async def _read_body(self, grow: Callable[[int], None]) -> bytes:
        chunks = []
        while (message := await self._context.read()) is not grpc.aio.EOF:
            self._has_trailers = message.HasField("request_trailers")
            chunks.append(message.request_body.body)
            grow(len(chunks[-1]))
            if self._has_trailers or message.request_body.end_of_stream:
                return b"".join(chunks)
        raise EOFError

    def _demand(self) -> PendingRequest:
        pseudo, headers = {}, []
        for header in self._first.request_headers.headers.headers:
            name, value = header.key, header.raw_value.decode(errors="replace") or header.value
            if name[:1] == ":":
                pseudo[name] = value
            else:
                headers.append((name, value))
        if ":authority" in pseudo:
            headers.append(("host", pseudo[":authority"]))
        request = read_request(pseudo.get(":method", ""), pseudo.get(":path", ""), headers, self._body or b"")
        return PendingRequest(request, self._subset())

    def _subset(self) -> frozenset[str] | None:
        metadata = self._first.metadata_context.filter_metadata
        if _SUBSET_NAMESPACE not in metadata or _SUBSET not in metadata[_SUBSET_NAMESPACE]:
            return None
        hint = metadata[_SUBSET_NAMESPACE].fields[_SUBSET]
        listed = [value.string_value for value in hint.list_value.values] or hint.string_value.split(",")
        return frozenset(address.strip() for address in listed)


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


def _refusal(refused: Refused) -> bytes:
    response = ProcessingResponse(
        immediate_response={"status": {"code": refused.status}, "body": refused.body}
    )
    _set_headers(response.immediate_response.headers, refused.headers)
    return bytes(response.SerializeToString())


def _set_headers(mutation: Any, headers: dict[str, str]) -> None:
    for name, value in headers.items():
        mutation.set_headers.add(
            header={"key": name, "raw_value": value.encode()},
            append_action=HeaderValueOption.OVERWRITE_IF_EXISTS_OR_ADD,
        )


@functools.cache
def _key_pair() -> KeyPair:
    return self_signed(["rheostat-router"], datetime.now(UTC), timedelta(days=3650))


Picker = EndpointPicker  # old name
