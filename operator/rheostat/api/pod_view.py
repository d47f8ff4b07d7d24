"""Presents a pod to CEL: its commonly read fields keep their names, and quantities become doubles.

Every field is present. A field that the pod leaves out is empty, zero or false, so rules need no `has()`.
"""

from collections.abc import Mapping

from rheostat import cel
from rheostat.api.base import Json
from rheostat.api.units import parse_quantity

_STRINGS = "map(string, string)"
_QUANTITIES = "map(string, double)"

_METADATA = ("name", "generateName", "namespace", "uid")
_OWNER = ("apiVersion", "kind", "name", "uid")
_TOLERATION = ("key", "operator", "value", "effect")
_SPEC = (
    "nodeName",
    "priorityClassName",
    "restartPolicy",
    "runtimeClassName",
    "schedulerName",
    "serviceAccountName",
)
_STATUS = ("phase", "qosClass")


def _struct(name: str, texts: tuple[str, ...], **others: cel.TypeLike) -> cel.Struct:
    return cel.Struct(name, {**dict.fromkeys(texts, "string"), **others})


CONTAINER_FIELDS: Mapping[str, cel.TypeLike] = {
    "name": "string",
    "image": "string",
    "resources": _struct("Resources", (), requests=_QUANTITIES, limits=_QUANTITIES),
}
_CONTAINERS = cel.list_of(cel.Struct("PodContainer", CONTAINER_FIELDS))

POD_FIELDS: Mapping[str, cel.TypeLike] = {
    "metadata": _struct(
        "PodMetadata",
        _METADATA,
        labels=_STRINGS,
        annotations=_STRINGS,
        ownerReferences=cel.list_of(_struct("OwnerReference", _OWNER, controller="bool")),
    ),
    "spec": _struct(
        "PodSpec",
        _SPEC,
        containers=_CONTAINERS,
        initContainers=_CONTAINERS,
        hostNetwork="bool",
        nodeSelector=_STRINGS,
        priority="double",
        schedulingGates=cel.list_of(_struct("SchedulingGate", ("name",))),
        tolerations=cel.list_of(_struct("Toleration", _TOLERATION)),
    ),
    "status": _struct("PodStatus", _STATUS),
}
POD = cel.Struct("Pod", POD_FIELDS)


def pod_view(pod: Json) -> Json:
    """Returns the pod as a value of the type `POD`.

    Raises ValueError for a malformed quantity, which the API server never sends.
    """
    metadata, spec = pod.get("metadata") or {}, pod.get("spec") or {}
    owners = metadata.get("ownerReferences") or ()
    return {
        "metadata": _texts(metadata, _METADATA)
        | {
            "labels": metadata.get("labels") or {},
            "annotations": metadata.get("annotations") or {},
            "ownerReferences": [
                _texts(owner, _OWNER) | {"controller": bool(owner.get("controller"))} for owner in owners
            ],
        },
        "spec": _texts(spec, _SPEC)
        | {
            "containers": [container_view(container) for container in spec.get("containers") or ()],
            "initContainers": [container_view(container) for container in spec.get("initContainers") or ()],
            "hostNetwork": bool(spec.get("hostNetwork")),
            "nodeSelector": spec.get("nodeSelector") or {},
            "priority": float(spec.get("priority") or 0),
            "schedulingGates": [_texts(gate, ("name",)) for gate in spec.get("schedulingGates") or ()],
            "tolerations": [_texts(toleration, _TOLERATION) for toleration in spec.get("tolerations") or ()],
        },
        "status": _texts(pod.get("status") or {}, _STATUS),
    }


def container_view(container: Json) -> Json:
    resources = container.get("resources") or {}
    return _texts(container, ("name", "image")) | {
        "resources": {
            part: {name: parse_quantity(amount) for name, amount in (resources.get(part) or {}).items()}
            for part in ("requests", "limits")
        }
    }


def _texts(source: Json, names: tuple[str, ...]) -> Json:
    return {name: source.get(name) or "" for name in names}
