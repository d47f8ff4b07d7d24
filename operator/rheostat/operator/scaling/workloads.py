"""Watches the objects of one scalable kind, and keeps a few fields of each."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rheostat.api.base import Json, Key
from rheostat.api.pod_resources import Amounts, template_resources
from rheostat.api.selectors import LabelSelector
from rheostat.api.status import Problem, ProblemError
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, Keeps, ListWatch
from rheostat.kube.pods import shared_labels
from rheostat.kube.scale import Scalable, discover
from rheostat.kube.waiting import KeyedNotifier, Trigger
from rheostat.operator.scaling.actuator import api_problem

_BUILT_IN = {"apps/v1", "v1"}
"""The scalable kinds of these API versions have `spec.replicas` and `status.readyReplicas`."""
_CANNOT_CREATE = ("ReplicaFailure", "True", "FailedCreate")
_RETRY = 2.0


class Workload(NamedTuple):
    """Holds the fields that are kept of each object of a scalable kind."""

    uid: str
    resource_version: str
    replicas: int | None
    """This is None unless the kind is built in."""
    ready: int | None
    pod: Amounts
    """This is what one pod of its template takes. It is empty for a kind without `spec.template`."""
    labels: Mapping[str, str]
    selector: str = ""
    """For a built-in kind, this is the selector of its pods, as /scale would write it."""
    failure: str = ""
    """This says why its controller cannot create a pod, if its status says so."""


class KindWatch:
    """Finds one kind and watches it. It starts again when the kind's CRD is deleted or created."""

    def __init__(
        self, client: Client, namespaces: Sequence[str], keeps: Keeps, api_version: str, kind: str
    ) -> None:
        self.changes: KeyedNotifier[Key] = KeyedNotifier()
        """A key without a name is notified when an object of its namespace comes, goes or is relabelled."""
        self.mirror: tuple[Scalable, Informer[Workload]] | None = None
        self.problem: Problem | None = None
        self._client = client
        self._namespaces = namespaces
        self._keeps = keeps
        self._watch: ListWatch | None = None
        self._api_version = api_version
        self._kind = kind
        self.task = asyncio.create_task(self._run(), name=f"targets {kind}")

    async def list_again(self) -> None:
        if self._watch is not None:
            await self._watch.list_again()

    async def _run(self) -> None:
        while True:
            try:
                await self._follow(await discover(self._client, self._api_version, self._kind))
            except ProblemError as error:
                self._fail(error.problem)
            except ApiError as error:
                self._fail(api_problem(error, self._kind))
            await asyncio.sleep(_RETRY)

    async def _follow(self, scalable: Scalable) -> None:
        """Returns when the kind is gone. Watch errors are tolerated, as every write has a resourceVersion."""
        self._watch = ListWatch(self._client, scalable.collection, namespaces=self._namespaces)
        informer, changed = Informer(self._watch, self._project, self._keeps).start(), Trigger()
        informer.listen(self._changed)
        informer.changes.subscribe(changed, None)
        try:
            while not (informer.error and informer.error.not_found):
                if informer.synced.is_set() and self.mirror is None:
                    self.mirror, self.problem = (scalable, informer), None
                    self.changes.notify_all()
                elif informer.error and self.mirror is None:
                    self._fail(api_problem(informer.error, self._kind))
                await changed.wait()
        finally:
            informer.stop()
            self.mirror = None

    def _changed(self, key: Key, old: Workload | None, new: Workload | None) -> None:
        self.changes.notify(key)
        if old is None or new is None or old.labels != new.labels:
            self.changes.notify(Key(key.namespace, ""))

    def _fail(self, problem: Problem) -> None:
        if problem != self.problem:
            self.problem = problem
            self.changes.notify_all()

    def _project(self, body: Json) -> Workload:
        metadata, status = body["metadata"], body.get("status") or {}
        identity, ready = (metadata["uid"], metadata["resourceVersion"]), status.get("readyReplicas")
        pod, labels = template_resources(body), shared_labels(tuple(metadata.get("labels", {}).items()))
        if self._api_version not in _BUILT_IN:
            return Workload(*identity, None, ready if type(ready) is int else None, pod, labels)
        given, selector = body["spec"].get("selector") or {}, ""
        with contextlib.suppress(ValueError):  # For a selector past our limits, the status is used.
            # A ReplicationController's selector is a plain map of labels.
            selector = str(
                LabelSelector.model_validate({"matchLabels": given} if self._api_version == "v1" else given)
            )
        failures = (
            condition.get("message", "")
            for condition in status.get("conditions", ())
            if (condition["type"], condition["status"], condition.get("reason")) == _CANNOT_CREATE
        )
        replicas = body["spec"].get("replicas", 0)
        return Workload(*identity, replicas, ready or 0, pod, labels, selector, next(failures, ""))
