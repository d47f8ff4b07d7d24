"""Tells whether the holder of a Lease is alive, from the time at which the Lease was seen to change.

The times in a Lease are never compared with our own clock, because two machines' clocks need not agree.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from rheostat.api.base import GROUP, Json

LEADER_LEASE = "rheostat-operator"
LAYOUT_ANNOTATION = f"{GROUP}/layout"
"""The leader's Lease has this annotation if there are several shards. `kube/layout.py` defines its value."""
USUAL_DURATION = 15


def micro_time(moment: datetime) -> str:
    """Formats a time as the times in a Lease are written."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Liveness(StrEnum):
    """Says whether a holder is alive. It is undecided until a renewal is seen or the Lease expires."""

    LIVE = "live"
    UNDECIDED = "undecided"
    DEAD = "dead"


@dataclass(frozen=True, slots=True)
class Lease:
    """Holds the fields of a Lease that show whether it is being renewed."""

    uid: str
    holder: str
    renewed: str
    duration: int

    @classmethod
    def read(cls, body: Json) -> "Lease":
        spec = body.get("spec") or {}
        return cls(
            body["metadata"]["uid"],
            spec.get("holderIdentity") or "",
            spec.get("renewTime") or "",
            spec.get("leaseDurationSeconds") or USUAL_DURATION,
        )

    @property
    def host(self) -> str:
        """This is the holder's pod. kube-scheduler's identity is that name, an underscore and a UUID."""
        return self.holder.partition("_")[0]


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """Holds a Lease as it was last seen, or None if it does not exist, and the time of its last change."""

    lease: Lease | None
    since: float
    renewed: bool = False

    @property
    def expires_at(self) -> float:
        return self.since + (self.lease.duration if self.lease else 0)

    def after(self, lease: Lease | None, now: float) -> "Heartbeat":
        """Returns the heartbeat after the Lease has been seen again."""
        if lease is None or self.lease is None or lease.uid != self.lease.uid:
            return Heartbeat(lease, now)
        if lease.renewed == self.lease.renewed:
            return Heartbeat(lease, self.since, self.renewed)
        return Heartbeat(lease, now, renewed=True)

    def state(self, now: float) -> Liveness:
        """Returns whether the holder is alive. A Lease without a holder was released at shutdown."""
        if self.lease is not None and self.lease.holder and now < self.expires_at:
            return Liveness.LIVE if self.renewed else Liveness.UNDECIDED
        return Liveness.DEAD
