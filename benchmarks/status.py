"""`rheostat status -A` on 2,000 policies in 20 namespaces, beside `kubectl get rheostat -A`.

Half are ScalingWindows and half are their sources, and an operator has written every status. Each command is
timed from its start to its exit, in turns, and the medians are compared. Both have warm caches: kubectl's
discovery, and Python's bytecode, which pip compiles when it installs a package.
"""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import uvloop

from benchmarks import crowd
from benchmarks.report import Report
from tests.support.private import private_sandbox
from tests.support.windows import IDLE, LOAD, serving_dial, window
from tests.support.workloads import deployment

NAMESPACES = 20
PAIRS_EACH = 50
TURNS = 9


async def fill(sandbox, dial):
    namespaces = [sandbox.cluster.new_namespace("team") for _ in range(NAMESPACES)]
    async with crowd.connected(sandbox.cluster) as client:
        for namespace in namespaces:
            for name in (f"app-{number}" for number in range(PAIRS_EACH)):
                policy = window(name, sources=[name], rules=[LOAD], idle=IDLE)
                await crowd.create_all(
                    client, namespace, [deployment(name, 2), dial.source(name, interval="5s"), policy]
                )
    operator = sandbox.start_role("operator")
    await crowd.until_settled(namespaces[-1], PAIRS_EACH, "Active")
    operator.stop()


def timed(run):
    began = time.monotonic()
    return run(), time.monotonic() - began


def main():
    report = Report("`rheostat status -A` on 2,000 policies")
    with (
        serving_dial(2) as dial,
        private_sandbox(roles=[], node=False, schedulers=[]) as sandbox,
        tempfile.TemporaryDirectory() as bytecode,
    ):
        sandbox["kube-controller-manager"].kill()
        uvloop.run(fill(sandbox, dial))
        environment = sandbox.cluster.environment | {
            "PYTHONPYCACHEPREFIX": bytecode,
            "PYTHONDONTWRITEBYTECODE": "",
        }
        command = [os.path.join(os.path.dirname(sys.executable), "rheostat"), "status", "-A"]
        ours, theirs = [], []
        for _ in range(1 + TURNS):
            screen, seconds = timed(lambda: subprocess.check_output(command, env=environment, text=True))
            ours.append(seconds)
            table, seconds = timed(lambda: sandbox.cluster.kubectl("get", "rheostat", "-A").stdout)
            theirs.append(seconds)
            assert "ScalingWindow: 1,000 awake" in screen, screen
            assert table.count("/app-") == 2000
    report.add(
        "from start to exit", median(ours[1:]), "s", peer=("kubectl get", median(theirs[1:])), ratio_at_most=2
    )
    report.add("lines", screen.count("\n"), peer=("kubectl get", table.count("\n")), at_most=23)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
