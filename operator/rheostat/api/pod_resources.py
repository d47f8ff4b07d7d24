"""Works out what one pod of a template takes, as the scheduler and a ResourceQuota count it."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from rheostat.api.base import Json
from rheostat.api.units import parse_quantity

Amounts = Mapping[str, float]
"""This maps names such as `requests.cpu` and `limits.memory` to cores, bytes or items."""


def template_resources(workload: Json) -> Amounts:
    """Returns what a pod of `spec.template` takes. That of a custom resource may be absent or malformed."""
    try:
        return pod_resources(workload["spec"]["template"]["spec"])
    except (LookupError, TypeError, AttributeError, ValueError):
        return _shared(())


def pod_resources(spec: Json) -> Amounts:
    """Returns the requests and limits of a pod's spec. Raises ValueError for a malformed quantity."""
    sidecars, starting = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars += _amounts(container)
        else:
            starting |= sidecars + _amounts(container)
    total: Json = dict(sum(map(_amounts, spec.get("containers") or ()), sidecars) | starting)
    total |= _named(_parts(spec))  # A pod's own resources replace those of its containers.
    for name, given in (spec.get("overhead") or {}).items():
        total[f"requests.{name}"] = total.get(f"requests.{name}", 0) + parse_quantity(given)
    return _shared(tuple(sorted(total.items())))


def _amounts(container: Json) -> Counter[str]:
    parts = _parts(container)
    parts["requests"] = parts["limits"] | parts["requests"]  # A limit is the default of its request.
    return Counter(_named(parts))


def _named(parts: dict[str, Json]) -> Json:
    return {f"{part}.{name}": parse_quantity(parts[part][name]) for part in parts for name in parts[part]}


def _parts(holder: Json) -> dict[str, Json]:
    return {part: (holder.get("resources") or {}).get(part) or {} for part in ("requests", "limits")}


@lru_cache(maxsize=64)
def _shared(amounts: tuple[tuple[str, float], ...]) -> Amounts:
    return dict(amounts)
