"""Builds the API paths of each kind of object."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from rheostat.api.base import API_VERSION, Json, Key, Resource

_NAMESPACED = re.compile(r"/(?:api|apis/[^/]+)/[^/]+/namespaces/([^/]+)/")


@dataclass(frozen=True)
class Collection:
    """Names all objects of one kind, such as the pods."""

    api_version: str
    plural: str

    @classmethod
    def of(cls, model: type[Resource]) -> "Collection":
        return cls(API_VERSION, model.names.plural)

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        steps = (*(("namespaces", namespace) if namespace else ()), self.plural, name, subresource)
        return "/".join([group_path(self.api_version), *(quote(step, safe="") for step in steps if step)])


def group_path(api_version: str) -> str:
    """Returns the path of an API group and version, which is also that of its discovery document."""
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


def namespace_in(path: str) -> str:
    """Returns the namespace of the objects at a URL's path, or "" if they have none."""
    found = _NAMESPACED.search(path)
    return found[1] if found else ""


def key_of(body: Json) -> Key:
    metadata = body["metadata"]
    return Key(metadata.get("namespace", ""), metadata["name"])


def is_older(version: str, other: str) -> bool:
    """Compares two versions of one resource. An aggregated API server may not use numbers for them."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


CRON_JOBS = Collection("batch/v1", "cronjobs")
ENDPOINT_SLICES = Collection("discovery.k8s.io/v1", "endpointslices")
EVENTS = Collection("v1", "events")
JOBS = Collection("batch/v1", "jobs")
LEASES = Collection("coordination.k8s.io/v1", "leases")
NAMESPACES = Collection("v1", "namespaces")
NODES = Collection("v1", "nodes")
PODS = Collection("v1", "pods")
QUOTAS = Collection("v1", "resourcequotas")
SECRETS = Collection("v1", "secrets")
SERVICES = Collection("v1", "services")
