"""Which policy takes a pod, which group the pod is in, and which scheduler it gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from random import Random
from typing import Any, NamedTuple

from rheostat import cel
from rheostat.api.base import GROUP, Json
from rheostat.api.pod_view import pod_view
from rheostat.dispatch import affinity, choosing
from rheostat.dispatch.choosing import RuleFailed, Verdict
from rheostat.dispatch.policy import DEFAULT_SCHEDULER, CompiledPodDispatch
from rheostat.dispatch.targets import Target

ANNOTATION = f"{GROUP}/dispatch-token"
_VERSION = "1"
NAMESPACE_LABEL = f"{GROUP}/dispatch=enabled"

GROUP_KEYS = (
    "scheduling.x-k8s.io/pod-group",  # scheduler-plugins
    "pod-group.scheduling.sigs.k8s.io",
    "scheduling.k8s.io/group-name",  # Volcano
    "scheduling.volcano.sh/group-name",
    "kueue.x-k8s.io/pod-group-name",
    "godel.bytedance.com/pod-group-name",
)
_GROUP_NAME_LIMIT = 128


class DispatchToken(NamedTuple):
    nonce: str
    scheduler: str
    """The one that was chosen. While the pod still names it, that name is ours and not its author's."""
    replaces: str = ""
    """The nonce that the pod came with. A replica cannot tell a copy from a reinvocation that another
    replica answered first, so it starts afresh, and this lets the other release its reservation."""

    def __str__(self) -> str:
        return ":".join((_VERSION, *self))


def token_of(pod: Json) -> DispatchToken | None:
    text = ((pod.get("metadata") or {}).get("annotations") or {}).get(ANNOTATION, "")
    version, *parts = text[:512].split(":")
    return DispatchToken(*parts) if version == _VERSION and len(parts) == len(DispatchToken._fields) else None


def issue_token(pod: Json, nonce: str, scheduler: str) -> DispatchToken:
    earlier = token_of(pod)
    return DispatchToken(nonce, scheduler, earlier.nonce if earlier else "")


def was_dispatched(pod: Json) -> bool:
    token = token_of(pod)
    return token is not None and token.scheduler == (pod.get("spec") or {}).get("schedulerName")


def token_patch(pod: Json, token: DispatchToken) -> list[Json]:
    """The JSON patch that gives a new pod its scheduler and token."""
    if pod["metadata"].get("annotations"):
        mark: Json = {"path": f"/metadata/annotations/{ANNOTATION.replace('/', '~1')}", "value": str(token)}
    else:
        mark = {"path": "/metadata/annotations", "value": {ANNOTATION: str(token)}}
    return [{"op": "add", "path": "/spec/schedulerName", "value": token.scheduler}, {"op": "add", **mark}]


class IncomingPod:
    """A pod as the rules saw it at admission, so that they give the same answers once it is bound."""

    def __init__(self, pod: Json, namespace: str, now: datetime) -> None:
        self.pod = pod
        self.namespace = namespace
        self.metadata: Json = pod.get("metadata") or {}
        self.spec: Json = pod.get("spec") or {}
        self.labels: Mapping[str, str] = self.metadata.get("labels") or {}
        self._now = now

    @property
    def name(self) -> str:
        return self.metadata.get("name") or f"{self.metadata.get('generateName', '')}*"

    @cached_property
    def bindings(self) -> Mapping[str, Any]:
        metadata = self.metadata | {"namespace": self.namespace, "uid": ""}
        spec = self.spec | {"nodeName": "", "schedulerName": DEFAULT_SCHEDULER}
        return {"pod": pod_view({"metadata": metadata, "spec": spec}), "now": self._now}

    @property
    def controller(self) -> tuple[str, str] | None:
        """The API version and kind of what manages the pod."""
        for owner in self.metadata.get("ownerReferences") or ():
            if owner.get("controller"):
                return owner.get("apiVersion", ""), owner.get("kind", "")
        return None

    @property
    def belongs_to_a_node(self) -> bool:
        owners = self.metadata.get("ownerReferences") or ()
        mirror = "kubernetes.io/config.mirror" in (self.metadata.get("annotations") or {})
        return mirror or any(owner.get("kind") == "DaemonSet" for owner in owners)

    @property
    def exemption(self) -> str | None:
        """Why no policy may dispatch this pod, if it is new."""
        if self.belongs_to_a_node:
            return "it is a DaemonSet's pod or a mirror pod"
        if self.spec.get("nodeName"):
            return "it names a node"
        named = self.spec.get("schedulerName") or DEFAULT_SCHEDULER
        if named != DEFAULT_SCHEDULER and not was_dispatched(self.pod):
            return f"it names the scheduler {named}"
        return None


