"""Keeps the fields of each Service that the routers need in order to take its traffic."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from rheostat.api.base import API_VERSION, Json, Key
from rheostat.api.selectors import LabelSelector
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.pods import Pod, Pods, Selection
from rheostat.kube.resources import SERVICES


@dataclass(frozen=True, slots=True)
class ServicePort:
    """Holds one entry of a Service's `spec.ports`."""

    name: str
    port: int
    target: int | str
    protocol: str = "TCP"
    app_protocol: str | None = None


@dataclass(frozen=True, slots=True)
class Service:
    """Holds the fields that are kept of a Service."""

    uid: str
    owner: str | None
    """This is the UID of the policy for which Rheostat created the Service, if it did."""
    selector: Mapping[str, str]
    ports: tuple[ServicePort, ...]
    families: tuple[str, ...]
    external_name: bool
    headless: bool
    local: bool
    """This is true if a traffic policy keeps traffic on the node where it enters."""


def policy_owning(body: Json) -> str | None:
    owners = body["metadata"].get("ownerReferences", ())
    return next((owner["uid"] for owner in owners if owner["apiVersion"] == API_VERSION), None)


def read_service(body: Json) -> Service:
    spec = body["spec"]
    return Service(
        uid=body["metadata"]["uid"],
        owner=policy_owning(body),
        selector=spec.get("selector", {}),
        ports=tuple(
            ServicePort(
                port.get("name", ""),
                port["port"],
                port.get("targetPort", port["port"]),
                port.get("protocol", "TCP"),
                port.get("appProtocol"),
            )
            for port in spec.get("ports", ())
        ),
        families=tuple(spec.get("ipFamilies", ())),
        external_name=spec.get("type") == "ExternalName",
        headless=spec.get("clusterIP") == "None",
        local="Local" in (spec.get("internalTrafficPolicy"), spec.get("externalTrafficPolicy")),
    )


class Services:
    """Watches the Services once something needs them, and notifies each listener only of those it follows."""

    def __init__(self, client: Client, namespaces: Sequence[str]) -> None:
        self.informer = Informer(ListWatch(client, SERVICES, namespaces=namespaces), read_service)

    def get(self, key: Key) -> Service | None:
        return self.informer.items.get(key)

    def follow(self, listener: Callable[[], object], keys: Iterable[Key]) -> None:
        """Replaces the Services that `listener` follows. With no keys, the listener is removed."""
        self.informer.changes.subscribe(listener, *keys)
        if self.informer.changes:
            self.informer.start()


class ServicePods:
    """Follows one Service and the pods that it selects."""

    def __init__(self, services: Services, pods: Pods, changed: Callable[[], object]) -> None:
        self._services = services
        self._pods = pods
        self._changed = changed
        self._key: Key | None = None
        self._selector: Mapping[str, str] = {}
        self._selection: Selection | None = None

    @property
    def service(self) -> Service | None:
        return self._key and self._services.get(self._key)

    @property
    def synced(self) -> bool:
        return self._services.informer.synced.is_set() and (not self._selection or self._pods.synced.is_set())

    def ready(self) -> list[Pod]:
        pods = self._selection.pods.values() if self._selection else ()
        return [pod for pod in pods if pod.serving]

    def follow(self, key: Key | None) -> None:
        """Switches to another Service of the same namespace, or stops following if `key` is None."""
        if key != self._key:
            self._key = key
            self._services.follow(self._reselect, [key] if key else [])
            self._reselect()

    def _reselect(self) -> None:
        selector = service.selector if (service := self.service) else {}
        if selector != self._selector:
            if self._selection is not None:
                self._selection.close()
            self._selector, self._selection = selector, None
            if self._key and selector:
                labels = LabelSelector.model_construct(match_labels=dict(selector))
                self._selection = self._pods.select(
                    self._key.namespace, labels, self._pod_changed, self._changed
                )
        self._changed()

    def _pod_changed(self, *_: Pod | None) -> None:
        self._changed()
