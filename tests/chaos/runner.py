"""Plays rounds: load, several faults at once, and then every check."""

import collections
import contextlib
import random
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.chaos import checks
from tests.chaos.faults import noisy_namespace, restart_api_server, restart_etcd
from tests.chaos.gauge import Gauge
from tests.chaos.load import Load
from tests.chaos.scene import Scene
from tests.chaos.stage import OPERATORS, ROUTERS, Stage

LOGS = Path("build/chaos")
_PROXIED = (*OPERATORS, ROUTERS[0], "agent")
"""The other router meets the API server's own failures, and not a proxy's 502."""


@contextlib.contextmanager
def staged(logs, **options):
    """A scene on a stage of its own. The logs of all components are left in `logs`."""
    with tempfile.TemporaryDirectory(prefix="rheostat-chaos-") as folder, Gauge() as gauge:
        stage = Stage(Path(folder), **options)
        try:
            with stage:
                yield Scene(stage, gauge)
        finally:
            shutil.rmtree(logs, ignore_errors=True)
            shutil.copytree(stage.workspace.logs, logs)
            shutil.copy(stage.audit.log, logs)


def play(rounds, seed, *, logs=LOGS / "faults", environment=None, patience=checks.PATIENCE):
    """`rounds` gives lists of faults. Raises `Violation`."""
    with staged(logs, proxied=_PROXIED, environment=environment) as scene:
        load = Load(scene)
        for number, faults in enumerate(rounds, 1):
            names = ", ".join(fault.__name__ for fault in faults)
            print(f"{time.strftime('%H:%M:%S', time.gmtime())} round {number}: {names}", flush=True)
            _play_round(scene, load, faults, f"{seed}/{number}", patience)
        for name in list(scene.editions):
            scene.delete(name)
        scene.ports.clear()
        _check(scene, load, patience)
        print(_summary(scene, load))


def _play_round(scene, load, faults, seed, patience):
    scene.complete()
    scene.gauge.wave = 0
    checks.await_(checks.idle_targets_sleep, scene, patience)
    began = time.time()
    with (
        checks.sampling(checks.originals_on_disk, scene),
        load.running(seed),
        ThreadPoolExecutor(len(faults)) as threads,
    ):
        list(threads.map(lambda fault: _strike(scene, fault, seed), faults))
        time.sleep(1)  # The load also meets the roles as they recover.
    if faults == [noisy_namespace]:
        scene.lone_noise.append((began, time.time()))
    _check(scene, load, patience)
    if {restart_api_server, restart_etcd}.intersection(faults):
        scene.stage.refresh_controllers()


def _strike(scene, fault, seed):
    dice = random.Random(f"{seed}/{fault.__name__}")
    time.sleep(dice.uniform(0, 2))
    fault(scene, dice)


def _check(scene, load, patience):
    scene.gauge.wave = 2
    checks.judge_record(scene, load)
    for check in (checks.no_target_stranded, checks.loads_back_at_zero, checks.originals_restored):
        checks.await_(check, scene, patience)
    checks.judge_record(scene, load)


def _summary(scene, load):
    seen = collections.Counter(
        "calls lost with a router" if call.loss else "calls served" for call in load.calls
    )
    for write, before in scene.stage.audit.scalings():
        seen["sleeps" if not write.replicas else "wakes" if not before else "other scalings"] += 1
    return "every check held, through " + ", ".join(f"{count} {what}" for what, count in sorted(seen.items()))
