"""Implements `budget`: it collects the claims on each ResourceQuota, and holds each policy to its share.

`scaling/quota.py` has the division. What other pods use is added up from the pods themselves, because a
quota's own `status.used` lags behind them, and a share that dipped with it would stop replicas for nothing.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rheostat.api.base import Json, Key
from rheostat.api.explanation import Cell, Explanation
from rheostat.api.pod_resources import Amounts
from rheostat.api.scaling_status import BudgetStatus
from rheostat.api.selectors import LabelSelector
from rheostat.api.status import Problem, Waiting
from rheostat.api.units import parse_quantity
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.pods import Pod, Pods
from rheostat.kube.resources import QUOTAS
from rheostat.kube.waiting import Listener
from rheostat.operator.scaling.actuator import Outdated
from rheostat.operator.scaling.scale_target import ScaleTarget
from rheostat.scaling import quota
from rheostat.scaling.decision import Decision
from rheostat.scaling.policy import CompiledScaling
from rheostat.scaling.quota import QuotaClaim, QuotaGrant


class _Quota(NamedTuple):
    """Holds the fields that are kept of a ResourceQuota."""

    limits: Amounts
    unused: Amounts
    """The API server admits pods for this much. It rises a moment after a pod has gone."""
    scoped: bool


def _read_quota(body: Json) -> _Quota:
    spec = body.get("spec", {})
    hard = {name: parse_quantity(amount) for name, amount in spec.get("hard", {}).items()}
    used = body.get("status", {}).get("used", {})  # No pod is admitted until a new limit has been counted.
    unused = {name: amount - parse_quantity(used.get(name, amount)) for name, amount in hard.items()}
    return _Quota(
        quota.pod_limits(hard),
        quota.pod_limits(unused),
        bool(spec.get("scopes") or spec.get("scopeSelector")),
    )


class BudgetedDecision(NamedTuple):
    """Holds a decision after the budget has been applied to it, with what is to be reported."""

    decision: Decision
    status: BudgetStatus | None = None
    problem: Problem | None = None


@dataclass
class _Sharer:
    """Holds what the division knows of one policy."""

    listener: Listener
    decided: bool = False
    claim: QuotaClaim | None = None
    """This is None while the policy does not act. Its pods then count as other pods."""
    target: ScaleTarget | None = None
    pods: Collection[Pod] = ()
    reserved: int = 0
    """The target may have been set to this many replicas, even if no watch has shown that yet."""

    @property
    def staying(self) -> int:
        return sum(not pod.terminating for pod in self.pods)

    @property
    def coming(self) -> int:
        """This many of its pods have not been created yet."""
        return max(self.reserved - self.staying, 0)


class SharedQuota:
    """Divides one ResourceQuota. Every policy decides again whenever the division's inputs change."""

    def __init__(self, key: Key, informer: Informer[_Quota], pods: Pods) -> None:
        self.sharers: dict[str, _Sharer] = {}
        self._key = key
        self._informer = informer
        self._synced = pods.synced
        self._division: tuple[tuple[Amounts, list[QuotaClaim]], dict[str, QuotaGrant]] | None = None
        self._free: Amounts | None = None
        self._pods = pods.select(key.namespace, LabelSelector(), self.changed, self.changed)
        informer.start().changes.subscribe(self.changed, key)

    def changed(self, *_: object) -> None:
        self._free = None
        for sharer in self.sharers.values():
            sharer.listener()

    def close(self) -> None:
        self._pods.close()
        self._informer.changes.unsubscribe(self.changed)

    def withdraw(self, name: str) -> None:
        """Takes the news that a policy does not act at present."""
        sharer = self.sharers[name]
        if sharer.claim is not None or not sharer.decided:
            sharer.decided, sharer.claim = True, None
            self.changed()

    def apply(
        self, name: str, policy: CompiledScaling, decision: Decision, target: ScaleTarget, *, writing: bool
    ) -> BudgetedDecision:
        """Enters a policy's decision as its claim, and returns it with the count that it may have."""
        sharer, current = self.sharers[name], decision.target.replicas
        pods, sharer.target = target.pods, target
        claim = QuotaClaim.of(name, policy, decision, _cost(target.template, pods))
        before = sharer.claim, sharer.reserved
        if sharer.claim is None or pods is not sharer.pods:
            self._free = None
        sharer.decided, sharer.claim, sharer.pods = True, claim, pods
        share = self._share(sharer, claim, decision)
        sharer.reserved = max(current, share.decision.replicas, sharer.reserved if writing else 0)
        if before != (claim, sharer.reserved):
            for other in self.sharers.values():
                other.listener()
        return share

    async def confirm(self, name: str) -> None:
        """Reads the others' counts before a policy grows, and raises `Outdated` if a watch was behind."""

        async def has_more(other: _Sharer) -> bool:
            count = await other.target.read_count() if other.target and other.claim else 0
            if more := count > other.reserved:
                other.reserved = count
                other.listener()
            return more

        others = [other for other_name, other in self.sharers.items() if other_name != name]
        if any(await asyncio.gather(*map(has_more, others))):
            raise Outdated

    def explain(self) -> Explanation:
        if self._division is None:
            return Explanation([])
        (pool, claims), grants = self._division
        left = ", ".join(f"{name} {amount:g}" for name, amount in pool.items())
        rows: list[dict[str, Cell]] = [
            {
                "policy": claim.name,
                "priority": "pinned" if claim.priority == quota.PINNED else claim.priority,
                "replicaTakes": ", ".join(
                    f"{name} {claim.cost[name]:g}" for name in pool if name in claim.cost
                ),
                "minimum": claim.minimum,
                "asks": claim.asks,
                "gets": grants[claim.name].replicas,
                "has": claim.current,
                "why": grants[claim.name].why,
            }
            for claim in sorted(claims, key=lambda claim: (-claim.priority, claim.name))
        ]
        return Explanation(
            [f"After other pods, ResourceQuota {self._key.name} has {left}."], {"Budget": rows}
        )

    def _share(self, sharer: _Sharer, claim: QuotaClaim, decision: Decision) -> BudgetedDecision:
        name, found = f"ResourceQuota {self._key.name}", self._informer.items.get(self._key)
        if problem := self._problem(name, found):
            self._division = None
            return BudgetedDecision(
                quota.limit(decision, max(claim.current, claim.minimum), problem.message), problem=problem
            )
        if (
            found is None
            or not self._synced.is_set()
            or not all(other.decided for other in self.sharers.values())
        ):
            return BudgetedDecision(quota.limit(decision, claim.current, f"{name} has not been divided yet"))
        pool = self._pool(found)
        inputs = pool, [other.claim for other in self.sharers.values() if other.claim]
        if self._division is None or self._division[0] != inputs:
            self._division = inputs, quota.divide(*inputs)
        granted, why = self._division[1][claim.name]
        decision = quota.limit(decision, granted, f"{name} leaves it {granted}, since {why}")
        if decision.replicas > claim.current:
            room = max(self._room(sharer, claim, found), claim.current)
            decision = quota.limit(decision, room, f"it waits for other pods to leave {name}")
        return BudgetedDecision(decision, BudgetStatus(asked=claim.asks, granted=granted))

    def _room(self, sharer: _Sharer, claim: QuotaClaim, found: _Quota) -> int:
        """Returns how many replicas fit at this moment, both by the pods and by the quota's own count."""
        claims = [(other.claim.cost, other) for other in self.sharers.values() if other.claim]
        coming = [(cost, other.coming) for cost, other in claims if other is not sharer]
        by_pods = quota.less(self._pool(found), ((cost, len(other.pods)) for cost, other in claims))
        fits = (quota.room_for(claim.cost, quota.less(free, coming)) for free in (by_pods, found.unused))
        return sharer.staying + min(fits)

    def _problem(self, name: str, found: _Quota | None) -> Problem | None:
        if not self._informer.synced.is_set():
            error = self._informer.error
            return Waiting("Forbidden", f"cannot read {name}: {error}") if error else None
        if found is None:
            return Waiting("QuotaNotFound", f"{name} does not exist")
        if found.scoped or not found.limits:
            why = "has scopes" if found.scoped else "limits nothing that a pod takes"
            return Waiting("QuotaUnsuitable", f"{name} {why}, so it cannot be divided")
        return None

    def _pool(self, found: _Quota) -> Amounts:
        if self._free is None:
            ours = {pod.uid for sharer in self.sharers.values() if sharer.claim for pod in sharer.pods}
            others = (pod for pod in self._pods.pods.values() if pod.uid not in ours)
            self._free = quota.less(found.limits, ((pod.resources, 1) for pod in others))
        return self._free


