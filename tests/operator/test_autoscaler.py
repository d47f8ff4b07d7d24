"""An autoscaler's sleep and status behaviour on virtual time, with a target that is kept in memory."""

import asyncio
import math
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from rheostat.api.base import Key
from rheostat.api.status import ProblemError, Waiting
from rheostat.kinds import SCALING_WINDOW
from rheostat.kube import routers
from rheostat.kube.informer import ListWatch
from rheostat.kube.leases import Lease
from rheostat.kube.pods import Pod, Pods
from rheostat.kube.resources import LEASES
from rheostat.kube.services import Service, ServicePort
from rheostat.metrics.coverage import Replicas
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.endpoints.ports import PortAllocator
from rheostat.operator.endpoints.routers import RouterRegistry
from rheostat.operator.scaling.actuator import Actuator, Observation, Outdated
from rheostat.operator.scaling.autoscaler import Autoscaler
from rheostat.operator.scaling.dependencies import Dependencies
from rheostat.operator.scaling.following import Following
from rheostat.operator.scaling.ownership import Ownership
from rheostat.operator.scaling.quotas import Quotas
from rheostat.operator.scaling.telemetry import ScalingMetrics
from rheostat.operator.uninstall import SleepPause
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.runner import Applied
from rheostat.scaling.changelog import Usage
from rheostat.scaling.decision import readings_of

pytestmark = pytest.mark.looptime

SLEEPS = {"idle": {"when": "metrics.load == 0.0", "for": "5m"}}
SCALES = {"maxReplicas": 9, "rules": [{"name": "load", "replicas": "metrics.load"}]}
WAKES = SLEEPS | {"wake": {"service": "app"}}
KUBE_PROXY_DELAY = 7


class Workload(Actuator):
    """Keeps a count in memory, and logs each write with the second at which it was made."""

    name, client, pods = "Deployment app", SimpleNamespace(may_write_in=bool), ()

    def __init__(self, seconds):
        self.count, self.stored, self.active_until = 3, None, -math.inf
        self.writes, self.failures, self.blocked = [], [], ""
        self.while_storing = lambda: None
        self._seconds = seconds

    def watch(self, name, api_version, listener):
        self.changed = listener
        return self

    async def observe(self):
        return Observation("uid", "1", Replicas(self.count, self.count), self.stored, self.active_until)

    def why_blocked(self, replicas):
        return self.blocked, 5.0

    def usage(self, count):
        return Usage(count)

    async def store_count(self, seen, count):
        self.stored = count
        self.writes.append((self._seconds(), "store", count))
        self.while_storing()
        return self.active_until

    async def apply(self, seen, count):
        if self.failures:
            raise self.failures.pop()
        self.count = count
        self.writes.append((self._seconds(), "scale", count))

    def close(self): ...


class Load:
    """Stands for the policy's sources. Every pass finds a fresh sample of `value`."""

    tried, throttled_for, longest_interval, comes_in_batches = True, 0.0, 1.0, False

    def __init__(self, value):
        self.value = value

    def subscribe(self, namespace, names, listener):
        self.sampled = listener
        return self

    def take(self, now, replicas=None, names=None):
        return readings_of({"load": self.value}, now)

    def problem(self, reads):
        return None


class Operator:
    """Runs one autoscaler. Its informers are never started, so the test fills their caches."""

    def __init__(self, clock, spec, load):
        self.clock, self.began = clock, clock.monotonic()
        self.workload, self.load, self.reports = Workload(self.seconds), Load(load), []
        self.updates = []
        client = SimpleNamespace(may_write_in=bool, unqueued=lambda: None)
        registry = RouterRegistry(client, routers.watch(client, "home"), clock)
        self.fronts = Fronts(
            client, client, (), Pods(client), registry, PortAllocator(), clock, KUBE_PROXY_DELAY
        )
        ownership, filled = Ownership(client, ()), asyncio.Event()
        for informer in (ownership.hpas, self.fronts.services.informer, self.fronts.pods.informer):
            informer.start = lambda informer=informer: informer
            informer.synced.set()
        self.fronts.synced = True
        filled.set()
        shared = Dependencies(
            clock=clock,
            budget=CpuBudget(clock),
            sources=self.load,
            targets=self.workload,
            jobs=None,
            quotas=Quotas(client, (), self.fronts.pods),
            ownership=ownership,
            leases=SimpleNamespace(problem=None),
            following=Following(),
            pause=SleepPause(ListWatch(client, LEASES), clock),
            fronts=self.fronts,
            metrics=ScalingMetrics(CollectorRegistry(), clock),
            history=SimpleNamespace(owns=bool, add=lambda _, update: self.updates.append(update)),
            memories=None,
            caches_filled=filled,
        )
        metadata = {"name": "app", "namespace": "team", "uid": "policy-uid", "generation": 1}
        body = {"metadata": metadata, "spec": {"target": {"name": "app"}, "sources": ["load"], **spec}}
        applied = Applied(*SCALING_WINDOW.load(body), self._report, lambda *_: None)
        self.task = asyncio.create_task(Autoscaler(shared, applied).run())

    def seconds(self):
        return round(self.clock.monotonic() - self.began)

    def _report(self, report):
        self.status = report.status
        if not self.reports or self.reports[-1][1] != report.outcome.reason:
            self.reports.append((self.seconds(), report.outcome.reason))

    async def until(self, second, *, then_load="the same"):
        await asyncio.sleep(self.began + second - self.clock.monotonic())
        assert not self.task.done(), self.task.exception()
        if then_load != "the same":
            self.load.value = then_load
            self.load.sampled()

    def add_service(self):
        service = Service("s", None, {"app": "a"}, (ServicePort("", 80, 80),), ("IPv4",), False, False, False)
        self.fronts.pods.informer.store(Key("team", "a"), Pod("a", "a", {"app": "a"}, "ip", True, False, ()))
        self.fronts.services.informer.store(Key("team", "app"), service)

    def add_router(self):
        ports = {self.status.router_ports[0].port: routers.tag("policy-uid")}
        router = routers.Announcement(addresses=("10.0.0.1",), ports=ports)
        self.fronts.routers.informer.store(Key("home", "router"), (Lease("u", "r", "t", 15), router))

    def publish_slices(self):
        (claim,) = self.fronts.publisher._claims.values()
        assert claim.wanted.slices
        for name, desired in claim.wanted.slices.items():
            self.fronts.publisher.slices.store(Key("team", name), desired)


