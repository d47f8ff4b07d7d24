"""Implements the `kafka` provider, which measures a consumer group's lag in each partition of a topic.

It uses aiokafka's messages and SASL without its clients, which dial the brokers that a server advertises by
themselves, retry in tasks of their own, and log what they exchange. It never joins a group or commits.

A fetch asks any broker for the topic's leaders and the group's coordinator. It then reads the committed
offsets, and only after them the ends of the logs, so that a commit in between cannot pass the end.
"""

import asyncio
import contextlib
import re
import struct
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, cast

from pydantic import Field
from yarl import URL

from rheostat.api.base import exactly_one
from rheostat.api.rules import PolicyCompiler
from rheostat.metrics.exposition import SERIES_LIMIT
from rheostat.metrics.policy import Metric, MetricSpec
from rheostat.metrics.samples import FetchError
from rheostat.metrics.series import Series
from rheostat.providers.auth import TLS_FIELDS, Auth, SecretKey, SourceCredentials, check_auth_fields
from rheostat.providers.connected import (
    ConnectedPoll,
    charged,
    open_stream,
)
from rheostat.providers.interface import Provider, ProviderContext
from rheostat.providers.kafka_broker import (
    MOST_MARKERS,
    NO_LEADER,
    NOT_KAFKA,
    UNKNOWN_GROUP,
    UNKNOWN_TOPIC,
    Broker,
    MetricUnknown,
    SignInRefused,
    TooLarge,
    check_code,
)
from rheostat.providers.poller import gather_by_key
from rheostat.providers.server import Name, is_host, locate

_MOST_BOOTSTRAP_SERVERS = 32
_MOST_BROKERS = 64
_LATEST, _EARLIEST = -1, -2


class KafkaMetric(MetricSpec):
    """Describes a metric that is the lag of a consumer group."""

    topic: Name | None = None
    """A topic. It needs `group`, and gives one series for each partition."""
    group: Name | None = None
    """The consumer group whose lag is the value."""
    offset_reset: Literal["earliest", "latest"] | None = None
    """The consumers' auto.offset.reset. A partition without a committed offset counts all its messages for
    earliest, and at most 1 for latest, which is the default. If this is not set, a group without any
    committed offset is absent."""


class KafkaProvider(Provider):
    """Measures the lag of consumer groups in Kafka."""

    cel_rules = (exactly_one("bootstrapServers", "bootstrapServersFrom"),)

    default_interval = 5.0
    metric_model = KafkaMetric
    library = "aiokafka"

    bootstrap_servers: (
        Annotated[tuple[Name, ...], Field(min_length=1, max_length=_MOST_BOOTSTRAP_SERVERS)] | None
    ) = None
    """The brokers to ask first, such as kafka.jobs:9092."""
    bootstrap_servers_from: SecretKey | None = None
    """The Secret key that holds those brokers, separated by commas."""
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    """The SASL mechanism for auth.basic. The default is PLAIN."""
    username: Name | None = None
    """The user's name, if it is not in auth.basic.username."""
    auth: Auth | None = None
    """Credentials and TLS settings."""

    def check(self, compiler: PolicyCompiler, path: str) -> None:
        if (self.bootstrap_servers is None) == (self.bootstrap_servers_from is None):
            compiler.refuse(path, "give exactly one of bootstrapServers, bootstrapServersFrom")
        for index, text in enumerate(self.bootstrap_servers or ()):
            if _parse_address(text) is None:
                compiler.refuse(f"{path}.bootstrapServers[{index}]", "must be like kafka.jobs:9092")
        check_auth_fields(compiler, f"{path}.auth", self.auth, ("basic", "tls", *TLS_FIELDS))
        if self.auth and self.auth.basic:
            if (self.username is None) == (self.auth.basic.username is None):
                compiler.refuse(path, "give exactly one of username, auth.basic.username")
        elif self.mechanism or self.username:
            compiler.refuse(f"{path}.auth", "needs basic.password, because mechanism or username is given")

    def compile_metric(self, compiler: PolicyCompiler, path: str, metric: Metric) -> Metric:
        spec = cast(KafkaMetric, metric.spec)
        if spec.topic is not None and spec.group is None:
            compiler.refuse(path, "give `group` together with `topic`")
        if spec.topic is not None and not re.fullmatch(r"[-\w.]{1,249}", spec.topic, re.ASCII):
            compiler.refuse(f"{path}.topic", "must be one topic: up to 249 letters, digits, and . _ -")
        return metric

    def addresses(self, credentials: SourceCredentials) -> list["_Address"]:
        texts = list(self.bootstrap_servers or ())
        if self.bootstrap_servers_from is not None:
            texts = credentials.text(self.bootstrap_servers_from).strip().rstrip(",").split(",")
        found = [address for text in texts[:_MOST_BOOTSTRAP_SERVERS] if (address := _parse_address(text))]
        if len(found) != len(texts):
            raise FetchError(
                f"bootstrapServersFrom must hold up to {_MOST_BOOTSTRAP_SERVERS} brokers, like a:9092,b:9092"
            )
        return found

    async def run(self, context: ProviderContext) -> None:
        await _KafkaPoll(context, self).until_cancelled()


