"""What each target's count is, from one watch of each kind. Nothing is polled."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from rheostat.api.base import Json, Key
from rheostat.api.scaling_window import TargetReference
from rheostat.api.selectors import LabelSelector, Requirement
from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.kube.client import ApiError
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.pods import Pod, Selection
from rheostat.kube.scale import Scalable, Scale, discover, read_scale
from rheostat.metrics.coverage import Replicas
from rheostat.operator.context import Context
from rheostat.operator.scaling.topics import Listener, Topics

_BUILT_IN = {"apps/v1", "v1"}
"""Their scalable kinds have `spec.replicas` and `status.readyReplicas`. Others need a look at /scale."""
_CANNOT_CREATE = ("ReplicaFailure", "True", "FailedCreate")
_RETRY = 2.0


@dataclass(frozen=True, slots=True)
class _Seen:
    uid: str
    resource_version: str
    replicas: int | None
    ready: int | None
    selector: str = ""
    """For a built-in kind, the selector of its pods, as /scale would spell it."""
    failure: str = ""
    """Why its controller cannot create a pod, if it says so."""


def refusal(error: ApiError, kind: str) -> Waiting:
    if error.status == 403:
        hint = f"if Rheostat has no rights on {kind}, add it to the chart's scalable kinds"
        return Waiting("Forbidden", f"{error}; {hint}")
    return Waiting("ScaleFailed", f"cannot read or scale the {kind}: {error}")


class _Kind:
    """Finds a kind and mirrors it, for as long as some policy targets it."""

    def __init__(self, context: Context, api_version: str, kind: str) -> None:
        self.topics: Topics[Key] = Topics()
        self.mirror: tuple[Scalable, dict[Key, _Seen]] | None = None
        self.problem: Problem | None = None
        self._context = context
        self._api_version = api_version
        self._kind = kind
        self.task = asyncio.create_task(self._run(), name=f"targets {kind}")

    async def _run(self) -> None:
        while True:
            try:
                await self._follow(await discover(self._context.client, self._api_version, self._kind))
            except ProblemError as error:
                self._lose(error.problem)
            except ApiError as error:
                self._lose(refusal(error, self._kind))
            await asyncio.sleep(_RETRY)

    async def _follow(self, scalable: Scalable) -> None:
        """Returns when the kind is gone. A broken watch is borne: each write checks what it replaces."""
        context = self._context
        informer = Informer(
            ListWatch(context.client, scalable.collection, namespaces=context.namespaces), self._slim
        )
        informer.listen(self.topics.notify)
        try:
            informer.start()
            while not (informer.error and informer.error.not_found):
                if informer.synced.is_set() and self.mirror is None:
                    self.mirror, self.problem = (scalable, informer.items), None
                    self.topics.notify_all()
                elif informer.error and self.mirror is None:
                    self._lose(refusal(informer.error, self._kind))
                await asyncio.sleep(_RETRY if self.mirror or self.problem else 0.02)
        finally:
            informer.stop()
            self.mirror = None

    def _lose(self, problem: Problem) -> None:
        if problem != self.problem:
            self.problem = problem
            self.topics.notify_all()

    def _slim(self, body: Json) -> _Seen:
        metadata, status = body["metadata"], body.get("status") or {}
        identity, ready = (metadata["uid"], metadata["resourceVersion"]), status.get("readyReplicas")
        if self._api_version not in _BUILT_IN:
            return _Seen(*identity, None, ready if type(ready) is int else None)
        given, selector = body["spec"].get("selector") or {}, ""
        with contextlib.suppress(ValueError):  # It is past our limits, and the status will have to do.
            # A ReplicationController's selector is a plain map of labels.
            selector = str(
                LabelSelector.model_validate({"matchLabels": given} if self._api_version == "v1" else given)
            )
        failures = (
            condition.get("message", "")
            for condition in status.get("conditions", ())
            if (condition["type"], condition["status"], condition.get("reason")) == _CANNOT_CREATE
        )
        return _Seen(*identity, body["spec"].get("replicas", 0), ready or 0, selector, next(failures, ""))


class Target:
    """One policy's view of its target."""

    def __init__(
        self, context: Context, kind: _Kind, reference: TargetReference, key: Key, listener: Listener
    ) -> None:
        self.reference = reference
        self.close: Callable[[], None] = lambda: None
        self._context = context
        self._kind = kind
        self._key = key
        self._listener = listener
        self._seen: _Seen | None = None
        self._scale: Scale | None = None
        self._selected_by = ""
        self._selection: Selection | None = None
        self._replicas: Replicas | None = None

    @property
    def pods(self) -> Collection[Pod]:
        """The target's pods, as far as they are known."""
        return self._selection.pods.values() if self._selection else ()

    @property
    def failure(self) -> str:
        """Why the target's controller cannot create a pod, if its status says so."""
        return self._seen.failure if self._seen else ""

    async def look(self) -> tuple[Scale, Replicas] | None:
        """The count, and the pods behind it. None until that is known. Raises `Waiting` if it cannot be."""
        if self._kind.mirror is None:
            if self._kind.problem is None:
                return None
            raise ProblemError(Waiting(self._kind.problem.reason, self._kind.problem.message))
        scalable, items = self._kind.mirror
        seen = items.get(self._key)
        if seen is None:
            self._scale = self._seen = None
            raise ProblemError(Waiting("TargetNotFound", f"{scalable.kind} {self._key.name} does not exist"))
        if seen is not self._seen:
            await self._catch_up(scalable, seen)
            self._seen = seen
        assert self._scale is not None
        replicas = self._count_pods(self._scale, seen)
        return None if replicas is None else (self._scale, replicas)

    def learn(self, scale: Scale) -> None:
        """An answer from the API server can be ahead of the watch, and must not be undone by it."""
        if self._scale is None or not _is_older(scale.resource_version, self._scale.resource_version):
            self._scale = scale

    def forget_pods(self) -> None:
        if self._selection is not None:
            self._selection.close()
        self._selected_by, self._selection, self._replicas = "", None, None

    async def _catch_up(self, scalable: Scalable, seen: _Seen) -> None:
        if self._scale is not None and self._scale.uid != seen.uid:
            self._scale = None
        if seen.replicas is not None:
            self.learn(Scale(scalable, self._key, seen.uid, seen.resource_version, seen.replicas))
        elif self._scale is None or self._scale.resource_version != seen.resource_version:
            try:
                self.learn(await read_scale(self._context.client, scalable, self._key))
            except ApiError as error:
                raise ProblemError(refusal(error, scalable.kind)) from error

    def _count_pods(self, scale: Scale, seen: _Seen) -> Replicas | None:
        """Returns the same object until something has changed."""
        pods, built_in = self._context.pods, seen.replicas is not None
        if (spelled := seen.selector if built_in else scale.selector) != self._selected_by:
            self.forget_pods()
            self._selected_by, selector = spelled, parse_selector(spelled)
            if selector is not None:
                self._selection = pods.select(self._key.namespace, selector, self._pod_changed)
        if self._selection is None or not pods.synced.is_set():
            if self._selection is not None and not built_in:
                return None
            return Replicas(scale.replicas, scale.existing if seen.ready is None else seen.ready)
        known = self._replicas
        if known is None or known.wanted != scale.replicas or (built_in and known.ready != seen.ready):
            live = {pod.uid: pod.ready for pod in self.pods if not pod.terminating}
            ready = seen.ready or 0 if built_in else sum(live.values())
            known = self._replicas = Replicas(scale.replicas, ready, live)
        return known

    def _pod_changed(self, *_: object) -> None:
        self._replicas = None
        self._listener()


