"""Runs sources against loopback servers, and checks what a subscribed policy sees."""

import asyncio
import gzip
import itertools
import time
from types import SimpleNamespace

import pytest

from rheostat.kube.client import ApiError
from rheostat.metrics.exposition import PAGE_LIMIT
from rheostat.metrics.samples import NO_SAMPLE
from tests.support import noise
from tests.support.exporter import Exporter, response
from tests.support.measuring import measuring
from tests.support.sources import source
from tests.support.waiting import eventually_async
from tests.support.workloads import vllm_page


def web(name="web", **spec):
    pods = {"selector": {"matchLabels": {"app": "web"}}, "port": "http"}
    return source(name, **{"pods": pods, "preset": "vllm", "interval": "50ms", "timeout": "5m", **spec})


@pytest.fixture
async def harness():
    async with measuring() as harness:
        yield harness


@pytest.fixture
async def server():
    async with Exporter(vllm_page(queue=2)) as server:
        yield server


async def more_requests(server, count=3):
    wanted = len(server.requests) + count
    await eventually_async(lambda: len(server.requests) >= wanted)


async def test_http_reads_series_and_histograms_from_a_shared_exporter(harness):
    totals = itertools.count()

    def page(_request):
        total = next(totals)
        buckets = (
            f'wait_bucket{{le="{bound}"}} {count}' for bound, count in [(1, 0), (3, total), ("+Inf", total)]
        )
        return "\n".join(['depth{queue="a"} 4', 'depth{queue="b"} 9', *buckets])

    metrics = """
      - {name: depth, series: 'depth{queue="a"}'}
      - {name: wait, histogram: wait, quantile: 1, over: 1s}
    """
    async with Exporter(page) as server:
        harness.apply(source(http={"url": server.url}, interval="50ms", metrics=metrics))
        feed = harness.subscribe()
        await harness.until_values(feed, depth=4, wait=3)
        assert feed.pod("any").metrics == {"depth": 4, "wait": 3}
        assert "Accept: text/plain" in server.requests[0]
        server.answer = '{"depth": 4}'
        await harness.until_reason("FetchFailed", saying="not in Prometheus' text format")


async def test_a_hung_pod_delays_no_other(harness, server):
    async with Exporter(None) as hung:
        harness.set_pod("a", hung)
        harness.set_pod("b", server)
        harness.apply(web())
        feed = harness.subscribe()
        await eventually_async(lambda: hung.requests and feed.pod("b").metrics)
        server.answer = vllm_page(queue=9)
        await more_requests(server, 2)
        queue = feed.take(time.monotonic())["queue"]
        assert (queue.value, queue.partial, queue.why) == (9, True, "pod a: not measured yet")
        assert len(hung.requests) == 1
        assert not feed.tried


async def test_a_sum_is_partial_while_new_pods_cannot_be_seen(harness, server):
    harness.set_pod("a", server)
    harness.apply(web())
    feed = harness.subscribe()
    await harness.until_values(feed, queue=2)
    harness.pods.informer.watch.errors["default"] = ApiError(403, "the role has gone")
    queue = feed.take(time.monotonic())["queue"]
    assert (queue.value, queue.partial) == (2, True)
    harness.pods.informer.watch.errors.clear()
    await harness.until_values(feed, queue=2)


async def test_a_value_that_comes_and_goes_stops_changing_the_status(harness):
    async with Exporter() as server:
        harness.set_pod("a", server)
        harness.apply(web(preset=None, metrics=[{"name": "m", "series": "x"}]))
        for page, reason in [("x 1", "Measuring"), ("x NaN", "MetricUnknown")] * 4:
            server.answer = page
            await harness.until_reason(reason)
        server.answer = "x 1"
        await harness.until_values(harness.subscribe(), m=1)
        await more_requests(server, 8)
        assert harness.outcome().reason == "MetricUnknown"


