"""Implements the `nats` provider, which asks JetStream how far a consumer is behind.

It uses nats-py's parser and commands without its client, which runs tasks of its own, logs what the server
says, and dials the other servers that it hears of. The provider connects only to the server in its URL.
"""

import asyncio
import json
import re
import secrets
from dataclasses import replace
from typing import Any, cast

from rheostat.api.rules import PolicyCompiler
from rheostat.metrics.policy import Metric, MetricSpec
from rheostat.metrics.sampler import parse_json
from rheostat.metrics.samples import FetchError, too_large
from rheostat.metrics.series import Series
from rheostat.providers.auth import TLS_FIELDS, SourceCredentials
from rheostat.providers.connected import CLOSED, ConnectedPoll, LimitedReader, open_stream, single
from rheostat.providers.interface import ProviderContext
from rheostat.providers.server import Name, Scheme, Server, Url, UrlProvider, connection_error, locate

_NAME = re.compile(r"[^\s.*>/\\\x00-\x1f\x7f]{1,255}")
"""A name becomes one token of a subject, so it must hold nothing that ends a token or a command."""
_GREETING_LIMIT = 2**16
_LINE_LIMIT = 2048
_MOST_READS = 256
_MISSING = (10014, 10059)
"""JetStream gives these codes for a consumer and for a stream that do not exist."""
_NOT_NATS = "the answer is not one of NATS; check the port, which is usually 4222"
_NO_JETSTREAM = "JetStream is not enabled for the account, or is unavailable"
_ERRORS = {
    "authorization violation": "NATS refuses the user's name, password or token; check auth",
    "permissions violation for subscription": "the user may not subscribe to _INBOX.>",
    "maximum connections": "NATS has too many connections",
}


class NatsMetric(MetricSpec):
    """Describes a metric that is the backlog of a JetStream consumer."""

    stream: Name | None = None
    """A JetStream stream. It needs `consumer`."""
    consumer: Name | None = None
    """A consumer of the stream. The value is its undelivered messages plus its unacknowledged ones."""


class NatsProvider(UrlProvider):
    """Measures the consumers of NATS JetStream."""

    default_interval = 2.0
    metric_model = NatsMetric
    library = "nats.protocol.parser"
    schemes = {"nats": Scheme(4222), "tls": Scheme(4222, tls=True)}  # noqa: RUF012
    example_url = "nats://nats.jobs:4222"
    auth_fields = ("basic", "bearerToken", "tls", *TLS_FIELDS)

    url: Url | None = None
    """The server's client port, such as nats://nats.jobs:4222. The scheme tls demands TLS."""

    def check_url(self, compiler: PolicyCompiler, path: str, text: str) -> None:
        super().check_url(compiler, path, text)
        if url := self.parse_url(text):
            basic = self.auth and self.auth.basic
            if url.query or url.path.strip("/"):
                compiler.refuse(path, f"must end with the host or the port, like {self.example_url}")
            if url.user and url.password is None and not basic:
                compiler.refuse(path, "must not hold a token; name its Secret in auth.bearerToken")
            if basic and not (url.user or basic.username):
                compiler.refuse(path, "names no user; write nats://USER@HOST or give auth.basic.username")

    def compile_metric(self, compiler: PolicyCompiler, path: str, metric: Metric) -> Metric:
        spec = cast(NatsMetric, metric.spec)
        if spec.stream is not None and spec.consumer is None:
            compiler.refuse(path, "give `consumer` together with `stream`")
        for field, name in (("stream", spec.stream), ("consumer", spec.consumer)):
            if name is not None and not (_NAME.fullmatch(name) and len(name.encode()) <= 255):
                compiler.refuse(
                    f"{path}.{field}", "must have at most 255 bytes, without spaces or . * > / \\"
                )
        return metric

    async def run(self, context: ProviderContext) -> None:
        await _NatsPoll(context, self).until_cancelled()