@pytest.fixture
async def start(clock):
    started = []
    yield lambda spec, load: started.append(Operator(clock, spec, load)) or started[-1]
    for operator in started:
        operator.task.cancel()


async def test_the_count_is_stored_before_sleep_and_restored_by_work(start):
    operator = start(SLEEPS, 1)
    await operator.until(100, then_load=0)
    await operator.until(3600, then_load=1)
    await operator.until(3700)
    assert operator.workload.writes == [(400, "store", 3), (400, "scale", 0), (3600, "scale", 3)]
    assert operator.reports == [(0, "Active"), (400, "Asleep"), (3600, "Active")]


async def test_work_that_arrives_while_the_count_is_stored_cancels_the_sleep(start, clock):
    operator = start(SLEEPS, 0)
    workload = operator.workload
    workload.while_storing = lambda: setattr(workload, "active_until", clock.monotonic() + 30)
    await operator.until(400)
    workload.while_storing = lambda: None
    await operator.until(1000)
    assert workload.writes == [(300, "store", 3), (630, "store", 3), (630, "scale", 0)]


async def test_sleep_waits_for_the_routers_and_losing_them_wakes_the_target(start):
    operator = start(WAKES, 0)
    operator.add_service()
    await operator.until(10)
    operator.add_router()
    await operator.until(500)
    assert operator.status.desired_replicas == 0
    operator.publish_slices()
    await operator.until(600)
    operator.fronts.routers.informer.store(Key("home", "router"), None)
    await operator.until(2000)
    asleep_at = 500 + KUBE_PROXY_DELAY
    assert operator.workload.writes == [(asleep_at, "store", 3), (asleep_at, "scale", 0), (630, "scale", 3)]
    assert operator.reports == [(0, "NoRouter"), (10, "Active"), (asleep_at, "Asleep"), (600, "NoRouter")]


async def test_unknown_metrics_are_reported_only_once_they_have_lasted(start):
    operator = start(SCALES, 3)
    for second, load in ((10, None), (14, 3), (20, None), (100, 3)):
        await operator.until(second, then_load=load)
    await operator.until(200)
    assert operator.reports == [(0, "Active"), (25, "MetricsUnknown"), (100, "Active")]


async def test_a_policy_that_has_never_been_ready_reports_unknown_metrics_at_once(start):
    operator = start(SCALES, None)
    await operator.until(10)
    assert operator.reports == [(0, "MetricsUnknown")]


async def test_a_blocked_scale_up_is_reported_only_once_it_has_lasted(start):
    operator = start(SCALES, 3)
    for second, why in ((10, "a quota"), (13, ""), (20, "a quota"), (60, "")):
        await operator.until(second)
        operator.workload.blocked = why
        operator.workload.changed()
    await operator.until(100)
    assert operator.reports == [(0, "Active"), (25, "ScaleUpBlocked"), (60, "Active")]


@pytest.mark.parametrize(
    ("failure", "reasons"),
    [
        (ProblemError(Waiting("ScaleFailed", "no")), ["Active", "ScaleFailed", "Active"]),
        (Outdated(), ["Active"]),
    ],
)
async def test_a_write_is_retried_without_a_new_sample_and_a_conflict_is_not_reported(
    start, failure, reasons
):
    operator = start(SCALES, 3)
    operator.workload.failures = [failure] * 6
    await operator.until(10, then_load=5)
    await operator.until(25)
    assert [write[1:] for write in operator.workload.writes] == [("scale", 5)]
    assert [reason for _, reason in operator.reports] == reasons


async def test_only_changes_and_long_holds_are_recorded(start):
    operator = start(SCALES, 3)
    await operator.until(1000, then_load=5)
    await operator.until(2000, then_load=None)
    await operator.until(2010, then_load=5)
    await operator.until(3000, then_load=None)
    await operator.until(4000, then_load=5)
    await operator.until(5000)
    operator.workload.count = 2
    operator.workload.changed()
    await operator.until(9000)
    assert [(update.before.replicas, update.after.replicas, update.rule) for update in operator.updates] == [
        (3, 5, "load"),
        (5, 5, ""),
        (5, 5, ""),
        (5, 2, "external"),
        (2, 5, "load"),
    ]
    assert operator.updates[0].inputs == {"metrics.load": 5, "replicas": 3, "readyReplicas": 3}
    assert operator.updates[1].reason.startswith("a scale-down is held: rule load allows no fall")
    assert operator.updates[2].reason == "the hold has ended"
