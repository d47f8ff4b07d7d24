"""Divides a ResourceQuota between the ScalingWindows that name it in `budget`.

The division says how many replicas each policy may have once everything has settled. `room_for` says how many
fit at this moment, which is fewer until the policies that must give way have shrunk and their pods are gone.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from rheostat.api.pod_resources import Amounts
from rheostat.api.scaling_window import MAX_REPLICAS
from rheostat.scaling.decision import DataQuality, Decision
from rheostat.scaling.policy import CompiledScaling

RULE = "budget"
"""A decision has this in place of its rule if the budget set the count."""
PINNED = 2**31
"""This is the priority of a pinned count, which is above any that a policy can have."""
_ALIASES = {
    "count/pods": "pods",
    **{name: f"requests.{name}" for name in ("cpu", "memory", "ephemeral-storage")},
}


class QuotaClaim(NamedTuple):
    """Holds what one policy asks of a quota."""

    name: str
    priority: int
    cost: Amounts
    """This is what one replica takes."""
    current: int
    asks: int
    minimum: int = 0
    held: bool = False
    """The policy lacks data, so it keeps its current count."""

    @classmethod
    def of(cls, name: str, policy: CompiledScaling, decision: Decision, cost: Amounts) -> "QuotaClaim":
        assert policy.spec.budget is not None
        current, asks = decision.target.replicas, decision.replicas
        if decision.target.pinned_count is not None:
            return cls(name, PINNED, cost, current, asks, asks)
        minimum = min(asks, max(policy.spec.min_replicas, int(policy.sleeps)))
        held = current > 0 and any(result.quality < DataQuality.GOOD for result in decision.rules)
        return cls(name, policy.spec.budget.priority, cost, current, asks, minimum, held)


class QuotaGrant(NamedTuple):
    """Says how many replicas a policy gets, and why."""

    replicas: int
    why: str


def pod_limits(hard: Mapping[str, float]) -> dict[str, float]:
    """Returns the limits of a quota that pods count against, under the names that `Amounts` has."""
    limits: dict[str, float] = {}
    for given, amount in hard.items():
        name = f"requests.{given}" if given.startswith("hugepages-") else _ALIASES.get(given, given)
        if name == "pods" or (name.startswith(("requests.", "limits.")) and name != "requests.storage"):
            limits[name] = min(amount, limits.get(name, math.inf))
    return limits


def less(free: Amounts, taken: Iterable[tuple[Amounts, int]]) -> dict[str, float]:
    """Returns what is left after some numbers of pods, each with its cost."""
    left = dict(free)
    for cost, count in taken:
        for name in left:
            left[name] -= _amount(cost, name) * count
    return left


def room_for(cost: Amounts, free: Amounts) -> int:
    """Returns how many pods of this cost fit."""
    fits = (round(free[name] / amount, 6) for name in free if (amount := _amount(cost, name)))
    return max(math.floor(min(fits, default=MAX_REPLICAS)), 0)


def divide(pool: Amounts, claims: Sequence[QuotaClaim]) -> dict[str, QuotaGrant]:
    """Divides what other pods leave of a quota. The result does not depend on the order of the claims.

    A policy that is held keeps what it has. Then come the minimums, and then the rest of what is asked for,
    both from the highest priority down.
    """
    granted = {claim.name: min(claim.current, claim.asks) if claim.held else 0 for claim in claims}
    ordered = sorted(claims, key=lambda claim: (-claim.priority, claim.name))
    free = less(pool, ((claim.cost, granted[claim.name]) for claim in ordered))
    goals: tuple[Callable[[QuotaClaim], int], ...] = (lambda claim: claim.minimum, lambda claim: claim.asks)
    for goal in goals:
        for _, peers in groupby(ordered, lambda claim: claim.priority):
            free = _share(pool, free, list(peers), goal, granted)
    return {claim.name: QuotaGrant(granted[claim.name], _why(claim, claims, granted)) for claim in claims}


def _share(
    pool: Amounts,
    free: dict[str, float],
    peers: list[QuotaClaim],
    goal: Callable[[QuotaClaim], int],
    granted: dict[str, int],
) -> dict[str, float]:
    """Gives each next replica to the peer with the smallest share of its scarcest resource.

    In a tie, a peer that already runs that replica keeps it, so the odd one does not move back and forth.
    """
    wanted = less(free, ((peer.cost, max(goal(peer) - granted[peer.name], 0)) for peer in peers))
    if all(amount >= 0 for amount in wanted.values()):
        granted.update({peer.name: max(goal(peer), granted[peer.name]) for peer in peers})
        return wanted

    def turn(peer: QuotaClaim) -> tuple[float, bool, str, QuotaClaim]:
        size = max((_amount(peer.cost, name) / pool[name] for name in pool if pool[name] > 0), default=0.0)
        return round(size * granted[peer.name], 9), granted[peer.name] >= peer.current, peer.name, peer

    queue = sorted(map(turn, peers))
    while queue:
        peer = heapq.heappop(queue)[-1]
        if granted[peer.name] < goal(peer) and room_for(peer.cost, free):
            granted[peer.name] += 1
            free = less(free, [(peer.cost, 1)])
            heapq.heappush(queue, turn(peer))
    return free


def _why(claim: QuotaClaim, claims: Sequence[QuotaClaim], granted: Mapping[str, int]) -> str:
    if claim.held and granted[claim.name] == claim.current:
        return "it keeps what it has while its data is incomplete"
    if granted[claim.name] >= claim.asks:
        return "it gets what it asks for"
    others = [other for other in claims if other is not claim and granted[other.name]]
    if any(other.priority == claim.priority and granted[other.name] > other.minimum for other in others):
        return "policies of its priority share what is left"
    if any(other.priority > claim.priority for other in others):
        return "a higher priority goes first"
    return "other policies' minimums or held counts go first" if others else "no more fits"


def limit(decision: Decision, allowed: int, why: str) -> Decision:
    """Returns the decision with at most `allowed` replicas."""
    if decision.replicas <= allowed:
        return decision
    reason, holds = f"{decision.reason}; {why}", (*decision.holds, why)
    return decision._replace(replicas=allowed, rule=RULE, reason=reason, holds=holds, limited=True)


def _amount(cost: Amounts, name: str) -> float:
    return 1.0 if name == "pods" else cost.get(name, 0.0)
