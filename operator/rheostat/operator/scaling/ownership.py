"""Decides which ScalingWindow may write to a target, when several of them or an HPA name it."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from rheostat.api.base import GROUP, Json, Key
from rheostat.api.pin import pin_in_force
from rheostat.api.scaling_window import CONFLICT, ScalingWindow
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import Collection
from rheostat.kube.sleep import ENVIRONMENT
from rheostat.kube.waiting import KeyedNotifier, Listener
from rheostat.runtime.runner import Applied
from rheostat.scaling.environment import Member
from rheostat.scaling.policy import CompiledScaling

_HPAS = Collection("autoscaling/v2", "horizontalpodautoscalers")


class TargetName(NamedTuple):
    """Names a target in a way that is the same for every version of its API."""

    group: str
    kind: str
    key: Key

    @classmethod
    def of(cls, api_version: str, kind: str, key: Key) -> "TargetName":
        return cls(api_version.rpartition("/")[0], kind, key)

    @classmethod
    def of_member(cls, namespace: str, member: Member) -> "TargetName":
        return cls.of(member.api_version, member.kind, Key(namespace, member.name))


def target_of(policy: ScalingWindow) -> TargetName:
    if (target := policy.spec.target) is None:
        return TargetName(GROUP, ENVIRONMENT, policy.key)
    return TargetName.of(target.api_version, target.kind, Key(policy.metadata.namespace, target.name))


class Ownership:
    """Keeps the policies and the HPAs that scale each target."""

    def __init__(self, client: Client, namespaces: Sequence[str]) -> None:
        self.changes: KeyedNotifier[TargetName] = KeyedNotifier()
        self.hpas = Informer(ListWatch(client, _HPAS, namespaces=namespaces), _target_of_hpa)
        self.hpas.listen(self._hpa_changed)
        self.hpas.changes.subscribe(self.changes.notify_all, None)
        self._hpa_names: dict[TargetName, set[str]] = {}
        self._claims: dict[TargetName, dict[Key, Applied[ScalingWindow, CompiledScaling]]] = {}
        self._members: dict[TargetName, Sequence[TargetName]] = {}
        self._selected_by: dict[TargetName, set[TargetName]] = {}

    def claim(self, name: TargetName, applied: Applied[ScalingWindow, CompiledScaling]) -> None:
        self._claims.setdefault(name, {})[applied.resource.key] = applied
        self.changes.notify(name)

    def release(self, name: TargetName, policy: Key) -> None:
        del self._claims[name][policy]
        if not self._claims[name]:
            del self._claims[name]
        self.changes.notify(name)

    def is_claimed(self, name: TargetName) -> bool:
        return name in self._claims

    def status_changed(self, name: TargetName) -> None:
        if len(self._claims.get(name, ())) > 1 or name in self._selected_by:
            self.changes.notify(name)
        for member in self._members.get(name, ()):
            if len(self._selected_by[member]) > 1:
                self.changes.notify(member)

    def select(self, environment: TargetName, members: Sequence[TargetName], listener: Listener) -> None:
        """Notes an environment's members. `listener` is called when another policy's hold on one changes."""
        before = self._members.pop(environment, [])
        if members:
            self._members[environment] = members
        if members == before:
            return
        self.changes.subscribe(listener, *members)
        for member in set(members) ^ set(before):
            self._selected_by[member] = self._selected_by.get(member, set()) ^ {environment}
            if not self._selected_by[member]:
                del self._selected_by[member]
            self.changes.notify(member)

    def older_environment(self, environment: TargetName) -> tuple[str, TargetName] | None:
        """Returns the name of an older policy whose environment shares a member, with that member."""
        for member in self._members.get(environment, ()):
            if len(self._selected_by[member]) > 1:
                claims = (self._claims.get(name, {}) for name in sorted(self._selected_by[member]))
                first = min(
                    (applied.resource for found in claims for applied in found.values()), key=_seniority
                )
                if first.key != environment.key:
                    return first.key.name, member
        return None

    def is_pinned(self, name: TargetName, now: datetime) -> bool:
        """Returns whether a policy of the target has a pin that needs the target to run."""
        texts = (applied.resource.metadata.pin_text for applied in self._claims.get(name, {}).values())
        return any((pin := pin_in_force(text, now)) and pin.replicas != 0 for text in texts)

    def conflict(self, name: TargetName, policy: ScalingWindow) -> Problem | None:
        """Returns why a policy that has claimed the target must not write to it, if it must not."""
        target = f"{name.kind} {name.key.name}"
        claims = self._claims[name]
        if len(claims) > 1:
            first = min((applied.resource for applied in claims.values()), key=_seniority)
            if first.key != policy.key:
                message = f"the older ScalingWindow {first.key.name} scales {target}; delete one of the two"
                return Stalled(CONFLICT, message)
        if not policy.spec.rules:
            return None
        if not self.hpas.synced.is_set():
            return Waiting("Forbidden", f"cannot tell whether an HPA scales {target}: {self.hpas.error}")
        if hpa := self.hpa_of(name):
            hint = "delete it, or set spec.dryRun, or keep only spec.idle"
            return Stalled(CONFLICT, f"HorizontalPodAutoscaler {hpa} scales {target}; {hint}")
        return None

    def hpa_of(self, name: TargetName) -> str:
        """Returns the name of an HPA that scales the target, if there is one."""
        return min(self._hpa_names.get(name, ()), default="")

    def _hpa_changed(self, key: Key, old: TargetName | None, new: TargetName | None) -> None:
        if old is not None:
            self._hpa_names[old].discard(key.name)
            if not self._hpa_names[old]:
                del self._hpa_names[old]
            self.changes.notify(old)
        if new is not None:
            self._hpa_names.setdefault(new, set()).add(key.name)
            self.changes.notify(new)


def _seniority(policy: ScalingWindow) -> tuple[str, bool]:
    """Orders policies by age. Creation times are whole seconds, so the stored status breaks a tie."""
    has_lost = any(condition.reason == CONFLICT for condition in policy.status.conditions)
    return policy.metadata.creation_timestamp or "", has_lost


def _target_of_hpa(body: Json) -> TargetName:
    target = body["spec"]["scaleTargetRef"]
    key = Key(body["metadata"]["namespace"], target["name"])
    return TargetName.of(target.get("apiVersion") or "apps/v1", target["kind"], key)
