"""Implements the `customMetrics` provider, which reads what an adapter says about pods or about one object.

Every path starts with the source's namespace. Its other steps come from the API server's discovery or from
fields whose patterns allow neither a slash nor `..`, and each step is quoted.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

from pydantic import Field

from rheostat.api.base import Model, exactly_one
from rheostat.api.fields import ObjectName
from rheostat.api.selectors import LabelSelector
from rheostat.api.units import parse_quantity
from rheostat.kube import resources
from rheostat.metrics.exposition import SERIES_LIMIT
from rheostat.metrics.sampler import STARTING, SampleTime
from rheostat.metrics.samples import FetchError, Sample
from rheostat.metrics.series import Series
from rheostat.metrics.targets import SINGLE_TARGET, ScrapeTarget
from rheostat.providers.interface import Provider, ProviderContext
from rheostat.providers.metrics_api import (
    NOT_A_QUANTITY,
    AdapterError,
    AdapterMetric,
    MeasuredPods,
    fetch,
    list_metrics,
)
from rheostat.providers.poller import (
    CONCURRENT_QUERIES,
    TOO_MANY_SERIES,
    Poll,
    gather_by_key,
    numbered_series,
)

_GROUP = "custom.metrics.k8s.io"
_VERSIONS = ("v1beta2", "v1beta1")
"""The parts that are read are the same in both versions. Many adapters serve only one of them."""

_Values = Mapping[str, Series] | str
"""This holds one metric's series by the name of their target, or why the metric cannot be read."""


class DescribedObject(Model):
    """Names the object that the metrics describe."""

    api_version: Annotated[
        str, Field(pattern=r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9][-a-z0-9]*$", max_length=317)
    ] = "v1"
    """The object's API group and version. As in an HPA, only the group matters."""
    kind: Annotated[str, Field(pattern=r"^[A-Za-z][-A-Za-z0-9]*$", max_length=63)]
    """Any namespaced kind, or Namespace, which always means the source's own."""
    name: ObjectName
    """The object's name, in the source's namespace."""


class CustomMetricsProvider(Provider):
    """Reads custom.metrics.k8s.io, for each selected pod or for one object."""

    cel_rules = (exactly_one("selector", "object"),)
    metric_model = AdapterMetric
    target_kind = "pod"

    selector: LabelSelector | None = None
    """Selects the pods to measure, in this namespace. A pod counts from the time that it is first Ready."""
    object: DescribedObject | None = None
    """The object to measure, such as an Ingress or a Service."""

    def kind_of_targets(self) -> str:
        return "" if self.object else self.target_kind

    async def run(self, context: ProviderContext) -> None:
        if self.selector is None:
            await _CustomMetricsPoll(context, self, context.single_target()).until_cancelled()
            return
        pods = MeasuredPods(context.clock)
        async with context.pod_targets(self.selector, pods.changed):
            await _CustomMetricsPoll(context, self, pods).until_cancelled()


class _CustomMetricsPoll(Poll[dict[str, _Values]]):
    """Makes one request for each metric, which covers all of the source's targets."""

    def __init__(
        self, context: ProviderContext, provider: CustomMetricsProvider, targets: Collection[ScrapeTarget]
    ) -> None:
        super().__init__(context, targets)
        self._provider, self._metrics = provider, context.policy.measured(AdapterMetric)
        self._concurrency = asyncio.Semaphore(CONCURRENT_QUERIES)
        self._path_of: Callable[[str], str] | None = None

    async def fetch(self) -> dict[str, _Values]:
        if not self.targets:
            return {}
        path_of = self._path_of = self._path_of or await _discover(self.context, self._provider.object)
        specs = self._metrics.items()
        return await gather_by_key(
            {name: self._query(path_of(spec.metric or ""), spec.selector) for name, spec in specs}
        )

    def read(self, target: ScrapeTarget, answer: dict[str, _Values], time: SampleTime) -> Sample:
        starting = isinstance(self.targets, MeasuredPods) and self.targets.is_starting(target)
        found: dict[str, Series | str] = {}
        for name in self._metrics:
            values = answer.get(name, STARTING)  # The first pod may have appeared after an empty fetch.
            found[name] = (
                values if isinstance(values, str) else values.get(target.name, STARTING if starting else {})
            )
        return target.sampler.read(self.context.policy, found, *time)

    async def _query(self, path: str, labels: LabelSelector | None) -> _Values:
        pods = self._provider.selector
        try:
            async with self._concurrency:
                items = await list_metrics(self.context, path, labelSelector=pods, metricLabelSelector=labels)
        except AdapterError as error:
            self._path_of = None  # Another adapter may have taken over, with another version.
            if error.is_about_metric:
                return str(error)
            raise
        if len(items) > SERIES_LIMIT:
            return TOO_MANY_SERIES
        await self.context.account.turn()
        with self.context.account:
            return _by_target(items, per_pod=pods is not None)


def _by_target(items: list[Any], *, per_pod: bool) -> _Values:
    values: defaultdict[str, list[float]] = defaultdict(list)
    try:
        for item in items:
            name = item["describedObject"]["name"] if per_pod else SINGLE_TARGET
            values[name].append(parse_quantity(item["value"]))
    except (LookupError, TypeError, ValueError, AttributeError):
        return NOT_A_QUANTITY
    return {name: numbered_series(({}, value) for value in found) for name, found in values.items()}


async def _discover(context: ProviderContext, described: DescribedObject | None) -> Callable[[str], str]:
    """Returns a function that gives the path of a metric, for the object or else for the pods."""
    try:
        served = await _versions(context, _GROUP)
        version = next((version for version in _VERSIONS if version in served), None)
        if version is None:
            raise FetchError(f"nothing serves {_GROUP} in {' or '.join(_VERSIONS)}; install an adapter")
        api, namespace = f"{_GROUP}/{version}", context.namespace
        if described is None:
            resource, name = "pods", "*"
        elif described.kind == "Namespace" and "/" not in described.api_version:
            return lambda metric: resources.Collection(api, "metrics").path(namespace, metric)
        else:
            resource, name = await _resource(context, described), described.name
    except (LookupError, TypeError, AttributeError):
        raise FetchError("an API's discovery document cannot be read") from None
    return lambda metric: resources.Collection(api, resource).path(namespace, name, metric)


async def _resource(context: ProviderContext, described: DescribedObject) -> str:
    """Returns the name that an adapter has for a kind, such as ingresses.networking.k8s.io."""
    group = described.api_version.rpartition("/")[0]
    for version in await _versions(context, group) if group else ["v1"]:
        for resource in await _listed(
            context, resources.group_path(f"{group}/{version}".lstrip("/")), "resources"
        ):
            if resource["kind"] != described.kind or "/" in resource["name"]:
                continue
            if not resource["namespaced"]:
                raise FetchError(f"{described.kind} is cluster-scoped; a source reads only its namespace")
            return f"{resource['name']}.{group}".rstrip(".")
    raise FetchError(f"the cluster has no kind {described.kind} in {described.api_version}")


async def _versions(context: ProviderContext, group: str) -> list[str]:
    return [entry["version"] for entry in await _listed(context, f"/apis/{group}", "versions")]


async def _listed(context: ProviderContext, path: str, field: str) -> Any:
    """Returns a list from a discovery document. It is empty if the cluster lacks that API."""
    try:
        return (await fetch(context, path)).get(field) or []
    except AdapterError as error:
        if error.status == 404:
            return []
        raise
