"""Tests that a large family is rendered as the Prometheus library would render it."""

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from rheostat.runtime.metrics_page import serve_metrics


async def test_large_families_read_as_the_librarys_own():
    registry = CollectorRegistry()
    for kind in (Gauge, Counter):
        family = kind(f"a_{kind.__name__}", "Some\nhelp.", ("policy", "namespace"), registry=registry)
        for number in range(600):
            family.labels(f'a"b\\c\nd{{{number}', "équipe").inc((0, 0.1, 1e30, float("inf"))[number % 4])

    def samples(page):
        families = text_string_to_metric_families(page.decode())
        return [sample for family in families for sample in family.samples if "created" not in sample.name]

    ours = samples((await serve_metrics(registry, None)).body)
    assert (len(ours), ours) == (1200, samples(generate_latest(registry)))