async def test_a_page_past_the_limit_harms_only_its_pod(harness, server):
    async with Exporter(response(b"y 1\n" * (PAGE_LIMIT // 4 + 1))) as flood:
        harness.set_pod("a", flood)
        harness.set_pod("b", server)
        harness.apply(web())
        await harness.until_reason("Partial", saying="pod a: the page is larger than the limit of 16 MiB")
        assert harness.subscribe().pod("b").metrics["queue"] == 2


async def test_a_page_that_is_costly_to_read_leaves_the_event_loop_turning(harness):
    blank_lines = response(gzip.compress(b"\n" * (PAGE_LIMIT // 2)), content_encoding="gzip")
    async with Exporter(blank_lines) as server:
        harness.set_pod("a", server)
        harness.apply(web())
        began, longest = time.thread_time(), 0
        while not harness.source().targets.fetches:
            before = time.thread_time()
            await asyncio.sleep(0.005)
            longest = max(longest, time.thread_time() - before)
        assert longest < (time.thread_time() - began) * 0.8


async def test_the_rules_of_one_answer_share_a_step_limit(harness):
    metrics = [{"name": f"m{at}", "value": "size(body.filter(each, each > 0.0))"} for at in range(64)]
    async with Exporter(str([1] * 20_000)) as server:
        harness.apply(source(http={"url": server.url}, metrics=metrics))
        await harness.until_reason(
            "MetricUnknown", saying="the rules together take more than 2,000,000 steps"
        )


async def test_a_pod_counts_from_when_it_is_ready_until_it_is_deleted(harness, server):
    harness.set_pod("a", server, ready=False)
    harness.apply(web())
    feed = harness.subscribe()
    await harness.until_reason("NoPods")
    assert feed.tried
    assert feed.take(time.monotonic())["queue"].no_pods
    assert not server.requests

    harness.set_pod("a", server)
    await harness.until_values(feed, queue=2, requests=0)
    harness.set_pod("a", server, ready=False)
    harness.apply(web(timeout="4m"))
    server.answer = vllm_page(queue=3)
    await harness.until_values(feed, queue=3)

    harness.set_pod("a", server, terminating=True)
    assert feed.take(time.monotonic())["queue"].no_pods
    harness.set_pod("a", None)
    await eventually_async(lambda: not server.open_connections)


async def test_a_pod_that_is_deleted_during_its_scrape_stays_gone(harness):
    release = asyncio.Event()

    async def late(_):
        await release.wait()
        return vllm_page(queue=9)

    async with Exporter(late) as server:
        harness.set_pod("a", server)
        harness.apply(web())
        await eventually_async(lambda: server.requests)
        harness.set_pod("a", None)
        release.set()
        await eventually_async(lambda: not server.open_connections)
        assert harness.subscribe().take(time.monotonic())["queue"].no_pods


async def test_a_sample_goes_stale_by_itself_while_a_scrape_hangs(harness, server):
    seen = []
    harness.set_pod("a", server)
    harness.apply(web(staleAfter="300ms"))
    feed = harness.subscribe(listener=lambda: seen.append(feed.pod("a")))
    await harness.until_values(feed, queue=2)
    server.answer = None
    await eventually_async(lambda: seen[-1] is NO_SAMPLE)
    await harness.until_reason("FetchFailed", saying="stale")


async def test_a_failing_pod_is_tried_ever_less_often_and_heals(harness):
    times = []

    def failing(_):
        times.append(time.monotonic())
        return response("", 503) if len(times) < 6 else vllm_page(queue=1)

    async with Exporter(failing) as server:
        harness.set_pod("a", server)
        harness.apply(web())
        await harness.until_values(harness.subscribe(), queue=1)
    assert times[5] - times[4] > 0.5
    assert harness.source().targets.failed_fetches == 5


async def test_policies_share_a_source_and_hear_of_it_coming_and_going(harness, server):
    changes = itertools.count()
    harness.set_pod("a", server)
    feed, other = harness.subscribe(listener=changes.__next__), harness.subscribe()
    harness.apply(web() | {"metadata": {"name": "web", "namespace": "elsewhere"}})
    assert feed.problem().reason == "SourceNotFound"

    harness.apply(web())
    assert feed.problem() is None
    first = await harness.until_values(feed, queue=2)
    await harness.until_values(other, queue=2)
    assert server.connections == 1

    for spec, reason in (({"suspend": True}, "SourceSuspended"), ({"staleAfter": "1ms"}, "SourceInvalid")):
        before = next(changes)
        harness.apply(web(**spec))
        assert next(changes) > before + 1
        assert (feed.problem().reason, feed.take(time.monotonic()), feed.pod("a")) == (reason, {}, NO_SAMPLE)
    await eventually_async(lambda: not server.open_connections)

    harness.apply(web())
    assert (await harness.until_values(feed, queue=2))["queue"].origin == first["queue"].origin
    harness.delete()
    harness.apply(web())
    assert (await harness.until_values(feed, queue=2))["queue"].origin != first["queue"].origin


async def test_an_edit_leaves_no_gap_in_what_it_does_not_touch(harness, server):
    harness.set_pod("a", server)
    harness.apply(web(staleAfter="1m"))
    feed = harness.subscribe()
    await harness.until_values(feed, queue=2, requests=0)
    harness.apply(web(staleAfter="2m", metrics="[{name: twice, expression: metrics.queue * 2.0}]"))
    await more_requests(server)
    readings = feed.take(time.monotonic())
    assert readings["twice"].value == 4
    assert not readings["queue"].interrupted
    assert not readings["requests"].interrupted


async def test_an_edit_may_change_the_selector_or_the_provider(harness, server):
    harness.set_pod("a", server)
    harness.apply(web())
    feed = harness.subscribe()
    await harness.until_values(feed, queue=2)
    harness.apply(web(pods={"selector": {"matchLabels": {"app": "other"}}, "port": "http"}))
    assert feed.take(time.monotonic())["queue"].value is None
    await harness.until_reason("NoPods")
    async with Exporter('{"n": 5}') as queue:
        harness.apply(source(http={"url": queue.url}, metrics="[{name: queue, value: body.n}]"))
        await harness.until_values(feed, queue=5)
        assert feed.pod("any").metrics == {"queue": 5}


async def test_on_demand_only_the_sources_that_are_named_run(server):
    async with measuring(on_demand=True) as harness:
        harness.set_pod("a", server)
        harness.apply(web())
        harness.apply(web("unnamed"))
        feed = harness.subscribe()
        assert not feed.tried
        await eventually_async(lambda: feed.tried)
        assert feed.pod("a").metrics["queue"] == 2
        await more_requests(server)
        feed.close()
        await eventually_async(lambda: not server.open_connections)
        assert server.connections == 1


async def test_a_restart_does_not_report_a_failure_that_a_running_source_would_ride_out(harness):
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "Measuring",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    async with Exporter(response("", 503)) as server:
        harness.set_pod("a", server)
        harness.apply(web(staleAfter="1m") | {"status": {"observedGeneration": 1, "conditions": [ready]}})
        await more_requests(server, 4)
        assert harness.outcome() is None
        server.answer = vllm_page()
        await harness.until_reason("Measuring")


async def test_asks_for_utf8_names_only_when_it_names_one(harness):
    def negotiated(request):
        return '{"queue.size"} 4\n' if "allow-utf-8" in request else "queue_size 3\n"

    async with Exporter(negotiated) as server:
        harness.set_pod("a", server)
        for series, expected in (("queue_size", 3), ('{"queue.size"}', 4)):
            harness.apply(web(metrics=[{"name": "queue", "series": series}]))
            await harness.until_values(harness.subscribe(), queue=expected)


async def test_explains_each_pods_sample(harness, server):
    async with Exporter(response("", 500)) as broken:
        harness.set_pod("a", server)
        harness.set_pod("b", broken)
        harness.apply(web(staleAfter="1m"))
        await harness.until_reason("Partial")
    explanation = harness.source().explain()
    assert explanation.summary[0] == "1 of 2 targets have a fresh sample."
    assert [(row["pod"], row["metrics.queue"], row["error"]) for row in explanation.tables["Samples"]] == [
        ("a", 2, ""),
        ("b", None, "the server answered HTTP 500"),
    ]
    assert (
        explanation.tables["Metrics"][0].items() >= {"metric": "queue", "value": 2, "partial": True}.items()
    )


async def test_any_number_of_hung_pods_leaves_room_for_another(harness, server):
    async with Exporter(None) as hung:
        for number in range(80):
            harness.set_pod(f"hung-{number}", hung)
        harness.apply(web())
        await eventually_async(lambda: len(hung.requests) == 80)
        harness.set_pod("a", server)
        feed = harness.subscribe()
        await eventually_async(lambda: feed.pod("a").metrics)


async def test_costly_cel_for_the_many_pods_of_one_answer_leaves_the_event_loop_turning(server):
    pods = [f"pod-{number}" for number in range(8)]

    async def usage(*_, **__):
        containers = [{"usage": {"cpu": "1", "memory": "1"}}]
        sample = {"timestamp": "2026-01-05T12:00:00Z", "window": "15s", "containers": containers}
        return {"items": [{"metadata": {"name": name}, **sample} for name in pods]}

    async with measuring(adapter=SimpleNamespace(get=usage)) as harness:
        for name in pods:
            harness.set_pod(name, server)
        metrics = [{"name": "costly", "expression": noise.costly_rule("metrics.cpu")}]
        harness.apply(source(resources={"selector": {}}, metrics=metrics, interval="1h"))
        measured = {0}
        while max(measured) < len(pods):
            await asyncio.sleep(0)
            measured.add(len(harness.source().targets.fresh))
    assert len(measured) > 2
