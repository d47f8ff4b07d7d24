"""Tests MetricSources as kubectl sees them."""

import re
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rheostat.metrics.exposition import WantedSeries, scan
from rheostat.sandbox.client import ApiError
from tests.support.sources import as_page, own_metric, source
from tests.support.waiting import eventually
from tests.support.workloads import configure, pod, vllm_page


def wait_for_targets(namespace, total, fresh):
    def reached():
        assert namespace.status("MetricSource", "web")["targets"] == {"total": total, "fresh": fresh}
        return True

    eventually(reached)


def test_status_follows_the_pods(namespace):
    namespace.apply(source(preset="vllm", interval="200ms", timeout="1s"))
    namespace.wait_for("MetricSource", "web", reason="NoPods")

    namespace.apply(
        *(pod(name, {"app": "web"}) for name in "ab"), pod("never", {"app": "web"}, ready="false")
    )
    wait_for_targets(namespace, 2, 2)
    namespace.wait_for("MetricSource", "web", reason="Measuring")
    assert namespace.kubectl("get", "msrc", "--no-headers").stdout.split()[:4] == ["web", "2", "2", "True"]

    configure(namespace, "a", metrics_delay="1h", ready="false")
    wait_for_targets(namespace, 2, 1)
    assert (
        "pod a: no answer within 1s" in namespace.wait_for("MetricSource", "web", reason="Partial")["message"]
    )
    assert own_metric(namespace, "scrape_errors_total", "web") >= 1
    assert own_metric(namespace, "sample_age_seconds", "web") >= 2
    assert own_metric(namespace, "fresh_targets", "web") == 1

    namespace.delete("Pod", "b")
    namespace.wait_for("MetricSource", "web", status=False, reason="FetchFailed")
    wait_for_targets(namespace, 1, 0)

    namespace.delete("MetricSource", "web")
    eventually(lambda: own_metric(namespace, "targets", "web") is None)


def test_a_mistake_is_reported_and_heals_when_edited(namespace):
    namespace.apply(pod("web", metrics=vllm_page()))
    metrics = [{"name": "queue", "series": "vllm:waiting"}]
    namespace.apply(source(pods={"selector": {}, "port": "metrics"}, metrics=metrics))
    assert "no port named metrics" in namespace.wait_for("MetricSource", "web", status=False)["message"]

    namespace.apply(source(pods={"selector": {}, "port": "http"}, metrics=metrics))
    found = namespace.wait_for("MetricSource", "web", status=False, reason="MetricUnknown")
    assert found["message"] == "queue is unknown: pod web: the page has no series vllm:waiting"

    metrics[0]["series"] = ["vllm:waiting", "vllm:num_requests_waiting"]
    namespace.apply(source(pods={"selector": {}, "port": "http"}, metrics=metrics))
    namespace.wait_for("MetricSource", "web", reason="Measuring")


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"preset": "vllm", "interval": "10ms"}, "spec.interval"),
        ({"preset": "vllm", "pods": {"selector": {}, "port": 80}, "external": {}}, "exactly one of pods"),
        ({"metrics": "[{name: a, series: 'sum(x)'}]"}, "spec.metrics[0].series"),
        ({"metrics": "[{name: a, series: 5}]"}, "spec.metrics[0].series"),
        ({"metrics": "[{name: a, series: x}, {name: a, series: z}]"}, "Duplicate value"),
        ({"preset": "vllm", "metrics": "[{name: a, expression: metrics.queue / 4}]"}, "4.0"),
    ],
)
def test_an_invalid_source_is_refused_at_apply(cluster, spec, complaint):
    with pytest.raises(ApiError, match=re.escape(complaint)):
        cluster.create(source(**spec), dryRun="All")


@pytest.mark.parametrize("component", ["etcd", "default-scheduler"])
def test_live_pages_are_read_as_prometheus_client_reads_them(cluster, component):
    page = cluster.metrics(component)
    untyped = re.sub(r"(?m)^# TYPE .*", "", page)  # Told of a counter, the other parser adds _total to it.
    expected = as_page(text_string_to_metric_families(untyped))
    assert len(expected) > 100
    assert repr(scan(WantedSeries(Counter(expected.keys())), page.encode())) == repr(expected)
