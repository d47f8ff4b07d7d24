"""What all pod policies share: the backlog, the watches, and the way from a pod to its policy."""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Protocol

from prometheus_client import CollectorRegistry, Histogram

from rheostat.api.base import Json, Key
from rheostat.api.status import shorten
from rheostat.dispatch import pods
from rheostat.dispatch.backlog import Backlog, Seen, summarize
from rheostat.dispatch.pods import Candidate, Claim, Placement, Token, issue, patch
from rheostat.dispatch.policy import Policy
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import NAMESPACES
from rheostat.kube.waiting import Trigger
from rheostat.operator.admission import ALLOWED, patched
from rheostat.operator.dispatch.watches import Leases, PodWatch, is_refused
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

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

    def __init__(self, client: Client, pod_watch: ListWatch, watched: Sequence[str], clock: Clock) -> None:
        self._watched = watched
        self._clock = clock
        self._waiters: set[Trigger] = set()
        self.backlog = Backlog()
        self.leases = Leases(client, clock, self._changed)
        self.placers: dict[Key, Placer] = {}
        self.pods = PodWatch(pod_watch, self.judge, self._arrived, clock)
        self.pods.listen(self._pod_changed)
        self.pods.changes.subscribe(self._changed, None)
        self.namespaces: Informer[Mapping[str, str]] = Informer(
            ListWatch(client, NAMESPACES, labels=pods.NAMESPACE_LABEL),
            lambda body: body["metadata"]["labels"],
        )
        self.namespaces.listen(self._namespace_changed)
        self.namespaces.changes.subscribe(self._changed, None)
        self._filed: defaultdict[str, dict[Key, Policy]] = defaultdict(dict)

    def add(self, placer: Placer) -> None:
        policy = placer.policy
        self.placers[policy.key] = placer
        self._filed[_file(policy)][policy.key] = policy
        self.leases.follow(policy.pods.leases.values())
        self._review(policy)

    def remove(self, policy: Policy) -> None:
        """To edit a policy, add the new one first, so that its Leases stay watched."""
        filed = self._filed[_file(policy)]
        if filed.get(policy.key) is policy:
            del filed[policy.key]
        if not filed:
            del self._filed[_file(policy)]
        if not any(policy.key in self._filed.get(place, ()) for place in (policy.key.namespace, _SELECTED)):
            del self.placers[policy.key]
        self.leases.unfollow(policy.pods.leases.values())
        self._review(policy)

    def start(self) -> None:
        """Called once every policy is known, so that the first list judges each pod by all of them."""
        self.namespaces.start()
        self.pods.start()

    def on_next_change(self, trigger: Trigger) -> None:
        self._waiters.add(trigger)

    async def until_settled(self, policies_listed: asyncio.Event) -> None:
        await policies_listed.wait()
        trigger = Trigger()
        while True:
            now = self._clock.monotonic()
            policies = (placer.policy for placer in self.placers.values())
            settling = next((policy for policy in policies if self.settling(policy, now)), None)
            if settling is None:
                return
            self.on_next_change(trigger)
            await trigger.wait(self.leases.next_deadline(settling.pods.leases.values(), now) - now)

    def settling(self, policy: Policy, now: float) -> bool:
        watches = (self.pods, self.namespaces)
        return (
            any(not watch.synced.is_set() and not is_refused(watch.error) for watch in watches)
            or any(self.leases.settling(lease, now) for lease in policy.pods.leases.values())
            or (self.pods.error is None and any(map(self.pods.under_review, self.served_by(policy))))
        )

    def watches(self, namespace: str) -> bool:
        return not self._watched or namespace in self._watched

    def labels_of(self, namespace: str) -> Mapping[str, str] | None:
        """None unless the namespace is known to have opted in."""
        return self.namespaces.items.get(Key("", namespace))

    def served_by(self, policy: Policy) -> list[str]:
        if _file(policy) != _SELECTED:
            return [policy.key.namespace]
        enabled = self.namespaces.items.items()
        return [
            name for (_, name), labels in enabled if self.watches(name) and pods.serves(policy, name, labels)
        ]

    def claims(self, pod: Candidate) -> list[Claim]:
        policies = list(self._filed.get(pod.namespace, {}).values())
        if _SELECTED in self._filed and self.watches(pod.namespace):
            labels = self.labels_of(pod.namespace)
            policies += [
                each for each in self._filed[_SELECTED].values() if pods.serves(each, pod.namespace, labels)
            ]
        if not policies or pod.belongs_to_a_node:
            return []
        return pods.claims(policies, pod, lambda policy, _: self.placers[policy.key].claim(pod))

    def reserve(self, pod: Candidate, claim: Claim, token: Token, now: float) -> None:
        self.backlog.reserve(pod, claim, token, now)
        self._changed()

    def judge(self, body: Json) -> Seen | None:
        pod = self._read(body)
        return summarize(pod, next(iter(self.claims(pod)), None))

    def _arrived(self, body: Json) -> None:
        """Only the leader can report, and any replica may have admitted the pod. So all replay it."""
        pod = self._read(body)
        if pod.exemption or "deletionTimestamp" in pod.metadata:
            return
        if self.labels_of(pod.namespace) is None and self.namespaces.error is None:
            return
        admitted_here = self.backlog.reserved_name(pod) is not None
        for claim in self.claims(pod):
            if claim.policy.dry_run or not admitted_here:
                self.placers[claim.policy.key].replay(claim, pod)

    def _review(self, policy: Policy) -> None:
        for namespace in self.served_by(policy):
            self.pods.review(namespace)
        self._changed()

    def _read(self, body: Json) -> Candidate:
        return Candidate(body, body["metadata"]["namespace"], self._clock.now())

    def _pod_changed(self, key: Key, _: Seen | None, pod: Seen | None) -> None:
        self.backlog.observe(key, pod, self._clock.monotonic())
        self._changed()

    def _namespace_changed(
        self, key: Key, old: Mapping[str, str] | None, new: Mapping[str, str] | None
    ) -> None:
        if self.watches(key.name) and any(
            pods.serves(policy, key.name, old) != pods.serves(policy, key.name, new)
            for policy in self._filed.get(_SELECTED, {}).values()
        ):
            self.pods.review(key.name)
        self._changed()

    def _changed(self) -> None:
        while self._waiters:
            self._waiters.pop()()


