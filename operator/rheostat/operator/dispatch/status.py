"""Describes how a policy for pods is doing, for its status, its warnings and `rheostat explain`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from rheostat.api.base import Key
from rheostat.api.dispatch_policy import DispatchPolicyStatus, TargetStatus
from rheostat.api.explanation import Cell, Explanation, sentence
from rheostat.api.status import Outcome, Ready, Stalled, Waiting
from rheostat.dispatch.pods import NAMESPACE_LABEL, Placement
from rheostat.dispatch.policy import CompiledPodDispatch
from rheostat.kube.leases import Liveness
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.watches import is_forbidden

_GROUP_EVENT_LIMIT = 3
_ROW_LIMIT = 50
"""`explain` shows at most this many waiting pods for each scheduler, and this many split groups."""

Table = Sequence[Mapping[str, Cell]]


def scope_problem(policy: CompiledPodDispatch, home: str) -> Stalled | None:
    """Returns a problem if the policy uses something that only a policy in Rheostat's namespace may use.

    A policy with such a problem dispatches no pods at all.
    """
    if policy.key.namespace == home:
        return None
    if policy.pods.spec.namespace_selector is not None:
        message = f"only a policy in {home} may have spec.pods.namespaceSelector"
        return Stalled("NamespaceSelectorNotAllowed", f"{message}; remove it, or move the policy")
    for scheduler, lease in policy.pods.leases.items():
        if lease.namespace not in ("kube-system", home, policy.key.namespace):
            message = (
                f"the Lease of {scheduler} must be in kube-system, {home} or {policy.key.namespace}; "
                f"only a policy in {home} may name one in {lease.namespace}"
            )
            return Stalled("LeaseNotAllowed", message)
    return None


@dataclass(frozen=True)
class LatestPlacement:
    """Remembers a policy's most recent choice, so that `rheostat explain` can show it."""

    pod: Key
    placement: Placement
    replayed: bool = False
    """This is true if the choice was computed when the pod appeared, and not at its admission."""
    assigned: str | None = None
    """This is the scheduler that another replica gave the pod, if one did."""

    def __str__(self) -> str:
        scheduler, reason = self.placement.scheduler, self.placement.reason
        if self.assigned is not None:
            here = f"This one would have chosen {scheduler or 'nothing'}: {reason}."
            return f"Another replica gave the latest pod, {self.pod}, to {self.assigned}. {here}"
        if scheduler is None:
            return f"The latest pod, {self.pod}, was left as it is: {reason}."
        went = "would have gone" if self.replayed else "went"
        return f"The latest pod, {self.pod}, {went} to {scheduler}: {reason}."

    def result_table(self) -> Table:
        """Returns one row for each scheduler, with the filter that dropped it or the score that it got."""
        return [
            {
                "scheduler": name,
                "chosen": name == self.placement.scheduler,
                "droppedBy": result.dropped_by or "",
                "score": result.score,
                "comesLast": result.unknown or "",
            }
            for name, result in self.placement.results.items()
        ]


