"""Writes a plan to the cgroup files, and restores the files that the plan no longer mentions.

Every pass reads the files again and writes those that differ, because systemd and the kubelet reset them
without notice. A file that cannot be written is reported to the policy that owns it, and does not stop the
other writes.
"""

import errno
import logging
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from rheostat.agent.cgroups import Cgroups, read, write
from rheostat.agent.checkpoint import FileKey, Original
from rheostat.agent.metrics import AgentMetrics
from rheostat.agent.originals import OriginalValues
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.node.allocations import CPU_IDLE, CPU_LIMIT, AllocationKey, Grant
from rheostat.node.plan import CPUSET, CgroupPlan
from rheostat.node.state import NodeState

log = logging.getLogger(__name__)

_MISSING = os.strerror(errno.ENOENT)
"""This is the reason that is recorded for a file that does not exist."""
_REQUIREMENTS = {"cpu.idle": "Linux 5.15", "memory.high": "cgroup v2", "cpuset.cpus": "the cpuset controller"}


class _Change(NamedTuple):
    """Holds the text that one file should contain."""

    file: FileKey
    path: str
    text: str


@dataclass
class Enforcement:
    """Holds the outcome of writing one plan."""

    problems: dict[str, Problem] = field(default_factory=dict)
    """This maps the name of a policy to the reason why one of its settings is not in force."""
    files: dict[AllocationKey, Original] = field(default_factory=dict)
    """These are the settings that are in force, with their original values."""

    def add_failure(self, owner: str, subject: str, path: str, reason: str) -> None:
        """Records a policy's first failure, unless the cgroup is gone because its container ended."""
        folder, name = os.path.split(path)
        if owner in self.problems or not os.path.isdir(folder):
            return
        if reason == _MISSING:
            needs = _REQUIREMENTS.get(name, "its cgroup controller")
            self.problems[owner] = Stalled("Unsupported", f"this node has no {name}, which needs {needs}")
        else:
            self.problems[owner] = Waiting("WriteFailed", f"cannot set {name} of {subject}: {reason}")


