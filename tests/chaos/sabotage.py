"""`python -m tests.chaos.sabotage [NAME...]`: each check must catch a copy of Rheostat with a planted bug."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import rheostat
from tests.chaos import checks, faults, soak
from tests.chaos.runner import LOGS, play

_ROUNDS = 6
_PATIENCE = 20
_CLOSED_LOOP = "tests/scaling/test_closed_loop.py"


class Bug(NamedTuple):
    file: str
    right: str
    wrong: str
    check: Callable | str
    """A check of the chaos run or the soak, or a file of tests."""
    fault: Callable | None
    """None for the soak and for tests."""


BUGS = {
    "falls-while-unknown": Bug(
        "scaling/behavior.py",
        "        if result.why:\n",
        "        if False:\n",
        checks.no_scale_down_without_evidence,
        faults.hang_sources,
    ),
    "falls-in-a-stuck-rollout": Bug(
        "metrics/coverage.py",
        "assumed = coverage.unready + ",
        "assumed = ",
        checks.no_scale_down_without_evidence,
        faults.stuck_rollout,
    ),
    "lets-a-tenant-take-the-core": Bug(
        "runtime/budget.py",
        "        if budget.must_wait(self._namespace):\n",
        "        if False:\n",
        checks.noise_costs_no_lease,
        faults.noisy_namespace,
    ),
    "loop-ignores-unready-replicas": Bug(
        "metrics/coverage.py", "assumed = coverage.unready + ", "assumed = ", _CLOSED_LOOP, None
    ),
    "loop-forgets-draining-pods": Bug(
        "metrics/coverage.py", "high = value + sum(leaving) + ", "high = value + ", _CLOSED_LOOP, None
    ),
    "loop-ignores-the-queue": Bug(
        "scaling/behavior.py", "if draft.target.queueing:", "if False:", _CLOSED_LOOP, None
    ),
    "loop-never-comes-down": Bug(
        "metrics/targets.py", " and self._are_all_new(now):", ":", _CLOSED_LOOP, None
    ),
    "leads-for-ever": Bug(
        "runtime/leadership.py",
        "self._deadline = 0.0\n            if not self._is_free",
        "self._deadline = math.inf if self._announced else 0.0\n            if not self._is_free",
        checks.one_writer_at_a_time,
        faults.freeze_leader,
    ),
    "writes-where-it-measures": Bug(
        "kube/layout.py",
        "return shard if self.previous is None or self.previous.shard_of(namespace) == shard else NO_SHARD",
        "return shard",
        checks.one_shard_at_a_time,
        faults.move_namespace,
    ),
    "writes-before-it-has-the-policies": Bug(
        "operator/sharding/shard.py",
        "                await take_over()\n",
        "",
        checks.no_sleeper_woken,
        faults.move_namespace,
    ),
    "forgets-what-it-learned": Bug(
        "operator/scaling/memory.py",
        "if stored.seconds > own.seconds + _AHEAD:",
        "if False:",
        checks.learning_is_kept,
        faults.move_namespace,
    ),
    "router-scales-the-awake": Bug(
        "router/activator.py",
        "            and not scale.replicas\n",
        "",
        checks.one_writer_at_a_time,
        faults.freeze_agent,
    ),
    "forgets-the-sleeper": Bug(
        "kube/sleep.py",
        "elif lease.replicas is not None:",
        "elif False:",
        checks.no_target_stranded,
        faults.delete_policies,
    ),
    "forgets-the-cron-jobs": Bug(
        "scaling/environment.py",
        "    for member in live:\n",
        "    for member in (m._replace(replicas=0) if m.is_cron_job else m for m in live):\n",
        checks.no_member_stranded,
        faults.freeze_agent,
    ),
    "makes-a-job-twice": Bug(
        "operator/scaling/jobs.py",
        "first + count - seen.replicas.wanted",
        "first + count",
        checks.no_job_made_twice,
        faults.freeze_agent,
    ),
    "takes-one-more-than-its-share": Bug(
        "scaling/quota.py",
        "replicas=allowed,",
        "replicas=allowed + 1,",
        checks.quota_never_overasked,
        faults.freeze_agent,
    ),
    "never-sleeps": Bug(
        "operator/scaling/writer.py",
        "return seen.replicas.wanted > 0 and",
        "return False and",
        checks.idle_targets_sleep,
        faults.freeze_agent,
    ),
    "drops-held-connections": Bug(
        "router/tcp_proxy.py",
        "asyncio.timeout(self.wake.timeout)",
        "asyncio.timeout(2)",
        checks.no_connection_lost,
        faults.restart_api_server,
    ),
    "keeps-load-of-hang-ups": Bug(
        "router/exchange.py",
        "        self._is_over = True\n",
        "        self._is_over, self._assignment = True, None\n",
        checks.loads_back_at_zero,
        faults.freeze_router,
    ),
    "keeps-pending-tokens": Bug(
        "dispatch/signals.py",
        "return lambda: add(-tokens)",
        "return lambda: add(-tokens if tokens < 200 else 0)",
        checks.loads_back_at_zero,
        faults.freeze_agent,
    ),
    "ignores-the-routes-pods": Bug(
        "router/routes.py",
        "self.spec.selector.matches",
        "bool",
        checks.no_connection_lost,
        faults.freeze_agent,
    ),
    "keeps-a-failing-pod": Bug(
        "dispatch/ejection.py",
        "        if not settings.after or pod not in self._live:\n",
        "        if True:\n",
        checks.failing_pods_are_left_out,
        faults.failing_pod,
    ),
    "changes-before-saving": Bug(
        "agent/originals.py",
        "        if self.save():\n",
        "        if self.save() or True:\n",
        checks.originals_on_disk,
        faults.fill_state_folder,
    ),
    "restores-nothing": Bug(
        "agent/enforcer.py",
        "                changes.append(_Change(file, path, original.text))\n",
        "",
        checks.originals_restored,
        faults.delete_policies,
    ),
    "exits-on-a-broken-watch": Bug(
        "kube/informer.py",
        "                if error.status != _EXPIRED:\n",
        "                if error.status == _EXPIRED and self.collection.plural == 'nodes':\n"
        "                    __import__('os')._exit(1)\n"
        "                if error.status != _EXPIRED:\n",
        checks.no_role_exits,
        faults.break_watches,
    ),
    "leaks-tasks": Bug(
        "router/runners.py",
        "        self._deps.metrics.remove_window",
        "        [self._listeners.drain(asyncio.sleep(1e6)) for _ in range(9)]\n"
        "        self._deps.metrics.remove_window",
        soak.stays_flat,
        None,
    ),
}


@contextlib.contextmanager
def planted(bug):
    """Gives the environment in which a process runs the broken copy."""
    with tempfile.TemporaryDirectory(prefix="rheostat-broken-") as folder:
        copy = shutil.copytree(Path(rheostat.__file__).parent, Path(folder, "rheostat"), symlinks=True)
        source = (copy / bug.file).read_text()
        if source.count(bug.right) != 1:
            sys.exit(f"{bug.file} no longer has {bug.right!r} exactly once; plant the bug anew")
        (copy / bug.file).write_text(source.replace(bug.right, bug.wrong))
        yield {"PYTHONPATH": folder}


def _fails(name, tests, environment):
    command = [sys.executable, "-m", "pytest", "--exitfirst", "--tb=line", tests]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    caught = run.returncode == 1 and "AssertionError: case" in run.stdout
    print(f"{name}: {'CAUGHT' if caught else 'MISSED'} by {tests}", flush=True)
    return caught


def is_caught(name):
    bug, logs = BUGS[name], LOGS / "sabotage" / name
    with planted(bug) as environment:
        if isinstance(bug.check, str):
            return _fails(name, bug.check, environment)
        try:
            if bug.fault is None:
                soak.soak(1, logs, environment)
            else:
                play([[bug.fault]] * _ROUNDS, 1, logs=logs, environment=environment, patience=_PATIENCE)
        except checks.Violation as violation:
            caught = violation.check is bug.check
            print(f"{name}: {'CAUGHT by' if caught else 'MISSED, but stopped by'} {violation}", flush=True)
            return caught
    print(f"{name}: MISSED by {bug.check.__name__}", flush=True)
    return False


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - BUGS.keys():
        sys.exit(f"there is no bug {', '.join(unknown)}; the bugs are {', '.join(BUGS)}")
    missed = [name for name in sys.argv[1:] or BUGS if not is_caught(name)]
    sys.exit(f"not caught: {', '.join(missed)}" if missed else 0)
