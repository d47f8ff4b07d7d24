"""The autoscalers' Prometheus metrics. A policy's series are built at each scrape, so they end with it."""

from collections.abc import Iterator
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
        labels = ("namespace", "policy")
        current, unknown, blocked, held = (
            GaugeMetricFamily(f"rheostat_scaling_{name}", description, labels=labels)
            for name, description in (
                ("current_replicas", "The count that the target is set to."),
                ("unknown", "1 while a metric that the policy needs is unknown or partial, or a rule fails."),
                ("blocked", "1 while a quota or the scheduler keeps the target from having all its pods."),
                ("held", "1 while a scale-down has long been held back for lack of evidence."),
            )
        )
        desired = GaugeMetricFamily(
            "rheostat_scaling_desired_replicas",
            "The count that the policy wants.",
            labels=(*labels, "acting"),
        )
        saved = CounterMetricFamily(
            "rheostat_scaling_asleep_replica_seconds",
            "Time asleep, multiplied by the count before sleep.",
            labels=labels,
        )
        at = self._clock.monotonic()
        for key, values in self.policies.items():
            if (decision := values.decision) is not None:
                current.add_metric(key, decision.target.replicas)
                desired.add_metric((*key, str(values.acting).lower()), decision.replicas)
                unknown.add_metric(key, decision.worst is not None)
                blocked.add_metric(key, values.blocked)
                held.add_metric(key, decision.held_long)
                saved.add_metric(key, values.saved(at))
        yield from (current, desired, unknown, blocked, held, saved)
