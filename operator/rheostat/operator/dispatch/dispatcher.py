"""Answers the pod webhook, and holds the state that all policies for pods share.

The webhook never refuses a pod and never waits for I/O. It decides from watches that are kept in memory, and
reserves the chosen scheduler in the same step, so a burst of pods is spread evenly. Every replica answers the
webhook, but only the leader writes status and Events. Each replica therefore evaluates the policies again
when a pod that it did not admit appears in its watch. This is called a replay.
"""

import asyncio
import logging
import secrets
from collections.abc import Mapping, Sequence
from typing import Protocol

from prometheus_client import CollectorRegistry, Histogram

from rheostat.api.base import Json, Key
from rheostat.api.status import shorten
from rheostat.dispatch import pods
from rheostat.dispatch.backlog import Backlog, PodSummary, summarize
from rheostat.dispatch.pods import IncomingPod, Placement, PolicyMatch, issue_token, token_patch
from rheostat.dispatch.policy import CompiledPodDispatch
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import NAMESPACES
from rheostat.kube.waiting import Trigger
from rheostat.operator.admission import ALLOWED, patched
from rheostat.operator.dispatch.watches import PodInformer, SchedulerLeases, is_listing
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_Labels = Mapping[str, str]

_BY_SELECTOR = ""
"""Policies with a namespace selector are indexed under this scope, and all others under their namespace."""
_WARNING_LIMIT = 256
"""The API server may truncate a warning that is longer than this."""


class PolicyRunner(Protocol):
    """Lists what the dispatcher needs from the runner of a policy. `PodRunner` implements it."""

    @property
    def policy(self) -> CompiledPodDispatch: ...
    @property
    def has_sources(self) -> bool: ...
    def match(self, pod: IncomingPod) -> PolicyMatch | None: ...
    def place(self, match: PolicyMatch, pod: IncomingPod) -> Placement: ...
    def admitted(self, pod: IncomingPod, placement: Placement) -> None: ...
    def replay(self, match: PolicyMatch, pod: IncomingPod) -> None: ...


