"""Decides which policy matches a pod, which group the pod is in, and which scheduler it gets.

A dispatched pod carries a token in an annotation. At admission a pod may have neither a name nor a UID, so
the token is what later connects the stored pod to the reservation that the webhook made for it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from random import Random
from typing import Any, NamedTuple

from rheostat import cel
from rheostat.api.base import GROUP, Json
from rheostat.api.pod_view import pod_view
from rheostat.dispatch.backends import Backend, digest, preferred_backend
from rheostat.dispatch.choice import BackendResult, RuleFailed, explain
from rheostat.dispatch.policy import DEFAULT_SCHEDULER, CompiledPodDispatch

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
    """Records, in a pod's annotation, that the webhook gave the pod a scheduler."""

    nonce: str
    scheduler: str
    """This is the chosen scheduler. While the pod names it, that name is not the author's own choice."""
    replaces: str = ""
    """This is the nonce of the token that the pod already carried, if it had one.

    A replica cannot tell a copy of a pod from a reinvocation that another replica answered first. It
    therefore issues a new token, and this field lets the other replica release its reservation.
    """

    def __str__(self) -> str:
        return ":".join((_VERSION, *self))


def token_of(pod: Json) -> DispatchToken | None:
    """Returns the pod's token, or None if the annotation is missing or has another format."""
    text = ((pod.get("metadata") or {}).get("annotations") or {}).get(ANNOTATION, "")
    version, *parts = text[:512].split(":")
    return DispatchToken(*parts) if version == _VERSION and len(parts) == len(DispatchToken._fields) else None


def issue_token(pod: Json, nonce: str, scheduler: str) -> DispatchToken:
    """Returns a new token for the pod, which replaces any token that the pod carries."""
    earlier = token_of(pod)
    return DispatchToken(nonce, scheduler, earlier.nonce if earlier else "")


def was_dispatched(pod: Json) -> bool:
    """Returns whether the scheduler that the pod names was chosen by Rheostat."""
    token = token_of(pod)
    return token is not None and token.scheduler == (pod.get("spec") or {}).get("schedulerName")


def token_patch(pod: Json, token: DispatchToken) -> list[Json]:
    """Returns the JSON patch that gives a new pod its scheduler and its token."""
    if pod["metadata"].get("annotations"):
        mark: Json = {"path": f"/metadata/annotations/{ANNOTATION.replace('/', '~1')}", "value": str(token)}
    else:
        mark = {"path": "/metadata/annotations", "value": {ANNOTATION: str(token)}}
    return [{"op": "add", "path": "/spec/schedulerName", "value": token.scheduler}, {"op": "add", **mark}]


class IncomingPod:
    """Presents a pod to the rules as it looked at admission.

    The rules then give the same answers when they are evaluated again on a pod that is stored or bound.
    """

    def __init__(self, pod: Json, namespace: str, now: datetime) -> None:
        self.pod = pod
        self.namespace = namespace
        self.metadata: Json = pod.get("metadata") or {}
        self.spec: Json = pod.get("spec") or {}
        self.labels: Mapping[str, str] = self.metadata.get("labels") or {}
        self._now = now

    @property
    def name(self) -> str:
        """Returns the pod's name, or its `generateName` followed by `*` if it has no name yet."""
        return self.metadata.get("name") or f"{self.metadata.get('generateName', '')}*"

    @cached_property
    def bindings(self) -> Mapping[str, Any]:
        """Returns the CEL variables, without the fields that are set during or after admission."""
        metadata = self.metadata | {"namespace": self.namespace, "uid": ""}
        spec = self.spec | {"nodeName": "", "schedulerName": DEFAULT_SCHEDULER}
        return {"pod": pod_view({"metadata": metadata, "spec": spec}), "now": self._now}

    @property
    def controller(self) -> tuple[str, str] | None:
        """Returns the API version and kind of the pod's controller, if it has one."""
        for owner in self.metadata.get("ownerReferences") or ():
            if owner.get("controller"):
                return owner.get("apiVersion", ""), owner.get("kind", "")
        return None

    @property
    def belongs_to_a_node(self) -> bool:
        """Returns whether this is a mirror pod or the pod of a DaemonSet."""
        owners = self.metadata.get("ownerReferences") or ()
        mirror = "kubernetes.io/config.mirror" in (self.metadata.get("annotations") or {})
        return mirror or any(owner.get("kind") == "DaemonSet" for owner in owners)

    @property
    def exemption(self) -> str | None:
        """Returns the reason why no policy may dispatch this new pod, or None if a policy may."""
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
    """Says that a policy applies to a pod, and which group the policy puts the pod in.

    A policy whose `match` or `group` rule fails still matches. It leaves the pod unchanged, and no policy
    with a lower priority gets the pod.
    """

    policy: CompiledPodDispatch
    group: str = ""
    failure: RuleFailed | None = None


