"""What all pod policies share: the backlog, the watches, and the way from a pod to its policy."""

import asyncio
import logging
import secrets
from collections.abc import Mapping, Sequence
from typing import Protocol

from prometheus_client import CollectorRegistry, Histogram

from rheostat.api.base import Json, Key
from rheostat.api.status import shorten
from rheostat.dispatch import pods
from rheostat.dispatch.backlog import Backlog, Seen, summarize
from rheostat.dispatch.pods import Candidate, Claim, Placement, issue, patch
from rheostat.dispatch.policy import Policy
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import NAMESPACES
from rheostat.kube.waiting import Trigger
from rheostat.operator.admission import ALLOWED, patched
from rheostat.operator.dispatch.watches import Leases, PodWatch, is_listing
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_Labels = Mapping[str, str]

_SELECTED = ""
"""Where the policies with a namespace selector are filed."""
_WARNING_LIMIT = 256
"""The API server may cut a longer one."""


class Placer(Protocol):
    """A policy at work."""

    @property
    def policy(self) -> Policy: ...
    def claim(self, pod: Candidate) -> Claim | None: ...
    def place(self, claim: Claim, pod: Candidate) -> Placement: ...
    def admitted(self, pod: Candidate, placement: Placement) -> None: ...
    def replay(self, claim: Claim, pod: Candidate) -> None: ...


