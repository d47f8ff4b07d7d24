"""Takes the routers out of the way of every ScalingWindow, whether or not an operator runs."""

from collections.abc import Sequence

from rheostat.api.base import GROUP, Json
from rheostat.kinds import SCALING_WINDOW
from rheostat.kube.client import Client
from rheostat.kube.resources import ENDPOINT_SLICES, SERVICES, Collection, key_of
from rheostat.operator.endpoints.objects import DIVERTED, MANAGED_BY, MANAGER_LABEL


async def leave_services(client: Client, namespaces: Sequence[str]) -> None:
    """Policies outlive an uninstall, and so would their slices, sending callers to routers that are gone."""
    for namespace in namespaces:
        for front in await _of_windows(client, SERVICES, namespace, f"{MANAGED_BY}=rheostat"):
            if DIVERTED in front["spec"].get("selector", ()):
                await client.patch(SERVICES.path(*key_of(front)), {"spec": {"selector": {DIVERTED: None}}})
        for each in await _of_windows(client, ENDPOINT_SLICES, namespace, f"{MANAGER_LABEL}={GROUP}"):
            await client.delete(ENDPOINT_SLICES.path(*key_of(each)))


async def _of_windows(client: Client, collection: Collection, namespace: str, labels: str) -> list[Json]:
    return [
        body
        async for page in client.pages(collection.path(namespace), {"labelSelector": labels})
        for body in page["items"]
        if any(each["kind"] == SCALING_WINDOW.name for each in body["metadata"].get("ownerReferences", ()))
    ]
