"""Keeps a few fields of every pod, from one watch that is shared by all parts that select pods by label."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from sys import intern
from typing import Any, TypeVar

from rheostat.api.base import Json, Key
from rheostat.api.pod_resources import Amounts, pod_resources
from rheostat.api.selectors import LabelSelector
from rheostat.api.units import parse_quantity
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, Keeps, ListWatch
from rheostat.kube.resources import PODS
from rheostat.kube.waiting import KeyedNotifier, Listener

log = logging.getLogger(__name__)

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"

T = TypeVar("T")
_Anchor = tuple[str, ...]
"""An anchor is a key of the index: a namespace, or a namespace with one label's name and value."""


@dataclass(frozen=True, slots=True)
class Pod:
    """Holds the fields that are kept of a pod that has not ended."""

    name: str
    uid: str
    labels: Mapping[str, str]
    ip: str | None
    ready: bool
    terminating: bool
    named_ports: tuple[tuple[str, int], ...]
    was_ready: bool = False
    """This is true if the pod is Ready, or if its status shows that it has been."""
    cpu_request: float | None = None
    memory_request: float | None = None
    """Requests are in cores and bytes. They are None if any container makes no request."""
    ready_since: float = 0.0
    """While the pod is Ready, this is the Unix time at which it became so."""
    grace_period: float = 0.0
    """While the pod is terminating, this is the number of seconds that it was given to finish."""
    unschedulable: str = ""
    """This is the scheduler's message while it finds no node for the pod."""
    container_requests: Mapping[str, tuple[float | None, ...]] = field(default_factory=dict)
    """This holds the CPU request and the memory request of each container and sidecar, by its name."""
    resources: Amounts = field(default_factory=dict)
    """This is what the pod takes of a ResourceQuota."""
    deletion_cost: str = ""
    restarts: int = 0

    @property
    def serving(self) -> bool:
        return self.ready and not self.terminating

    def port(self, port: int | str) -> int | None:
        return port if isinstance(port, int) else dict(self.named_ports).get(port)


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def read_pod(body: Json) -> Pod | None:
    metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
    if status.get("phase") in ("Succeeded", "Failed"):
        return None
    conditions = {entry["type"]: entry for entry in status.get("conditions", ())}
    ready = conditions.get("Ready", {}).get("status") == "True"
    ready_since = conditions["Ready"].get("lastTransitionTime") if ready else None
    scheduled = conditions.get("PodScheduled", {})
    requests = _shared_requests(
        tuple((holder["name"], _asked(holder, "cpu"), _asked(holder, "memory")) for holder in _lasting(spec))
    )
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        labels=shared_labels(tuple(metadata.get("labels", {}).items())),
        ip=status.get("podIP"),
        ready=ready,
        terminating="deletionTimestamp" in metadata,
        named_ports=tuple(
            (intern(port["name"]), port["containerPort"])
            for container in (*spec["containers"], *spec.get("initContainers", ()))
            for port in container.get("ports", ())
            if "name" in port
        ),
        was_ready=ready or _lost_readiness(conditions),
        cpu_request=_request(_asked(spec, "cpu"), [cpu for cpu, _ in requests.values()]),
        memory_request=_request(_asked(spec, "memory"), [memory for _, memory in requests.values()]),
        ready_since=datetime.fromisoformat(ready_since).timestamp() if ready_since else 0.0,
        grace_period=metadata.get("deletionGracePeriodSeconds", 0.0),
        unschedulable=scheduled.get("message", "no node fits")
        if scheduled.get("reason") == "Unschedulable"
        else "",
        container_requests=requests,
        resources=pod_resources(spec),
        deletion_cost=metadata.get("annotations", {}).get(DELETION_COST, ""),
        restarts=sum([container["restartCount"] for container in status.get("containerStatuses", ())]),
    )


@lru_cache(maxsize=64)
def shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Returns one mapping for equal labels. This saves memory, because replicas are listed in a row."""
    return {intern(name): intern(value) for name, value in labels}


@lru_cache(maxsize=64)
def _shared_requests(
    containers: tuple[tuple[str, str | None, str | None], ...],
) -> Mapping[str, tuple[float | None, ...]]:
    """Returns one mapping for the pods whose containers have the same names and requests."""
    return {
        name: tuple(None if quantity is None else parse_quantity(quantity) for quantity in asked)
        for name, *asked in containers
    }


def _lost_readiness(conditions: Mapping[str, Json]) -> bool:
    """Returns whether the pod was Ready before. Its first Ready=False is no later than Initialized=True."""
    changed, initialized = (
        conditions.get(name, {}).get("lastTransitionTime") for name in ("Ready", "Initialized")
    )
    if not changed or not initialized:
        return False
    return datetime.fromisoformat(changed) - datetime.fromisoformat(initialized) > timedelta(seconds=1)


def _request(own: str | None, containers: list[float | None]) -> float | None:
    """Returns the pod's own request or else the sum over its containers and sidecars, as the HPA does."""
    if own is not None:
        return parse_quantity(own)
    return None if None in containers else math.fsum(filter(None, containers))


