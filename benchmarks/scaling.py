"""The operator with 2,000 ScalingWindows and 10,000 pods, beside the released baseline.

Today's operator leads, and writes every first status. The baseline is its standby, which does all but write.
"""

import sys

import uvloop

from benchmarks import crowd, fleet
from benchmarks.report import Report
from tests.support import baseline

WINDOWS = 2000


def main():
    report = Report(f"{WINDOWS:,} ScalingWindows and {WINDOWS * fleet.PODS_EACH:,} pods")
    with baseline.baseline() as folder, fleet.fleet(WINDOWS) as sandbox:
        cluster, today = sandbox.cluster, fleet.launch(sandbox, "today")
        uvloop.run(crowd.until_settled(cluster.within(""), WINDOWS, "Active"))
        released = fleet.launch(sandbox, "baseline", environment=baseline.environment(folder))
        released.wait_until_ready()
        uvloop.run(fleet.until_steady(today, released))
        writes = crowd.policy_writes(cluster)
        ours, theirs = uvloop.run(fleet.measure_all(today, released))
        writes = crowd.policy_writes(cluster) - writes
    peer = baseline.COMMIT
    report.add("CPU", ours.cores, "cores", peer=(peer, theirs.cores), ratio_at_most=0.75)
    report.add("peak memory", ours.megabytes, "MB", peer=(peer, theirs.megabytes), at_most=300)
    report.add("good scrapes", ours.scrapes, "/s", peer=(peer, theirs.scrapes), ratio_at_least=0.98)
    report.add("p95 decision lag, at most", ours.lag, "ms", peer=(peer, theirs.lag))
    report.add("p95 wait for the event loop", ours.wait, "ms", peer=(peer, theirs.wait))
    report.add("writes meanwhile, but for its Lease", writes, at_most=0)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
