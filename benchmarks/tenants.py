"""What one namespace's costly policies do to another namespace, and to the operator's probe."""

import random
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

STEPS = 10
TURNS = 3


def measure(namespace, dial) -> list[tuple[float, float]]:
    """Returns, for each change of a metric, the milliseconds to the new count and of the slowest probe."""
    steps, url = [], namespace.url("operator").replace("/metrics", "/healthz")
    with urllib3.PoolManager(timeout=60, retries=False) as pool:
        for step in range(STEPS):
            dial.load, began, probes = 2 + step % 2, time.monotonic(), []
            while namespace.replicas("app") != dial.load:
                time.sleep(0.01)
            reaction = time.monotonic() - began
            for _ in range(10):
                began = time.monotonic()
                pool.request("GET", url)
                probes.append(time.monotonic() - began)
                time.sleep(random.uniform(0.01, 0.05))
            steps.append((reaction * 1000, max(probes) * 1000))
    return steps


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
        for name, bodies in (
            ("32 costly rules", [dial.source(interval="50ms"), noise.costly_window()]),
            ("30 sources of 3 MB", noise.costly_sources(url)),
        ):
            alone, beside = [], []
            for _ in range(TURNS):
                alone += measure(quiet, dial)
                noisy.apply(deployment("app"), *bodies)
                eventually(lambda: "Throttled" in noisy.kubectl("get", "rheostat").stdout)
                beside += measure(quiet, dial)
                noisy.kubectl("delete", "scalingwindows,metricsources", "--all")
            (reactions, probes), (calm, calm_probes) = (zip(*steps, strict=True) for steps in (beside, alone))
            peer = "alone", statistics.median(calm)
            report.add(
                f"{name}: reaction, median", statistics.median(reactions), "ms", peer=peer, ratio_at_most=2
            )
            report.add(
                f"{name}: reaction, worst", max(reactions), "ms", peer=("alone", max(calm)), ratio_at_most=8
            )
            report.add(f"{name}: /healthz, worst", max(probes), "ms", peer=("alone", max(calm_probes)))
            report.add(
                "the same", max(probes), "ms", peer=("a reaction alone, worst", max(calm)), ratio_at_most=4
            )
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
