"""Tells when a target cannot get the pods that it is set to have."""

import math

from rheostat.api.base import Status
from rheostat.api.status import Waiting
from rheostat.metrics.coverage import Replicas
from rheostat.operator.scaling.targets import Target
from rheostat.scaling.decision import Decision

_REASON = "ScaleUpBlocked"
_REPORTED_AFTER = 5.0
_UNEXPLAINED_AFTER = 30.0


class Blockage:
    """Debounces the report, since a pod can be refused for a moment while another is still terminating."""

    __slots__ = ("_since",)

    def __init__(self, stored: Status) -> None:
        was_blocked = any(condition.reason == _REASON for condition in stored.conditions)
        self._since = -math.inf if was_blocked else None

    def check(self, at: float, target: Target, replicas: Replicas, decision: Decision) -> Waiting | None:
        why, delay = _cause(target, replicas) if replicas.ready < replicas.wanted else ("", 0.0)
        if not why:
            self._since = None
            return None
        if self._since is None:
            self._since = at
        if (left := self._since + delay - at) > 0:
            decision.recheck(left)
            return None
        return Waiting(_REASON, why)


def _cause(target: Target, replicas: Replicas) -> tuple[str, float]:
    """Returns why a pod is missing, and how long that must last before it is reported."""
    if target.failure:
        return f"a pod cannot be created: {target.failure}", _REPORTED_AFTER
    pods = target.pods
    if message := min((pod.unschedulable for pod in pods if pod.unschedulable), default=""):
        return f"a pod cannot be scheduled: {message}", _REPORTED_AFTER
    # A StatefulSet tells of a refused pod only in an Event. It creates the next once all others are Ready.
    reference = target.reference
    stateful = reference.kind == "StatefulSet" and replicas.pods is not None
    if stateful and len(pods) < replicas.wanted and all(pod.ready and not pod.terminating for pod in pods):
        hint = f"`kubectl describe statefulset {reference.name}` shows why"
        return f"the StatefulSet creates no more pods, perhaps for a quota; {hint}", _UNEXPLAINED_AFTER
    return "", 0.0
