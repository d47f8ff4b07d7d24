"""Keeps the original value of every file that the agent changes, and decides when that goes to disk."""

import contextlib
import logging
from collections.abc import Iterator, Mapping

from rheostat.agent.cgroup_files import knobs
from rheostat.agent.cgroups import Cgroups, read
from rheostat.agent.checkpoint import Checkpoint, File, Original, StateFolder
from rheostat.agent.metrics import AgentMetrics
from rheostat.node.allocations import ENFORCED, POD_ONLY, Requests
from rheostat.node.cpu import Pins
from rheostat.node.plan import CPUSET
from rheostat.node.state import NodeState, Sizing
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_LAZY_SAVE = 10.0
"""Seconds for which a quota that merely moved may stay unsaved."""


class Ledger:
    def __init__(self, cgroups: Cgroups, folder: StateFolder, metrics: AgentMetrics, clock: Clock) -> None:
        loaded = folder.load()
        self.knobs = knobs(cgroups)
        self.lost = loaded is None
        start = loaded or Checkpoint()
        self.originals: dict[File, Original] = dict(start.originals)
        self.requests: Mapping[str, Requests] = start.requests
        self.pins: Pins = start.pins
        self.failure: str | None = None
        """Why the last save failed."""
        self._cgroups = cgroups
        self._folder = folder
        self._saved = None if folder.damage or self.lost else start
        self._saved_at = clock.monotonic()
        self._metrics = metrics
        self._clock = clock
        metrics.changed_files.set_function(lambda: len(self.originals))
        metrics.corrupt_checkpoints.set(len(folder.damage))

    def path(self, file: File) -> str | None:
        cgroup, knob = self._cgroups.find(file.pod, file.container_id), self.knobs[file.resource]
        return cgroup and self._cgroups.path(knob.controller, cgroup, knob.file)

    def follow(self, state: NodeState) -> None:
        """Catches up with resizes, and with the loss of the checkpoint."""
        sizings = dict(_sizings(state))
        if self.lost and self._cgroups.kubepods:
            self._presume(sizings, with_cpusets=not state.topology.static_manager)
            self.lost = False
        for file, original in self.originals.items():
            sizing, knob = sizings.get((file.pod, file.container_id)), self.knobs[file.resource]
            if sizing and (basis := knob.basis(sizing)) != original.basis and (path := self.path(file)):
                with contextlib.suppress(OSError, ValueError):
                    text = knob.resized(original.text, original.basis, basis, path)
                    self.originals[file] = original._replace(text=text, basis=basis)

    def admit(self, fresh: Mapping[File, Original]) -> bool:
        """Whether these files may now be changed: only once their originals are on disk."""
        self.originals |= fresh
        if self.save():
            return True
        for file in fresh:
            del self.originals[file]
        return False

    def save_if_due(self) -> None:
        now, saved = self._checkpoint(), self._saved
        if now == saved and self.failure is None:
            return
        if (
            saved is None
            or self._clock.monotonic() - self._saved_at > _LAZY_SAVE
            or _gist(now) != _gist(saved)
        ):
            self.save()

    def save(self) -> bool:
        if self.lost:  # Saving would hide the loss from the next start.
            self.failure = "it was lost, and no pod cgroups were found to rebuild it from"
            return False
        checkpoint = self._checkpoint()
        try:
            self._folder.save(checkpoint)
        except OSError as error:
            self._metrics.checkpoint_failures.inc()
            if self.failure != error.strerror:
                log.error("cannot write the checkpoint in %s: %s", self._folder.path, error.strerror)
            self.failure = error.strerror
            return False
        self._saved, self._saved_at, self.failure = checkpoint, self._clock.monotonic(), None
        return True

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(dict(self.originals), self.requests, self.pins)

    def _presume(self, sizings: Mapping[tuple[str, str], Sizing], *, with_cpusets: bool) -> None:
        """Takes what the kubelet would have written as the original, or our own caps would pass for it."""
        not_for_containers = POD_ONLY if with_cpusets else (*POD_ONLY, CPUSET)
        for (pod, container_id), sizing in sizings.items():
            skipped = not_for_containers if container_id else (CPUSET,)
            for resource, knob in self.knobs.items():
                file = File(pod, container_id, resource)
                if resource not in skipped and (path := self.path(file)):
                    with contextlib.suppress(OSError, ValueError):
                        current = read(path)
                        if (text := knob.presumed(current, sizing, path)) != current:
                            self.originals[file] = Original(text, knob.basis(sizing), current)


def _sizings(state: NodeState) -> Iterator[tuple[tuple[str, str], Sizing]]:
    for pod in state.pods.values():
        if not pod.protected:
            yield (pod.cgroup_uid, ""), pod.actual
            for container in pod.containers.values():
                if container.id:
                    yield (pod.cgroup_uid, container.id), container.actual


def _gist(checkpoint: Checkpoint) -> object:
    """All but the amounts that move with the load."""
    return (
        {file: original[:2] for file, original in checkpoint.originals.items()},
        {
            (owner, slot): None if slot.resource in ENFORCED else value
            for owner, requests in checkpoint.requests.items()
            for slot, value in requests.items()
        },
        checkpoint.pins,
    )
