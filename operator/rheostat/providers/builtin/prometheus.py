"""Implements the `prometheus` provider, which runs an instant query for each metric."""

import contextlib
from functools import partial
from typing import Annotated, Any

from pydantic import Field
from yarl import URL

from rheostat.metrics.exposition import SERIES_LIMIT
from rheostat.metrics.policy import MetricSpec
from rheostat.metrics.sampler import parse_json
from rheostat.metrics.samples import FetchError
from rheostat.metrics.series import Series
from rheostat.providers.http_response import HttpError
from rheostat.providers.interface import ProviderContext
from rheostat.providers.poller import TOO_MANY_SERIES, IncompleteSeries, QueryPoll, numbered_series
from rheostat.providers.url_client import HttpUrl, HttpUrlProvider, UrlClient

_QUERY_ERRORS = {
    400: "Prometheus refuses the query (HTTP 400); check its PromQL",
    422: "Prometheus cannot evaluate the query (HTTP 422); run it there to see why",
}


class PromqlMetric(MetricSpec):
    """Describes a metric that is the result of a Prometheus query."""

    query: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """An instant query in PromQL."""


class PrometheusProvider(HttpUrlProvider):
    """Queries a server that has Prometheus' HTTP API."""

    metric_model = PromqlMetric
    aws_service = "aps"

    url: HttpUrl | None = None
    """The server's address without /api/v1/query, such as http://prometheus.monitoring:9090."""

    async def run(self, context: ProviderContext) -> None:
        with contextlib.ExitStack() as cleanup:
            clients = {}
            for name, metric in context.policy.measured(PromqlMetric).items():
                clients[name] = UrlClient(context, self, locate=partial(_query_url, metric.query or ""))
                cleanup.callback(clients[name].close)
            await _PrometheusPoll(context, clients).until_cancelled()


def _query_url(query: str, base: URL) -> URL:
    path = base.raw_path.rstrip("/").removesuffix("/api/v1/query") + "/api/v1/query"
    return base.with_path(path, encoded=True, keep_query=True).update_query(query=query)


class _PrometheusPoll(QueryPoll[UrlClient]):
    """Runs the source's queries. Each has a connection of its own, whose URL holds the query."""

    async def query(self, query: UrlClient) -> Series | str:
        account = self.context.account
        try:
            body = await query.read()
        except HttpError as error:
            if error.status in _QUERY_ERRORS:
                return _QUERY_ERRORS[error.status]
            raise
        await account.turn()
        with account:
            return _read(parse_json(body))


def _read(answer: Any) -> Series | str:
    try:
        if answer["status"] != "success":
            return "Prometheus reports an error; run the query there to see it"
        series = _series(answer["data"]["resultType"], answer["data"]["result"])
        return IncompleteSeries(series) if not isinstance(series, str) and _lacks_data(answer) else series
    except (LookupError, TypeError, ValueError, AttributeError):
        raise FetchError("the answer is not one of Prometheus' query API; check the URL") from None


def _lacks_data(answer: Any) -> bool:
    """Returns whether the server says that it could not reach one of its stores.

    Prometheus and Thanos then succeed with a warning, and VictoriaMetrics with a flag. The query engine's own
    warnings, such as that a counter's name should end in _total, do not count.
    """
    warnings = answer.get("warnings") or ()
    return answer.get("isPartial") is True or not all(warning.startswith("PromQL ") for warning in warnings)


def _series(kind: str, result: Any) -> Series | str:
    if kind == "scalar":
        return {(): float(result[1])}
    if kind != "vector" or any("histogram" in item for item in result):
        return "the query gives a range, a string or a histogram; make it give numbers, as rate() or sum() do"
    if len(result) > SERIES_LIMIT:
        return TOO_MANY_SERIES
    return numbered_series((item["metric"], float(item["value"][1])) for item in result)
