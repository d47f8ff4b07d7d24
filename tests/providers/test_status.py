"""Checks when a source's status changes. The timers run on virtual time."""

import asyncio
from types import SimpleNamespace

import pytest

from rheostat.kube.client import ApiError
from tests.support.measuring import measuring
from tests.support.sources import source

pytestmark = pytest.mark.looptime

ADDRESS = SimpleNamespace(host="127.0.0.1", port=1)
"""The providers in these tests ask the adapter, so nothing dials this address."""
READY = {
    "type": "Ready",
    "status": "True",
    "reason": "Measuring",
    "lastTransitionTime": "2026-01-01T00:00:00Z",
}
WAS_READY = {"status": {"observedGeneration": 1, "conditions": [READY]}}


class Adapter:
    """Stands in for the metrics APIs. It returns `items`, raises it if it is an error, or hangs on None."""

    def __init__(self):
        self.items = [{"value": "1"}]
        self.requests = 0

    async def get(self, *_, **__):
        self.requests += 1
        if self.items is None:
            await asyncio.Future()
        if isinstance(self.items, ApiError):
            raise self.items
        return {"items": self.items}


@pytest.fixture
def adapter():
    return Adapter()


@pytest.fixture
async def harness(clock, adapter):
    async with measuring(clock=clock, adapter=adapter) as harness:
        yield harness


def external(**spec):
    return source(external={}, metrics="[{name: n, metric: n}]", **{"interval": "1s", **spec})


def resources(**spec):
    return source(resources={"selector": {}}, **spec)


async def reason_after(harness, seconds):
    await asyncio.sleep(seconds)
    return harness.outcome() and harness.outcome().reason


async def test_a_new_source_reports_its_first_failure_at_once(harness, adapter):
    adapter.items = ApiError(503, "away")
    harness.apply(external())
    assert await reason_after(harness, 0.3) == "FetchFailed"


@pytest.mark.parametrize(("stale_after", "delay"), [("10s", 10), ("1h", 60)])
async def test_after_a_restart_a_failure_is_reported_when_the_old_samples_would_be_stale(
    harness, adapter, stale_after, delay
):
    adapter.items = ApiError(503, "away")
    harness.apply(external(staleAfter=stale_after) | WAS_READY)
    assert await reason_after(harness, delay - 0.1) is None
    assert adapter.requests > 1
    assert await reason_after(harness, 0.4) == "FetchFailed"


@pytest.mark.parametrize(("stored", "delay"), [({}, 2), (WAS_READY, 10 + 300 + 1)])
async def test_the_first_report_waits_a_while_for_a_target_that_has_not_been_tried(
    harness, adapter, stored, delay
):
    adapter.items = []
    harness.set_pod("a", ADDRESS)
    harness.apply(resources(interval="10s", timeout="5m", staleAfter="1h") | stored)
    await asyncio.sleep(0.1)
    assert adapter.requests == 1
    adapter.items = None
    harness.set_pod("b", ADDRESS)
    await asyncio.sleep(0.2)
    assert await reason_after(harness, min(delay, 300) - 0.4) is None
    assert await reason_after(harness, delay - min(delay, 300) + 0.4) is not None


async def test_a_failure_is_reported_only_when_the_last_sample_is_stale(harness, adapter):
    harness.apply(external(interval="1m", staleAfter="5m"))
    await asyncio.sleep(0.01)
    adapter.items = None
    assert await reason_after(harness, 299) == "Measuring"
    assert await reason_after(harness, 1.3) == "FetchFailed"
    adapter.items = [{"value": "1"}]
    assert await reason_after(harness, 36) == "Measuring"


async def test_a_flapping_status_stays_at_its_worst_until_it_has_been_steady_for_15_seconds(harness, adapter):
    harness.apply(external())
    reasons = []
    for items in [[{"value": "1"}], []] * 6:
        adapter.items = items
        reasons.append(await reason_after(harness, 2))
    assert reasons == ["Measuring", "MetricUnknown"] * 4 + ["MetricUnknown"] * 4
    adapter.items = [{"value": "1"}]
    assert await reason_after(harness, 14.9) == "MetricUnknown"
    assert await reason_after(harness, 1.6) == "Measuring"


async def test_a_source_says_why_pods_cannot_be_listed_until_they_are(clock):
    async with measuring(clock=clock, listed=False) as harness:
        informer = harness.pods.informer
        harness.apply(resources())
        assert await reason_after(harness, 5) is None
        for error in (ApiError(403, "no role"), ApiError(500, "no storage")):
            informer.watch.errors["default"] = error
            informer.state_changed()
            assert await reason_after(harness, 2.3) == "FetchFailed"
            assert harness.outcome().message == f"cannot list pods: {error}"
        informer.watch.errors.clear()
        informer.state_changed(listed="default")
        assert await reason_after(harness, 0.3) == "NoPods"
