"""`rheostat simulate` on a week of samples, one a second, and on a tenth of that."""

import csv
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import Report
from rheostat.authoring.simulation.trace import rfc3339

WEEK = 7 * 86_400
POLICY = Path(__file__).parents[1] / "policies" / "vllm-fleet.yaml"


def write_trace(file: Path, rows: int) -> None:
    """A noisy wave with idle troughs, whose period is such that a tenth of the week looks like the whole."""
    noise = random.Random(0)
    with file.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["time", "busy", "queue", "requests", "waiting", "inFlight"])
        for second in range(rows):
            level = max(math.sin(second / WEEK * 20 * math.pi) + 0.6, 0) * 60
            busy = round(level * noise.uniform(0.7, 1.3))
            table.writerow(
                [rfc3339(1_767_571_200 + second), busy, max(busy - 80, 0), round(busy / 7, 2), 0, busy]
            )


def simulate(rows: int) -> tuple[float, float]:
    """The whole command's seconds of CPU, and its peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.csv")
        write_trace(trace, rows)
        command = [sys.executable, "-m", "rheostat", "simulate", POLICY, "--trace", trace, "--output", "json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            report = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
    assert report["sleeps"] > 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    report = Report("Replaying a trace through three rules, idle and fallback")
    tenth, _ = simulate(WEEK // 10)
    seconds, memory = simulate(WEEK)
    report.add(
        "a week of 1 s samples, CPU",
        seconds,
        "s",
        peer=("a tenth of it", tenth),
        at_most=60,
        ratio_at_most=12,
    )
    report.add("peak memory", memory, "MB")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
