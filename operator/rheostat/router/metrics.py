"""Exports the router's own Prometheus metrics."""

import contextlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from rheostat.api.base import Key
from rheostat.router.capacity import Capacity

_POLICY = ("namespace", "policy")
_WAITS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300)
_FIRST_BYTES = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_OUTCOMES = (
    "dispatched",
    "responded",
    "shed",
    "full",
    "timeout",
    "unavailable",
    "too_large",
    "stalled",
    "abandoned",
    "unrouted",
)


class RequestCounts:
    """Holds one policy's figures that change on every request.

    They are plain numbers, because the client library's own counters take a lock and several calls each.
    """

    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(_OUTCOMES, 0)
        self.answers = [0] * 10
        """This counts the answers by the first digit of their status."""
        self.first_bytes = [0] * (len(_FIRST_BYTES) + 1)
        self.first_byte_seconds = 0.0
        self.route_answers: dict[str, list[int]] = {}
        self.prompt_tokens: dict[str, float] = {}

    def keep_routes(self, names: Iterable[str]) -> dict[str, list[int]]:
        """Returns the answers of the policy's routes by name, and drops those of any earlier route."""
        self.route_answers = {name: self.route_answers.get(name) or [0] * 10 for name in names}
        return self.route_answers

    def count_prompt(self, tokens: float, uncached: float) -> None:
        totals = self.prompt_tokens
        totals["hit"] = totals.get("hit", 0.0) + tokens - uncached
        totals["miss"] = totals.get("miss", 0.0) + uncached

    def count_answer(self, status: int, seconds: float | None = None) -> None:
        """Counts an answer to a caller. A pod's answer comes with the time since its request arrived."""
        self.answers[status // 100] += 1
        if seconds is not None:
            self.first_bytes[bisect_left(_FIRST_BYTES, seconds)] += 1
            self.first_byte_seconds += seconds


class _RequestCollector(Collector):
    """Exports the `RequestCounts` of all policies."""

    def __init__(self, counts: Mapping[Key, RequestCounts]) -> None:
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "rheostat_router_requests_total",
            f"Requests by what became of them: {', '.join(_OUTCOMES)}.",
            labels=(*_POLICY, "outcome"),
        )
        answers = CounterMetricFamily(
            "rheostat_router_responses_total",
            "Answers that callers got, from a pod or from the router, by status class.",
            labels=(*_POLICY, "class"),
        )
        first_byte = HistogramMetricFamily(
            "rheostat_router_first_byte_seconds",
            "The time from a request's arrival to the start of its pod's answer, including any queueing.",
            labels=_POLICY,
        )
        by_route = CounterMetricFamily(
            "rheostat_router_route_responses_total",
            "Answers of each route's pods, by status class.",
            labels=(*_POLICY, "route", "class"),
        )
        prompts = CounterMetricFamily(
            "rheostat_router_prompt_tokens_total",
            "Estimated tokens of the prompts sent to pods, by whether the prefix index expected a cache hit.",
            labels=(*_POLICY, "cache"),
        )
        bounds = [*(str(float(bound)) for bound in _FIRST_BYTES), "+Inf"]
        for key, counts in self._counts.items():
            for outcome, count in counts.outcomes.items():
                requests.add_metric((*key, outcome), count)
            _add_classes(answers, key, counts.answers)
            for route, route_answers in counts.route_answers.items():
                _add_classes(by_route, (*key, route), route_answers)
            for result, tokens in counts.prompt_tokens.items():
                prompts.add_metric((*key, result), tokens)
            buckets = list(zip(bounds, accumulate(counts.first_bytes), strict=True))
            first_byte.add_metric(key, buckets, counts.first_byte_seconds)
        return iter((requests, answers, first_byte, by_route, prompts))


def _add_classes(family: CounterMetricFamily, labels: tuple[str, ...], answers: list[int]) -> None:
    for digit in range(1, 5):
        family.add_metric((*labels, f"{digit}xx"), answers[digit])
    family.add_metric((*labels, "5xx"), sum(answers[5:]))


class RouterMetrics:
    """Holds the router's metric families. Each series has the namespace and the name of a policy."""

    def __init__(self, registry: CollectorRegistry) -> None:
        counter = partial(Counter, labelnames=_POLICY, registry=registry)
        gauge = partial(Gauge, labelnames=_POLICY, registry=registry)
        histogram = partial(Histogram, labelnames=_POLICY, registry=registry, buckets=_WAITS)
        self.request_counts: dict[Key, RequestCounts] = {}
        registry.register(_RequestCollector(self.request_counts))
        self.ejections = counter("rheostat_router_ejections_total", "Times that a failing pod was ejected.")
        self.ejected_pods = gauge("rheostat_router_pods_ejected", "Pods that are left out because they fail.")
        self.retries = counter(
            "rheostat_router_retries_total", "Requests that were sent again, to another pod."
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
        self.request_counts.pop(key, None)
        _remove(key, self.pod_failures, self.rule_failures, self.unknown_pods)
        _remove(key, self.in_flight, self.queued, self.queue_time)
        _remove(key, self.ejections, self.ejected_pods, self.retries)

    def remove_window(self, key: Key) -> None:
        """Removes the series of a ScalingWindow that has stopped."""
        _remove(key, self.connections, self.held, self.hold_time, self.wakes)


def export_capacity(registry: CollectorRegistry, capacity: Capacity) -> None:
    used = Gauge(
        "rheostat_router_capacity_used_ratio",
        "The part of the router's memory or file descriptors for traffic that is in use.",
        ("resource",),
        registry=registry,
    )
    used.labels("memory").set_function(lambda: 1 - capacity.free_memory / capacity.memory)
    used.labels("files").set_function(lambda: 1 - capacity.free_files / capacity.files)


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
