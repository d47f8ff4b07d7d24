"""The operator's metrics about pod dispatch. They are read from the runners, and so go with their policy."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rheostat.kube.leases import Liveness
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.runner import PodRunner
from rheostat.runtime.clock import Clock


class DispatchMetrics(Collector):
    def __init__(self, dispatcher: Dispatcher, clock: Clock) -> None:
        self._dispatcher = dispatcher
        self._clock = clock

    def collect(self) -> Iterator[Metric]:
        dispatched = _counter("pods", "Pods to which this replica gave a scheduler.")
        rescued = _counter("rescued_pods", "Pods that this replica deleted from a dead scheduler.")
        left = _counter("skipped_pods", "Matching pods that this replica left as they were.", "reason")
        live = _gauge("scheduler_live", "1 while the scheduler's Lease is being renewed.")
        load = _gauge("scheduler_load", "The scheduler's backlog, over all policies.")
        waiting = _gauge("waiting_pods", "The policy's pods that are neither bound nor gated.")
        backlog, now = self._dispatcher.backlog, self._clock.monotonic()
        backlog.expire(now)
        for key, runner in self._dispatcher.placers.items():
            assert isinstance(runner, PodRunner)
            for name, lease in runner.policy.pods.leases.items():
                labels = [*key, name]
                dispatched.add_metric(labels, runner.dispatched[name])
                rescued.add_metric(labels, runner.rescuer.rescued[name])
                live.add_metric(labels, self._dispatcher.leases.state(lease, now) is Liveness.LIVE)
                load.add_metric(labels, backlog.load(name))
                waiting.add_metric(labels, len(backlog.waiting(key, name)))
            for reason in ("NoScheduler", "RuleFailed"):
                left.add_metric([*key, reason], runner.left[reason])
        yield from (dispatched, rescued, left, live, load, waiting)


def _counter(name: str, text: str, by: str = "scheduler") -> CounterMetricFamily:
    return CounterMetricFamily(f"rheostat_dispatch_{name}", text, labels=("namespace", "policy", by))


def _gauge(name: str, text: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"rheostat_dispatch_{name}", text, labels=("namespace", "policy", "scheduler"))
