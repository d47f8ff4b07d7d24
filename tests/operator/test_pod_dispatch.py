"""Tests the timers and the watches of pod dispatch, on virtual time and against an API server in memory."""

import asyncio
from collections import defaultdict

import pytest
from prometheus_client import CollectorRegistry

from rheostat.api.base import Key
from rheostat.kinds import DISPATCH_POLICY
from rheostat.kube.client import ApiError
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import PODS
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.runner import PodRunner, PodRunnerDependencies
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.runner import Applied
from tests.support.dispatching import ENABLED, NO_SOURCES, TOKEN, owned_by, pod, policy

pytestmark = pytest.mark.looptime


class FakeApiServer:
    """Stands in for the client. It keeps objects by plural and name, and ignores namespaces."""

    def may_write_in(self, namespace):
        return True

    def __init__(self):
        self.objects = defaultdict(dict)
        self.pod_lists, self.failing_lists = 0, 0
        self._watches = defaultdict(list)

    def put(self, plural, name, namespace, metadata=None, **body):
        metadata = {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"} | (
            metadata or {}
        )
        self.objects[plural][name] = body | {"metadata": metadata}
        self._send(plural, "MODIFIED", self.objects[plural][name])

    def unqueued(self):
        return self

    async def pages(self, path, params):
        self.pod_lists += path.endswith("/pods")
        if self.failing_lists:
            self.failing_lists -= 1
            raise ApiError(500, "the test refuses this list")
        yield {"metadata": {"resourceVersion": "1"}, "items": [*self.objects[path.split("/")[-1]].values()]}

    async def watch(self, path, params):
        self._watches[path.split("/")[-1]].append(events := asyncio.Queue())
        while True:
            yield await events.get()

    async def find(self, path):
        *_, plural, name = path.split("/")
        return self.objects[plural].get(name)

    async def delete(self, path, preconditions):
        self._send("pods", "DELETED", self.objects["pods"].pop(path.split("/")[-1]))

    def _send(self, plural, kind, body):
        for events in self._watches[plural]:
            events.put_nowait({"type": kind, "object": body})


class Operator:
    """Runs one policy for the schedulers batch-a and batch-b, which renew their Leases every 2 s."""

    def __init__(self, clock):
        self.api, self.clock = FakeApiServer(), clock
        self.api.put("namespaces", "team", "", {"labels": ENABLED})
        self.pod_watch = ListWatch(self.api, PODS)
        self.dispatcher = Dispatcher(self.api, self.pod_watch, (), clock, CollectorRegistry())
        self.renewing = {"batch-a", "batch-b"}
        self.reports, self.events = [], []

    async def start(self, **spec):
        self.applied = Applied(
            *self._load(spec), self.reports.append, lambda reason, *_, **__: self.events.append(reason)
        )
        dependencies = PodRunnerDependencies(
            dispatcher=self.dispatcher,
            client=self.api,
            sources=NO_SOURCES,
            pods={},
            budget=CpuBudget(self.clock),
            clock=self.clock,
            home="home",
        )
        self.runner = PodRunner(dependencies, self.applied)
        work = (self._renew(), self.runner.run(), self.dispatcher.pods.keep_reviewing())
        self.tasks = [asyncio.create_task(coroutine) for coroutine in work]
        listed = asyncio.Event()
        listed.set()
        await self.dispatcher.until_settled(listed)
        await asyncio.sleep(0.25)

    def edit(self, **spec):
        self.applied.resource, self.applied.policy = self._load(spec)
        self.runner.edited()

    def add_pod(self, name, metadata=None, **spec):
        self.api.put("pods", name, "team", metadata, spec=pod(**spec)["spec"])

    @property
    def reason(self):
        return self.reports[-1].outcome.reason

    @property
    def load(self):
        return sum(target.load for target in self.reports[-1].status.targets)

    def _load(self, spec):
        body = policy(**spec)
        body["metadata"]["namespace"] = "team"
        return DISPATCH_POLICY.load(body)

    async def _renew(self):
        while True:
            for name in self.renewing:
                spec = {"holderIdentity": name, "renewTime": str(self.clock.monotonic())}
                self.api.put("leases", name, "kube-system", spec=spec)
            await asyncio.sleep(2)


@pytest.fixture
async def operator(clock):
    return Operator(clock)


