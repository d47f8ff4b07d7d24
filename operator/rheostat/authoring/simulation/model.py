"""Runs a policy against the queue model, so that its decisions feed back into its metrics.

The model stands for a router in front of the target. At zero replicas, the first request wakes the target at
once. Otherwise there is a decision at the end of each step, on that step's metrics.
"""

import math
from array import array
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from rheostat import cel
from rheostat.authoring.simulation.hpa import BUSY_SLOTS
from rheostat.authoring.simulation.load import Load
from rheostat.authoring.simulation.results import ReplayResult, WaitTimes
from rheostat.authoring.simulation.trace import ARRIVALS, REQUESTS, BadTrace, Trace, step_ends
from rheostat.authoring.workload import SimulatedWorkload
from rheostat.metrics.policy import CompiledSource
from rheostat.scaling.behavior import QUEUEING_FOR
from rheostat.scaling.policy import CompiledScaling

OF_ROUTERS = ("waiting", "inFlight", ARRIVALS, "late")
OF_PODS = ("queue", "running", REQUESTS)


@dataclass(frozen=True)
class QueueModel:
    """Holds the load, and the settings of the queue that serves it."""

    load: Load
    slots: int
    late_after: float
    step: float

    @property
    def seconds(self) -> float:
        return self.load.end - self.load.start


class _DerivedMetrics:
    """Evaluates those `expression` metrics of a policy's sources that the policy needs."""

    def __init__(self, policy: CompiledScaling, sources: Collection[CompiledSource]) -> None:
        self._steps: list[tuple[str, cel.Program, bool, bool]] = []
        """Each holds a name, its program, whether it is evaluated for each pod, and whether it is summed."""
        defined = {name: (source, metric) for source in sources for name, metric in source.metrics.items()}

        def add(name: str, reader: str) -> None:
            source, metric = defined.get(name, (None, None))
            if source is not None and metric is not None and metric.expression is not None:
                for path in metric.expression.reads:
                    if path[0] == "metrics" and len(path) > 1:
                        add(path[1], f"metrics.{name}")
                if all(name != step[0] for step in self._steps):
                    is_summed = metric.spec.across_pods == "sum"
                    self._steps.append((name, metric.expression, source.per_pod, is_summed))
            elif name not in (*OF_ROUTERS, *OF_PODS):
                raise BadTrace(
                    f"{reader} reads metrics.{name}, and the queue model gives only "
                    f"{', '.join((*OF_ROUTERS, *OF_PODS))} and the expressions of sources in the same file"
                )

        for name in policy.metric_names:
            add(name, "the policy")

    def add_to(self, values: dict[str, float | None], ready: int, now: datetime) -> None:
        """Adds the metrics to `values`. One of pods is evaluated for a pod with an equal share of each."""
        if not self._steps:
            return
        whole = {name: value for name, value in values.items() if value is not None}
        of_pod = {name: whole[name] / ready for name in OF_PODS if ready and name in whole}
        for name, program, per_pod, is_summed in self._steps:
            known = of_pod if per_pod else whole
            try:
                known[name] = float(program.evaluate({"metrics": known, "sets": {}, "now": now}))
                values[name] = known[name] * (ready if per_pod and is_summed else 1)
            except cel.EvalError:
                values[name] = None


