"""Chooses which CPUs each container that wants some of its own gets."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

from rheostat.node.state import CgroupRef, Topology, Usage

Pins = Mapping[CgroupRef, frozenset[int]]
K = TypeVar("K")

_STEP = 0.05
"""Demand moves in steps of this many cores, so that noise does not rewrite quotas."""


def assign(
    wanted: Mapping[CgroupRef, int], before: Pins, topology: Topology
) -> dict[CgroupRef, frozenset[int]]:
    """A container keeps the CPUs that it has. One for which too few are free is left out.

    At least one CPU always stays shared.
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
    """Whole cores first, then what is left of broken ones. From the top, since CPU 0 has the most chores."""
    cores = sorted(topology.cores, reverse=True)
    chosen: set[int] = set()
    for core in cores:
        if free.issuperset(core) and len(chosen) + len(core) <= count:
            chosen.update(core)
    rest = [cpu for core in sorted(cores, key=free.issuperset) for cpu in core if cpu in free - chosen]
    return frozenset(chosen.union(rest[: count - len(chosen)]))


def parse_cpus(text: str) -> frozenset[int]:
    """Reads the kernel's `0-3,8`."""
    cpus: set[int] = set()
    for span in filter(None, text.strip().split(",")):
        first, _, last = span.partition("-")
        if int(last or first) >= 2**16:
            raise ValueError(f"no machine has CPU {last or first}")
        cpus.update(range(int(first), int(last or first) + 1))
    return frozenset(cpus)


def format_cpus(cpus: Iterable[int]) -> str:
    """As the kernel prints them."""
    spans: list[list[int]] = []
    for cpu in sorted(cpus):
        if spans and spans[-1][1] == cpu - 1:
            spans[-1][1] = cpu
        else:
            spans.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def demand(usage: Usage) -> float:
    """Room to grow by a quarter. Whoever is throttled or unmeasured could use any amount."""
    if usage.cpu is None or usage.throttled:
        return math.inf
    return (math.floor(usage.cpu * 1.25 / _STEP) + 1) * _STEP


def divide(total: float, demands: Mapping[K, float], ceilings: Mapping[K, float]) -> dict[K, float]:
    """Max-min fair. What nobody demands is spread too, so that a pod that wakes up has room at once."""
    shares = _fill(total, {key: min(demands[key], ceilings[key]) for key in demands})
    spare = _fill(total - sum(shares.values()), {key: ceilings[key] - shares[key] for key in demands})
    return {key: _rounded(shares[key] + spare[key], ceilings[key]) for key in demands}


def _rounded(share: float, ceiling: float) -> float:
    """Down to the kernel's least quota, or every flicker of the total would rewrite every share."""
    return ceiling if share >= ceiling - 1e-9 else math.floor(share * 100 + 1e-6) / 100


def _fill(total: float, wants: Mapping[K, float]) -> dict[K, float]:
    shares: dict[K, float] = {}
    for key in sorted(wants, key=wants.__getitem__):
        shares[key] = min(wants[key], max(total, 0.0) / (len(wants) - len(shares)))
        total -= shares[key]
    return shares