@dataclass(frozen=True)
class Placement:
    """Holds the scheduler that a policy chose for a pod, and the reason for the choice."""

    scheduler: str | None
    """None means that the pod is left unchanged."""
    reason: str
    results: Mapping[str, BackendResult] = field(default_factory=dict)
    failed: bool = False


def serves(policy: CompiledPodDispatch, namespace: str, labels: Mapping[str, str] | None) -> bool:
    """Returns whether the policy applies to a namespace. `labels` is None if that has not opted in."""
    selector = policy.pods.spec.namespace_selector
    if selector is None:
        return namespace == policy.key.namespace
    return labels is not None and selector.matches(labels)


def match_policy(policy: CompiledPodDispatch, pod: IncomingPod) -> PolicyMatch | None:
    """Evaluates the policy's selector, `match` and `group`. Returns None if the pod does not match."""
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
        group = f"{group[:_GROUP_NAME_LIMIT]}…{digest(group):x}"
    return PolicyMatch(policy, group)


def match_policies(
    policies: Iterable[CompiledPodDispatch],
    pod: IncomingPod,
    evaluate: Callable[[CompiledPodDispatch, IncomingPod], PolicyMatch | None] = match_policy,
) -> list[PolicyMatch]:
    """Returns the match of the policy that wins the pod, if any, followed by that of every dry run.

    `policies` must be those that serve the pod's namespace. The highest priority wins, and then the first
    name.
    """
    found: list[PolicyMatch] = []
    for policy in sorted(policies, key=lambda policy: (policy.dry_run, -policy.priority, policy.key[::-1])):
        if (policy.dry_run or not found) and (match := evaluate(policy, pod)):
            found.append(match)
    return found


def place(
    match: PolicyMatch, pod: IncomingPod, live: Sequence[Backend], members: Mapping[str, int], random: Random
) -> Placement:
    """Chooses one of the live schedulers for a pod.

    `members` counts the other pods of the pod's group on each scheduler. A pod joins the scheduler that has
    the most of them, whatever the filters and the score say.
    """
    if match.failure is not None:
        return Placement(None, str(match.failure), failed=True)
    if not live:
        return Placement(None, "no scheduler is live")
    key = f"{pod.namespace}/{match.group}" if match.group else ""
    if key and (most := max(members.get(target.name, 0) for target in live)):
        candidates = [target for target in live if members.get(target.name) == most]
        return Placement(preferred_backend(key, candidates).name, f"its group {match.group} is there")
    rules = match.policy.rules
    try:
        choice = explain(rules, live, pod.bindings if rules.reads else {}, random, key=key)
    except RuleFailed as failure:
        return Placement(None, str(failure), failed=True)
    if choice.backend is None:
        return Placement(None, "no live scheduler passes the filters", choice.results)
    reason = f"the hash of its group {match.group}" if key else choice.reason
    return Placement(choice.backend.name, reason, choice.results)


def _value(rule: str, program: cel.Program, pod: IncomingPod) -> Any:
    try:
        return program.evaluate(pod.bindings)
    except cel.EvalError as error:
        raise RuleFailed(rule, error) from None


def _conventional_group(pod: IncomingPod) -> str:
    """Returns the group from the first of `GROUP_KEYS` that the pod has as a label or an annotation."""
    annotations = pod.metadata.get("annotations") or {}
    return next((group for key in GROUP_KEYS if (group := pod.labels.get(key) or annotations.get(key))), "")
