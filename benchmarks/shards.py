"""Four shards beside one operator that runs the same fleet at the same time, as a second installation.

`--windows` sets the size. With `--alone` there is no single operator, so the fleet can be too large for one.
"""

import argparse
import re
import sys
import time

import uvloop

from benchmarks import crowd, fleet
from benchmarks.report import Report

SHARDS = 4


def api_use(sandbox):
    """Returns the CPU seconds of the API server and etcd, and the requests that the former has served."""
    page = sandbox.cluster.request("GET", "/metrics")
    requests = sum(map(float, re.findall(r"^apiserver_request_total\S+ (\S+)$", page, re.MULTILINE)))
    return sum(crowd.cpu_seconds(sandbox[name].pid) for name in ("kube-apiserver", "etcd")), requests


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=3600)
    parser.add_argument("--alone", action="store_true")
    options = parser.parse_args()
    count = options.windows
    report = Report(f"{SHARDS} shards with {count:,} ScalingWindows and {count * fleet.PODS_EACH:,} pods")
    with fleet.fleet(count) as sandbox:
        flags = [f"--shards={SHARDS}", *(f"--shard={number}" for number in range(1, SHARDS))]
        operators = [fleet.launch(sandbox, f"shard-{number}", flag) for number, flag in enumerate(flags)]
        uvloop.run(crowd.until_settled(sandbox.cluster.within(""), count, "Active"))
        if not options.alone:
            operators.append(fleet.launch(sandbox, "single", "--namespace=default"))
            operators[-1].wait_until_ready()
        uvloop.run(fleet.until_steady(*operators))
        began, before = time.monotonic(), api_use(sandbox)
        uses = uvloop.run(fleet.measure_all(*operators))
        seconds = time.monotonic() - began
        cores, requests = (
            (after - first) / seconds for first, after in zip(before, api_use(sandbox), strict=True)
        )

    def add(figure, reduce, field, unit, **target):
        ours = reduce(getattr(use, field) for use in uses[:SHARDS])
        peer = None if options.alone else ("one operator", getattr(uses[-1], field))
        report.add(figure, ours, unit, peer=peer, **(target if peer else {}))

    add("the busiest shard's CPU", max, "cores", "cores", ratio_at_most=1 / 3)
    add("all shards' CPU", sum, "cores", "cores")
    add("the largest shard's peak memory", max, "megabytes", "MB")
    add("good scrapes", sum, "scrapes", "/s", ratio_at_least=0.98)
    add("p95 decision lag, at most", max, "lag", "ms")
    add("p95 wait for the event loop", max, "wait", "ms")
    report.add(f"the API server and etcd, for {len(operators)} operators", cores, "cores")
    report.add("their requests", requests, "/s")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
