"""Implements the `postgres` provider, which runs a query for each metric in a read-only transaction.

The provider opens the socket and starts TLS itself, and asyncpg speaks over it. The library is given a value
for each setting that it would otherwise take from an environment variable or a file.
"""

import asyncio
import contextlib
import math
import re
import ssl
import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any, cast

from pydantic import Field
from yarl import URL

from rheostat.api.rules import PolicyCompiler
from rheostat.metrics.policy import MetricSpec
from rheostat.metrics.samples import FetchError, too_large
from rheostat.metrics.series import Series
from rheostat.providers.auth import SourceCredentials
from rheostat.providers.connected import CLOSED, ConnectedPoll, check_scram_challenge, single
from rheostat.providers.interface import ProviderContext
from rheostat.providers.server import (
    Scheme,
    Server,
    Url,
    UrlProvider,
    connection_error,
    dial,
    is_host,
    locate,
)
from rheostat.runtime.budget import Account

_PORT = 5432
_VERIFYING_MODES = ("require", "verify-ca", "verify-full")
_SSL_MODES = ("disable", "allow", "prefer", *_VERIFYING_MODES)
_SETTING = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(?!')((?:[^\s\\]|\\.)*))", re.DOTALL)
_LONGEST_CONNECTION_STRING = 8192
_SSL_REQUEST = struct.pack("!II", 8, 80877103)
_SIGNED_IN, _CLEARTEXT, _MD5, _SASL, _SASL_CHALLENGE, _SASL_FINAL = 0, 3, 5, 10, 11, 12
_CONNECTION_LIMIT = 2**20
"""A server may send this many bytes over one connection. asyncpg keeps some of what it is sent, so the count
never starts again. A healthy connection reaches it after thousands of queries, and is replaced unnoticed."""
_NUMBERS = frozenset({"int2", "int4", "int8", "float4", "float8", "numeric", "bool"})
_NOT_A_NUMBER = "the query must give one column that is a number; add a cast such as ::float8"
_NOT_POSTGRES = "the answer is not one of PostgreSQL; check the port"
_QUERY_ERRORS = {
    "25006": "the query writes, and it runs in a read-only transaction",
    "42501": "the user lacks a privilege that the query needs",
    "42601": "the query has a syntax error, or more than one statement",
    "42703": "the query names a column that does not exist",
    "42P01": "the query names a table that does not exist",
    "57014": "the query was cancelled; make it faster or raise the source's timeout",
}
_CONNECTION_ERRORS = {
    "28P01": "PostgreSQL refuses the user's name or password; check auth",
    "28000": "PostgreSQL refuses the user; check its name, the TLS settings and pg_hba.conf",
    "3D000": "the database does not exist",
    "42501": "the user may not connect to the database",
    "53300": "PostgreSQL has too many connections",
    "57P03": "PostgreSQL is starting or stopping",
    "08P01": "the server refuses the connection; PgBouncer does that for a wrong user, password or database",
}


class PostgresMetric(MetricSpec):
    """Describes a metric that is the result of an SQL query."""

    query: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """One SQL statement that gives one number. No row, or NULL, is absent."""


class PostgresProvider(UrlProvider):
    """Runs read-only queries in PostgreSQL."""

    default_interval = 5.0
    metric_model = PostgresMetric
    library = "asyncpg"
    schemes = {"postgresql": Scheme(_PORT), "postgres": Scheme(_PORT)}  # noqa: RUF012
    example_url = "postgresql://reader@db.jobs:5432/jobs"

    url: Url | None = None
    """The user, server and database, such as postgresql://reader@db.jobs:5432/jobs?sslmode=require."""

    def check_url(self, compiler: PolicyCompiler, path: str, text: str) -> None:
        super().check_url(compiler, path, text)
        if url := self.parse_url(text):
            if any(name != "sslmode" or value not in _SSL_MODES for name, value in url.query.items()):
                compiler.refuse(path, f"may have no parameter but sslmode, one of {', '.join(_SSL_MODES)}")
            if not (url.user or (self.auth and self.auth.basic and self.auth.basic.username)):
                compiler.refuse(path, f"names no user; write {self.example_url} or give auth.basic.username")

    def server(self, credentials: SourceCredentials) -> Server:
        text = credentials.text(self.url_from).strip() if self.url_from else ""
        if re.match(r"\w+\s*=", text):
            url = _parse_connection_string(text)
        else:
            url = super().server(credentials).url
        if (mode := url.query.get("sslmode", "prefer")) not in _SSL_MODES:
            raise FetchError(f"sslmode in urlFrom must be one of {', '.join(_SSL_MODES)}")
        server = locate(url, url.explicit_port or _PORT, self.auth, credentials, tls=mode in _VERIFYING_MODES)
        if server.username is None:
            raise FetchError("urlFrom names no user; add one there or give auth.basic.username")
        if "\0" in server.username + url.path:  # The rest would be read as further settings.
            raise FetchError("the name of the user or the database holds a null character")
        return server

    async def run(self, context: ProviderContext) -> None:
        await _PostgresPoll(context, self).until_cancelled()


def _parse_connection_string(text: str) -> URL:
    """Turns libpq's `host=db user=reader` into a URL. It leaves out the settings that are never used."""
    settings, position = {}, 0
    while len(text) <= _LONGEST_CONNECTION_STRING and (found := _SETTING.match(text, position)):
        settings[found[1]] = re.sub(r"\\(.)", r"\1", found[2] or found[3] or "", flags=re.DOTALL)
        position = found.end()
    host = settings.get("host") or settings.get("hostaddr", "")
    if position == len(text) and is_host(host):
        with contextlib.suppress(ValueError):
            url = URL.build(scheme="postgresql", host=host).with_port(int(settings.get("port") or _PORT))
            url = url.with_user(settings.get("user") or None).with_password(settings.get("password"))
            url = url.with_name(settings.get("dbname", ""))
            return url.with_query(sslmode=settings.get("sslmode") or "prefer")
    raise FetchError("urlFrom does not hold a connection string like host=db.jobs user=reader, with one host")


class _Socket(asyncio.Protocol):
    """Stands between the server and asyncpg, and ends a connection that would cost too much."""

    transport: asyncio.Transport

    def __init__(self, account: Account) -> None:
        self.failure: FetchError | None = None
        self.library: asyncio.Protocol | None = None
        self._account = account
        self._first_answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._received = self._sign_in_messages = 0
        self._unchecked: bytes | None = b""
        """This holds the start of a message while the user signs in, and is None afterwards."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.library is not None:
            self.library.connection_lost(exc)
        elif not self._first_answer.done():
            self._first_answer.set_result(b"")

    def data_received(self, data: bytes) -> None:
        if self.library is None and not self._first_answer.done():
            self._first_answer.set_result(data)
            return
        try:
            with self._account:
                self._check(data)
                cast(asyncio.Protocol, self.library).data_received(data)
        except Exception as error:  # The event loop would log it, with the server's words.
            self.failure = error if isinstance(error, FetchError) else FetchError(_NOT_POSTGRES)
            self.transport.abort()

    async def start_tls(self, server: Server) -> None:
        """Starts verified TLS if the server's settings demand it, and else whatever encryption is offered."""
        self.transport.write(_SSL_REQUEST)
        answer = await self._first_answer
        if answer == b"S":
            loop, context = asyncio.get_running_loop(), server.tls or _unverified_tls()
            try:
                secured = await loop.start_tls(self.transport, self, context, server_hostname=server.host)
            except OSError as error:
                raise connection_error(error, server.port) from None
            self.transport = secured or self.transport
        elif answer != b"N":
            raise FetchError(_NOT_POSTGRES if answer else CLOSED)
        elif server.tls is not None:
            raise FetchError("the server does not offer TLS, which sslmode or auth demands")

    def _check(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > _CONNECTION_LIMIT:
            raise FetchError(too_large(_CONNECTION_LIMIT))
        if self._unchecked is None:
            return
        rest = self._unchecked + data
        while len(rest) >= 5:
            kind, end = rest[:1], 1 + int.from_bytes(rest[1:5])
            if kind == b"Z":
                self._unchecked = None
                return
            if kind not in b"REKNSv" or not 5 <= end <= 2**14 or self._received > 2**15:
                raise FetchError(_NOT_POSTGRES)
            if len(rest) < end:
                break
            if kind == b"R":
                self._check_sign_in(int.from_bytes(rest[5:9]), rest[9:end])
            rest = rest[end:]
        self._unchecked = rest

    def _check_sign_in(self, step: int, body: bytes) -> None:
        """asyncpg hashes the password on the event loop, and would answer GSSAPI as Rheostat's process."""
        self._sign_in_messages += 1
        if step not in (_SIGNED_IN, _CLEARTEXT, _MD5, _SASL, _SASL_CHALLENGE, _SASL_FINAL):
            raise FetchError("the server asks for a method other than a password or a certificate")
        if self._sign_in_messages > 4 or (step == _SASL_CHALLENGE and self._sign_in_messages != 2):
            raise FetchError(_NOT_POSTGRES)
        if step == _SASL_CHALLENGE:
            check_scram_challenge(body)


class _LoopWithSocket:
    """Acts as asyncpg's event loop, and hands over the open socket when the library tries to connect.

    The library's only other connection is a request to cancel a query. The statement timeout replaces that.
    """

    def __init__(self, socket: _Socket) -> None:
        self._socket, self._loop = socket, asyncio.get_running_loop()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    async def create_connection(self, factory: Callable[[], asyncio.Protocol], *_: Any, **__: Any) -> Any:
        socket = self._socket
        if socket.library is not None or socket.transport.is_closing():
            raise ConnectionError
        socket.library = factory()
        socket.library.connection_made(socket.transport)
        return socket.transport, socket.library


class _UnknownType(Exception):
    """Says that a query has a type that is not built in, and so is no number."""


@cache
def _connection_class() -> type:
    import asyncpg

    class Connection(asyncpg.Connection):  # type: ignore[misc]
        """Does not ask the server to describe its own types, whose values it would then have to decode."""

        async def _introspect_types(self, *_: Any) -> None:
            raise _UnknownType

    return Connection


@cache
def _unverified_tls() -> ssl.SSLContext:
    """Returns the context for sslmode=prefer, where the alternative is no encryption at all."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class _PostgresPoll(ConnectedPoll[tuple[Any, _Socket], PostgresMetric]):
    """Keeps no state in the session, neither settings nor named statements, so a pooler may be in between."""

    __slots__ = ("_begin", "_provider")

    def __init__(self, context: ProviderContext, provider: PostgresProvider) -> None:
        super().__init__(context, context.policy.measured(PostgresMetric))
        self._provider = provider
        # The server gives up first, so a slow query ends there and the status can say why.
        milliseconds = math.ceil(context.policy.timeout * 1000)
        self._begin = (
            f"BEGIN READ ONLY; SET LOCAL statement_timeout = {milliseconds * 4 // 5}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds}"
        )

    async def connect(self, credentials: SourceCredentials) -> tuple[Any, _Socket]:
        import asyncpg

        server, loop = self._provider.server(credentials), asyncio.get_running_loop()
        new_socket = partial(_Socket, self.context.account)
        _, socket = await dial(
            self.context.address_filter,
            server.host,
            server.port,
            lambda ip: loop.create_connection(new_socket, ip, server.port),
        )
        try:
            if server.tls is not None or server.url.query.get("sslmode") != "disable":
                await socket.start_tls(server)
            connection = await asyncpg.connect(
                loop=_LoopWithSocket(socket),
                connection_class=_connection_class(),
                host="unused",
                port=server.port,
                user=server.username,
                password=server.password or "",
                database=server.url.path.removeprefix("/") or server.username,
                server_settings={"application_name": "rheostat"},
                statement_cache_size=0,
                timeout=None,
                ssl=False,
                direct_tls=False,
                target_session_attrs="any",
                krbsrvname="postgres",
                gsslib="gssapi",
            )
        except BaseException as error:
            socket.transport.abort()
            if socket.failure and isinstance(error, Exception):
                raise socket.failure from None
            raise
        return connection, socket

    async def query(self, connection: tuple[Any, _Socket], query: PostgresMetric) -> Series | str:
        session, socket = connection
        try:
            await session.execute(self._begin)
            result = await _measure(session, query.query or "")
            await session.execute("ROLLBACK")
        except Exception:
            if socket.failure:
                raise socket.failure from None
            raise
        return result

    async def disconnect(self, connection: tuple[Any, _Socket]) -> None:
        with contextlib.closing(connection[1].transport):
            connection[0].terminate()

    def describe(self, error: Exception) -> str | None:
        import asyncpg

        if isinstance(error, asyncpg.ConnectionDoesNotExistError):
            return CLOSED
        if isinstance(error, asyncpg.PostgresError):
            cause = _CONNECTION_ERRORS.get(error.sqlstate or "")
            return cause or f"PostgreSQL reports {type(error).__name__}; see its log"
        if isinstance(error, asyncpg.InterfaceError):
            return CLOSED
        strange = asyncpg.InternalClientError | ValueError | AttributeError | AssertionError
        return _NOT_POSTGRES if isinstance(error, strange) else None


async def _measure(session: Any, query: str) -> Series | str:
    """Runs a statement only if it gives a number. That rules out COMMIT, SET and COPY."""
    import asyncpg

    try:
        statement = await session.prepare(query)
        columns = statement.get_attributes()
        if statement.get_parameters():
            return "the query must have no parameters such as $1"
        if len(columns) != 1 or columns[0].type.name not in _NUMBERS:
            return _NOT_A_NUMBER
        rows = await (await statement.cursor()).fetch(2)
    except _UnknownType:
        return _NOT_A_NUMBER
    except asyncpg.PostgresError as error:
        if session.is_closed():
            raise
        cause = _QUERY_ERRORS.get(error.sqlstate or "")
        return cause or f"the query fails with {type(error).__name__}; run it in psql to see why"
    if len(rows) > 1:
        return "the query gives several rows; make it give one, as count() or sum() do"
    return single(rows[0][0]) if rows and rows[0][0] is not None else {}
