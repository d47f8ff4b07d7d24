"""What `rheostat explain` shows of a policy for pods. It names only pods that the policy has taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from rheostat.api.base import Key
from rheostat.api.explanation import Cell, Explanation
from rheostat.dispatch.pods import Placement
from rheostat.dispatch.policy import Policy
from rheostat.operator.dispatch.dispatcher import Dispatcher

ROWS = 50
"""Of waiting pods for each scheduler, and of split groups."""

Table = Sequence[Mapping[str, Cell]]


@dataclass(frozen=True)
class Latest:
    pod: Key
    placement: Placement
    replayed: bool = False
    """Worked out when the pod appeared, not at its admission."""
    given: str | None = None
    """The scheduler that another replica gave it."""

    def __str__(self) -> str:
        scheduler, reason = self.placement.scheduler, self.placement.reason
        if self.given is not None:
            here = f"This one would have chosen {scheduler or 'nothing'}: {reason}."
            return f"Another replica gave the latest pod, {self.pod}, to {self.given}. {here}"
        if scheduler is None:
            return f"The latest pod, {self.pod}, was left as it is: {reason}."
        went = "would have gone" if self.replayed else "went"
        return f"The latest pod, {self.pod}, {went} to {scheduler}: {reason}."


def explain(
    dispatcher: Dispatcher, policy: Policy, health: str, latest: Latest | None, samples: Table, now: float
) -> Explanation:
    backlog = dispatcher.backlog
    tables: dict[str, Table] = {
        "Schedulers": [
            {
                "name": name,
                "state": str(dispatcher.leases.state(lease, now)),
                "lease": str(lease),
                "load": backlog.load(name),
                "waitingPods": len(backlog.waiting(policy.key, name)),
            }
            for name, lease in policy.pods.leases.items()
        ],
        "Latest choice": _verdicts(latest.placement) if latest else [],
        "Waiting pods": [
            {
                "scheduler": name,
                "pod": str(key),
                "stage": str(entry.pod.stage),
                "group": entry.pod.group,
                "seenForSeconds": round(now - entry.since),
                "rescuable": entry.pod.replaceable,
            }
            for name in policy.pods.leases
            for key, entry in islice(backlog.waiting(policy.key, name).items(), ROWS)
        ],
        "Split groups": [
            {"namespace": group.namespace, "group": group.name, "scheduler": scheduler, "pods": count}
            for group in backlog.split_groups(policy.key)[:ROWS]
            for scheduler, count in sorted(backlog.members(group).items())
        ],
        "Samples": samples,
    }
    summary = [
        f"{health[:1].upper()}{health[1:]}.",
        str(latest or "No new pod has matched since this replica started."),
    ]
    return Explanation(summary, {title: rows for title, rows in tables.items() if rows})


def _verdicts(placement: Placement) -> Table:
    return [
        {
            "scheduler": name,
            "chosen": name == placement.scheduler,
            "droppedBy": verdict.dropped_by or "",
            "score": verdict.score,
            "comesLast": verdict.unknown or "",
        }
        for name, verdict in placement.verdicts.items()
    ]
