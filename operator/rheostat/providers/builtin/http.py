"""Implements the `http` provider, which evaluates CEL on a JSON body."""

from dataclasses import replace
from typing import cast

from yarl import URL

from rheostat.api.fields import Expression
from rheostat.api.rules import PolicyCompiler
from rheostat.metrics.policy import BODY_SCOPE, Metric, MetricSpec
from rheostat.metrics.sampler import SampleTime
from rheostat.metrics.samples import Sample
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.auth import Auth
from rheostat.providers.http_client import HttpClient, HttpUrl, check_url
from rheostat.providers.interface import Provider, ProviderContext
from rheostat.providers.poller import HttpPoll


class JsonMetric(MetricSpec):
    """Describes a metric that is taken from a JSON body."""

    value: Expression | None = None
    """CEL that gives a number from the JSON `body`."""


class HttpProvider(Provider):
    """Reads JSON from a URL."""

    default_interval = 2.0
    metric_model = JsonMetric
    answer_form = "json"

    url: HttpUrl
    """An address that answers a GET request with JSON."""
    auth: Auth | None = None
    """Credentials and TLS settings."""

    def check(self, compiler: PolicyCompiler, path: str) -> None:
        check_url(compiler, path, self.url, self.auth)

    def compile_metric(self, compiler: PolicyCompiler, path: str, metric: Metric) -> Metric:
        value, result = cast(JsonMetric, metric.spec).value, ("double", "int", "null_type")
        return replace(metric, value=compiler.compile(f"{path}.value", value, BODY_SCOPE, result))

    async def run(self, context: ProviderContext) -> None:
        http = HttpClient.of_json(URL(self.url), context.address_filter)
        await _JsonPoll(context, context.single_target(), http).until_cancelled()


class _JsonPoll(HttpPoll[bytes]):
    """Fetches one body for all of the source's metrics."""

    async def fetch(self) -> bytes:
        return await self.http.read(self.context.secrets.credentials, self.context.account)

    def read(self, target: ScrapeTarget, answer: bytes, time: SampleTime) -> Sample:
        return target.sampler.read_json(self.context.policy, answer, *time)