def _file(policy: Policy) -> str:
    return policy.key.namespace if policy.pods.spec.namespace_selector is None else _SELECTED


class PodWebhook:
    def __init__(self, dispatcher: Dispatcher, clock: Clock, registry: CollectorRegistry) -> None:
        self._dispatcher = dispatcher
        self._clock = clock
        self._seconds = Histogram(
            "rheostat_dispatch_decision_seconds",
            "The time that the pod webhook takes to decide.",
            buckets=(25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.01, 0.1, 1),
            registry=registry,
        )

    async def answer(self, request: Json) -> Json:
        started = self._clock.monotonic()
        try:
            if request["operation"] != "CREATE" or request["kind"]["kind"] != "Pod":
                return ALLOWED
            pod = Candidate(request["object"], request["namespace"], self._clock.now())
            return _dispatch(self._dispatcher, pod, started, persisted=not request.get("dryRun"))
        except Exception:
            log.exception("cannot dispatch a pod")
            return ALLOWED
        finally:
            self._seconds.observe(self._clock.monotonic() - started)


def _dispatch(dispatcher: Dispatcher, pod: Candidate, now: float, *, persisted: bool) -> Json:
    backlog = dispatcher.backlog
    backlog.expire(now)
    reinvoked = backlog.reserved_name(pod) == pod.name
    if pod.exemption or reinvoked or not dispatcher.pods.synced.is_set():
        return ALLOWED
    response, warnings = ALLOWED, []
    for claim in reversed(dispatcher.claims(pod)):  # The dry runs first, before the winner adds to a load.
        placer = dispatcher.placers[claim.policy.key]
        placement = placer.place(claim, pod)
        name = f"DispatchPolicy {claim.policy.key}"
        if claim.policy.dry_run:
            warnings.append(
                f"{name} (dry run) would choose {placement.scheduler or 'nothing'}: {placement.reason}"
            )
            continue
        if persisted:
            placer.admitted(pod, placement)
        if placement.scheduler is None:
            warnings.append(f"{name} left the pod as it is: {placement.reason}")
            continue
        token = issue(pod.pod, secrets.token_hex(8), placement.scheduler)
        if persisted:
            dispatcher.reserve(pod, claim, token, now)
        response = patched(patch(pod.pod, token))
    return response | {"warnings": [_printable(each) for each in warnings]} if warnings else response


def _printable(warning: str) -> str:
    """A warning travels in an HTTP header, and is dropped if it has a control character."""
    return "".join(each if each.isprintable() else " " for each in shorten(warning, _WARNING_LIMIT))