class _Address(NamedTuple):
    """Says where a broker listens."""

    host: str
    port: int
    tls: bool


def _parse_address(text: str) -> _Address | None:
    """Reads HOST or HOST:PORT, which may follow a security protocol such as SASL_SSL://."""
    protocol, _, place = text.strip().rpartition("://")
    protocol = protocol.upper().removeprefix("SASL_")
    if protocol in ("", "PLAINTEXT", "SSL") and re.fullmatch(r"[-\w.:\[\]]{1,300}", place, re.ASCII):
        with contextlib.suppress(ValueError):
            url = URL(f"kafka://{place}")
            if url.raw_host and url.explicit_port != 0:
                return _Address(url.raw_host, url.explicit_port or 9092, protocol == "SSL")
    return None


class _Cluster:
    """Holds a connection to each broker that has been needed, and what is known about markers."""

    def __init__(self, context: ProviderContext, provider: KafkaProvider, credentials: SourceCredentials):
        self._context, self._provider, self._credentials = context, provider, credentials
        self._brokers: dict[_Address, Broker] = {}
        self._first: _Address
        self._checked: dict[tuple[str | None, str, int], tuple[int, int, bool]] = {}
        """This holds the offsets that were last checked for a group in a partition, and the result."""

    async def enter(self, address: _Address) -> None:
        """Connects to a bootstrap server, and checks that it answers."""
        from aiokafka.protocol.metadata import MetadataRequest_v4

        self.close()
        self._first = address
        await (await self._broker(address)).call(MetadataRequest_v4([], False))

    def close(self) -> None:
        while self._brokers:
            self._brokers.popitem()[1].close()

    async def lags(self, metric: KafkaMetric) -> Series:
        topic = metric.topic or ""
        leaders = await self._leaders(topic)
        if not leaders:
            return {}
        partitions = [partition for led in leaders.values() for partition in led]
        committed = await self._committed(metric.group or "", topic, partitions)
        if not committed and metric.offset_reset is None:
            return {}

        async def measure(address: _Address) -> dict[int, int]:
            work = self._lags_at(address, leaders[address], committed, metric)
            return await charged(work, self._context.account)

        by_broker = await gather_by_key({address: measure(address) for address in leaders})
        lags = {partition: lag for found in by_broker.values() for partition, lag in found.items()}
        if not committed and not any(lags.values()):
            return {}  # The group's name may be misspelt, so its lag must never be zero.
        return {(("partition", str(partition)),): float(lag) for partition, lag in lags.items()}

    async def _leaders(self, topic: str) -> dict[_Address, list[int]]:
        """Returns the partitions that each broker leads, or nothing if the topic does not exist."""
        from aiokafka.protocol.metadata import MetadataRequest_v4

        request = MetadataRequest_v4(topics=[topic], allow_auto_topic_creation=False)
        answer = await (await self._broker(self._first)).call(request)
        code, _, _, partitions = answer.topics[0]
        if code == UNKNOWN_TOPIC:
            return {}
        check_code(code)
        if len(partitions) > SERIES_LIMIT:
            raise MetricUnknown(f"the topic has more than the limit of {SERIES_LIMIT:,} partitions")
        brokers = {node: _Address(host, port, self._first.tls) for node, host, port, _ in answer.brokers}
        leaders = defaultdict(list)
        for _, partition, leader, *_ in partitions:
            if leader not in brokers:
                raise MetricUnknown(NO_LEADER)
            leaders[brokers[leader]].append(partition)
        if len(leaders.keys() | self._brokers.keys()) > _MOST_BROKERS:
            raise FetchError(f"the source needs more than the limit of {_MOST_BROKERS} brokers")
        return leaders

    async def _committed(self, group: str, topic: str, partitions: list[int]) -> dict[int, int]:
        """Returns the group's offset in each partition in which it has one."""
        from aiokafka.protocol.commit import OffsetFetchRequest_v3
        from aiokafka.protocol.coordination import FindCoordinatorRequest_v1

        found = await (await self._broker(self._first)).call(FindCoordinatorRequest_v1(group, 0))
        check_code(found.error_code)
        coordinator = await self._advertised(_Address(found.host, found.port, self._first.tls))
        answer = await coordinator.call(OffsetFetchRequest_v3(group, [(topic, partitions)]))
        if answer.error_code == UNKNOWN_GROUP:
            return {}
        check_code(answer.error_code)
        offsets = {}
        for partition, offset, _, code in answer.topics[0][1]:
            check_code(code)
            if offset >= 0:
                offsets[partition] = offset
        return offsets

    async def _lags_at(
        self, address: _Address, partitions: list[int], committed: Mapping[int, int], metric: KafkaMetric
    ) -> dict[int, int]:
        topic, broker = metric.topic or "", await self._advertised(address)
        starts = await broker.offsets(topic, partitions, _EARLIEST)
        ends = await broker.offsets(topic, partitions, _LATEST)
        lags, may_check = {}, True
        for partition in partitions:
            start, end, offset = starts[partition], ends[partition], committed.get(partition)
            if offset is not None and offset <= end:
                start, most = max(start, offset), end
            else:  # An offset beyond the end is left from a topic that was deleted and created again.
                most = end if metric.offset_reset == "earliest" else 1
            if 0 < end - start <= MOST_MARKERS:
                known = self._checked.get((metric.group, topic, partition), (0, 0, False))
                if known[:2] != (start, end) and may_check:
                    known = start, end, await self._check_markers(address, topic, partition, start, end)
                    may_check = known[2]  # There is work anyway, so the rest can wait for a later fetch.
                    if len(self._checked) >= SERIES_LIMIT:
                        self._checked.clear()
                    self._checked[metric.group, topic, partition] = known
                start = end if known == (start, end, True) else start
            lags[partition] = max(min(end - start, most), 0)
        return lags

    async def _check_markers(
        self, address: _Address, topic: str, partition: int, start: int, end: int
    ) -> bool:
        try:
            return await self._brokers[address].has_only_markers(topic, partition, start, end)
        except TooLarge:  # A broker sends the first batch whole, and a marker is never large.
            self._brokers.pop(address).close()
            return False

    async def _advertised(self, address: _Address) -> Broker:
        """Connects to an address that a broker has named. No message quotes that name."""
        if not (is_host(address.host or "") and 0 < address.port < 2**16):
            raise FetchError("a broker advertises something that is no address; check advertised.listeners")
        try:
            return await self._broker(address)
        except FetchError as error:
            cause = str(error)
            if cause.startswith("cannot resolve"):
                cause = "its name does not resolve; check advertised.listeners"
            elif "mismatch" in cause:
                cause = "its name is not in its certificate; check auth.serverName"
            raise FetchError(f"a broker fails at its advertised address: {cause}") from None

    async def _broker(self, address: _Address) -> Broker:
        if address not in self._brokers:
            provider, url = self._provider, URL.build(scheme="kafka", host=address.host)
            server = locate(url, address.port, provider.auth, self._credentials, tls=address.tls)
            broker = Broker(*await open_stream(self._context.address_filter, server))
            self._brokers[address] = broker
            if server.password is not None:
                username = provider.username or server.username or ""
                await broker.sign_in(provider.mechanism or "PLAIN", username, server.password)
        return self._brokers[address]