class ModelRun:
    """Runs one workload through the model."""

    def __init__(
        self, name: str, workload: SimulatedWorkload, sources: Collection[CompiledSource], model: QueueModel
    ) -> None:
        policy = workload.policy
        self._workload, self._model = workload, model
        self._feed = model.load.feed(model.late_after)
        self._derived = _DerivedMetrics(policy, sources)
        self._result = ReplayResult(name, peak=workload.replicas, cold_requests=0)
        self._has_router = not set(OF_ROUTERS).isdisjoint(policy.metric_names) or any(
            source.provider == "router" for source in sources
        )
        # With only `wake.service`, the router is in the path just until a pod is Ready.
        self._is_fronted = self._has_router or policy.spec.wake is None or policy.spec.wake.front is not None
        # A policy may add up the router's queue and the pods' own, and a request is in only one of them.
        self._waits_in_router = "waiting" in policy.metric_names
        self._values: Mapping[str, float | None] = {BUSY_SLOTS: 0.0}
        self._before = (0.0, 0.0, 0.0, 0.0)

    def run(self, advanced: Callable[[], object] = lambda: None) -> tuple[Trace, ReplayResult]:
        """Returns the request rate of each step, and what the policy has made of it."""
        load, feed, result = self._model.load, self._feed, self._result
        times, rates, late = array("d"), array("d"), array("d")
        for end in step_ends(self._model.seconds, self._model.step):
            seconds = end - feed.now
            self._pass_time(end)
            values = self._values = self._measure(seconds)
            self._decide(values, has_arrivals=bool(values[ARRIVALS]))
            times.append(load.start + end)
            rates.append(values[ARRIVALS] or 0.0)
            late.append(values["late"] or 0.0)
            result.counts.append(self._workload.replicas)
            advanced()
        feed.queue.abandon(feed.now)
        totals = feed.totals
        waits = {f"p{percent}": totals.percentile(percent) for percent in (50, 90, 99)}
        result.waiting = WaitTimes(
            totals.arrived, round(totals.late + feed.queue.overdue(feed.now)), waits, late
        )
        return Trace(times, {REQUESTS: rates}, load.notes, of_arrivals=True, began=load.start), result

    def _pass_time(self, end: float) -> None:
        """Serves the requests up to `end`, in spans between which pods become Ready or the target wakes."""
        workload, feed, result = self._workload, self._feed, self._result
        may_wake = workload.policy.sleeps
        while (start := feed.now) < end:
            workload.advance(start)
            feed.resize(workload.ready * self._model.slots)
            first = feed.next_arrival(end) if may_wake and not workload.replicas else None
            until, arrived = min(end, workload.next_ready) if first is None else first, feed.totals.arrived
            feed.advance(until)
            result.pass_time(until - start, workload, feed.totals.arrived - arrived)
            if first is not None:
                self._decide({**self._values, "waiting": 1.0}, has_arrivals=True)
                may_wake = False

    def _measure(self, seconds: float) -> dict[str, float | None]:
        workload, feed = self._workload, self._feed
        queue, totals = feed.queue, feed.totals
        workload.advance(feed.now)
        ended = totals.arrived - queue.running - queue.waiting
        late = max(totals.late + queue.overdue(feed.now), self._before[2])
        now = float(totals.arrived), max(ended, self._before[1]), late, totals.busy_seconds
        arrivals, ends, lates, busy = (
            (new - old) / seconds for new, old in zip(now, self._before, strict=True)
        )
        self._before = now
        running = float(round(queue.running))
        values: dict[str, float | None] = {
            "waiting": float(math.ceil(queue.waiting)),
            "inFlight": running,
            ARRIVALS: arrivals,
            "late": lates,
            BUSY_SLOTS: max(busy, 0.0),
        }
        if workload.ready or not workload.from_pods:
            values["queue"] = 0.0 if self._waits_in_router else values["waiting"]
            values |= {"running": running, REQUESTS: ends}
        self._derived.add_to(values, workload.ready, self._now())
        return values

    def _decide(self, values: Mapping[str, float | None], *, has_arrivals: bool) -> None:
        workload, feed = self._workload, self._feed
        has_work = has_arrivals or bool(values.get("waiting") or values.get("inFlight"))
        decision = workload.decide(
            round(feed.now, 6),
            self._now(),
            values,
            active=has_work and (self._is_fronted or not workload.ready) and workload.policy.sleeps,
            queued=self._has_router and feed.totals.queued_at > feed.now - QUEUEING_FOR,
        )
        self._result.record(self._model.load.start + feed.now, decision)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(self._model.load.start + self._feed.now, UTC)