class PolicyHealth:
    """Takes a snapshot of one policy's schedulers and pods, from which its status is derived."""

    def __init__(
        self, dispatcher: Dispatcher, policy: CompiledPodDispatch, stored: DispatchPolicyStatus, now: float
    ) -> None:
        self._dispatcher, self._policy, self._now = dispatcher, policy, now
        backlog = dispatcher.backlog
        backlog.expire(now)
        # After a restart, a scheduler keeps its stored state until its Lease is renewed or lapses.
        were_live = {target.name for target in stored.targets or () if target.live}
        targets, self._down = [], {}
        for name, lease in policy.pods.leases.items():
            state = dispatcher.leases.state(lease, now)
            live = state is Liveness.LIVE or (state is Liveness.UNDECIDED and name in were_live)
            targets.append(TargetStatus(name=name, live=live, load=backlog.load(name)))
            if not live:
                self._down[name] = len(backlog.waiting(policy.key, name))
        self._split = backlog.split_groups(policy.key)
        self.status = DispatchPolicyStatus(
            targets=tuple(targets),
            live_targets=len(targets) - len(self._down),
            stranded_pods=sum(self._down.values()),
            split_groups=len(self._split),
        )

    def outcome(self, source_problem: Waiting | None, failure: str | None) -> Outcome:
        """Returns the Ready condition. If there are several problems, it names the one to fix first."""
        if problem := self._forbidden() or self._not_enabled() or source_problem:
            return problem
        down = "; ".join(map(self._why_down, self._down))
        if not self.status.live_targets:
            return Waiting("NoLiveScheduler", f"new pods are left as they are: {down}")
        if failure is not None:
            return Waiting("RuleFailed", f"a pod was left as it is: {failure}")
        if self._policy.dry_run:
            return Ready("DryRun", "Events say where each new pod would go" + (f"; {down}" if down else ""))
        if down:
            return Ready("SchedulerDown", f"new pods go to the other schedulers: {down}")
        return Ready("Dispatching", "every scheduler is live")

    def warnings(self) -> Iterator[tuple[str, str]]:
        """Yields each warning's reason and message. No message has a count, so repeats make one Event."""
        for scheduler, stranded in self._down.items():
            if stranded:
                yield "PodsStranded", f"pods wait on {scheduler}, which is not live"
        for group in self._split[:_GROUP_EVENT_LIMIT]:
            schedulers = " and ".join(sorted(self._dispatcher.backlog.members(group)))
            yield "GroupSplit", f"the group {group.name} in {group.namespace} is split between {schedulers}"

    def explain(self, outcome: Outcome, latest: LatestPlacement | None, samples: Table) -> Explanation:
        """Returns what `rheostat explain` shows. It names only the pods that this policy has matched."""
        backlog, policy = self._dispatcher.backlog, self._policy
        tables: dict[str, Table] = {
            "Schedulers": [
                {
                    "name": name,
                    "state": str(self._dispatcher.leases.state(lease, self._now)),
                    "lease": str(lease),
                    "load": backlog.load(name),
                    "waitingPods": len(backlog.waiting(policy.key, name)),
                }
                for name, lease in policy.pods.leases.items()
            ],
            "Latest choice": latest.result_table() if latest else [],
            "Waiting pods": [
                {
                    "scheduler": name,
                    "pod": str(key),
                    "stage": str(entry.pod.stage),
                    "group": entry.pod.group,
                    "seenForSeconds": round(self._now - entry.since),
                    "rescuable": entry.pod.replaceable,
                }
                for name in policy.pods.leases
                for key, entry in islice(backlog.waiting(policy.key, name).items(), _ROW_LIMIT)
            ],
            "Split groups": [
                {"namespace": group.namespace, "group": group.name, "scheduler": scheduler, "pods": count}
                for group in self._split[:_ROW_LIMIT]
                for scheduler, count in sorted(backlog.members(group).items())
            ],
            "Samples": samples,
        }
        state = sentence(outcome.message)
        summary = [state, str(latest or "No new pod has matched since this replica started.")]
        return Explanation(summary, {title: rows for title, rows in tables.items() if rows})

    def _forbidden(self) -> Waiting | None:
        """Returns a problem if the operator lacks permission for a watch that the policy needs."""
        dispatcher, rules = self._dispatcher, self._policy.pods
        errors = {f"Leases in {key.namespace}": dispatcher.leases.error(key) for key in rules.leases.values()}
        errors["pods"] = dispatcher.pods.error
        if rules.spec.namespace_selector is not None:
            errors["namespaces"] = dispatcher.namespaces.error
        for what, error in errors.items():
            if is_forbidden(error):
                message = f"the operator may not list and watch {what}; grant it that right"
                return Waiting("Forbidden", message)
        return None

    def _not_enabled(self) -> Waiting | None:
        """Returns a problem if none of the namespaces that the policy serves has opted in."""
        dispatcher, policy = self._dispatcher, self._policy
        opted_in = any(map(dispatcher.labels_of, dispatcher.served_by(policy)))
        if opted_in or not dispatcher.namespaces.synced.is_set():
            return None
        if policy.pods.spec.namespace_selector is None:
            command = f"kubectl label namespace {policy.key.namespace} {NAMESPACE_LABEL}"
            return Waiting("NamespaceNotEnabled", f"the namespace has not opted in; run `{command}`")
        return Waiting("NamespaceNotEnabled", f"no watched namespace labelled {NAMESPACE_LABEL} is selected")

    def _why_down(self, scheduler: str) -> str:
        lease = self._policy.pods.leases[scheduler]
        exists = self._dispatcher.leases.heartbeat(lease).lease is not None
        return f"the Lease {lease} of {scheduler} {'is not being renewed' if exists else 'does not exist'}"
