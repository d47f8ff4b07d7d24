"""Exports the agent's Prometheus metrics, including the series of `emitter` plugins."""

from collections.abc import Iterator, Mapping
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rheostat.node.arbiter import PluginState


class AgentMetrics(Collector):
    """Creates the agent's metrics in a registry, and exports the plugins' latest decisions.

    The decisions are read at each scrape, so a series disappears together with its pod or its policy.
    """

    def __init__(self, registry: CollectorRegistry) -> None:
        self.plugins: Mapping[str, PluginState] = {}
        """These are the plugins of the last tick, by the name of their policy."""
        counter, gauge = partial(Counter, registry=registry), partial(Gauge, registry=registry)
        histogram = partial(Histogram, registry=registry, buckets=(0.01, 0.03, 0.1, 0.3, 1, 3))
        self.tick_seconds = histogram("rheostat_agent_tick_seconds", "How long a tick takes.")
        self.changed_files = gauge(
            "rheostat_agent_changed_files", "The cgroup files whose originals the agent is keeping."
        )
        self.writes = counter(
            "rheostat_agent_cgroup_writes", "Writes to cgroup files.", ["resource", "result"]
        )
        self.evictions = counter("rheostat_agent_evictions", "Attempts to evict a reclaimed pod.", ["result"])
        self.reclaimed_bytes = counter(
            "rheostat_agent_reclaimed_bytes", "The memory that was taken back from reclaimed pods."
        )
        self.failed_saves = counter(
            "rheostat_agent_checkpoint_failures", "Times that the checkpoint could not be written."
        )
        self.corrupt_copies = gauge(
            "rheostat_agent_corrupt_checkpoints", "Copies of the checkpoint that were set aside at start."
        )
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        asked = GaugeMetricFamily(
            "rheostat_agent_allocations",
            "The allocations that a policy asks for.",
            labels=["policy", "dry_run"],
        )
        families: dict[str, Metric] = {}
        for name, plugin in self.plugins.items():
            if plugin.decision is None:
                continue
            dry_run = str(plugin.policy.spec.dry_run).lower()
            asked.add_metric([name, dry_run], len(plugin.decision.allocations))
            for series in plugin.decision.series if plugin.is_active else ():
                if series.name not in families:
                    families[series.name] = Metric(series.name, f"From ResourcePlugin {name}.", "gauge")
                families[series.name].add_sample(series.name, dict(series.labels), series.value)
        yield asked
        yield from families.values()