async def test_a_replica_is_ready_and_reports_once_the_leases_have_been_renewed(operator, clock):
    began = clock.monotonic()
    await operator.start()
    assert clock.monotonic() - began == pytest.approx(2.25, abs=0.01)
    assert [report.outcome.reason for report in operator.reports] == ["Dispatching"]


async def test_a_lease_that_is_never_renewed_delays_readiness_by_five_seconds(operator, clock):
    operator.renewing.remove("batch-b")
    operator.api.put("leases", "batch-b", "kube-system", spec={"holderIdentity": "gone"})
    began = clock.monotonic()
    await operator.start()
    assert clock.monotonic() - began == pytest.approx(5.25, abs=0.01)
    assert operator.reason == "SchedulerDown"


async def test_a_steady_policy_wakes_only_when_a_lease_could_have_lapsed(operator):
    await operator.start()
    await asyncio.sleep(600)
    assert 40 <= len(operator.reports) <= 50


async def test_a_lapse_is_reported_without_any_event_and_the_pods_are_rescued(operator):
    await operator.start(pods={"rescue": {"after": "30s"}})
    metadata = owned_by("ReplicaSet") | {"annotations": {TOKEN: "1:x:batch-a:"}}
    operator.add_pod("web", metadata, schedulerName="batch-a")
    operator.renewing.remove("batch-a")
    await asyncio.sleep(14.5)
    assert (operator.reason, operator.load) == ("Dispatching", 1)
    await asyncio.sleep(0.5)
    assert operator.reason == "SchedulerDown"
    await asyncio.sleep(29)
    assert operator.api.objects["pods"]
    await asyncio.sleep(2)
    assert not operator.api.objects["pods"]
    assert set(operator.events) == {"PodsStranded", "Rescued"}


async def test_status_shows_a_reservation_until_it_expires(operator):
    await operator.start()
    await asyncio.sleep(6)
    request = {"operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "team", "object": pod()}
    assert "patch" in await operator.dispatcher.admit(request)
    await asyncio.sleep(0.1)
    assert operator.load == 1
    await asyncio.sleep(10)
    assert operator.load == 0


async def test_status_changes_at_most_every_five_seconds(operator):
    await operator.start()
    for index in range(300):
        operator.add_pod(str(index), schedulerName="batch-a")
        await asyncio.sleep(0.1)
    await asyncio.sleep(5)
    assert len(operator.reports) <= 8
    assert operator.load == 300


async def test_a_failed_rule_stays_in_status_for_a_minute(operator):
    await operator.start(score="double(pod.metadata.labels.weight)")
    operator.add_pod("odd")
    await asyncio.sleep(59.9)
    assert operator.reason == "RuleFailed"
    await asyncio.sleep(1.1)
    assert operator.reason == "Dispatching"


async def test_a_relist_reports_only_the_pods_that_the_watch_missed(operator):
    operator.add_pod("old")
    await operator.start(dryRun=True)
    operator.add_pod("new")
    operator.add_pod("bound", nodeName="node-1")
    operator.add_pod("leaving", {"deletionTimestamp": "2026-01-05T12:00:00Z"})
    await asyncio.sleep(1)
    assert operator.events == ["WouldDispatch"]
    await Informer(operator.pod_watch, dict).start().synced.wait()
    assert operator.events == ["WouldDispatch"]
    relisted = Informer(operator.pod_watch, dict).start()
    operator.add_pod("missed")
    await relisted.synced.wait()
    assert operator.events == ["WouldDispatch"] * 2


async def test_an_edit_has_the_pods_listed_until_that_succeeds_and_only_then_is_reported(operator):
    operator.add_pod("member", {"labels": {"job": "x"}}, nodeName="node-1")
    await operator.start()
    operator.api.failing_lists, reports = 3, len(operator.reports)
    operator.edit(pods={"group": "pod.metadata.labels.job"})
    await asyncio.sleep(0.7)
    assert operator.api.pod_lists == 4
    assert len(operator.reports) == reports
    await asyncio.sleep(1)
    assert operator.dispatcher.pods.items[Key("team", "member")].group == "x"
    assert len(operator.reports) > reports


async def test_a_stream_of_edits_lists_the_pods_once_a_second(operator):
    await operator.start()
    for priority in range(100):
        operator.edit(priority=priority)
        await asyncio.sleep(0.1)
    assert 10 <= operator.api.pod_lists <= 12
