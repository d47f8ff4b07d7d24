"""`rheostat simulate` on a week of samples, one a second, beside the released baseline.

Both replay the baseline's own `vllm-fleet.yaml`, and must find the same sleeps. They take turns.
"""

import csv
import json
import math
import os
import random
import subprocess
import sys
from pathlib import Path

from benchmarks.report import Report
from rheostat.authoring.simulation.trace import rfc3339
from tests.support import baseline

WEEK = 7 * 86_400
TURNS = 2


def write_trace(file: Path, rows: int) -> None:
    """Writes a noisy wave with ten idle troughs in a week."""
    noise = random.Random(0)
    with file.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["time", "busy", "queue", "requests"])
        for second in range(rows):
            level = max(math.sin(second / WEEK * 20 * math.pi) + 0.6, 0) * 60
            busy = round(level * noise.uniform(0.7, 1.3))
            table.writerow([rfc3339(1_767_571_200 + second), busy, max(busy - 80, 0), round(busy / 7, 2)])


def simulate(policy: Path, trace: Path, environment: dict[str, str]) -> tuple[float, float, int]:
    """Returns the whole command's seconds of CPU, its peak memory in MB, and the sleeps that it found."""
    command = [sys.executable, "-m", "rheostat", "simulate", policy, "--trace", trace, "--output", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, report["sleeps"]


def main() -> int:
    report = Report("Replaying a trace through two rules, idle and fallback")
    with baseline.baseline() as folder:
        policy, trace = folder / "policies" / "vllm-fleet.yaml", folder / "trace.csv"
        write_trace(trace, WEEK)
        turns = [
            [simulate(policy, trace, how) for how in ({}, baseline.environment(folder))] for _ in range(TURNS)
        ]
    ours, theirs = map(min, zip(*turns, strict=True))
    assert ours[2] == theirs[2] > 0
    report.add(
        "a week of 1 s samples, CPU", ours[0], "s", peer=(baseline.COMMIT, theirs[0]), ratio_at_most=0.5
    )
    report.add("peak memory", ours[1], "MB", peer=(baseline.COMMIT, theirs[1]))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
