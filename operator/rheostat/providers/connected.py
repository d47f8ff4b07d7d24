"""Polls a server through a client library's connection, which it keeps from one fetch to the next."""

import asyncio
import contextlib
import re
import types
from abc import abstractmethod
from collections.abc import Coroutine, Generator, Mapping
from typing import Any, Generic, TypeVar

from rheostat.metrics.sampler import SampleTime, SeriesByMetric
from rheostat.metrics.samples import FetchError, Sample, too_large
from rheostat.metrics.series import Series
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.address_filter import AddressFilter
from rheostat.providers.auth import SourceCredentials
from rheostat.providers.interface import ProviderContext
from rheostat.providers.poller import Poll
from rheostat.providers.server import Server, dial
from rheostat.runtime.budget import Account

C = TypeVar("C")
Q = TypeVar("Q")
T = TypeVar("T")

ANSWER_LIMIT = 4 * 2**20
"""A server may send this many bytes in answer to one query."""
TOO_LARGE = too_large(ANSWER_LIMIT)
CLOSED = "the server closed the connection; check the port and the TLS settings"
_CLOSING_TIME = 2.0
_MOST_SCRAM_ITERATIONS = 16_384
_closing: set[asyncio.Task[None]] = set()


class ConnectedPoll(Poll[SeriesByMetric], Generic[C, Q]):
    """Runs one query of type `Q` for each metric, in turn, over one connection of type `C`.

    The connection is replaced when a Secret changes. It is dropped after any failure or timeout, so that a
    late answer is never taken for the next one, and the poll's backoff then spaces the attempts to connect.
    Turn the library's own retries and reconnection off.
    """

    __slots__ = ("_connection", "_credentials", "queries")

    def __init__(self, context: ProviderContext, queries: Mapping[str, Q]) -> None:
        super().__init__(context, context.single_target())
        self.queries = queries
        self._connection: C | None = None
        self._credentials: SourceCredentials | None = None

    @abstractmethod
    async def connect(self, credentials: SourceCredentials) -> C:
        """Connects through `server.dial` and signs in. A failure or a cancellation leaves nothing open."""

    @abstractmethod
    async def query(self, connection: C, query: Q) -> Series | str:
        """Returns the series, which is empty if the queue does not exist, or why this metric is unknown."""

    @abstractmethod
    async def disconnect(self, connection: C) -> None:
        """Closes a connection that may be broken. It runs in the background, and its errors are ignored."""

    @abstractmethod
    def describe(self, error: Exception) -> str | None:
        """Returns the cause of one of the library's errors, or None for an error that it does not expect.

        Status shows the text, so it must not quote the error, which may hold a secret or the server's words.
        """

    async def fetch(self) -> SeriesByMetric:
        # The server may just have closed an idle connection, or its Secret may have been withdrawn.
        with contextlib.suppress(FetchError):
            if self._connection is not None and self.context.secrets.credentials is self._credentials:
                return await self._ask()
        self._drop()
        return await self._ask()

    def read(self, target: ScrapeTarget, answer: SeriesByMetric, time: SampleTime) -> Sample:
        return target.sampler.read(self.context.policy, answer, *time)

    def close(self) -> None:
        super().close()
        self._drop()

    async def _ask(self) -> SeriesByMetric:
        try:
            return await charged(self._run_queries(), self.context.account)
        except BaseException as error:
            self._drop()
            if not isinstance(error, Exception) or isinstance(error, FetchError | TimeoutError):
                raise
            if cause := self.describe(error) or (isinstance(error, OSError | EOFError) and CLOSED):
                raise FetchError(cause) from None
            raise

    async def _run_queries(self) -> SeriesByMetric:
        if (connection := self._connection) is None:
            self._credentials = self.context.secrets.credentials
            connection = self._connection = await self.connect(self._credentials)
        return {name: await self.query(connection, query) for name, query in self.queries.items()}

    def _drop(self) -> None:
        if self._connection is not None:
            _closing.add(task := asyncio.create_task(self._disconnect_quietly(self._connection)))
            task.add_done_callback(_closing.discard)
            self._connection = None

    async def _disconnect_quietly(self, connection: C) -> None:
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_CLOSING_TIME):
                await self.disconnect(connection)


def single(value: float) -> Series:
    """Returns the series of a metric that is one number."""
    return {(): float(value)}


def check_scram_challenge(challenge: bytes) -> None:
    """Refuses a server's first SCRAM message if it would make a library hash the password for too long."""
    found = re.fullmatch(rb"r=[^,]+,s=[^,]+,i=(\d{1,6})", challenge)
    if found is None or int(found[1]) > _MOST_SCRAM_ITERATIONS:
        raise FetchError(f"the server must ask for at most {_MOST_SCRAM_ITERATIONS:,} iterations of SCRAM")


class LimitedReader(asyncio.StreamReader):
    """Fails once more than `ANSWER_LIMIT` bytes have arrived since `expect_answer` was last called."""

    _received = 0

    def expect_answer(self) -> None:
        self._received = 0

    def feed_data(self, data: Any) -> None:
        self._received += len(data)
        if self._received <= ANSWER_LIMIT:
            super().feed_data(data)
        elif self.exception() is None:
            self.set_exception(FetchError(TOO_LARGE))


async def open_stream(
    address_filter: AddressFilter, server: Server
) -> tuple[LimitedReader, asyncio.StreamWriter]:
    """Dials a server through the filter, for a library that can be given its streams. Raises FetchError."""

    async def connect(ip: str) -> tuple[LimitedReader, asyncio.StreamWriter]:
        loop, reader = asyncio.get_running_loop(), LimitedReader()
        transport, protocol = await loop.create_connection(
            lambda: asyncio.StreamReaderProtocol(reader), ip, server.port, ssl=server.tls
        )
        return reader, asyncio.StreamWriter(transport, protocol, reader, loop)

    return await dial(address_filter, server.host, server.port, connect)


@types.coroutine
def charged(work: Coroutine[Any, Any, T], account: Account) -> Generator[Any, Any, T]:
    """Runs a coroutine, and charges the CPU of each of its steps to the namespace."""
    error: BaseException | None = None
    while True:
        try:
            with account:
                awaited = work.send(None) if error is None else work.throw(error)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            error = None
            yield awaited
        except BaseException as thrown:
            error = thrown
