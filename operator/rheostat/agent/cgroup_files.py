"""The cgroup files that the agent may write, and how each spells its value on v1 and v2."""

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
    """`path` is the file, and `original` what it held before the agent first changed it."""

    def __init__(self, controller: str, file: str) -> None:
        self.controller = controller
        self.file = file

    @abstractmethod
    def format(self, value: Any, original: str, path: str) -> str:
        """As the kernel will print it back."""

    def cap_size(self, text: str) -> float | None:
        """For a cap, a number to compare; it is infinite for none."""
        return None

    def basis(self, resources: Resources) -> float | None:
        """The request or limit from which the kubelet derives the file's value."""
        return None

    def resized(self, original: str, before: float | None, after: float | None, path: str) -> str:
        """What the kubelet would have written for the new basis."""
        return original

    @abstractmethod
    def guess_original(self, current: str, resources: Resources, path: str) -> str:
        """The best guess at the original when the checkpoint is lost."""


class _Cap(CgroupFile):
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
    def format(self, value: float | None, original: str, path: str) -> str:
        if value is None:
            return str(2**63 - _PAGE) if self.file.endswith("in_bytes") else "max"
        return str(int(value) // _PAGE * _PAGE)


class _Weight(CgroupFile):
    def format(self, value: int, original: str, path: str) -> str:
        """On v1, the inverse of the kubelet's conversion, so that a weight means the same on both."""
        return str(2 + (value - 1) * 262_142 // 9999 if self.file == "cpu.shares" else value)

    def basis(self, resources: Resources) -> float:
        return resources.requests.cpu

    def resized(self, original: str, before: float | None, after: float | None, path: str) -> str:
        """By whichever conversion explains the original."""
        old, new = self._candidates(before), self._candidates(after)
        return dict(zip(old, new, strict=True)).get(original, new[-1])

    def guess_original(self, current: str, resources: Resources, path: str) -> str:
        candidates = self._candidates(resources.requests.cpu)
        return current if current in candidates else candidates[-1]

    def _candidates(self, request: float | None) -> list[str]:
        """Runtimes turn 1024 shares into a weight of 100 or, the older ones, of 39."""
        shares = min(max(round((request or 0) * 1000) * 1024 // 1000, 2), 262_144)
        if self.file == "cpu.shares":
            return [str(shares)]
        power = math.log2(shares)
        curved = math.ceil(10 ** ((power * power + 125 * power) / 612 - 7 / 34) - 1e-9)
        return [str(curved), str(1 + (shares - 2) * 9999 // 262_142)]


class _Idle(CgroupFile):
    def format(self, value: bool, original: str, path: str) -> str:
        return str(int(value))

    def guess_original(self, current: str, resources: Resources, path: str) -> str:
        return "0"


class _Cpuset(CgroupFile):
    def format(self, value: str, original: str, path: str) -> str:
        return value

    def guess_original(self, current: str, resources: Resources, path: str) -> str:
        """The pod's, which is never changed. On v2 that is empty, for "all"."""
        return read(f"{os.path.dirname(os.path.dirname(path))}/{self.file}")


def cgroup_files(cgroups: Cgroups) -> dict[str, CgroupFile]:
    v1 = cgroups.v1
    return {
        allocations.CPU_IDLE: _Idle("cpu", "cpu.idle"),
        allocations.CPU_WEIGHT: _Weight("cpu", "cpu.shares" if v1 else "cpu.weight"),
        allocations.CPU_LIMIT: _Quota("cpu.cfs_quota_us" if v1 else "cpu.max"),
        allocations.MEMORY_HIGH: _Bytes("memory", "memory.high", None),
        allocations.MEMORY_LIMIT: _Bytes("memory", "memory.limit_in_bytes" if v1 else "memory.max", "memory"),
        CPUSET: _Cpuset("cpuset", "cpuset.cpus"),
    }