class Enforcer:
    """Reconciles the cgroup files with a plan. It is the only part of the agent that writes them."""

    def __init__(
        self,
        cgroups: Cgroups,
        originals: OriginalValues,
        metrics: AgentMetrics,
        write: Callable[[str, str], None] = write,
    ) -> None:
        self._cgroups = cgroups
        self._originals = originals
        self._writes = metrics.writes
        self._write_file = write
        self._failures: dict[FileKey, str] = {}

    def hold(self) -> None:
        """Applies the saved settings without loosening any cap, while the node's pods are not yet known."""
        changes = [
            _Change(file, path, original.wanted)
            for file, original in self._originals.files.items()
            if original.wanted is not None and (path := self._originals.path(file))
        ]
        self._apply(changes, may_loosen=False)

    def enforce(self, state: NodeState, plan: CgroupPlan) -> Enforcement:
        """Applies the plan, restores all other changed files, and forgets the files that are restored or
        gone.
        """
        originals, result = self._originals, Enforcement()
        originals.follow(state)
        keys = self._record(state, plan, result)
        changes = []
        for file, original in tuple(originals.files.items()):
            text = original.wanted if file in keys else original.text
            if (path := originals.path(file)) is None:
                if self._cgroups.kubepods:
                    del originals.files[file]
            elif text is not None:
                changes.append(_Change(file, path, text))
        failures = self._apply(changes)
        for file, path, _ in changes:
            if file in keys and file in failures:
                owner = plan.settings[keys[file]].owner
                result.add_failure(owner, state.describe(keys[file].ref), path, failures[file])
            elif file in keys:
                result.files[keys[file]] = originals.files[file]
            elif failures.get(file) in (None, _MISSING):
                del originals.files[file]
        originals.save_if_due()
        return result

    def _record(
        self, state: NodeState, plan: CgroupPlan, result: Enforcement
    ) -> dict[FileKey, AllocationKey]:
        """Records each file's wanted text, and saves new original values. Returns the plan's files."""
        originals, keys, fresh = self._originals, {}, {}
        for key, grant in plan.settings.items():
            pod = state.pods[key.pod]
            container_id = pod.containers[key.container].id if key.container else ""
            file = FileKey(pod.cgroup_uid, container_id, key.resource)
            known = originals.files.get(file)
            too_early = pod.cgroup_uid in self._cgroups.new and not (known or pod.running)
            if too_early or (key.container and not container_id) or not (path := originals.path(file)):
                continue
            keys[file] = key
            try:
                basis = originals.cgroup_files[key.resource].basis(pod.part(key.container).actual)
                original = self._with_wanted(known or Original(read(path), basis, None), file, grant, path)
            except (OSError, ValueError) as error:
                result.add_failure(grant.owner, state.describe(key.ref), path, _reason(error))
                continue
            if known:
                originals.files[file] = original
            elif original.wanted != original.text:
                fresh[file] = original
            else:
                result.files[key] = original
        if fresh and not originals.admit(fresh):
            message = f"no new cgroup is changed while the checkpoint cannot be written: {originals.failure}"
            for file in fresh:
                result.problems[plan.settings[keys[file]].owner] = Waiting("CheckpointFailed", message)
        return keys

    def _with_wanted(self, original: Original, file: FileKey, grant: Grant, path: str) -> Original:
        """Returns the record with the text for this grant. A cap is never looser than the original value."""
        cgroup_file = self._originals.cgroup_files[file.resource]
        text = None if grant.value is None else cgroup_file.format(grant.value, original.text, path)
        if text and (cgroup_file.cap_size(text) or 0) > (cgroup_file.cap_size(original.text) or 0):
            text = original.text
        return original if text == original.wanted else original._replace(wanted=text)

    def _apply(self, changes: list[_Change], *, may_loosen: bool = True) -> dict[FileKey, str]:
        """Writes the files that differ, and returns the reason for each failure.

        `cpu.idle` is written first. Clearing it resets the weight, so the weight must be compared afterwards.
        """
        failures: dict[FileKey, str] = {}
        for idle in (True, False):
            batch = (change for change in changes if (change.file.resource == CPU_IDLE) == idle)
            for _, change in sorted(self._pending_writes(batch, failures, may_loosen=may_loosen)):
                try:
                    self._write(change)
                except OSError as error:
                    failures[change.file] = _reason(error)
                self._writes.labels(change.file.resource, "failed" if change.file in failures else "ok").inc()
        for file, failure in failures.items():
            if file not in self._failures and failure != _MISSING:
                log.warning("cannot set %s of the pod %s: %s", file.resource, file.pod, failure)
        self._failures = failures
        return failures

    def _pending_writes(
        self, changes: Iterable[_Change], failures: dict[FileKey, str], *, may_loosen: bool
    ) -> Iterable[tuple[int, _Change]]:
        """Yields each change that is still needed, with its position in the write order.

        On cgroup v1, a container's quota must not exceed its pod's after any single write. A container's
        quota is therefore lowered or removed before the pod's is written, and raised or first set afterwards.
        """
        for change in changes:
            cgroup_file = self._originals.cgroup_files[change.file.resource]
            try:
                if (current := read(change.path)) == change.text:
                    continue
                before, after = cgroup_file.cap_size(current) or 0, cgroup_file.cap_size(change.text) or 0
            except (OSError, ValueError) as error:
                failures[change.file] = _reason(error)
                continue
            if after > before and not may_loosen:
                continue
            if change.file.resource == CPU_LIMIT and change.file.container_id:
                yield (0 if after == math.inf or after < before < math.inf else 2), change
            else:
                yield 1, change

    def _write(self, change: _Change) -> None:
        try:
            self._write_file(change.path, change.text)
        except OSError as error:
            if (change.file.resource, change.text, error.errno) != (CPUSET, "", errno.ENOSPC):
                raise
            # Many kernels refuse to empty a running container's cpuset. The pod's CPUs have the same effect.
            pod = os.path.dirname(os.path.dirname(change.path))
            self._write_file(change.path, read(f"{pod}/cpuset.cpus.effective"))


def _reason(error: Exception) -> str:
    return str(error.strerror) if isinstance(error, OSError) else "its content is not understood"
