"""The /scale subresource of any kind."""

from dataclasses import dataclass

from rheostat.api.base import Json, Key
from rheostat.api.status import ProblemError, Waiting
from rheostat.kube.client import Client
from rheostat.kube.resources import Collection, group_path


@dataclass(frozen=True, slots=True)
class Scalable:
    """A kind that has /scale."""

    kind: str
    collection: Collection


@dataclass(frozen=True, slots=True)
class Scale:
    """One target's count. The UID and version are those of the target itself."""

    scalable: Scalable
    key: Key
    uid: str
    resource_version: str
    replicas: int
    existing: int = 0
    """How many replicas its controller reports, Ready or not."""
    selector: str = ""


async def discover(client: Client, api_version: str, kind: str) -> Scalable:
    """Raises `Waiting` if the cluster has no such kind, or cannot scale it."""
    resources = (await client.find(group_path(api_version)) or {}).get("resources") or []
    names = {each["name"] for each in resources}
    for each in resources:
        if each["kind"].lower() != kind.lower() or "/" in each["name"]:
            continue
        if each["kind"] != kind:
            raise ProblemError(
                Waiting("TargetNotFound", f"{api_version} has no kind {kind}; write {each['kind']}")
            )
        if f"{each['name']}/scale" not in names:
            raise ProblemError(Waiting("TargetNotScalable", f"{kind} has no /scale subresource"))
        if not each["namespaced"]:
            raise ProblemError(
                Waiting("TargetNotScalable", f"{kind} is cluster-scoped; a policy acts only in its namespace")
            )
        return Scalable(kind, Collection(api_version, each["name"]))
    raise ProblemError(Waiting("TargetNotFound", f"the cluster has no kind {kind} in {api_version}"))


async def read_scale(client: Client, scalable: Scalable, key: Key) -> Scale:
    return _scale(scalable, key, await client.get(scalable.collection.path(*key, "scale")))


async def write_scale(client: Client, seen: Scale, replicas: int) -> Scale:
    """Fails with a conflict if the target has changed in any way since it was `seen`."""
    key = seen.key
    body = {
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": {**key._asdict(), "uid": seen.uid, "resourceVersion": seen.resource_version},
        "spec": {"replicas": replicas},
    }
    return _scale(
        seen.scalable, key, await client.replace(seen.scalable.collection.path(*key, "scale"), body)
    )


def _scale(scalable: Scalable, key: Key, body: Json) -> Scale:
    metadata, status = body["metadata"], body.get("status", {})
    return Scale(
        scalable,
        key,
        metadata["uid"],
        metadata["resourceVersion"],
        replicas=body.get("spec", {}).get("replicas", 0),
        existing=status.get("replicas", 0),
        selector=status.get("selector", ""),
    )
