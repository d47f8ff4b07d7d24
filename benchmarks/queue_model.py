"""The late share of `simulate`'s queue model beside that of a simulator that follows every request.

That simulator shares only the policy with the model. It has pods with slots of their own, and its own random
numbers. Both run the policy in a closed loop, on two days of a trace as benchmarks/objective.py scales it.
The speed is that of the whole command on two weeks of load, beside the other simulator's for as much.
"""

import heapq
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from multiprocessing import Pool
from operator import le
from pathlib import Path
from random import Random

from benchmarks import objective
from benchmarks.objective import FIRST_COUNT, SLOTS, STEP
from benchmarks.report import Report
from rheostat.authoring.simulation.hpa import BUSY_SLOTS
from rheostat.scaling.decision import TargetState, readings_of
from rheostat.scaling.scaler import Scaler

DAYS = 2
CASES = (
    ("crane-15", 60, None),
    ("servegen-large", 60, None),
    ("nasa-http", 300, None),
    ("crane-15", 60, 0.9),
)
"""Each has a trace, a start-up time, and an HPA's target or else the objective."""


class Fleet:
    """Serves requests on pods, each of which is a list of whether it is still there and when it is Ready."""

    def __init__(self, random):
        self.pods, self.late, self.work = [], 0, 0.0
        self.waiting = deque()
        self._random = random
        self._free = []
        self._events = []
        """This is a heap of the times at which a pod's slot becomes free."""

    def scale(self, count, ready_at):
        while len(self.pods) > count:
            self.pods.pop()[0] = False
        while len(self.pods) < count:
            self.pods.append([True, ready_at])
            for _ in range(SLOTS):
                heapq.heappush(self._events, (ready_at, self.pods[-1]))
        self._free = [pod for pod in self._free if pod[0]]

    def run(self, arrivals, end):
        events, waiting, free = self._events, self.waiting, self._free
        self._random.shuffle(free)
        for arrival in (*arrivals, end):
            while events and events[0][0] <= arrival:
                now, pod = heapq.heappop(events)
                if not pod[0]:
                    continue
                if waiting:
                    self.late += now - waiting.popleft() > 1
                    self._start(now, pod)
                else:
                    free.append(pod)
            if arrival < end:
                if free:
                    self._start(arrival, free.pop())
                else:
                    waiting.append(arrival)

    def _start(self, now, pod):
        service = self._random.expovariate(1)
        self.work += service
        heapq.heappush(self._events, (now + service, pod))


def arrivals_by_step(load, random):
    for start, end, count in zip(load.times, load.times[1:], load.counts, strict=False):
        steps = [[] for _ in range(round((end - start) / STEP))]
        for offset in sorted([random.random() * (end - start) for _ in range(round(count))]):
            steps[int(offset / STEP)].append(start - load.start + offset)
        yield from steps


def late_by_requests(load, startup, decider):
    random, requests, late, work = Random(7), 0, 0, 0.0
    fleet = Fleet(random)
    fleet.scale(FIRST_COUNT, 0.0)
    for number, arrivals in enumerate(arrivals_by_step(load, random), 1):
        now = number * STEP
        fleet.run(arrivals, now)
        in_time = sum(1 for _ in takewhile(partial(le, now - 1), reversed(fleet.waiting)))
        total = fleet.late + len(fleet.waiting) - in_time
        values = {"arrivals": len(arrivals), "late": max(total - late, 0), BUSY_SLOTS: fleet.work - work}
        requests, late, work = requests + len(arrivals), total, fleet.work
        target = TargetState(len(fleet.pods), sum(ready_at <= now for _, ready_at in fleet.pods))
        readings = readings_of({name: value / STEP for name, value in values.items()}, now)
        decision = decider.decide(now, datetime.fromtimestamp(load.start + now, UTC), readings, target)
        fleet.scale(decision.replicas, now + startup)
    return 100 * late / requests, requests


def compare(name, startup, utilisation):
    def decider():
        return objective.hpa(utilisation) if utilisation else Scaler(objective.shipped_policy()[0])

    load, began = objective.scaled_load(name, DAYS), time.process_time()
    theirs, requests = late_by_requests(load, startup, decider())
    seconds_each = (time.process_time() - began) / requests
    return 100 * objective.simulate(load, startup, decider())[1].waiting.late_share, theirs, seconds_each


def time_command(load):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "load.csv")
        rows = (f"{at:.0f},{count:.1f}\n" for at, count in zip(load.times, load.counts, strict=False))
        file.write_text("time,count\n" + "".join(rows))
        options = [f"--load={file}", "--service-time=1s", f"--slots={SLOTS}", "--startup=60s"]
        began = time.monotonic()
        command = [sys.executable, "-m", "rheostat", "simulate", objective.POLICY, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began


def main():
    report = Report("The queue model beside a simulator of single requests")
    if not os.environ.get("RHEOSTAT_TEST_DATA"):
        report.skip("late share", "RHEOSTAT_TEST_DATA is not set")
        return report.finish()
    with Pool() as pool:
        results = pool.starmap(compare, CASES, chunksize=1)
    for (name, startup, utilisation), (ours, theirs, _) in zip(CASES, results, strict=True):
        case = f"{name}, {startup} s, {f'HPA at {utilisation:.0%}' if utilisation else 'objective'}"
        report.add(f"{case}: late", ours, "%", peer=("each request", theirs))
        report.add("the difference", abs(ours - theirs), "points", at_most=0.3)
    load = objective.scaled_load("servegen-large")
    theirs = min(seconds for _, _, seconds in results) * math.fsum(load.counts)
    report.add(
        "two weeks of load",
        time_command(load),
        "s",
        peer=("each request, computed", theirs),
        ratio_at_most=0.1,
    )
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