class Targets:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._kinds: dict[tuple[str, str], _Kind] = {}

    def watch(self, namespace: str, reference: TargetReference, listener: Listener) -> Target:
        name, key = (reference.api_version, reference.kind), Key(namespace, reference.name)
        if name not in self._kinds:
            self._kinds[name] = _Kind(self._context, *name)
        kind = self._kinds[name]
        kind.topics.add(key, listener)
        target = Target(self._context, kind, reference, key, listener)

        def close() -> None:
            target.forget_pods()
            kind.topics.remove(key, listener)
            if not kind.topics:
                self._kinds.pop(name).task.cancel()

        target.close = close
        return target


def _is_older(version: str, other: str) -> bool:
    """Versions of one resource rise, unless an aggregated API server uses something other than numbers."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


_TERM = re.compile(r"\s*(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([^()]*)\))?\s*")


def parse_selector(text: str) -> LabelSelector | None:
    """Reads a selector as /scale spells it. None if there is none, or it cannot be read."""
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
                listed = tuple(each.strip() for each in (value if sign else values).split(","))
                requirements.append(
                    Requirement(key=key, operator="In" if word == "in" else "NotIn", values=listed)
                )
            else:
                requirements.append(Requirement(key=key, operator="DoesNotExist" if absent else "Exists"))
        return LabelSelector(match_labels=labels, match_expressions=tuple(requirements))
    except ValueError:
        return None