def _cost(template: Amounts, pods: Collection[Pod]) -> Amounts:
    """Returns what a replica takes. A pod can take more than its template, by a LimitRange or a sidecar."""
    cost = dict(template)
    for resources in {id(pod.resources): pod.resources for pod in pods if not pod.terminating}.values():
        cost |= {name: amount for name, amount in resources.items() if amount > cost.get(name, 0)}
    return cost


class Quotas:
    """Keeps a `SharedQuota` for each ResourceQuota that a policy names."""

    def __init__(self, client: Client, namespaces: Sequence[str], pods: Pods) -> None:
        self._informer = Informer(ListWatch(client, QUOTAS, namespaces=namespaces), _read_quota)
        self._pods = pods
        self._shared: dict[Key, SharedQuota] = {}
        self._joined: dict[Key, Key] = {}

    def join(self, policy: Key, name: str | None, listener: Listener) -> SharedQuota | None:
        """Makes a policy a sharer of the quota of that name, or of none, in place of its earlier one."""
        old, new = self._joined.pop(policy, None), Key(policy.namespace, name) if name else None
        if old is not None and old != new:
            del self._shared[old].sharers[policy.name]
            self._shared[old].changed()
            if not self._shared[old].sharers:
                self._shared.pop(old).close()
        if new is None:
            return None
        if new not in self._shared:
            self._shared[new] = SharedQuota(new, self._informer, self._pods)
        self._joined[policy] = new
        self._shared[new].sharers.setdefault(policy.name, _Sharer(listener))
        return self._shared[new]