@dataclass(frozen=True)
class PolicyMatch:
    """A policy takes a pod. One whose `match` or `group` fails takes it too, and leaves it as it is."""

    policy: CompiledPodDispatch
    group: str = ""
    failure: RuleFailed | None = None


@dataclass(frozen=True)
class Placement:
    scheduler: str | None
    """None leaves the pod as it is."""
    reason: str
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    failed: bool = False


def serves(policy: CompiledPodDispatch, namespace: str, labels: Mapping[str, str] | None) -> bool:
    """`labels` are the namespace's, or None if it has not opted in."""
    selector = policy.pods.spec.namespace_selector
    if selector is None:
        return namespace == policy.key.namespace
    return labels is not None and selector.matches(labels)


def match_policy(policy: CompiledPodDispatch, pod: IncomingPod) -> PolicyMatch | None:
    """Returns how the policy takes the pod, or None if it does not."""
    rules = policy.pods
    if not rules.spec.selector.matches(pod.labels):
        return None
    try:
        if rules.match is not None and not _value("match", rules.match, pod):
            return None
        group = _conventional_group(pod) if rules.group is None else _value("group", rules.group, pod)
    except RuleFailed as failure:
        return PolicyMatch(policy, failure=failure)
    if len(group) > _GROUP_NAME_LIMIT:
        group = f"{group[:_GROUP_NAME_LIMIT]}…{affinity.digest(group):x}"
    return PolicyMatch(policy, group)


def match_policies(
    policies: Iterable[CompiledPodDispatch],
    pod: IncomingPod,
    evaluate: Callable[[CompiledPodDispatch, IncomingPod], PolicyMatch | None] = match_policy,
) -> list[PolicyMatch]:
    """Among policies that serve the pod's namespace: the winner, if any, and then every dry run."""
    found: list[PolicyMatch] = []
    for policy in sorted(policies, key=lambda policy: (policy.dry_run, -policy.priority, policy.key[::-1])):
        if (policy.dry_run or not found) and (match := evaluate(policy, pod)):
            found.append(match)
    return found


def place(
    match: PolicyMatch, pod: IncomingPod, live: Sequence[Target], members: Mapping[str, int], random: Random
) -> Placement:
    """`members` counts the other pods of the claim's group, by scheduler."""
    if match.failure is not None:
        return Placement(None, str(match.failure), failed=True)
    if not live:
        return Placement(None, "no scheduler is live")
    key = f"{pod.namespace}/{match.group}" if match.group else ""
    if key and (most := max(members.get(target.name, 0) for target in live)):
        candidates = [target for target in live if members.get(target.name) == most]
        return Placement(affinity.preferred(key, candidates).name, f"its group {match.group} is there")
    rules = match.policy.rules
    try:
        choice = choosing.explain(rules, live, pod.bindings if rules.reads else {}, random, key=key)
    except RuleFailed as failure:
        return Placement(None, str(failure), failed=True)
    if choice.target is None:
        return Placement(None, "no live scheduler passes the filters", choice.verdicts)
    reason = f"the hash of its group {match.group}" if key else choice.reason
    return Placement(choice.target.name, reason, choice.verdicts)


def _value(rule: str, program: cel.Program, pod: IncomingPod) -> Any:
    try:
        return program.evaluate(pod.bindings)
    except cel.EvalError as error:
        raise RuleFailed(rule, error) from None


def _conventional_group(pod: IncomingPod) -> str:
    annotations = pod.metadata.get("annotations") or {}
    return next((group for key in GROUP_KEYS if (group := pod.labels.get(key) or annotations.get(key))), "")


Candidate = IncomingPod  # old name
claims = match_policies  # old name
