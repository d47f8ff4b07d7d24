"""Puts the plugins' series on the agent's /metrics page."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rheostat.node.arbiter import PluginState


class AgentMetrics(Collector):
    def __init__(self, registry: CollectorRegistry) -> None:
        self.plugins: Mapping[str, PluginState] = {}
        buckets = (0.01, 0.03, 0.1, 0.3, 1, 3)
        self.tick_seconds = Histogram(
            "rheostat_agent_tick_seconds", "How long a tick takes.", buckets=buckets, registry=registry
        )
        self.changed_files = Gauge(
            "rheostat_agent_changed_files", "Cgroup files whose originals are kept.", registry=registry
        )
        self.cgroup_writes = Counter(
            "rheostat_agent_cgroup_writes",
            "Writes to cgroup files.",
            ["resource", "result"],
            registry=registry,
        )
        self.evictions = Counter(
            "rheostat_agent_evictions", "Attempts to evict a reclaimed pod.", ["result"], registry=registry
        )
        self.checkpoint_failures = Counter(
            "rheostat_agent_checkpoint_failures", "Failed writes of the checkpoint.", registry=registry
        )
        self.corrupt_checkpoints = Gauge(
            "rheostat_agent_corrupt_checkpoints", "Checkpoint copies set aside at start.", registry=registry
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
            asked.add_metric(
                [name, str(plugin.policy.spec.dry_run).lower()], len(plugin.decision.allocations)
            )
            for series in plugin.decision.series if plugin.is_active else ():
                if series.name not in families:
                    families[series.name] = Metric(series.name, f"From ResourcePlugin {name}.", "gauge")
                families[series.name].add_sample(series.name, dict(series.labels), series.value)
        yield asked
        yield from families.values()
