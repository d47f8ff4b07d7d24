"""Divides a node's CPU, both as exclusive CPUs for containers and as fair shares of a quota."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

from rheostat.node.state import CgroupRef, Topology, Usage

Pins = Mapping[CgroupRef, frozenset[int]]
"""This type maps each container that has exclusive CPUs to those CPUs."""
K = TypeVar("K")

_STEP = 0.05
"""Demand is rounded to steps of this many cores, so that noise in the usage does not rewrite quotas."""


def assign(
    wanted: Mapping[CgroupRef, int], before: Pins, topology: Topology
) -> dict[CgroupRef, frozenset[int]]:
    """Chooses exclusive CPUs for containers, and always leaves at least one CPU shared.

    A container keeps the CPUs that it had before. A container for which too few are free is left out.
    """
    free, pins = set(topology.cpus), {}
    for ref, count in wanted.items():
        if len(kept := before.get(ref, frozenset())) == count and kept < free:
            pins[ref] = kept
            free -= kept
    for ref, count in wanted.items():
        if ref not in pins and count < len(free):
            pins[ref] = _choose(count, free, topology)
            free -= pins[ref]
    return pins


def _choose(count: int, free: set[int], topology: Topology) -> frozenset[int]:
    """Picks free CPUs: whole cores first, and then the free threads of partly used cores.

    It starts with the highest numbers, because the kernel does most of its own work on CPU 0.
    """
    cores = sorted(topology.cores, reverse=True)
    chosen: set[int] = set()
    for core in cores:
        if free.issuperset(core) and len(chosen) + len(core) <= count:
            chosen.update(core)
    rest = [cpu for core in sorted(cores, key=free.issuperset) for cpu in core if cpu in free - chosen]
    return frozenset(chosen.union(rest[: count - len(chosen)]))


def parse_cpus(text: str) -> frozenset[int]:
    """Parses a CPU list in the kernel's format, such as `0-3,8`."""
    cpus: set[int] = set()
    for span in filter(None, text.strip().split(",")):
        first, _, last = span.partition("-")
        if int(last or first) >= 2**16:
            raise ValueError(f"no machine has CPU {last or first}")
        cpus.update(range(int(first), int(last or first) + 1))
    return frozenset(cpus)


def format_cpus(cpus: Iterable[int]) -> str:
    """Formats a CPU list exactly as the kernel prints it."""
    spans: list[list[int]] = []
    for cpu in sorted(cpus):
        if spans and spans[-1][1] == cpu - 1:
            spans[-1][1] = cpu
        else:
            spans.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def demand(usage: Usage) -> float:
    """Returns the cores that a cgroup needs to grow by a quarter, or infinity if throttled or unmeasured."""
    if usage.cpu is None or usage.throttled:
        return math.inf
    return (math.floor(usage.cpu * 1.25 / _STEP) + 1) * _STEP


def divide(total: float, demands: Mapping[K, float], ceilings: Mapping[K, float]) -> dict[K, float]:
    """Divides `total` by max-min fairness, and gives nobody more than their ceiling.

    CPU that nobody demands is also handed out, so that an idle pod has room as soon as it becomes busy.
    """
    shares = _fill(total, {key: min(demands[key], ceilings[key]) for key in demands})
    spare = _fill(total - sum(shares.values()), {key: ceilings[key] - shares[key] for key in demands})
    return {key: _rounded(shares[key] + spare[key], ceilings[key]) for key in demands}


def _rounded(share: float, ceiling: float) -> float:
    """Rounds down to 0.01 cores, the smallest quota, so that small changes do not rewrite every share."""
    return ceiling if share >= ceiling - 1e-9 else math.floor(share * 100 + 1e-6) / 100


def _fill(total: float, wants: Mapping[K, float]) -> dict[K, float]:
    """Divides `total` equally, and passes on to the others whatever one does not want."""
    shares: dict[K, float] = {}
    for key in sorted(wants, key=wants.__getitem__):
        shares[key] = min(wants[key], max(total, 0.0) / (len(wants) - len(shares)))
        total -= shares[key]
    return shares