class Dispatcher:
    """Finds the policies that match a pod, and owns the backlog and the watches behind their choices."""

    def __init__(
        self,
        client: Client,
        pod_watch: ListWatch,
        watched: Sequence[str],
        clock: Clock,
        registry: CollectorRegistry,
    ) -> None:
        self._watched = watched
        self._clock = clock
        self._waiters: set[Trigger] = set()
        self.backlog = Backlog()
        self.leases = SchedulerLeases(client, clock, self._changed)
        self.runners: dict[Key, PolicyRunner] = {}
        self.pods = PodInformer(pod_watch, self.summarize_pod, self._pod_arrived, clock)
        self.pods.listen(self._pod_changed)
        self.pods.changes.subscribe(self._changed, None)
        opted_in = ListWatch(client, NAMESPACES, labels=pods.NAMESPACE_LABEL)
        self.namespaces: Informer[_Labels] = Informer(opted_in, lambda body: body["metadata"]["labels"])
        self.namespaces.listen(self._namespace_changed)
        self.namespaces.changes.subscribe(self._changed, None)
        self._by_scope: dict[str, dict[Key, CompiledPodDispatch]] = {}
        self._decision_seconds = Histogram(
            "rheostat_dispatch_decision_seconds",
            "The time that the pod webhook takes to decide.",
            buckets=(25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.01, 0.1, 1),
            registry=registry,
        )

    def replace(
        self, runner: PolicyRunner, old: CompiledPodDispatch | None, new: CompiledPodDispatch | None
    ) -> None:
        """Adds, edits or removes a runner's policy. Pass None as `old` to add, and as `new` to remove."""
        if new is not None:
            self.leases.follow(new)  # This comes first, so that shared watches keep running.
        if old is not None:
            self.leases.unfollow(old)
            del self.runners[old.key], self._by_scope[_scope(old)][old.key]
            if not self._by_scope[_scope(old)]:
                del self._by_scope[_scope(old)]
        if new is not None:
            self.runners[new.key] = runner
            self._by_scope.setdefault(_scope(new), {})[new.key] = new
        for policy in filter(None, (old, new)):
            for namespace in self.served_by(policy):
                self.pods.review(namespace)
        self._changed()

    def start(self) -> None:
        """Starts the watches, so a cluster without policies for pods does not pay for them.

        Call this only once every policy is known, so that the first list matches each pod against all of
        them.
        """
        self.namespaces.start()
        self.pods.start()

    def on_next_change(self, trigger: Trigger) -> None:
        """Fires the trigger once, at the next change to a policy, the backlog, a Lease's state or a watch."""
        self._waiters.add(trigger)

    async def until_settled(self, policies_listed: asyncio.Event) -> None:
        """Waits until this replica would make the same choices as one that has been running.

        This delays only the first readiness, so a running replica is never taken out of service. A missing
        permission does not delay it, because the policies report that in their status.
        """
        await policies_listed.wait()
        trigger, now = Trigger(), self._clock.monotonic()
        while waiting := [runner for runner in self.runners.values() if self.is_settling(runner.policy, now)]:
            self.on_next_change(trigger)
            await trigger.wait(self.leases.next_deadline(waiting[0].policy, now) - now)
            now = self._clock.monotonic()

    def is_settling(self, policy: CompiledPodDispatch, now: float) -> bool:
        """Returns whether the policy still waits for a list of objects or for a Lease's first renewal."""
        return (
            is_listing(self.pods)
            or is_listing(self.namespaces)
            or any(self.leases.is_settling(lease, now) for lease in policy.pods.leases.values())
            or (self.pods.error is None and any(map(self.pods.under_review, self.served_by(policy))))
        )

    def measured_namespaces(self) -> set[str]:
        """Returns the namespaces whose MetricSources some policy for pods reads."""
        return {key.namespace for key, runner in self.runners.items() if runner.has_sources}

    def is_watched(self, namespace: str) -> bool:
        return not self._watched or namespace in self._watched

    def labels_of(self, namespace: str) -> _Labels | None:
        """Returns the namespace's labels, or None unless the namespace is known to have opted in."""
        return self.namespaces.items.get(Key("", namespace))

    def served_by(self, policy: CompiledPodDispatch) -> list[str]:
        """Returns the namespaces whose pods the policy may dispatch."""
        if _scope(policy) != _BY_SELECTOR:
            return [policy.key.namespace]
        watched = [name for _, name in self.namespaces.items if self.is_watched(name)]
        return [name for name in watched if pods.serves(policy, name, self.labels_of(name))]

    def matches(self, pod: IncomingPod) -> list[PolicyMatch]:
        """Returns the match of the policy that wins the pod, if any, followed by that of every dry run."""
        policies = list(self._by_scope.get(pod.namespace, {}).values())
        if _BY_SELECTOR in self._by_scope:
            policies += self._selecting(pod.namespace, self.labels_of(pod.namespace))
        if not policies or pod.belongs_to_a_node:
            return []
        return pods.match_policies(policies, pod, lambda policy, _: self.runners[policy.key].match(pod))

    async def admit(self, request: Json) -> Json:
        """Answers an admission request. The pod is always admitted, even after an internal error."""
        started = self._clock.monotonic()
        try:
            is_new_pod = request["operation"] == "CREATE" and request["kind"]["kind"] == "Pod"
            return self._dispatch(request, started) if is_new_pod else ALLOWED
        except Exception:
            log.exception("cannot dispatch a pod")
            return ALLOWED
        finally:
            self._decision_seconds.observe(self._clock.monotonic() - started)

    def _dispatch(self, request: Json, now: float) -> Json:
        """Chooses a scheduler and reserves it. This must not await, or two pods could see the same load."""
        pod = IncomingPod(request["object"], request["namespace"], self._clock.now())
        self.backlog.expire(now)
        reinvoked = self.backlog.reserved_name(pod) == pod.name
        if pod.exemption or reinvoked or not self.pods.synced.is_set():
            return ALLOWED
        response, warnings = ALLOWED, []
        for match in reversed(self.matches(pod)):  # Dry runs go first, before the winner adds to a load.
            runner = self.runners[match.policy.key]
            placement = runner.place(match, pod)
            name, scheduler = f"DispatchPolicy {match.policy.key}", placement.scheduler
            if match.policy.dry_run:
                warnings.append(f"{name} (dry run) would choose {scheduler or 'nothing'}: {placement.reason}")
                continue
            if not request.get("dryRun"):
                runner.admitted(pod, placement)
            if scheduler is None:
                warnings.append(f"{name} left the pod as it is: {placement.reason}")
                continue
            token = issue_token(pod.pod, secrets.token_hex(8), scheduler)
            if not request.get("dryRun"):
                self.backlog.reserve(pod, match, token, now)
                self._changed()
            response = patched(token_patch(pod.pod, token))
        return response | {"warnings": list(map(_printable, warnings))} if warnings else response

    def summarize_pod(self, body: Json) -> PodSummary | None:
        """Matches a stored pod against the policies, and returns what the backlog keeps of it."""
        pod = IncomingPod(body, body["metadata"]["namespace"], self._clock.now())
        return summarize(pod, next(iter(self.matches(pod)), None))

    def _selecting(self, namespace: str, labels: _Labels | None) -> list[CompiledPodDispatch]:
        """Returns the policies whose namespace selector matches a namespace with these labels."""
        policies = self._by_scope.get(_BY_SELECTOR, {}).values() if self.is_watched(namespace) else ()
        return [policy for policy in policies if pods.serves(policy, namespace, labels)]

    def _pod_arrived(self, body: Json) -> None:
        """Replays the choice for a new pod, so that the leader can report on pods that others admitted."""
        pod = IncomingPod(body, body["metadata"]["namespace"], self._clock.now())
        if pod.exemption or "deletionTimestamp" in pod.metadata:
            return
        if self.labels_of(pod.namespace) is None and self.namespaces.error is None:
            return
        admitted_here = self.backlog.reserved_name(pod) is not None
        for match in self.matches(pod):
            if match.policy.dry_run or not admitted_here:
                self.runners[match.policy.key].replay(match, pod)

    def _pod_changed(self, key: Key, _: PodSummary | None, pod: PodSummary | None) -> None:
        self.backlog.observe(key, pod, self._clock.monotonic())
        self._changed()

    def _namespace_changed(self, key: Key, old: _Labels | None, new: _Labels | None) -> None:
        if self._selecting(key.name, old) != self._selecting(key.name, new):
            self.pods.review(key.name)
        self._changed()

    def _changed(self) -> None:
        while self._waiters:
            self._waiters.pop()()


def _scope(policy: CompiledPodDispatch) -> str:
    return policy.key.namespace if policy.pods.spec.namespace_selector is None else _BY_SELECTOR


def _printable(warning: str) -> str:
    """Makes a warning fit for an HTTP header. The API server drops one that has a control character."""
    return "".join(char if char.isprintable() else " " for char in shorten(warning, _WARNING_LIMIT))
