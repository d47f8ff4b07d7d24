"""Reads a trace from Prometheus with range queries."""

import json
import math
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from urllib.parse import unquote

import urllib3

from rheostat.authoring.simulation.trace import ROW_LIMIT, BadTrace, Trace
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.sampler import Sampler
from rheostat.metrics.series import Series
from rheostat.providers.builtin.prometheus import PromqlMetric

_POINTS = 5_000
"""One request asks for at most this many steps. Prometheus refuses more than 11,000."""
_ANSWER_LIMIT = 64 * 2**20
_TIMEOUT = 130
"""This exceeds Prometheus' own timeout of two minutes, so that the user sees Prometheus' message."""


class PrometheusClient:
    """Sends range queries to one Prometheus server."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise BadTrace("--prometheus takes an address such as http://localhost:9090")
        path = (parts.path or "").rstrip("/").removesuffix("/api/v1/query")
        self._url = parts._replace(
            auth=None, path=f"{path}/api/v1/query_range", query=None, fragment=None
        ).url
        self._headers = urllib3.make_headers(
            accept_encoding=True, basic_auth=parts.auth and unquote(parts.auth)
        )
        self._headers |= headers

    def ask(self, name: str, query: str, times: Sequence[float], step: float) -> list[Series]:
        """Returns the query's series at each of `times`. `name` is the metric to name in errors."""
        span = {"start": f"{times[0]:.3f}", "end": f"{times[-1]:.3f}", "step": f"{step:.3f}"}
        status, body = self._get({"query": query, **span})
        found: list[Series] = [{} for _ in times]
        try:
            answer = json.loads(body)
            if answer["status"] != "success":
                raise BadTrace(f"Prometheus refuses the query of {name}: {str(answer['error'])[:500]}")
            for series in answer["data"]["result"]:
                labels = tuple(sorted(series["metric"].items()))
                for at, value in series["values"]:
                    if 0 <= (index := round((at - times[0]) / step)) < len(times):
                        found[index][labels] = float(value)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
            hint = "give credentials with --header" if status in (401, 403) else "check the address"
            raise BadTrace(f"{self._url} answers HTTP {status}, and not with numbers; {hint}") from None
        return found

    def _get(self, fields: Mapping[str, str]) -> tuple[int, bytes]:
        try:
            with urllib3.request(
                "GET",
                self._url,
                fields=fields,
                headers=self._headers,
                timeout=_TIMEOUT,
                retries=False,
                redirect=False,
                preload_content=False,
            ) as response:
                body = response.read(_ANSWER_LIMIT + 1)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            cause = "a header cannot be sent" if type(error) is ValueError else error.__cause__ or error
            raise BadTrace(f"cannot ask {self._url}: {cause}") from None
        if len(body) > _ANSWER_LIMIT:
            raise BadTrace(
                f"an answer is larger than {_ANSWER_LIMIT >> 20} MiB; ask for the sum of the series"
            )
        return response.status, body


def steps(start: float, end: float, step: float) -> Sequence[float]:
    if end <= start:
        raise BadTrace("--start must be before --end")
    if (end - start) / step >= ROW_LIMIT:
        raise BadTrace(f"the range has more than {ROW_LIMIT:,} steps; raise --step, or shorten it")
    first, last, width = (round(seconds * 1000) for seconds in (start, end, step))
    return array("d", (millis / 1000 for millis in range(first, last + 1, width)))


def fetch(
    server: PrometheusClient,
    metrics: Collection[str],
    queries: Mapping[str, str],
    sources: Iterable[CompiledSource],
    times: Sequence[float],
    step: float,
) -> Trace:
    """Returns a trace of `metrics`. Each comes from its entry in `queries`, or else from its source."""
    left = set(metrics) - queries.keys()
    needed = [
        source for source in sources if source.provider == "prometheus" and left & source.metrics.keys()
    ]
    if missing := sorted(left.difference(*(source.metrics for source in needed))):
        raise BadTrace(
            f"the policy reads metrics.{missing[0]}, and no prometheus source in its file defines it; "
            f"give --query '{missing[0]}=PROMQL'"
        )
    columns = {name: array("d") for name in (*metrics, *queries)}
    samplers = [Sampler() for _ in needed]
    for first in range(0, len(times), _POINTS):
        part = times[first : first + _POINTS]
        for name, query in queries.items():
            columns[name].extend(map(_total, server.ask(name, query, part, step)))
        measured: dict[str, list[float]] = {}
        for source, sampler in zip(needed, samplers, strict=True):
            measured = _measure(server, source, sampler, part, step) | measured
        for name in left:
            columns[name].extend(measured[name])
    return Trace(times, columns)


def _total(series: Series) -> float:
    total = sum(series.values()) if series else math.nan
    return total if math.isfinite(total) else math.nan


def _measure(
    server: PrometheusClient, source: CompiledSource, sampler: Sampler, times: Sequence[float], step: float
) -> dict[str, list[float]]:
    answers = {
        name: server.ask(name, metric.query or "", times, step)
        for name, metric in source.measured(PromqlMetric).items()
    }
    samples = [
        sampler.read(
            source,
            {name: answer[index] for name, answer in answers.items()},
            at,
            datetime.fromtimestamp(at, UTC),
        )
        for index, at in enumerate(times)
    ]
    return {name: [sample.metrics.get(name, math.nan) for sample in samples] for name in source.metrics}
