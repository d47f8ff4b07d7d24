"""Pins, on virtual time, when the activator reads the count, wakes the target and renews its Lease."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest
from prometheus_client import Counter

from rheostat.api.scaling_window import ScalingWindow
from rheostat.kube.client import ApiError
from rheostat.router.activator import Activator, Activity
from tests.support.routing import sleeper

pytestmark = pytest.mark.looptime

RULES = [{"name": "any", "replicas": "9"}]


class FakeApi:
    """Serves one Deployment and its sleep Lease, and records the time of each call."""

    def __init__(self, clock, replicas, before_sleep):
        self.replicas, self.before_sleep = replicas, before_sleep
        self.reads, self.writes, self.renewals = [], [], []
        self.write_errors, self.renewal_errors = [], []
        self._now = lambda: round(clock.monotonic(), 3)

    async def find(self, path):
        if "leases" not in path:
            names = ("deployments", "deployments/scale")
            return {"resources": [{"name": name, "kind": "Deployment", "namespaced": True} for name in names]}
        metadata = {
            "name": "rheostat-sleep-uid",
            "namespace": "test",
            "uid": "lease",
            "resourceVersion": "1",
            "annotations": {"rheostat.dev/replicas": str(self.before_sleep)},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "app", "uid": "uid"}],
        }
        return {"metadata": metadata} if self.before_sleep else None

    async def get(self, path):
        self.reads.append(self._now())
        return self._scale()

    async def replace(self, path, body):
        self.writes.append((self._now(), body["spec"]["replicas"]))
        if self.write_errors:
            raise self.write_errors.pop(0)
        self.replicas = body["spec"]["replicas"]
        return self._scale()

    async def patch_if_found(self, path, body):
        self.renewals.append((self._now(), body["spec"]["leaseDurationSeconds"]))
        if self.renewal_errors:
            raise self.renewal_errors.pop(0)
        return True

    def _scale(self):
        return {"metadata": {"uid": "uid", "resourceVersion": "1"}, "spec": {"replicas": self.replicas}}


def window(condition="Ready", **spec):
    fields = {"status": "True", "reason": "Any", "message": "", "lastTransitionTime": "2026-01-05T12:00:00Z"}
    conditions = [{"type": condition, **fields}] if condition else []
    body = sleeper(**spec) | {"metadata": {"name": "app", "namespace": "test"}}
    return ScalingWindow.model_validate(body | {"status": {"conditions": conditions}})


@pytest.fixture
async def start(clock):
    """Starts an activator, and returns its API server, its activity and the activator."""
    tasks = []

    def start(resource, replicas=0, before_sleep=None):
        api, activity = FakeApi(clock, replicas, before_sleep), Activity()
        wakes = Counter("wakes", "", registry=None)
        activator = Activator(api, None, clock, SimpleNamespace(resource=resource), activity, wakes)
        tasks.append(asyncio.create_task(activator.run()))
        return api, activity, activator

    yield start
    for task in tasks:
        assert task.cancel(), task.exception()


@pytest.mark.parametrize(
    ("spec", "before_sleep", "count"),
    [
        ({}, 5, 5),
        ({}, None, 1),
        ({"rules": RULES, "maxReplicas": 9}, 5, 1),
        ({"rules": RULES, "minReplicas": 2, "maxReplicas": 9}, 5, 2),
    ],
)
async def test_work_that_waits_wakes_the_target_at_once_even_if_it_gives_up(start, spec, before_sleep, count):
    api, activity, _ = start(window(**spec), before_sleep=before_sleep)
    await asyncio.sleep(7)
    activity.begin_waiting()
    activity.end_waiting()
    await asyncio.sleep(60)
    assert (api.reads, api.writes) == ([7], [(7, count)])


async def test_the_count_is_read_twice_a_second_while_work_waits_and_a_late_zero_is_undone(start):
    api, activity, _ = start(window(), replicas=3)
    activity.begin_waiting()
    await asyncio.sleep(0.7)
    api.replicas = 0
    activity.end_waiting()
    activity.begin_waiting()  # New work does not bring the next read forward.
    await asyncio.sleep(1)
    activity.end_waiting()
    await asyncio.sleep(60)
    assert (api.reads, api.writes) == ([0, 0.5, 1, 1.5], [(1, 1)])


@pytest.mark.parametrize(
    ("spec", "period", "duration"),
    [
        ({"idle": {"when": "true", "for": "1s"}}, 0.3, 1),
        ({"idle": {"when": "true", "for": "20s"}}, 5, 15),
        ({"idle": {"when": "true", "for": "1h"}}, 10, 30),
        ({"idle": None, "wake": None, "rules": RULES, "maxReplicas": 9}, 2, 6),
    ],
)
async def test_open_work_renews_the_lease_for_three_periods_and_wakes_nothing(start, spec, period, duration):
    api, activity, _ = start(window(**spec))
    activity.begin()
    await asyncio.sleep(2.5 * period)
    activity.end()
    await asyncio.sleep(600)
    assert api.renewals == [(pytest.approx(number * period, abs=0.005), duration) for number in range(3)]
    assert api.writes == []


async def test_brief_work_between_two_renewals_is_reported_by_the_next(start):
    api, activity, _ = start(window(idle={"when": "true", "for": "20s"}))
    for pause in (1, 1, 58, 60):
        activity.begin()
        activity.end()
        await asyncio.sleep(pause)
    assert [at for at, _ in api.renewals] == [0, 5, 60]


async def test_a_failed_wake_is_retried_with_backoff_and_is_reported_until_it_succeeds(start):
    api, activity, activator = start(window())
    api.write_errors = [ApiError(500, "etcd is away")] * 8
    activity.begin_waiting()
    activity.end_waiting()
    await asyncio.sleep(1)
    assert "etcd is away" in activator.problem
    await asyncio.sleep(60)
    gaps = [after - before for (before, _), (after, _) in itertools.pairwise(api.writes)]
    for gap, longest in zip(gaps, (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 2, 2), strict=True):
        assert 0.75 * longest - 0.002 <= gap <= longest + 0.002
    assert (api.replicas, activator.problem) == (1, "")


async def test_a_conflict_is_retried_after_a_new_read_and_is_not_reported(start, caplog):
    api, activity, _ = start(window())
    api.write_errors = [ApiError(409, "changed")]
    activity.begin_waiting()
    await asyncio.sleep(0.06)
    assert (len(api.reads), api.replicas) == (2, 1)
    assert "cannot wake" not in caplog.text


async def test_a_failed_renewal_is_retried_after_its_work_has_ended_and_does_not_delay_a_wake(start):
    api, activity, _ = start(window())
    api.renewal_errors = [ApiError(500, "etcd is away")]
    for step in (activity.begin, activity.begin_waiting, activity.end_waiting, activity.end):
        step()
    await asyncio.sleep(60)
    assert (api.writes, len(api.renewals)) == ([(0, 1)], 2)


@pytest.mark.parametrize("options", [{"condition": None}, {"condition": "Stalled"}, {"dryRun": True}])
async def test_a_policy_that_is_new_stalled_or_a_dry_run_causes_no_call(start, options):
    api, activity, _ = start(window(**options))
    activity.begin()
    activity.begin_waiting()
    await asyncio.sleep(60)
    assert (activity.needs_wake, activity.needs_renewal) == (False, False)
    assert api.reads == api.writes == api.renewals == []
