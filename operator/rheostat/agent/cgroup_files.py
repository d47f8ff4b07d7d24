"""Describes each cgroup file that the agent may write: its name and its format on cgroup v1 and v2."""

import math
import os
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

from rheostat.agent.cgroups import Cgroups, read
from rheostat.node import allocations
from rheostat.node.plan import CPUSET
from rheostat.node.state import Resources

_PAGE = os.sysconf("SC_PAGE_SIZE")
_MIN_QUOTA = 1000
_UNLIMITED = ("max", "-1")


class CgroupFile(ABC):
    """Converts values for one kind of cgroup file, and knows what the kubelet would write to it.

    In the methods, `path` is the path of one such file, and `original` is the text that it held before the
    agent first changed it.
    """

    def __init__(self, controller: str, file: str) -> None:
        self.controller = controller
        self.file = file

    @abstractmethod
    def format(self, value: Any, original: str, path: str) -> str:
        """Returns the text for a value, exactly as the kernel prints it, so that the two can be compared."""

    def cap_size(self, text: str) -> float | None:
        """Returns the size of the cap in `text`, which is infinite for no limit. Other files return None."""
        return None

    def basis(self, resources: Resources) -> float | None:
        """Returns the request or limit from which the kubelet derives this file's value, if there is one."""
        return None

    def resized(self, original: str, before: float | None, after: float | None, path: str) -> str:
        """Returns what the kubelet would write after the basis was resized from `before` to `after`."""
        return original

    @abstractmethod
    def guess_original(self, current: str, resources: Resources, path: str) -> str:
        """Returns the most likely original text, for use when the checkpoint has been lost."""


class _Cap(CgroupFile):
    """The base of the files that set an upper limit. `limit` names the pod's limit that it follows."""

    def __init__(self, controller: str, file: str, limit: str | None) -> None:
        super().__init__(controller, file)
        self._limit = limit

    def cap_size(self, text: str) -> float:
        amount = text.partition(" ")[0]
        return math.inf if amount in _UNLIMITED or int(amount) >= 2**62 else int(amount)

    def basis(self, resources: Resources) -> float | None:
        limit: float = getattr(resources.limits, self._limit) if self._limit else math.inf
        return limit if limit < math.inf else None

    def resized(self, original: str, before: float | None, after: float | None, path: str) -> str:
        if before is not None and self.cap_size(original) == math.inf:
            return original  # This kubelet does not enforce the limit.
        return self.format(after, original, path)

    def guess_original(self, current: str, resources: Resources, path: str) -> str:
        return max(current, self.format(self.basis(resources), current, path), key=self.cap_size)


class _Quota(_Cap):
    """The CPU quota, which is given in cores and written in microseconds for each period."""

    def __init__(self, file: str) -> None:
        super().__init__("cpu", file, "cpu")
        self._period = lru_cache(4096)(lambda path: int(read(f"{os.path.dirname(path)}/cpu.cfs_period_us")))

    def format(self, value: float | None, original: str, path: str) -> str:
        v1 = self.file != "cpu.max"
        period = self._period(path) if v1 else int(original.partition(" ")[2])
        if value is None:
            return "-1" if v1 else f"max {period}"
        quota = max(math.floor(value * period + 1e-6), _MIN_QUOTA)
        return str(quota) if v1 else f"{quota} {period}"


class _Bytes(_Cap):
    """A memory limit, which the kernel rounds down to whole pages."""

    def format(self, value: float | None, original: str, path: str) -> str:
        if value is None:
            return str(2**63 - _PAGE) if self.file.endswith("in_bytes") else "max"
        return str(int(value) // _PAGE * _PAGE)


class _Weight(CgroupFile):
    """The CPU weight on cgroup v2, or the CPU shares on v1."""

    def format(self, value: int, original: str, path: str) -> str:
        """Converts a weight. On v1 this inverts the kubelet's formula, so that it means the same as on v2."""
        return str(2 + (value - 1) * 262_142 // 9999 if self.file == "cpu.shares" else value)

    def basis(self, resources: Resources) -> float:
        return resources.requests.cpu

    def resized(self, original: str, before: float | None, after: float | None, path: str) -> str:
        """Converts the new request with the same formula that produced the original from the old one."""
        old, new = self._candidates(before), self._candidates(after)
        return dict(zip(old, new, strict=True)).get(original, new[-1])

    def guess_original(self, current: str, resources: Resources, path: str) -> str:
        candidates = self._candidates(resources.requests.cpu)
        return current if current in candidates else candidates[-1]

    def _candidates(self, request: float | None) -> list[str]:
        """Returns what runtimes write for a request. Newer ones map 1024 shares to 100, and older to 39."""
        shares = min(max(round((request or 0) * 1000) * 1024 // 1000, 2), 262_144)
        if self.file == "cpu.shares":
            return [str(shares)]
        power = math.log2(shares)
        curved = math.ceil(10 ** ((power * power + 125 * power) / 612 - 7 / 34) - 1e-9)
        return [str(curved), str(1 + (shares - 2) * 9999 // 262_142)]


class _Idle(CgroupFile):
    """The flag that lets a cgroup run only when its siblings are idle."""

    def format(self, value: bool, original: str, path: str) -> str:
        return str(int(value))

    def guess_original(self, current: str, resources: Resources, path: str) -> str:
        return "0"


class _Cpuset(CgroupFile):
    """The list of CPUs on which a container may run."""

    def format(self, value: str, original: str, path: str) -> str:
        return value

    def guess_original(self, current: str, resources: Resources, path: str) -> str:
        """Returns the pod's cpuset, which the agent never changes. On v2 it is empty, meaning all CPUs."""
        return read(f"{os.path.dirname(os.path.dirname(path))}/{self.file}")


def cgroup_files(cgroups: Cgroups) -> dict[str, CgroupFile]:
    """Returns the file for each enforced resource, for this node's cgroup version."""
    v1 = cgroups.v1
    return {
        allocations.CPU_IDLE: _Idle("cpu", "cpu.idle"),
        allocations.CPU_WEIGHT: _Weight("cpu", "cpu.shares" if v1 else "cpu.weight"),
        allocations.CPU_LIMIT: _Quota("cpu.cfs_quota_us" if v1 else "cpu.max"),
        allocations.MEMORY_HIGH: _Bytes("memory", "memory.high", None),
        allocations.MEMORY_LIMIT: _Bytes("memory", "memory.limit_in_bytes" if v1 else "memory.max", "memory"),
        CPUSET: _Cpuset("cpuset", "cpuset.cpus"),
    }
