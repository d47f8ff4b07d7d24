"""The sources' own metrics. They are worked out when asked for, so a scrape pays nothing for them."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from rheostat.api.base import Key
from rheostat.providers.source import Source


def _age(source: Source) -> float:
    now = source.now
    return now - min(
        (each.answered_at or each.added_at for each in source.fleet.targets.values()), default=now
    )


_Family = type[GaugeMetricFamily | CounterMetricFamily]
_FAMILIES: tuple[tuple[_Family, str, str, Callable[[Source], float]], ...] = (
    (
        GaugeMetricFamily,
        "rheostat_source_sample_age_seconds",
        "How long the target that has waited longest has gone without a good answer.",
        _age,
    ),
    (
        GaugeMetricFamily,
        "rheostat_source_targets",
        "The targets being measured.",
        lambda source: len(source.fleet.targets),
    ),
    (
        GaugeMetricFamily,
        "rheostat_source_fresh_targets",
        "Those with a fresh sample.",
        lambda source: len(source.fleet.fresh),
    ),
    (
        CounterMetricFamily,
        "rheostat_source_scrapes",
        "Fetches, good and bad.",
        lambda source: source.counts.fetches,
    ),
    (
        CounterMetricFamily,
        "rheostat_source_scrape_errors",
        "Fetches that failed.",
        lambda source: source.counts.errors,
    ),
)


class _Sources(Collector):
    def __init__(self) -> None:
        self.running: Mapping[Key, Source] = {}

    def collect(self) -> Iterator[Metric]:
        """One family at a time, so that thousands of sources hold nothing up for long."""
        for kind, name, description, value in _FAMILIES:
            family = kind(name, description, labels=("namespace", "source"))
            for key, source in self.running.items():
                family.add_metric(key, value(source))
            yield family


SOURCES = _Sources()
REGISTRY.register(SOURCES)