class _Connection:
    """Sends one request at a time. The parser calls the methods whose names begin with `_process`."""

    def __init__(self, reader: LimitedReader, writer: asyncio.StreamWriter) -> None:
        from nats.protocol.parser import Parser

        self.reader, self.writer, self._parser = reader, writer, Parser(self)
        self._inbox, self._requests = f"_INBOX.{secrets.token_hex(11)}", 0
        self._answer: bytes | str | None = None
        """This is the awaited message's body, or the reason why there is none."""

    async def greeting(self) -> dict[str, Any]:
        """Reads the server's INFO. Nothing may follow it, or that would later pass for encrypted data."""
        data = b""
        while b"\n" not in data and len(data) < _GREETING_LIMIT:
            data += await self._read(_GREETING_LIMIT)
        if not data.startswith(b"INFO {") or data.find(b"\n") != len(data) - 1:
            raise FetchError(_NOT_NATS)
        return dict(json.loads(data[5:]))

    async def sign_in(self, credentials: dict[str, str]) -> None:
        from nats.protocol.command import sub_cmd

        # Under protocol 0, the server does not announce the other servers of its cluster.
        options = {
            "name": "rheostat",
            "protocol": 0,
            "verbose": False,
            "headers": True,
            "no_responders": True,
        }
        connect = f"CONNECT {json.dumps(options | credentials)}\r\n".encode()
        await self._exchange(connect + b"PING\r\n")
        await self._exchange(sub_cmd(f"{self._inbox}.*", "", 1) + b"PING\r\n")

    async def request(self, subject: str) -> bytes | str:
        from nats.protocol.command import pub_cmd

        self._requests += 1
        return await self._exchange(pub_cmd(subject, f"{self._inbox}.{self._requests}", b""))

    async def _exchange(self, command: bytes) -> bytes | str:
        """Feeds the parser in small pieces, because its patterns take quadratic time on a long line."""
        from nats.protocol.parser import AWAITING_CONTROL_LINE

        self._answer = None
        self.reader.expect_answer()
        self._write(command)
        for _ in range(_MOST_READS):
            await self._parser.parse(await self._read(_LINE_LIMIT))
            if self._parser.state == AWAITING_CONTROL_LINE and len(self._parser.buf) > _LINE_LIMIT:
                raise FetchError(_NOT_NATS)
            if self._answer is not None:
                return self._answer
        raise FetchError(too_large(_MOST_READS * _LINE_LIMIT))

    async def _read(self, most: int) -> bytes:
        if data := await self.reader.read(most):
            return data
        raise FetchError(CLOSED)

    def _write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise FetchError(CLOSED)
        if self.writer.transport.get_write_buffer_size() > _GREETING_LIMIT:
            raise FetchError("the server does not read what it is sent")
        self.writer.write(data)

    async def _process_msg(self, _sid: int, subject: bytes, _reply: bytes, body: bytes, headers: Any) -> None:
        # In a cluster, several servers may answer one request.
        if subject == f"{self._inbox}.{self._requests}".encode() and self._answer is None:
            if headers and headers.startswith(b"NATS/1.0 503"):
                raise FetchError(_NO_JETSTREAM)
            self._answer = body

    async def _process_err(self, text: str) -> None:
        if "permissions violation for publish" not in text:
            causes = (cause for words, cause in _ERRORS.items() if words in text)
            raise FetchError(next(causes, "NATS closed the connection with an error; see its log"))
        self._answer = "the user may not publish to $JS.API.CONSUMER.INFO for this consumer"

    async def _process_ping(self) -> None:
        self._write(b"PONG\r\n")

    async def _process_pong(self) -> None:
        if self._requests == 0:
            self._answer = b""

    async def _process_info(self, _info: Any) -> None:
        """Ignores news of other servers, so that none of them is ever dialled."""


class _NatsPoll(ConnectedPoll[_Connection, NatsMetric]):
    """Requests each consumer's state, which neither creates the consumer nor delivers a message."""

    __slots__ = ("_provider",)

    def __init__(self, context: ProviderContext, provider: NatsProvider) -> None:
        super().__init__(context, context.policy.measured(NatsMetric))
        self._provider = provider

    async def connect(self, credentials: SourceCredentials) -> _Connection:
        server, auth = self._provider.server(credentials), self._provider.auth
        # NATS greets in plain text, and starts TLS only after that.
        connection = _Connection(*await open_stream(self.context.address_filter, replace(server, tls=None)))
        socket = connection.writer.transport
        try:
            offer = await connection.greeting()
            if offer.get("tls_required"):
                server = locate(server.url, server.port, auth, credentials, tls=True)
            if server.tls is not None:
                await _start_tls(connection.writer, server, offer)
            token = credentials.text(auth.bearer_token).strip() if auth and auth.bearer_token else None
            await connection.sign_in(_credentials(server, token))
        except BaseException:
            socket.abort()
            raise
        return connection

    async def query(self, connection: _Connection, query: NatsMetric) -> Series | str:
        answer = await connection.request(f"$JS.API.CONSUMER.INFO.{query.stream}.{query.consumer}")
        return answer if isinstance(answer, str) else _backlog(parse_json(answer))

    async def disconnect(self, connection: _Connection) -> None:
        connection.writer.transport.abort()

    def describe(self, error: Exception) -> str | None:
        from nats.errors import Error

        strange = Error | ValueError | LookupError | TypeError | AttributeError | RecursionError
        return _NOT_NATS if isinstance(error, strange) else None


async def _start_tls(writer: asyncio.StreamWriter, server: Server, offer: dict[str, Any]) -> None:
    if server.tls is None or not (offer.get("tls_required") or offer.get("tls_available")):
        raise FetchError("the server does not offer TLS, which the URL or auth demands")
    try:
        await writer.start_tls(server.tls, server_hostname=server.host)
    except OSError as error:
        raise connection_error(error, server.port) from None


def _credentials(server: Server, token: str | None) -> dict[str, str]:
    """Returns the fields that sign in. NATS takes a user's name without a password to be a token."""
    if token is None and server.password is not None:
        return {"user": server.username or "", "pass": server.password}
    token = token or server.username
    return {"auth_token": token} if token else {}


def _backlog(state: Any) -> Series | str:
    if "error" in state:
        return {} if state["error"].get("err_code") in _MISSING else _NO_JETSTREAM
    # A server that is not the consumer's leader answers with counts of zero.
    if "cluster" in state and not state["cluster"].get("leader"):
        return "the consumer has no leader"
    return single(state["num_pending"] + state["num_ack_pending"])