class _KafkaPoll(ConnectedPoll[_Cluster, KafkaMetric]):
    """Tries the bootstrap servers in turn. Each attempt begins after the last one that was tried."""

    __slots__ = ("_attempts", "_provider")

    def __init__(self, context: ProviderContext, provider: KafkaProvider) -> None:
        super().__init__(context, context.policy.measured(KafkaMetric))
        self._provider, self._attempts = provider, 0

    async def connect(self, credentials: SourceCredentials) -> _Cluster:
        addresses = self._provider.addresses(credentials)
        cluster, others = _Cluster(self.context, self._provider, credentials), len(addresses) - 1
        while True:
            address = addresses[self._attempts % len(addresses)]
            self._attempts += 1
            try:
                async with asyncio.timeout(self.context.policy.timeout / 2 if others else None):
                    await cluster.enter(address)
                return cluster
            except BaseException as error:
                cluster.close()
                is_down = isinstance(error, FetchError | TimeoutError)
                if not (is_down and others) or isinstance(error, SignInRefused):
                    raise
            others -= 1

    async def query(self, connection: _Cluster, query: KafkaMetric) -> Series | str:
        try:
            return await connection.lags(query)
        except MetricUnknown as reason:
            return str(reason)

    async def disconnect(self, connection: _Cluster) -> None:
        connection.close()

    def describe(self, error: Exception) -> str | None:
        strange = ValueError | LookupError | TypeError | AssertionError | struct.error
        return NOT_KAFKA if isinstance(error, strange) else None
