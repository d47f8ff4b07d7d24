"""Decides which ScalingWindow may write to a target, when several of them or an HPA name it."""

from collections.abc import Sequence
from typing import NamedTuple

from rheostat.api.base import Json, Key
from rheostat.api.scaling_window import CONFLICT, ScalingWindow
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import Collection
from rheostat.kube.waiting import KeyedNotifier
from rheostat.runtime.runner import Applied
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


def target_of(policy: ScalingWindow) -> TargetName:
    target = policy.spec.target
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
        if len(self._claims.get(name, ())) > 1:
            self.changes.notify(name)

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
