"""Finds the cgroups of pods and containers.

The layout depends on the cgroup version, the kubelet's cgroup driver and the container runtime. All layouts
put the pod's UID and the container's ID in directory names, so this module scans for those instead of
building paths. Paths are strings, because about a thousand files are read each second and `Path` is slow.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

_KUBEPODS = re.compile(r"(.*-)?kubepods(\.slice)?")
_POD = re.compile(r"(?:.*-)?pod([0-9a-f][-_0-9a-f]{7,})(?:\.slice)?")
_MAX_KUBEPODS_DEPTH = 4
INNER = "/container"
"""After a container's ID, this names the child of its systemd scope in which crun runs it."""
_NOT_DISKS = ("loop", "ram", "zram")


def read(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 16384).decode("ascii", "replace").strip()
    finally:
        os.close(descriptor)


def write(path: str, text: str) -> None:
    """Writes a cgroup file. From Linux 6.16, O_NONBLOCK avoids waiting for reclaim below a lowered limit."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        os.write(descriptor, f"{text}\n".encode())
    finally:
        os.close(descriptor)


class Cgroups:
    """Indexes the node's cgroup tree by pod and container.

    A cgroup is identified by its path below the root. On cgroup v1, that path is the same in every hierarchy.
    """

    def __init__(self, root: Path, sysfs: Path = Path("/sys")) -> None:
        self.root = root
        self.sysfs = sysfs
        """The CPUs, NUMA nodes and disks that cgroup files name are described below this folder."""
        mounts = {name: entry for entry in sorted(os.listdir(root)) for name in entry.split(",")}
        self.v1 = "cpu" in mounts and not (root / "cgroup.controllers").exists()
        self._hierarchies = {
            name: str(root / mounts.get(name, name) if self.v1 else root)
            for name in ("cpu", "cpuacct", "cpuset", "io", "memory")
        }
        self.kubepods: list[str] = []
        """These are the kubelet's top cgroups. If none was found, nothing is known about any pod."""
        self.pods: dict[str, str] = {}
        """This maps a pod's UID to its cgroup."""
        self.new: frozenset[str] = frozenset()
        """These pods first appeared in the last scan, so the kubelet may still be setting up their files."""
        self.groups: set[str] = set()
        """These cgroups hold pods. They are the top cgroups, and those of the QoS classes."""
        self._containers: dict[str, dict[str, str]] = {}
        self._disks: list[str] | None = None

    def path(self, controller: str, cgroup: str, file: str) -> str:
        return f"{self._hierarchies[controller]}{cgroup}/{file}"

    def scan(self) -> None:
        """Lists the pods' cgroups. An incomplete scan raises OSError, so a missing pod is really gone."""
        if not self.kubepods or not self.pods:
            self.kubepods = self._find_kubepods()
        pods: dict[str, str] = {}
        groups: set[str] = set()
        for top in self.kubepods:
            pods.update(self._pods_below(top, groups, depth=2))
        self.new = frozenset(pods.keys() - self.pods.keys())
        self._containers = {uid: known for uid, known in self._containers.items() if uid in pods}
        self.pods, self.groups, self._disks = pods, groups, None

    def find(self, pod_uid: str, container_id: str = "") -> str | None:
        """Returns the cgroup of a pod or of one of its containers, or None if it does not exist.

        In place of a pod's UID, it also accepts one of the `groups`.
        """
        pod = pod_uid if pod_uid in self.groups and not container_id else self.pods.get(pod_uid)
        if pod is None or not container_id:
            return pod
        if container_id.endswith(INNER):
            scope = self.find(pod_uid, container_id.removesuffix(INNER)) or ""
            has_child = scope.endswith(".scope") and os.path.isdir(self._hierarchies["cpu"] + scope + INNER)
            return scope + INNER if has_child else None
        known = self._containers.get(pod_uid, {}).get(container_id)
        if known is not None and os.path.isdir(self._hierarchies["cpu"] + known):
            return known
        for name in self._children(pod):
            if container_id in name and "conmon" not in name:
                kept = self._containers.setdefault(pod_uid, {})
                if len(kept) > 64:  # A container that keeps restarting gets a new ID each time.
                    kept.clear()
                kept[container_id] = self._innermost(f"{pod}/{name}")
                return kept[container_id]
        return None

    def groups_above(self, pod_uid: str) -> list[str]:
        """Returns the `groups` that contain a pod."""
        return [group for group in sorted(self.groups) if self.pods[pod_uid].startswith(f"{group}/")]

    def disks(self) -> list[str]:
        """Returns the number of each disk, such as `8:0`, except for devices in memory or on a file.

        They are listed again after each scan, because volumes are attached and detached all the time.
        """
        if self._disks is None:
            found = []
            for name in os.listdir(block := f"{self.sysfs}/block"):
                # A hidden path of a multipath disk has no number.
                with contextlib.suppress(FileNotFoundError):
                    if not name.startswith(_NOT_DISKS) and read(f"{block}/{name}/size") != "0":
                        found.append(read(f"{block}/{name}/dev"))
            self._disks = found
        return self._disks

    def _innermost(self, cgroup: str) -> str:
        """Returns the cgroup to write to for a container.

        crun runs a container in a child of its systemd scope. Cgroup v1 refuses a quota on the scope that is
        lower than the child's, so on v1 the child is used.
        """
        below = self.v1 and cgroup.endswith(".scope") and "container" in self._children(cgroup)
        return cgroup + INNER if below else cgroup

    def _find_kubepods(self) -> list[str]:
        """Returns the shallowest kubepods cgroups. Deeper ones belong to a cluster nested in a container."""
        level = [""]
        for _ in range(_MAX_KUBEPODS_DEPTH):
            level = [f"{parent}/{name}" for parent in level for name in self._children(parent)]
            if found := [path for path in level if _KUBEPODS.fullmatch(path.rpartition("/")[2])]:
                return found
        return []

    def _pods_below(self, cgroup: str, groups: set[str], depth: int) -> Iterator[tuple[str, str]]:
        """Yields the UID and cgroup of each pod, and adds the cgroups that it looks into to `groups`."""
        groups.add(cgroup)
        for name in self._children(cgroup):
            if found := _POD.fullmatch(name):
                yield found[1].replace("_", "-"), f"{cgroup}/{name}"
            elif depth > 1:
                yield from self._pods_below(f"{cgroup}/{name}", groups, depth - 1)

    def _children(self, cgroup: str) -> list[str]:
        try:
            with os.scandir(self._hierarchies["cpu"] + cgroup) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        except FileNotFoundError:
            return []