class Dispatcher:
    """Watches nothing until there is a policy for pods."""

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
        self.leases = Leases(client, clock, self._changed)
        self.placers: dict[Key, Placer] = {}
        self.pods = PodWatch(pod_watch, self.judge, self._arrived, clock)
        self.pods.listen(self._pod_changed)
        self.pods.changes.subscribe(self._changed, None)
        opted_in = ListWatch(client, NAMESPACES, labels=pods.NAMESPACE_LABEL)
        self.namespaces: Informer[_Labels] = Informer(opted_in, lambda body: body["metadata"]["labels"])
        self.namespaces.listen(self._namespace_changed)
        self.namespaces.changes.subscribe(self._changed, None)
        self._filed: dict[str, dict[Key, Policy]] = {}
        self._decision_seconds = Histogram(
            "rheostat_dispatch_decision_seconds",
            "The time that the pod webhook takes to decide.",
            buckets=(25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.01, 0.1, 1),
            registry=registry,
        )

    def replace(self, placer: Placer, old: Policy | None, new: Policy | None) -> None:
        if new is not None:
            self.leases.follow(new)  # This comes first, so that shared watches keep running.
        if old is not None:
            self.leases.unfollow(old)
            del self.placers[old.key], self._filed[_file(old)][old.key]
            if not self._filed[_file(old)]:
                del self._filed[_file(old)]
        if new is not None:
            self.placers[new.key] = placer
            self._filed.setdefault(_file(new), {})[new.key] = new
        for policy in filter(None, (old, new)):
            for namespace in self.served_by(policy):
                self.pods.review(namespace)
        self._changed()

    def start(self) -> None:
        """Called once every policy is known, so that the first list judges each pod by all of them."""
        self.namespaces.start()
        self.pods.start()

    def on_next_change(self, trigger: Trigger) -> None:
        self._waiters.add(trigger)

    async def until_settled(self, policies_listed: asyncio.Event) -> None:
        await policies_listed.wait()
        trigger, now = Trigger(), self._clock.monotonic()
        while policies := [
            placer.policy for placer in self.placers.values() if self.settling(placer.policy, now)
        ]:
            self.on_next_change(trigger)
            await trigger.wait(self.leases.next_deadline(policies[0], now) - now)
            now = self._clock.monotonic()

    def settling(self, policy: Policy, now: float) -> bool:
        return (
            is_listing(self.pods)
            or is_listing(self.namespaces)
            or any(self.leases.settling(lease, now) for lease in policy.pods.leases.values())
            or (self.pods.error is None and any(map(self.pods.under_review, self.served_by(policy))))
        )

    def watches(self, namespace: str) -> bool:
        return not self._watched or namespace in self._watched

    def labels_of(self, namespace: str) -> _Labels | None:
        """None unless the namespace is known to have opted in."""
        return self.namespaces.items.get(Key("", namespace))

    def served_by(self, policy: Policy) -> list[str]:
        if _file(policy) != _SELECTED:
            return [policy.key.namespace]
        watched = [name for _, name in self.namespaces.items if self.watches(name)]
        return [name for name in watched if pods.serves(policy, name, self.labels_of(name))]

    def claims(self, pod: Candidate) -> list[Claim]:
        policies = list(self._filed.get(pod.namespace, {}).values())
        if _SELECTED in self._filed:
            policies += self._selecting(pod.namespace, self.labels_of(pod.namespace))
        if not policies or pod.belongs_to_a_node:
            return []
        return pods.claims(policies, pod, lambda policy, _: self.placers[policy.key].claim(pod))

    async def admit(self, request: Json) -> Json:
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
        pod = Candidate(request["object"], request["namespace"], self._clock.now())
        self.backlog.expire(now)
        reinvoked = self.backlog.reserved_name(pod) == pod.name
        if pod.exemption or reinvoked or not self.pods.synced.is_set():
            return ALLOWED
        response, warnings = ALLOWED, []
        for claim in reversed(self.claims(pod)):  # Dry runs go first, before the winner adds to a load.
            placer = self.placers[claim.policy.key]
            placement = placer.place(claim, pod)
            name, scheduler = f"DispatchPolicy {claim.policy.key}", placement.scheduler
            if claim.policy.dry_run:
                warnings.append(f"{name} (dry run) would choose {scheduler or 'nothing'}: {placement.reason}")
                continue
            if not request.get("dryRun"):
                placer.admitted(pod, placement)
            if scheduler is None:
                warnings.append(f"{name} left the pod as it is: {placement.reason}")
                continue
            token = issue(pod.pod, secrets.token_hex(8), scheduler)
            if not request.get("dryRun"):
                self.backlog.reserve(pod, claim, token, now)
                self._changed()
            response = patched(patch(pod.pod, token))
        return response | {"warnings": list(map(_printable, warnings))} if warnings else response

    def judge(self, body: Json) -> Seen | None:
        pod = Candidate(body, body["metadata"]["namespace"], self._clock.now())
        return summarize(pod, next(iter(self.claims(pod)), None))

    def _selecting(self, namespace: str, labels: _Labels | None) -> list[Policy]:
        policies = self._filed.get(_SELECTED, {}).values() if self.watches(namespace) else ()
        return [policy for policy in policies if pods.serves(policy, namespace, labels)]

    def _arrived(self, body: Json) -> None:
        """Only the leader can report, and any replica may have admitted the pod. So all replay it."""
        pod = Candidate(body, body["metadata"]["namespace"], self._clock.now())
        if pod.exemption or "deletionTimestamp" in pod.metadata:
            return
        if self.labels_of(pod.namespace) is None and self.namespaces.error is None:
            return
        admitted_here = self.backlog.reserved_name(pod) is not None
        for claim in self.claims(pod):
            if claim.policy.dry_run or not admitted_here:
                self.placers[claim.policy.key].replay(claim, pod)

    def _pod_changed(self, key: Key, _: Seen | None, pod: Seen | None) -> None:
        self.backlog.observe(key, pod, self._clock.monotonic())
        self._changed()

    def _namespace_changed(self, key: Key, old: _Labels | None, new: _Labels | None) -> None:
        if self._selecting(key.name, old) != self._selecting(key.name, new):
            self.pods.review(key.name)
        self._changed()

    def _changed(self) -> None:
        while self._waiters:
            self._waiters.pop()()


def _file(policy: Policy) -> str:
    return policy.key.namespace if policy.pods.spec.namespace_selector is None else _SELECTED


def _printable(warning: str) -> str:
    """A warning travels in an HTTP header, and is dropped if it has a control character."""
    return "".join(each if each.isprintable() else " " for each in shorten(warning, _WARNING_LIMIT))
