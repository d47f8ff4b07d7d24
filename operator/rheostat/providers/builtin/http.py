"""Implements the `http` provider, which evaluates CEL on a JSON body."""

import contextlib
from dataclasses import replace
from typing import ClassVar, cast

from yarl import URL

from rheostat.api.fields import Expression
from rheostat.api.rules import Compiler, Declarations
from rheostat.metrics.policy import CompiledSource, Metric, MetricSpec
from rheostat.metrics.sampler import Sampler, SampleTime
from rheostat.metrics.samples import Sample
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.auth import Auth
from rheostat.providers.http_client import HttpClient, HttpUrl, check_url
from rheostat.providers.interface import Provider, ProviderContext, ScriptedAnswer
from rheostat.providers.poller import Poll


class JsonMetric(MetricSpec):
    """Describes a metric that is taken from a JSON body."""

    value: Expression | None = None
    """CEL that gives a number from the JSON `body`."""


class HttpProvider(Provider):
    """Reads JSON from a URL."""

    default_interval = 2.0
    metric_model = JsonMetric
    cel_scope: ClassVar[Declarations] = {"body": "dyn", "now": "timestamp"}

    url: HttpUrl
    """An address that answers a GET request with JSON."""
    auth: Auth | None = None
    """Credentials and TLS settings."""

    def check(self, compiler: Compiler, path: str) -> None:
        check_url(compiler, path, self.url, self.auth)

    def compile_metric(self, compiler: Compiler, path: str, metric: Metric) -> Metric:
        value, result = cast(JsonMetric, metric.spec).value, ("double", "int", "null_type")
        return replace(metric, value=compiler.compile(f"{path}.value", value, self.cel_scope, result))

    async def run(self, context: ProviderContext) -> None:
        with contextlib.closing(HttpClient.of_json(URL(self.url), context.address_filter)) as http:
            await _JsonPoll(context, http).until_cancelled()

    def read_scripted(
        self, policy: CompiledSource, sampler: Sampler, answer: ScriptedAnswer, time: SampleTime
    ) -> Sample:
        return sampler.read_json(policy, answer.body(), *time)


class _JsonPoll(Poll[bytes]):
    """Fetches one body for all of the source's metrics."""

    def __init__(self, context: ProviderContext, http: HttpClient) -> None:
        super().__init__(context, context.single_target())
        self._http = http

    async def fetch(self) -> bytes:
        return await self._http.read(self.context.secrets.credentials, self.context.account)

    def read(self, target: ScrapeTarget, answer: bytes, time: SampleTime) -> Sample:
        return target.sampler.read_json(self.context.policy, answer, *time)
