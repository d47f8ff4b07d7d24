"""Implements the `external` provider, which reads the API that KEDA and cloud adapters serve."""

from typing import Annotated

from pydantic import Field

from rheostat.api.selectors import LabelSelector
from rheostat.api.units import parse_quantity
from rheostat.kube.resources import Collection
from rheostat.metrics.exposition import SERIES_LIMIT
from rheostat.metrics.policy import MetricSpec
from rheostat.metrics.series import Series
from rheostat.providers.interface import Provider, ProviderContext
from rheostat.providers.metrics_api import AdapterError, list_metrics
from rheostat.providers.poller import TOO_MANY_SERIES, QueryPoll, numbered_series


class ExternalMetric(MetricSpec):
    """Describes a metric that an adapter serves."""

    metric: Annotated[str, Field(pattern=r"^\.*[^./%][^/%]*$", max_length=253)] | None = None
    """The metric's name in external.metrics.k8s.io."""
    selector: LabelSelector | None = None
    """The labels of the series to read."""


class ExternalProvider(Provider):
    """Reads external.metrics.k8s.io. It has no settings, so write `external: {}`."""

    metric_model = ExternalMetric

    async def run(self, context: ProviderContext) -> None:
        await _ExternalPoll(context, context.policy.measured(ExternalMetric)).until_cancelled()


class _ExternalPoll(QueryPoll[ExternalMetric]):
    """Asks the adapter for each of the source's metrics."""

    async def query(self, query: ExternalMetric) -> Series | str:
        collection = Collection("external.metrics.k8s.io/v1beta1", query.metric or "")
        try:
            items = await list_metrics(self.context, collection, query.selector)
        except AdapterError as error:
            # A 404 does not mean "absent", because it is also the answer when the adapter is gone.
            if error.status in (400, 404):
                return str(error)
            raise
        if len(items) > SERIES_LIMIT:
            return TOO_MANY_SERIES
        try:
            return numbered_series(
                (item.get("metricLabels") or {}, parse_quantity(item["value"])) for item in items
            )
        except (LookupError, TypeError, ValueError, AttributeError):
            return "the adapter's value is not a quantity"
