"""Runs the rounds. Each round has load and several faults at once, followed by every check."""

import collections
import contextlib
import itertools
import random
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.chaos import checks
from tests.chaos.faults import noisy_namespace, restart_api_server, restart_etcd
from tests.chaos.load import Load
from tests.chaos.metric_server import MetricServer
from tests.chaos.sandbox import OPERATORS, ROUTERS, SHARDS, ChaosSandbox
from tests.chaos.scenario import Scenario

LOGS = Path("build/chaos")
_PROXIED = (*OPERATORS, ROUTERS[0], "agent")
"""The second router has no proxy, so it sees the API server's own failures instead of a 502."""


@contextlib.contextmanager
def running_scenario(logs, **options):
    """Yields the scenario on a new sandbox, and afterwards copies all components' logs to `logs`."""
    with tempfile.TemporaryDirectory(prefix="rheostat-chaos-") as folder, MetricServer() as server:
        sandbox = ChaosSandbox(Path(folder), **options)
        try:
            with sandbox:
                yield Scenario(sandbox, server)
        finally:
            shutil.rmtree(logs, ignore_errors=True)
            shutil.copytree(sandbox.workspace.logs, logs)
            shutil.copy(sandbox.audit.log, logs)


def play(rounds, seed, *, logs=LOGS / "faults", environment=None, patience=checks.PATIENCE):
    """Runs one round for each list of faults in `rounds`. Raises `Violation` if a check fails."""
    with running_scenario(logs, proxied=_PROXIED, environment=environment) as scenario:
        load = Load(scenario)
        for number, faults in enumerate(rounds, 1):
            names = ", ".join(fault.__name__ for fault in faults)
            print(f"{time.strftime('%H:%M:%S', time.gmtime())} round {number}: {names}", flush=True)
            _play_round(scenario, load, faults, f"{seed}/{number}", patience)
        for name in list(scenario.variants):
            scenario.delete(name)
        scenario.ports.clear()
        _check(scenario, load, patience)
        print(_summary(scenario, load))


def _play_round(scenario, load, faults, seed, patience):
    scenario.complete()
    scenario.server.wave = 0
    checks.wait_until_it_holds(checks.idle_targets_sleep, scenario, patience)
    began = time.time()
    with (
        checks.sampling(checks.originals_on_disk, scenario),
        load.running(seed),
        ThreadPoolExecutor(len(faults)) as threads,
    ):
        list(threads.map(lambda fault: _inject(scenario, fault, seed), faults))
        time.sleep(1)  # The load goes on while the roles recover.
    if faults == [noisy_namespace]:
        scenario.lone_noise.append((began, time.time()))
    _check(scenario, load, patience)
    if {restart_api_server, restart_etcd}.intersection(faults):
        scenario.sandbox.refresh_controllers()


def _inject(scenario, fault, seed):
    rng = random.Random(f"{seed}/{fault.__name__}")
    time.sleep(rng.uniform(0, 2))  # The faults of a round overlap in different ways.
    fault(scenario, rng)


def _check(scenario, load, patience):
    scenario.server.wave = 2
    checks.check_record(scenario, load)
    for check in (
        checks.no_target_stranded,
        checks.no_member_stranded,
        checks.jobs_and_quota_in_use,
        checks.loads_back_at_zero,
        checks.originals_restored,
    ):
        checks.wait_until_it_holds(check, scenario, patience)
    checks.check_record(scenario, load)


def _summary(scenario, load):
    seen = collections.Counter(
        "calls lost with a router or a pod" if call.loss else "calls served" for call in load.calls
    )
    for write, before in scenario.sandbox.audit.scalings():
        seen["sleeps" if not write.replicas else "wakes" if not before else "other scalings"] += 1
    owners = [
        write.user in SHARDS[0] for write, _ in scenario.sandbox.audit.scalings() if write.user in OPERATORS
    ]
    seen["moves between shards"] = sum(last != owner for last, owner in itertools.pairwise(owners))
    seen["Jobs"] = sum(entry.resource == "jobs" for entry in scenario.sandbox.audit.entries())
    return "every check held, through " + ", ".join(f"{count} {what}" for what, count in sorted(seen.items()))
