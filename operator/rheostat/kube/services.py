"""Keeps the fields of each Service that the routers need in order to take its traffic."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from rheostat.api.base import API_VERSION, Json, Key
from rheostat.api.scaling_window import Wake
from rheostat.api.selectors import LabelSelector
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.pods import Pod, Pods, Selection, shared_labels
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
    labels: Mapping[str, str] = field(default_factory=dict)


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
        labels=shared_labels(tuple(body["metadata"].get("labels", {}).items())),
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


class FollowedServices:
    """Follows some Services of one namespace, each with its pods."""

    def __init__(self, services: Services, pods: Pods, namespace: str, changed: Callable[[], object]) -> None:
        self.by_name: dict[str, ServicePods] = {}
        self._new = partial(ServicePods, services, pods, changed)
        self._namespace = namespace

    @property
    def synced(self) -> bool:
        return all(followed.synced for followed in self.by_name.values())

    def follow(self, names: Collection[str]) -> None:
        for name in self.by_name.keys() - names:
            self.by_name.pop(name).follow(None)
        for name in set(names) - self.by_name.keys():
            self.by_name[name] = self._new()
            self.by_name[name].follow(Key(self._namespace, name))


def port_name(wake: Wake, service: str, port: int) -> str:
    """Returns the name of the router port that serves one port of a waking Service."""
    return str(port) if wake.service else f"{service}:{port}"
