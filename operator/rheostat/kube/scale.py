"""Reads and writes the /scale subresource of any kind."""

import re
from dataclasses import dataclass

from rheostat.api.base import Json, Key
from rheostat.api.selectors import LabelSelector, Requirement
from rheostat.api.status import ProblemError, Waiting
from rheostat.kube.client import Client
from rheostat.kube.resources import Collection, group_path


@dataclass(frozen=True, slots=True)
class Scalable:
    """Names a kind that has a /scale subresource."""

    kind: str
    collection: Collection


@dataclass(frozen=True, slots=True)
class Scale:
    """Holds one target's count. The UID and the version are those of the target itself."""

    scalable: Scalable
    key: Key
    uid: str
    resource_version: str
    replicas: int
    existing: int = 0
    """This is the number of replicas that the target's controller reports, Ready or not."""
    selector: str = ""


async def discover(client: Client, api_version: str, kind: str) -> Scalable:
    """Looks a kind up. Raises `ProblemError` if the cluster has no such kind, or cannot scale it."""
    resources = (await client.find(group_path(api_version)) or {}).get("resources") or []
    names = {resource["name"] for resource in resources}
    for resource in resources:
        if resource["kind"].lower() != kind.lower() or "/" in resource["name"]:
            continue
        if resource["kind"] != kind:
            raise ProblemError(
                Waiting("TargetNotFound", f"{api_version} has no kind {kind}; write {resource['kind']}")
            )
        if f"{resource['name']}/scale" not in names:
            raise ProblemError(Waiting("TargetNotScalable", f"{kind} has no /scale subresource"))
        if not resource["namespaced"]:
            raise ProblemError(
                Waiting("TargetNotScalable", f"{kind} is cluster-scoped; a policy acts only in its namespace")
            )
        return Scalable(kind, Collection(api_version, resource["name"]))
    raise ProblemError(Waiting("TargetNotFound", f"the cluster has no kind {kind} in {api_version}"))


class Discovery:
    """Remembers the kinds that `discover` has found."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._found: dict[tuple[str, str], Scalable] = {}

    async def find(self, api_version: str, kind: str) -> Scalable:
        if (api_version, kind) not in self._found:
            self._found[api_version, kind] = await discover(self._client, api_version, kind)
        return self._found[api_version, kind]


async def read_scale(client: Client, scalable: Scalable, key: Key) -> Scale:
    return _scale(scalable, key, await client.get(scalable.collection.path(*key, "scale")))


async def write_scale(client: Client, seen: Scale, replicas: int) -> Scale:
    """Sets the count. It fails with a conflict if the target has changed in any way since it was `seen`."""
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


_TERM = re.compile(r"\s*(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([^()]*)\))?\s*")


def parse_selector(text: str) -> LabelSelector | None:
    """Parses a selector as /scale writes it. Returns None if it is empty or cannot be parsed."""
    labels: dict[str, str] = {}
    requirements: list[Requirement] = []
    if len(text) > 4096:
        return None
    try:
        for term in re.split(r",(?![^()]*\))", text):
            if (match := _TERM.fullmatch(term)) is None:
                return None
            absent, key, sign, value, word, values = match.groups()
            if sign in ("=", "=="):
                labels[key] = value
            elif sign or word:
                listed = tuple(item.strip() for item in (value if sign else values).split(","))
                requirements.append(
                    Requirement(key=key, operator="In" if word == "in" else "NotIn", values=listed)
                )
            else:
                requirements.append(Requirement(key=key, operator="DoesNotExist" if absent else "Exists"))
        return LabelSelector(match_labels=labels, match_expressions=tuple(requirements))
    except ValueError:
        return None
