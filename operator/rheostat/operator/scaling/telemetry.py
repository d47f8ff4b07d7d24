"""Exports the autoscalers' metrics. A policy's series are built at each scrape, so they end with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rheostat.api.base import Key
from rheostat.runtime.clock import Clock
from rheostat.scaling.decision import Decision


@dataclass(slots=True)
class PolicyMetrics:
    """Holds the Prometheus values of one ScalingWindow."""

    decision: Decision | None = None
    acting: bool = False
    """This is true if the policy is neither a dry run nor in conflict."""
    blocked: bool = False
    _saved: float = 0.0
    _saving: int = 0
    _at: float = 0.0

    def update(self, at: float, decision: Decision | None, acting: bool, before_sleep: int) -> None:
        self._saved, self._at = self.saved(at), at
        self._saving = before_sleep if acting and decision and not decision.target.replicas else 0
        self.decision, self.acting = decision, acting

    def saved(self, at: float) -> float:
        """Returns the replica-seconds that sleep has saved up to `at`."""
        return self._saved + self._saving * (at - self._at)


_GAUGES: tuple[tuple[str, str, Callable[[PolicyMetrics, Decision], float]], ...] = (
    (
        "current_replicas",
        "The count that the target is set to.",
        lambda _, decision: decision.target.replicas,
    ),
    (
        "unknown",
        "1 while a metric that the policy needs is unknown or partial, or a rule fails.",
        lambda _, decision: decision.worst is not None,
    ),
    (
        "blocked",
        "1 while a quota or the scheduler keeps the target from having all its pods.",
        lambda values, _: values.blocked,
    ),
    (
        "held",
        "1 while a scale-down has long been held back for lack of evidence.",
        lambda _, decision: decision.held_long,
    ),
)


class ScalingMetrics(Collector):
    """Registers the metrics of all autoscalers. Each autoscaler keeps its own entry in `policies`."""

    def __init__(self, registry: CollectorRegistry, clock: Clock) -> None:
        self.policies: dict[Key, PolicyMetrics] = {}
        self.decision_lag = Histogram(
            "rheostat_scaling_decision_lag_seconds",
            "The time from the arrival of a sample to the decision that takes it into account.",
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5, 10),
            registry=registry,
        )
        description = "Writes to /scale or to a sleep Lease that failed."
        self.write_errors = Counter("rheostat_scaling_write_errors", description, registry=registry)
        self._clock = clock
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """Yields one family at a time, so that the samples of only one are in memory."""
        at, labels = self._clock.monotonic(), ("namespace", "policy")
        rows = [(key, values, values.decision) for key, values in self.policies.items() if values.decision]
        for name, description, read in _GAUGES:
            gauge = GaugeMetricFamily(f"rheostat_scaling_{name}", description, labels=labels)
            for key, values, decision in rows:
                gauge.add_metric(key, read(values, decision))
            yield gauge
        description = "The count that the policy wants."
        gauge = GaugeMetricFamily(
            "rheostat_scaling_desired_replicas", description, labels=(*labels, "acting")
        )
        for key, values, decision in rows:
            gauge.add_metric((*key, "true" if values.acting else "false"), decision.replicas)
        yield gauge
        description = "Time asleep, multiplied by the count before sleep."
        saved = CounterMetricFamily("rheostat_scaling_asleep_replica_seconds", description, labels=labels)
        for key, values, _ in rows:
            saved.add_metric(key, values.saved(at))
        yield saved
