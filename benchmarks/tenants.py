"""What one namespace's costly policies do to another namespace, and to the operator's probe."""

import statistics
import sys
import time

import urllib3

from benchmarks.report import Report
from tests.support import noise
from tests.support.private import private_sandbox
from tests.support.waiting import eventually
from tests.support.windows import LOAD, serving_dial, window
from tests.support.workloads import deployment

STEPS = 30


def measure(namespace, dial) -> tuple[list[float], list[float]]:
    """Returns the milliseconds from each change of a metric to the new count, and of each probe meanwhile."""
    reactions, probes, url = [], [], namespace.url("operator").replace("/metrics", "/healthz")
    with urllib3.PoolManager(timeout=60, retries=False) as pool:
        for step in range(STEPS):
            dial.load, began = 2 + step % 2, time.monotonic()
            while namespace.replicas("app") != dial.load:
                time.sleep(0.01)
            reactions.append((time.monotonic() - began) * 1000)
            for _ in range(10):
                began = time.monotonic()
                pool.request("GET", url)
                probes.append((time.monotonic() - began) * 1000)
                time.sleep(0.03)
    return reactions, probes


def main() -> int:
    report = Report("A quiet namespace with a source at 100 ms, beside a noisy one")
    with (
        private_sandbox(roles=["operator"], schedulers=["default-scheduler"]) as sandbox,
        serving_dial(1) as dial,
        noise.serving_json() as url,
    ):
        quiet, noisy = sandbox.cluster.new_namespace(), sandbox.cluster.new_namespace()
        quiet.apply(deployment("app"), dial.source(), window(rules=[LOAD]))
        quiet.wait_for("ScalingWindow", "app")
        alone, probes_alone = measure(quiet, dial)
        for name, bodies in (
            ("32 costly rules", [dial.source(interval="50ms"), noise.costly_window()]),
            ("30 sources of 3 MB", noise.costly_sources(url)),
        ):
            noisy.apply(deployment("app"), *bodies)
            eventually(lambda: "Throttled" in noisy.kubectl("get", "rheostat").stdout)
            reactions, probes = measure(quiet, dial)
            noisy.kubectl("delete", "scalingwindows,metricsources", "--all")
            for figure, beside, before, reduce, targets in (
                ("reaction, median", reactions, alone, statistics.median, {"ratio_at_most": 2}),
                ("reaction, worst", reactions, alone, max, {"at_most": 1000}),
                ("/healthz, worst", probes, probes_alone, max, {"at_most": 500}),
            ):
                report.add(
                    f"{name}: {figure}", reduce(beside), "ms", peer=("alone", reduce(before)), **targets
                )
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
