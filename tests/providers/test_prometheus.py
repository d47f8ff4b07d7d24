"""Runs the prometheus provider against a real server."""

import json
import time

import pytest

from tests.support.exporter import Exporter, response
from tests.support.measuring import measuring
from tests.support.prometheus import prometheus
from tests.support.sources import source
from tests.support.waiting import eventually_async

pytestmark = pytest.mark.xdist_group("prometheus")

TWO = 'label_replace(vector(3), "a", "1", "", "") or label_replace(vector(5), "a", "2&b=+", "", "")'


@pytest.fixture(scope="module")
def url():
    with prometheus() as server:
        yield server.urls["api"]


def querying(url, *metrics):
    return source(prometheus={"url": url}, interval="100ms", metrics=list(metrics))


async def test_reads_scalars_vectors_and_opted_in_emptiness(url):
    metrics = [
        {"name": "scalar", "query": "1 + 1"},
        {"name": "total", "query": TWO},
        {"name": "most", "query": TWO, "reduce": "max"},
        {"name": "none", "query": "nothing", "ifAbsent": 0},
        {"name": "both", "expression": "metrics.scalar + metrics.total"},
    ]
    async with measuring() as harness:
        harness.apply(querying(f"{url}/?timeout=5s", *metrics))
        await harness.until_values(harness.subscribe(), scalar=2, total=8, most=5, none=0, both=10)
        await harness.until_reason("Measuring")


@pytest.mark.parametrize(
    ("metric", "why"),
    [
        ({"query": "nothing"}, "is empty"),
        *(
            ({"query": query, "ifAbsent": 0}, "NaN or infinite")
            for query in ("vector(0)/0", "1/0", "vector(-1)/0")
        ),
        ({"query": "sum(", "ifAbsent": 0}, "check its PromQL"),
        ({"query": f'label_replace({TWO}, "a", "same", "", "")', "ifAbsent": 0}, "cannot evaluate"),
        ({"query": "nothing[1m]", "ifAbsent": 0}, "a range"),
        ({"query": '"text"', "ifAbsent": 0}, "a string"),
    ],
)
async def test_a_bad_answer_is_unknown_says_why_and_harms_no_other_metric(url, metric, why):
    async with measuring() as harness:
        harness.apply(querying(url, {"name": "bad", **metric}, {"name": "good", "query": "1"}))
        await harness.until_reason("MetricUnknown", saying=why)
        readings = await harness.until_values(harness.subscribe(), good=1, bad=None)
        assert why in readings["bad"].why


def success(**more):
    return json.dumps({"status": "success", "data": {"resultType": "vector", "result": []}, **more})


@pytest.mark.parametrize("admission", [{"warnings": ["store 10.0.0.1 is away"]}, {"isPartial": True}])
async def test_an_answer_that_admits_to_lacking_data_is_partial(admission):
    metrics = [{"name": "m", "query": "m", "ifAbsent": 0}, {"name": "twice", "expression": "metrics.m * 2.0"}]
    async with measuring() as harness, Exporter(success(**admission)) as server:
        harness.apply(querying(server.url, *metrics))
        feed = harness.subscribe()
        outcome = await harness.until_reason("Partial", saying="may be incomplete")
        assert "10.0.0.1" not in outcome.message
        assert [(found.value, found.partial) for found in feed.take(time.monotonic()).values()] == [
            (0, True)
        ] * 2
        server.answer = success(warnings=["PromQL info: metric might not be a counter"], isPartial=False)
        await harness.until_values(feed, m=0, twice=0)
        await harness.until_reason("Measuring")


async def test_a_wrong_address_is_reported(url):
    async with measuring() as harness, Exporter('{"status": "success"}') as other:
        harness.apply(querying(f"{url}/wrong", {"name": "m", "query": "1"}))
        await harness.until_reason("FetchFailed", saying="HTTP 404")
        harness.apply(querying(other.url, {"name": "m", "query": "1"}))
        await harness.until_reason("FetchFailed", saying="not one of Prometheus' query API")


async def test_many_series_are_summed_up_to_the_limit():
    page = "".join(f'many{{n="{number}"}} 1\n' for number in range(10_001))
    async with Exporter(response(page, content_type="text/plain")) as exporter, measuring() as harness:
        job = {
            "job_name": "many",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [f"{exporter.host}:{exporter.port}"]}],
        }
        with prometheus(job) as server:
            metrics = [{"name": "all", "query": "many"}, {"name": "most", "query": 'many{n!="0"}'}]
            harness.apply(source(prometheus={"url": server.urls["api"]}, interval="1s", metrics=metrics))
            feed = harness.subscribe()
            await harness.until_values(feed, most=10_000)
            await eventually_async(lambda: "10,000 series" in feed.take(time.monotonic())["all"].why)
