"""The `prometheus` provider: instant queries."""

import contextlib
from functools import partial
from typing import Any

from yarl import URL

from rheostat.api.metric_source import PrometheusProvider
from rheostat.metrics.exposition import SERIES_LIMIT
from rheostat.metrics.sampler import parse_json
from rheostat.metrics.samples import FetchError
from rheostat.metrics.series import Series
from rheostat.providers.endpoint import Endpoint
from rheostat.providers.job import Job
from rheostat.providers.queries import TOO_MANY, Incomplete, Query, numbered, poll_each
from rheostat.providers.response import HttpError

_QUERY_FAULTS = {
    400: "Prometheus refuses the query (HTTP 400); check its PromQL",
    422: "Prometheus cannot evaluate the query (HTTP 422); run it there to see why",
}


async def measure(job: Job, settings: PrometheusProvider) -> None:
    base = URL(settings.url)
    path = base.raw_path.rstrip("/").removesuffix("/api/v1/query") + "/api/v1/query"
    url = base.with_path(path, encoded=True, keep_query=True)
    queries: dict[str, Query] = {}
    with contextlib.ExitStack() as endpoints:
        for name, metric in job.policy.metrics.items():
            if metric.spec.query is not None:
                endpoint = Endpoint.of_json(url.update_query(query=metric.spec.query), job.surroundings.guard)
                endpoints.callback(endpoint.close)
                queries[name] = partial(_ask, job, endpoint)
        await poll_each(job, queries)


async def _ask(job: Job, endpoint: Endpoint) -> Series | str:
    try:
        body = await endpoint.read(job.keyring.access, job.account)
    except HttpError as error:
        if error.status in _QUERY_FAULTS:
            return _QUERY_FAULTS[error.status]
        raise
    await job.account.turn()
    with job.account:
        return _read(parse_json(body))


def _read(answer: Any) -> Series | str:
    try:
        if answer["status"] != "success":
            return "Prometheus reports an error; run the query there to see it"
        series = _series(answer["data"]["resultType"], answer["data"]["result"])
        return Incomplete(series) if not isinstance(series, str) and _lacks_data(answer) else series
    except (LookupError, TypeError, ValueError, AttributeError):
        raise FetchError("the answer is not one of Prometheus' query API; check the URL") from None


def _lacks_data(answer: Any) -> bool:
    """With a store out of reach, Prometheus and Thanos succeed with a warning, VictoriaMetrics with a flag.

    The query engine's own remarks, such as that a counter's name should end in _total, are no such warning.
    """
    warnings = answer.get("warnings") or ()
    return answer.get("isPartial") is True or not all(each.startswith("PromQL ") for each in warnings)


def _series(kind: str, result: Any) -> Series | str:
    if kind == "scalar":
        return {(): float(result[1])}
    if kind != "vector" or any("histogram" in each for each in result):
        return "the query gives a range, a string or a histogram; make it give numbers, as rate() or sum() do"
    if len(result) > SERIES_LIMIT:
        return TOO_MANY
    return numbered((each["metric"], float(each["value"][1])) for each in result)
