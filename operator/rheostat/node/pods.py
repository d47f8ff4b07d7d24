"""Reads a pod from the API's JSON, adding up its resources as the kubelet does."""

import math
from collections.abc import Callable, Mapping

from rheostat.api.base import Json
from rheostat.api.pod_view import container_view, pod_view
from rheostat.api.quantities import parse_quantity
from rheostat.node.state import RECLAIMED_RESOURCES, Amounts, Container, Pod, Sizing

_CRITICAL_PRIORITY = 2_000_000_000
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
_MIRROR = "kubernetes.io/config.mirror"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def read_pod(body: Json, own_uid: str = "") -> Pod | None:
    """None for a pod that has ended. One without a status, as in a file, counts as running."""
    metadata, spec, status = body["metadata"], body["spec"], body.get("status") or {}
    if status.get("phase") in ("Succeeded", "Failed"):
        return None
    view = pod_view(body)
    annotations = view["metadata"]["annotations"] = dict(view["metadata"]["annotations"])
    annotations.pop(_LAST_APPLIED, None)
    containers = _containers(spec, status)
    uid = metadata.get("uid") or f"{metadata.get('namespace', '')}/{metadata['name']}"
    reclaimed = [
        _total(spec, lambda name, key=key: _asked(containers[name], key))  # type: ignore[misc]
        for key in RECLAIMED_RESOURCES
    ]
    return Pod(
        uid=uid,
        namespace=metadata.get("namespace", ""),
        name=metadata["name"],
        cgroup_uid=annotations.get(_MIRROR, uid),
        running=any(each.running for each in containers.values()),
        terminating="deletionTimestamp" in metadata,
        protected=uid == own_uid
        or _MIRROR in annotations
        or view["spec"]["priority"] >= _CRITICAL_PRIORITY
        or spec.get("priorityClassName") in _CRITICAL_CLASSES,
        actual=_pod_sizing(spec, {name: each.actual for name, each in containers.items()}),
        desired=_pod_sizing(spec, {name: each.desired for name, each in containers.items()}),
        reclaimed=Amounts(reclaimed[0] / 1000, reclaimed[1]),
        containers=containers,
        view=view,
    )


def _containers(spec: Json, status: Json) -> dict[str, Container]:
    statuses = {
        each["name"]: each
        for key in ("initContainerStatuses", "containerStatuses")
        for each in status.get(key) or ()
    }
    inits = spec.get("initContainers") or ()
    run_once = {each["name"] for each in inits if each.get("restartPolicy") != "Always"}
    found = {}
    for each in (*inits, *spec["containers"]):
        seen = statuses.get(each["name"], {})
        running = "running" in seen.get("state", {}) if statuses else status.get("phase") != "Pending"
        found[each["name"]] = Container(
            name=each["name"],
            id=seen.get("containerID", "").rpartition("/")[2],
            running=running,
            finished=each["name"] in run_once
            and seen.get("state", {}).get("terminated", {}).get("exitCode") == 0,
            actual=_sizing(seen.get("resources") or each.get("resources") or {}),
            desired=_sizing(each.get("resources") or {}),
            view=container_view(each),
        )
    return found


def _sizing(resources: Json) -> Sizing:
    limits = resources.get("limits") or {}
    requests = limits | (resources.get("requests") or {})
    return Sizing(
        Amounts(*(parse_quantity(requests.get(name, 0)) for name in Amounts._fields)),
        Amounts(*(parse_quantity(limits.get(name, 0)) or math.inf for name in Amounts._fields)),
    )


def _asked(container: Container, resource: str) -> float:
    resources = container.view["resources"]
    return float(resources["requests"].get(resource) or resources["limits"].get(resource, 0))


def _pod_sizing(spec: Json, containers: Mapping[str, Sizing]) -> Sizing:
    whole, overhead = _sizing(spec.get("resources") or {}), _sizing({"requests": spec.get("overhead")})

    def amount(part: int, resource: int) -> float:
        given = whole[part][resource]
        if given in (0, math.inf):
            given = _total(spec, lambda name: containers[name][part][resource])
        return given + overhead.requests[resource]

    return Sizing(Amounts(amount(0, 0), amount(0, 1)), Amounts(amount(1, 0), amount(1, 1)))


def _total(spec: Json, amount_of: Callable[[str], float]) -> float:
    """The most that the containers need at one time: sidecars run beside all that start after them."""
    sidecars = peak = 0.0
    for each in spec.get("initContainers") or ():
        if each.get("restartPolicy") == "Always":
            sidecars += amount_of(each["name"])
        else:
            peak = max(peak, sidecars + amount_of(each["name"]))
    return max(peak, sidecars + sum(amount_of(each["name"]) for each in spec["containers"]))
