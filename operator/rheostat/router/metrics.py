"""The router's own metrics. A policy's series go when the policy does."""

import contextlib

from prometheus_client import Counter, Gauge, Histogram

from rheostat.api.base import Key

_POLICY = ("namespace", "policy")
_WAITS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300)

REQUESTS = Counter(
    "rheostat_router_requests_total",
    "Requests by what became of them: dispatched, shed, full, timeout, unavailable, too_large or abandoned.",
    (*_POLICY, "outcome"),
)
POD_FAILURES = Counter(
    "rheostat_router_pod_failures_total",
    "Times that a pod refused the proxy or broke off an answer.",
    _POLICY,
)
RULE_FAILURES = Counter(
    "rheostat_router_rule_failures_total", "Evaluations of a rule that ended in an error.", _POLICY
)
IN_FLIGHT = Gauge("rheostat_router_requests_in_flight", "Requests that are at a pod.", _POLICY)
QUEUED = Gauge("rheostat_router_requests_queued", "Requests that wait for a pod.", _POLICY)
QUEUE_TIME = Histogram(
    "rheostat_router_queue_seconds", "How long a request that was queued waited.", _POLICY, buckets=_WAITS
)
UNMEASURED = Gauge(
    "rheostat_router_pods_unknown", "Ready pods for which a metric that a rule reads is unknown.", _POLICY
)
CONNECTIONS = Counter(
    "rheostat_router_connections_total",
    "Connections to a wake port by what became of them: joined, ignored, full, timeout or abandoned.",
    (*_POLICY, "outcome"),
)
HELD = Gauge("rheostat_router_connections_held", "Connections that wait for a Ready pod.", _POLICY)
HOLD_TIME = Histogram(
    "rheostat_router_hold_seconds", "How long a connection that was held waited.", _POLICY, buckets=_WAITS
)
WAKES = Counter("rheostat_router_wakes_total", "Times that this router raised a target from zero.", _POLICY)

OF_REQUESTS = (REQUESTS, POD_FAILURES, RULE_FAILURES, IN_FLIGHT, QUEUED, QUEUE_TIME, UNMEASURED)
OF_WAKING = (CONNECTIONS, HELD, HOLD_TIME, WAKES)


def outcomes(counter: Counter, key: Key, names: str) -> dict[str, Counter]:
    """Made up front, so that each starts at 0 and work that outlives its policy brings no series back."""
    return {name: counter.labels(*key, name) for name in names.split()}


def forget(metrics: tuple[Counter | Gauge | Histogram, ...], key: Key) -> None:
    for metric in metrics:
        with contextlib.suppress(KeyError):
            metric.remove_by_labels(dict(zip(_POLICY, key, strict=True)))
