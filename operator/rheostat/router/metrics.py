"""The Prometheus metrics that the router exports about itself."""

import contextlib
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from rheostat.api.base import Key

_POLICY = ("namespace", "policy")
_WAITS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300)


class RouterMetrics:
    """Holds the router's metric families. Each series has the namespace and the name of a policy."""

    def __init__(self, registry: CollectorRegistry) -> None:
        counter = partial(Counter, labelnames=_POLICY, registry=registry)
        gauge = partial(Gauge, labelnames=_POLICY, registry=registry)
        histogram = partial(Histogram, labelnames=_POLICY, registry=registry, buckets=_WAITS)
        self.requests = counter(
            "rheostat_router_requests_total",
            "Requests by what became of them: "
            "dispatched, shed, full, timeout, unavailable, too_large or abandoned.",
            labelnames=(*_POLICY, "outcome"),
        )
        self.pod_failures = counter(
            "rheostat_router_pod_failures_total", "Times that a pod refused the proxy or broke off an answer."
        )
        self.rule_failures = counter(
            "rheostat_router_rule_failures_total", "Evaluations of a rule that ended in an error."
        )
        self.in_flight = gauge("rheostat_router_requests_in_flight", "Requests that are at a pod.")
        self.queued = gauge("rheostat_router_requests_queued", "Requests that wait for a pod.")
        self.queue_time = histogram(
            "rheostat_router_queue_seconds", "How long a request that was queued waited."
        )
        self.unknown_pods = gauge(
            "rheostat_router_pods_unknown", "Ready pods for which a metric that a rule reads is unknown."
        )
        self.connections = counter(
            "rheostat_router_connections_total",
            "Connections to a wake port by what became of them: joined, ignored, full, timeout or abandoned.",
            labelnames=(*_POLICY, "outcome"),
        )
        self.held = gauge("rheostat_router_connections_held", "Connections that wait for a Ready pod.")
        self.hold_time = histogram(
            "rheostat_router_hold_seconds", "How long a connection that was held waited."
        )
        self.wakes = counter(
            "rheostat_router_wakes_total", "Times that this router raised a target from zero."
        )

    def remove_dispatch_policy(self, key: Key) -> None:
        """Removes the series of a DispatchPolicy that has stopped."""
        _remove(key, self.requests, self.pod_failures, self.rule_failures, self.unknown_pods)
        _remove(key, self.in_flight, self.queued, self.queue_time)

    def remove_window(self, key: Key) -> None:
        """Removes the series of a ScalingWindow that has stopped."""
        _remove(key, self.connections, self.held, self.hold_time, self.wakes)


def _remove(key: Key, *families: Counter | Gauge | Histogram) -> None:
    for family in families:
        with contextlib.suppress(KeyError):
            family.remove_by_labels(dict(zip(_POLICY, key, strict=True)))


def outcome_counters(family: Counter, key: Key, outcomes: str) -> dict[str, Counter]:
    """Creates a policy's series for each of the space-separated outcomes.

    They are created in advance, so that each starts at 0 and a request that outlives its policy does not
    bring a removed series back.
    """
    return {outcome: family.labels(*key, outcome) for outcome in outcomes.split()}
