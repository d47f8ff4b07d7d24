"""Cold starts with `idle.learn`, beside those of a fixed 10 minutes, at equal time awake.

The traces are azure-functions-2019.csv and azure-functions-2021.csv in RHEOSTAT_TEST_DATA
(Azure/AzurePublicDataset, CC BY 4.0; Shahrad et al., ATC 2020, and Zhang et al., SOSP 2021). A function has
work throughout each minute that is listed. Each starts asleep and knows nothing, and a pod starts in 60 s.
A cold start is a burst of work that finds no Ready pod, including each function's first one.

The cost of a cold start is doubled until the policy is awake for longer than the fixed one. The cold starts
are then interpolated between the last two runs.
"""

import csv
import os
import sys
from collections import defaultdict
from datetime import UTC, datetime
from multiprocessing import Pool
from pathlib import Path

from benchmarks.report import Report
from rheostat.authoring.workload import SimulatedWorkload
from rheostat.kinds import SCALING_WINDOW

STARTUP, FIRST_COST, MOST_DOUBLINGS = 60, 450, 8


def read_activity(file):
    active = defaultdict(set)
    with file.open(newline="") as stream:
        for row in csv.DictReader(stream):
            active[row["function"]].add(int(row["time"]))
    return list(active.values()), max(map(max, active.values())) + 60


def follow(minutes, end, cost):
    """Returns one function's seconds awake and its cold starts. It decides each minute, and when asked to."""
    idle = {"when": "metrics.work == 0", "for": "10m"} | (
        {"learn": {"coldStartCost": f"{cost}s"}} if cost else {}
    )
    body = {"metadata": {"name": "function"}, "spec": {"target": {"name": "function"}, "idle": idle}}
    workload = SimulatedWorkload(SCALING_WINDOW.load(body)[1], (), 0, STARTUP)
    at, awake, cold, was_busy = 0.0, 0.0, 0, False
    while at < end:
        minute = at // 60 * 60
        is_busy = minute in minutes
        workload.advance(at)
        cold += is_busy and not was_busy and not workload.ready
        decision = workload.decide(at, datetime.fromtimestamp(at, UTC), {"work": float(is_busy)})
        later = min(minute + 60, at + decision.recheck_in + 0.001, workload.next_ready)
        awake += (later - at) * bool(workload.replicas)
        at, was_busy = later, is_busy
    return awake, cold


def measure(report, pool, name, target):
    functions, end = read_activity(Path(os.environ["RHEOSTAT_TEST_DATA"], f"{name}.csv"))

    def run(cost):
        results = pool.starmap(follow, [(minutes, end, cost) for minutes in functions])
        return tuple(map(sum, zip(*results, strict=True)))

    (awake, cold), before = run(None), run(FIRST_COST)
    for doubling in range(1, MOST_DOUBLINGS):
        if (after := run(FIRST_COST * 2**doubling))[0] >= awake:
            break
        before = after
    if not before[0] <= awake <= after[0]:
        sys.exit(f"{name}: no cost of a cold start gives the same time awake")
    ours = before[1] + (after[1] - before[1]) * (awake - before[0]) / (after[0] - before[0])
    report.add(f"{name}: cold starts", ours, peer=("a fixed 10 minutes", cold), ratio_at_most=target)
    report.add(f"{name}: coldStartCost, at most", FIRST_COST * 2**doubling / 60, "min")


def main():
    report = Report("Learned idle times, at the time awake of a fixed 10 minutes")
    if not os.environ.get("RHEOSTAT_TEST_DATA"):
        report.skip("cold starts", "RHEOSTAT_TEST_DATA is not set")
        return report.finish()
    with Pool() as pool:
        measure(report, pool, "azure-functions-2019", 1 / 3)
        measure(report, pool, "azure-functions-2021", 1)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
