"""Makes cgroup files hold what the plan says, and puts back the originals of all others.

Every pass compares with the files themselves, since systemd and the kubelet reset them without notice.
"""

import errno
import logging
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from rheostat.agent.cgroups import Cgroups, read, write
from rheostat.agent.checkpoint import File, Original
from rheostat.agent.metrics import AgentMetrics
from rheostat.agent.originals import Ledger
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.node.allocations import CPU_IDLE, CPU_LIMIT, Grant, Slot
from rheostat.node.plan import CPUSET, Plan
from rheostat.node.state import NodeState

log = logging.getLogger(__name__)

_MISSING = os.strerror(errno.ENOENT)
_REQUIREMENTS = {"cpu.idle": "Linux 5.15", "memory.high": "cgroup v2", "cpuset.cpus": "the cpuset controller"}


class _Change(NamedTuple):
    file: File
    path: str
    text: str


@dataclass
class Enforcement:
    troubles: dict[str, Problem] = field(default_factory=dict)
    """By policy."""
    files: dict[Slot, Original] = field(default_factory=dict)
    """The settings that are in force."""

    def add_failure(self, owner: str, subject: str, path: str, reason: str) -> None:
        folder, name = os.path.split(path)
        if owner in self.troubles or not os.path.isdir(folder):
            return
        if reason == _MISSING:
            needs = _REQUIREMENTS.get(name, "its cgroup controller")
            self.troubles[owner] = Stalled("Unsupported", f"this node has no {name}, which needs {needs}")
        else:
            self.troubles[owner] = Waiting("WriteFailed", f"cannot set {name} of {subject}: {reason}")


class Enforcer:
    def __init__(
        self,
        cgroups: Cgroups,
        ledger: Ledger,
        metrics: AgentMetrics,
        write: Callable[[str, str], None] = write,
    ) -> None:
        self._cgroups = cgroups
        self._ledger = ledger
        self._writes = metrics.cgroup_writes
        self._write_file = write
        self._failures: dict[File, str] = {}

    def hold(self) -> None:
        """Until the API server has said what there is: keeps what was in force, and loosens nothing."""
        changes = [
            _Change(file, path, original.wanted)
            for file, original in self._ledger.originals.items()
            if original.wanted is not None and (path := self._ledger.path(file))
        ]
        self._apply(changes, may_loosen=False)

    def enforce(self, state: NodeState, plan: Plan) -> Enforcement:
        ledger, result = self._ledger, Enforcement()
        ledger.follow(state)
        slots = self._record(state, plan, result)
        changes = []
        for file, original in tuple(ledger.originals.items()):
            text = original.wanted if file in slots else original.text
            if (path := ledger.path(file)) is None:
                if self._cgroups.kubepods:
                    del ledger.originals[file]
            elif text is not None:
                changes.append(_Change(file, path, text))
        failures = self._apply(changes)
        for file, path, _ in changes:
            if file in slots and file in failures:
                owner = plan.settings[slots[file]].owner
                result.add_failure(owner, state.describe(slots[file].target), path, failures[file])
            elif file in slots:
                result.files[slots[file]] = ledger.originals[file]
            elif failures.get(file) in (None, _MISSING):
                del ledger.originals[file]
        ledger.save_if_due()
        return result

    def _record(self, state: NodeState, plan: Plan, result: Enforcement) -> dict[File, Slot]:
        """Notes what each file is to hold. Returns the files that are wanted."""
        ledger, slots, fresh = self._ledger, {}, {}
        for slot, grant in plan.settings.items():
            pod = state.pods[slot.pod]
            container_id = pod.containers[slot.container].id if slot.container else ""
            file = File(pod.cgroup_uid, container_id, slot.resource)
            known = ledger.originals.get(file)
            too_early = pod.cgroup_uid in self._cgroups.new and not (known or pod.running)
            if too_early or (slot.container and not container_id) or not (path := ledger.path(file)):
                continue
            slots[file] = slot
            try:
                basis = ledger.knobs[slot.resource].basis(pod.part(slot.container).actual)
                original = self._wanting(known or Original(read(path), basis, None), file, grant, path)
            except (OSError, ValueError) as error:
                result.add_failure(grant.owner, state.describe(slot.target), path, _reason(error))
                continue
            if known:
                ledger.originals[file] = original
            elif original.wanted != original.text:
                fresh[file] = original
            else:
                result.files[slot] = original
        if fresh and not ledger.admit(fresh):
            message = f"no new cgroup is changed while the checkpoint cannot be written: {ledger.failure}"
            result.troubles |= {
                plan.settings[slots[file]].owner: Waiting("CheckpointFailed", message) for file in fresh
            }
        return slots

    def _wanting(self, original: Original, file: File, grant: Grant, path: str) -> Original:
        knob = self._ledger.knobs[file.resource]
        text = None if grant.value is None else knob.spell(grant.value, original.text, path)
        if text and (knob.looseness(text) or 0) > (knob.looseness(original.text) or 0):
            text = original.text
        return original if text == original.wanted else original._replace(wanted=text)

    def _apply(self, changes: list[_Change], *, may_loosen: bool = True) -> dict[File, str]:
        """`cpu.idle` goes first: clearing it resets the weight, which can only then be read and written."""
        failures: dict[File, str] = {}
        for idle in (True, False):
            batch = (each for each in changes if (each.file.resource == CPU_IDLE) == idle)
            for _, change in sorted(self._differing(batch, failures, may_loosen=may_loosen)):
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

    def _differing(
        self, changes: Iterable[_Change], failures: dict[File, str], *, may_loosen: bool
    ) -> Iterable[tuple[int, _Change]]:
        """With each, its turn. On v1 a container's quota must fit its pod's after every single write."""
        for change in changes:
            knob = self._ledger.knobs[change.file.resource]
            try:
                if (current := read(change.path)) == change.text:
                    continue
                before, after = knob.looseness(current) or 0, knob.looseness(change.text) or 0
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
            # Many kernels refuse to empty the cpuset of a running container. The pod's CPUs mean the same.
            pod = os.path.dirname(os.path.dirname(change.path))
            self._write_file(change.path, read(f"{pod}/cpuset.cpus.effective"))


def _reason(error: Exception) -> str:
    return str(error.strerror) if isinstance(error, OSError) else "its content is not understood"