def _lasting(spec: Json) -> list[Json]:
    """Returns the containers that run for as long as the pod does, which include its sidecars."""
    sidecars = [init for init in spec.get("initContainers", ()) if init.get("restartPolicy") == "Always"]
    return [*spec["containers"], *sidecars]


def _asked(holder: Json, resource: str) -> Any:
    return holder.get("resources", {}).get("requests", {}).get(resource)


class Selection:
    """Keeps the pods of one namespace that match a selector, by name."""

    def __init__(
        self,
        selector: LabelSelector,
        listener: Callable[[Pod | None, Pod | None], None],
        close: Callable[["Selection"], None],
    ) -> None:
        self.pods: dict[str, Pod] = {}
        self._selector = selector
        self._listener = listener
        self._close = close

    def close(self) -> None:
        self._close(self)

    def offer(self, name: str, pod: Pod | None, *, quietly: bool = False) -> None:
        old = self.pods.pop(name, None)
        new = pod if pod is not None and self._selector.matches(pod.labels) else None
        if new is not None:
            self.pods[name] = new
        if quietly or old is new:
            return
        if old is not None and new is not None and old.uid != new.uid:
            self._listener(old, None)
            old = None
        self._listener(old, new)


class Pods:
    """Creates selections. Pods and selections are both indexed by label, so no change needs a full scan."""

    def __init__(self, client: Client, namespaces: Sequence[str] = (), keeps: Keeps | None = None) -> None:
        watch = ListWatch(client, PODS, namespaces=namespaces, fields=_NOT_ENDED)
        self.informer = Informer(watch, read_pod, keeps)
        self.informer.listen(self._changed)
        self.informer.changes.subscribe(self._watch_changed, None)
        self._awaiting_sync: KeyedNotifier[None] = KeyedNotifier()
        self._names: defaultdict[_Anchor, set[str]] = defaultdict(set)
        self._selections: defaultdict[_Anchor, set[Selection]] = defaultdict(set)

    @property
    def synced(self) -> asyncio.Event:
        """Until this is set, a selection may lack pods."""
        return self.informer.synced

    def select(
        self,
        namespace: str,
        selector: LabelSelector,
        listener: Callable[[Pod | None, Pod | None], None],
        on_sync: Listener | None = None,
    ) -> Selection:
        """Returns the matching pods, and calls `listener(old, new)` for each later change to one of them.

        If the pods have not been listed yet, `on_sync` is called once they have been.
        """
        if not self.informer.start().synced.is_set() and on_sync:
            self._awaiting_sync.subscribe(on_sync, None)
        anchor = min(
            ((namespace, *label) for label in selector.match_labels.items()),
            key=lambda anchor: (len(self._names.get(anchor, ())), len(self._selections.get(anchor, ()))),
            default=(namespace,),
        )
        selection = Selection(selector, listener, lambda closed: _remove(self._selections, anchor, closed))
        self._selections[anchor].add(selection)
        for name in self._names.get(anchor, ()):
            selection.offer(name, self.informer.items[Key(namespace, name)], quietly=True)
        return selection

    def matching(self, namespace: str, selector: LabelSelector) -> list[Pod]:
        """Returns the pods that match at this moment."""
        selection = self.select(namespace, selector, lambda old, new: None)
        selection.close()
        return list(selection.pods.values())

    def _watch_changed(self) -> None:
        if self.synced.is_set():
            waiting, self._awaiting_sync = self._awaiting_sync, KeyedNotifier()
            waiting.notify_all()

    def _changed(self, key: Key, old: Pod | None, new: Pod | None) -> None:
        before, after = set(_anchors(key, old)), set(_anchors(key, new))
        for anchor in before - after:
            _remove(self._names, anchor, key.name)
        for anchor in after - before:
            self._names[anchor].add(key.name)
        for selection in [found for anchor in before | after for found in self._selections.get(anchor, ())]:
            try:
                selection.offer(key.name, new)
            except Exception:
                log.exception("a listener failed on pod %s", key)


def _anchors(key: Key, pod: Pod | None) -> Iterator[_Anchor]:
    if pod is not None:
        yield (key.namespace,)
        yield from ((key.namespace, *label) for label in pod.labels.items())


def _remove(index: defaultdict[_Anchor, set[T]], anchor: _Anchor, member: T) -> None:
    index[anchor].discard(member)
    if not index[anchor]:
        del index[anchor]
