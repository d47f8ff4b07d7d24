"""Who scales each target: the ScalingWindows that act on it, and the HPAs."""

from collections.abc import Callable
from typing import NamedTuple

from rheostat.api.base import Json, Key
from rheostat.api.scaling_window import CONFLICT, ScalingWindow
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import Collection
from rheostat.operator.context import Context
from rheostat.operator.scaling.topics import Topics

_HPAS = Collection("autoscaling/v2", "horizontalpodautoscalers")


class TargetName(NamedTuple):
    """The same under every version of the target's API."""

    group: str
    kind: str
    key: Key

    @classmethod
    def of(cls, api_version: str, kind: str, key: Key) -> "TargetName":
        return cls(api_version.rpartition("/")[0], kind, key)


def target_of(policy: ScalingWindow) -> TargetName:
    target = policy.spec.target
    return TargetName.of(target.api_version, target.kind, Key(policy.metadata.namespace, target.name))


class Owners:
    def __init__(self, context: Context) -> None:
        self.topics: Topics[TargetName] = Topics()
        self.hpas = Informer(ListWatch(context.client, _HPAS, namespaces=context.namespaces), _target_of_hpa)
        self.hpas.listen(self._hpa_changed)
        self.on_abandoned: Callable[[TargetName], object] = lambda name: None
        self._hpa_names: dict[TargetName, set[str]] = {}
        self._claims: dict[TargetName, dict[Key, Callable[[], ScalingWindow]]] = {}

    def claim(self, name: TargetName, policy: Key, resource: Callable[[], ScalingWindow]) -> None:
        self._claims.setdefault(name, {})[policy] = resource
        self.topics.notify(name)

    def disclaim(self, name: TargetName, policy: Key) -> None:
        del self._claims[name][policy]
        if not self._claims[name]:
            del self._claims[name]
            self.on_abandoned(name)
        self.topics.notify(name)

    def is_claimed(self, name: TargetName) -> bool:
        return name in self._claims

    def status_changed(self, name: TargetName) -> None:
        if len(self._claims.get(name, ())) > 1:
            self.topics.notify(name)

    def conflict(self, name: TargetName, policy: ScalingWindow) -> Problem | None:
        """Why a policy that has claimed the target must not write to it."""
        target = f"{name.kind} {name.key.name}"
        claims = self._claims[name]
        if len(claims) > 1:
            first = min((resource() for resource in claims.values()), key=_seniority)
            if first.key != policy.key:
                message = f"the older ScalingWindow {first.key.name} scales {target}; delete one of the two"
                return Stalled(CONFLICT, message)
        if not policy.spec.rules:
            return None
        if not self.hpas.synced.is_set():
            return Waiting("Forbidden", f"cannot tell whether an HPA scales {target}: {self.hpas.error}")
        if name in self._hpa_names:
            hint = "delete it, or set spec.dryRun, or keep only spec.idle"
            return Stalled(
                CONFLICT, f"HorizontalPodAutoscaler {min(self._hpa_names[name])} scales {target}; {hint}"
            )
        return None

    def _hpa_changed(self, key: Key, old: TargetName | None, new: TargetName | None) -> None:
        if old is not None:
            self._hpa_names[old].discard(key.name)
            if not self._hpa_names[old]:
                del self._hpa_names[old]
            self.topics.notify(old)
        if new is not None:
            self._hpa_names.setdefault(new, set()).add(key.name)
            self.topics.notify(new)


def _seniority(policy: ScalingWindow) -> tuple[str, bool]:
    """Creation times are whole seconds. Within one, what status says holds, and else who was seen first."""
    has_lost = any(condition.reason == CONFLICT for condition in policy.status.conditions)
    return policy.metadata.creation_timestamp or "", has_lost


def _target_of_hpa(body: Json) -> TargetName:
    target = body["spec"]["scaleTargetRef"]
    key = Key(body["metadata"]["namespace"], target["name"])
    return TargetName.of(target.get("apiVersion") or "apps/v1", target["kind"], key)
