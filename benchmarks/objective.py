"""An objective of 1% late on three real loads, beside an HPA that was tuned with hindsight and an oracle.

The traces are in RHEOSTAT_TEST_DATA: servegen-large.csv (alibaba/ServeGen, Apache-2.0), crane-15.csv
(gocrane/crane, Apache-2.0) and nasa-http.csv (the Internet Traffic Archive). Each is scaled to a mean of 160
requests a second, for replicas of 8 slots and a service time of 1 s. The policy is policies/objective.yaml,
as it is. Only the second half of each trace is scored.

The HPA's target is found by bisection, so that it is as late as the objective. Its cost is interpolated
between the two nearest runs. The oracle knows each interval's count, but not its requests' times. It
has the fewest spare replicas that keep it within 1%.
"""

import bisect
import csv
import itertools
import math
import os
import statistics
import sys
from multiprocessing import Pool
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import Report
from rheostat.authoring.simulation.hpa import Hpa
from rheostat.authoring.simulation.load import CountedLoad
from rheostat.authoring.simulation.model import ModelRun, QueueModel
from rheostat.authoring.validation import PolicySet
from rheostat.authoring.workload import SimulatedWorkload
from rheostat.scaling.decision import Draft, Phase

POLICY = Path(__file__).parents[1] / "policies" / "objective.yaml"
TRACES = ("servegen-large", "crane-15", "nasa-http")
RATE, SLOTS, STEP, FIRST_COUNT, BISECTIONS = 160, 8, 15.0, 25, 6


class Score(NamedTuple):
    late: float
    hours: float
    changes_a_day: float


class Oracle:
    """Has enough replicas for the highest rate until its next decision can take effect."""

    def __init__(self, load, startup, spare):
        self._load, self._ahead, self._spare = load, startup + STEP, spare

    def decide(self, at, now, readings, target):
        times, counts = self._load.times, self._load.counts
        first, last = (bisect.bisect_right(times, times[0] + at + ahead) - 1 for ahead in (0, self._ahead))
        rows = range(min(first, len(counts) - 1), min(last + 1, len(counts)))
        peak = max(counts[row] / (times[row + 1] - times[row]) for row in rows)
        return Draft(max(math.ceil(peak / SLOTS + self._spare), 1), target).freeze(Phase.AWAKE)


def scaled_load(name, days=math.inf):
    with Path(os.environ["RHEOSTAT_TEST_DATA"], f"{name}.csv").open(newline="") as file:
        times, counts = zip(
            *((float(row["time"]), float(row["count"])) for row in csv.DictReader(file)), strict=True
        )
    times = [*times, 2 * times[-1] - times[-2]]
    factor, rows = RATE * (times[-1] - times[0]) / sum(counts), bisect.bisect(times, times[0] + days * 86_400)
    return CountedLoad(times[:rows], [count * factor for count in counts[: rows - 1]], 1.0)


def shipped_policy():
    policies = PolicySet([POLICY])
    window = policies.pick("ScalingWindow", None)
    return window.policy, list(policies.sources_of(window).values())


def simulate(load, startup, decider=None):
    policy, sources = shipped_policy()
    workload = SimulatedWorkload(policy, sources, FIRST_COUNT, startup, decider)
    return ModelRun("", workload, sources, QueueModel(load, SLOTS, 1.0, STEP)).run()


def hpa(utilisation):
    return Hpa(utilisation, SLOTS, 1, shipped_policy()[0].spec.max_replicas)


def score(load, startup, decider=None):
    trace, result = simulate(load, startup, decider)
    half = len(trace.times) // 2
    changes = sum(change.time >= trace.times[half] for change in result.changes)
    return Score(
        100 * sum(result.waiting.late_rates[half:]) / sum(trace.columns["requests"][half:]),
        sum(result.counts[half - 1 : -1]) * STEP / 3600,
        changes * 86_400 / (trace.times[-1] - trace.times[half]),
    )


def tuned_hpa(load, startup, late):
    """Returns the target and the replica-hours of the cheapest HPA that is no later than this."""
    low, high, runs = 0.1, 1.0, []
    for _ in range(BISECTIONS):
        target = (low + high) / 2
        runs.append((target, score(load, startup, hpa(target))))
        low, high = (target, high) if runs[-1][1].late <= late else (low, target)
    target, good = min(((u, run) for u, run in runs if run.late <= late), key=lambda pair: pair[1].hours)
    bad = next((run for u, run in runs if u == high and run.hours < good.hours), None)
    return target, good.hours + (
        (bad.hours - good.hours) * (late - good.late) / (bad.late - good.late) if bad else 0
    )


def measure(name, startup):
    load = scaled_load(name)
    ours = score(load, startup)
    oracles = (score(load, startup, Oracle(load, startup, spare / 5)) for spare in itertools.count())
    oracle = next(run for run in oracles if run.late <= 1)
    return ours, tuned_hpa(load, startup, ours.late), score(load, startup, hpa(0.7)), oracle


def main():
    report = Report("An objective of 1% late, on the second half of each trace")
    if not os.environ.get("RHEOSTAT_TEST_DATA"):
        report.skip("replica-hours", "RHEOSTAT_TEST_DATA is not set")
        return report.finish()
    cases, hours = [(name, startup) for name in TRACES for startup in (60, 300)], []
    with Pool() as pool:
        results = pool.starmap(measure, cases, chunksize=1)
    for (name, startup), (ours, (target, tuned), usual, oracle) in zip(cases, results, strict=True):
        case = f"{name}, {startup} s"
        report.add(f"{case}: late", ours.late, "%", at_most=1.2)
        report.add(f"{case}: changes a day", ours.changes_a_day, at_most=400)
        for peer in (
            (f"HPA tuned to {target:.0%}", tuned),
            (f"HPA at 70%, {usual.late:.2f}% late", usual.hours),
            (f"oracle, {oracle.late:.2f}% late", oracle.hours),
        ):
            report.add(f"{case}: replica-hours", ours.hours, peer=peer)
        hours.append((ours.hours, tuned, usual.hours, oracle.hours))
    ours, tuned, usual, oracle = map(statistics.geometric_mean, zip(*hours, strict=True))
    report.add("geometric mean of replica-hours", ours, peer=("tuned HPA", tuned), ratio_at_most=0.95)
    report.add("geometric mean of replica-hours", ours, peer=("HPA at 70%", usual))
    report.add("geometric mean of replica-hours", ours, peer=("oracle", oracle))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
