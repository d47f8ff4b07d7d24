"""A simulated Deployment, router and callers in a closed loop with the real sources and scaler.

Time is simulated. Each caller always has one request open. The router spreads the requests evenly over the
Ready pods, up to each pod's slots, and queues the rest. A deleted pod keeps its requests until it has
drained.
"""

import itertools
import math
from dataclasses import dataclass
from datetime import UTC, datetime

from rheostat.metrics.coverage import Replicas
from rheostat.metrics.merged import MergedSources
from rheostat.metrics.samples import Sample
from rheostat.metrics.targets import TargetSet
from rheostat.scaling.decision import TargetState
from rheostat.scaling.scaler import Scaler
from tests.support import scaling, sources

PER_REPLICA = 8
BY_PODS = {"name": "pods", "replicas": f"metrics.busy / {PER_REPLICA}.0"}
BY_ROUTER = {"name": "router", "replicas": f"(metrics.waiting + metrics.inFlight) / {PER_REPLICA}.0"}
_NOW = datetime(2026, 1, 5, tzinfo=UTC)
_GRACE_PERIOD = 30


@dataclass(eq=False)
class Pod:
    """A simulated pod. Its times are in simulated seconds."""

    uid: str
    revision: int
    ready_at: float
    busy: int = 0
    gone_at: float = math.inf
    silent: bool = False

    @property
    def terminating(self):
        return self.gone_at < math.inf


class Deployment:
    """A model of Kubernetes' Deployment controller, with rolling updates and proportional scaling."""

    def __init__(self, replicas, *, surge=0.25, unavailable=0.25, start=lambda: 0, drain=0):
        self.replicas, self.at, self.revision = replicas, 0, 0
        self.surge, self.unavailable, self.start, self.drain = surge, unavailable, start, drain
        self._uids = map("pod-{}".format, itertools.count())
        self.pods = [Pod(next(self._uids), 0, 0) for _ in range(replicas)]
        self._old_start = start

    @property
    def live(self):
        return [pod for pod in self.pods if not pod.terminating]

    @property
    def ready(self):
        return [pod for pod in self.live if pod.ready_at <= self.at]

    def roll_out(self, start=None):
        """Starts a rollout. `start` returns the start-up time of each new pod, which may be infinite."""
        self.revision += 1
        self.start = start or self.start

    def delete(self, pod):
        pod.gone_at = self.at + self.drain

    def scale(self, replicas):
        old, live = self._old(), self.live
        self.replicas = replicas
        if old:
            self._resize(old, round(len(old) * (replicas + self._surge) / len(live)), self._old_start, -1)

    def tick(self):
        self.at += 1
        old = self._old()
        new = [pod for pod in self.live if pod not in old]
        room = self.replicas + self._surge - len(old) if old else self.replicas
        self._resize(new, max(min(self.replicas, room), 0), self.start, self.revision)
        least = self.replicas - max(math.floor(self.replicas * self.unavailable), not self._surge)
        new_unready = sum(pod.ready_at > self.at for pod in self.live if pod not in old)
        for pod in self._most_expendable(old)[: max(len(self.live) - least - new_unready, 0)]:
            self.delete(pod)
        self.pods = [pod for pod in self.pods if pod.gone_at > self.at]

    @property
    def _surge(self):
        return math.ceil(self.replicas * self.surge)

    def _old(self):
        return [pod for pod in self.live if pod.revision != self.revision]

    def _most_expendable(self, pods):
        return sorted(pods, key=lambda pod: -pod.ready_at)

    def _resize(self, pods, count, start, revision):
        for pod in self._most_expendable(pods)[: max(len(pods) - count, 0)]:
            self.delete(pod)
        self.pods += [Pod(next(self._uids), revision, self.at + start()) for _ in range(count - len(pods))]


class Loop:
    """Runs the loop in steps of one second: update the Deployment, route, scrape and decide.

    `reports` returns a pod's metric. If `routed` is false, the scaler does not know of the router's queue.
    """

    def __init__(
        self, deployment, spec, *, slots=PER_REPLICA, routed=True, reports=lambda pod: pod.busy, **source
    ):
        self.deployment, self.slots, self.routed, self.reports = deployment, slots, routed, reports
        self.callers = self.waiting = 0
        self.answers_while_draining = True
        self.counts = [deployment.replicas]
        self._scaler = Scaler(scaling.policy(spec))
        self._view = MergedSources(lambda: None)
        metrics = [{"name": "busy", "series": "busy", "acrossPods": source.pop("across", "sum")}]
        self._pods = self._fleet(sources.policy(metrics=metrics, interval="1s", **source))
        self._routers = self._fleet(sources.policy(router={"dispatchPolicy": "app"}))
        self._view.bind({"pods": self._pods, "router": self._routers})

    def run(self, seconds, callers=None):
        """Runs for `seconds`, and returns the final replica count."""
        self.callers = self.callers if callers is None else callers
        for _ in range(seconds):
            self.deployment.tick()
            self._route()
            self._scrape()
            self._decide()
        return self.deployment.replicas

    def _fleet(self, policy):
        fleet = TargetSet(policy, lambda uid: self._view.changed(fleet, uid))
        return fleet

    def _route(self):
        ready = sorted(self.deployment.ready, key=lambda pod: pod.ready_at)
        self.waiting = max(self.callers - sum(pod.busy for pod in self.deployment.pods if pod.terminating), 0)
        for index, pod in enumerate(ready):
            pod.busy = min(math.ceil(self.waiting / (len(ready) - index)), self.slots)
            self.waiting -= pod.busy

    def _scrape(self):
        """Scrapes the pods. A pod is first scraped one second after it becomes Ready."""
        fleet, at = self._pods, self.deployment.at
        for uid in {*fleet.active, *fleet.draining} - {pod.uid for pod in self.deployment.pods}:
            fleet.remove(uid)
        for pod in self.deployment.pods:
            target = fleet.active.get(pod.uid) or fleet.draining.get(pod.uid)
            if pod.terminating:
                fleet.drain(pod.uid, at + _GRACE_PERIOD)
            if target is None:
                if pod.ready_at <= at and not pod.terminating:
                    fleet.add(pod.uid, pod.uid, at, new=at > 1)
            elif pod.silent or (pod.terminating and not self.answers_while_draining):
                fleet.fail(target, "no answer")
            else:
                fleet.record(target, Sample({"busy": float(self.reports(pod))}, taken_at=at))
        load = {"waiting": float(self.waiting), "inFlight": float(self.callers - self.waiting)}
        self._routers.record(self._routers.add("router", "router"), Sample(load, taken_at=at))

    def _decide(self):
        deployment = self.deployment
        at, ready = deployment.at, deployment.ready
        pods = {pod.uid: pod in ready for pod in deployment.live}
        readings = self._view.take(at, Replicas(deployment.replicas, len(ready), pods))
        situation = TargetState(deployment.replicas, len(ready), queueing=self.routed and self.waiting > 0)
        self.decision = self._scaler.decide(at, _NOW, readings, situation)
        if self.decision.replicas != deployment.replicas:
            deployment.scale(self.decision.replicas)
            self.counts.append(deployment.replicas)
