"""Whether a scheduler is live, by when its Lease was seen to change. The Lease's times are never compared
with our clock, since the two clocks need not agree."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from rheostat.api.base import Json

LEADER_LEASE = "rheostat-operator"
USUAL_DURATION = 15


def micro_time(moment: datetime) -> str:
    """Formats a time as the times in a Lease are written."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Liveness(StrEnum):
    LIVE = "live"
    UNDECIDED = "undecided"
    DEAD = "dead"


@dataclass(frozen=True, slots=True)
class Lease:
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
        """kube-scheduler's identity is its host name, which is its pod's name, an underscore and a UUID."""
        return self.holder.partition("_")[0]


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """A Lease as it was last seen, or None if it does not exist, and since when it has been so."""

    lease: Lease | None
    since: float
    renewed: bool = False

    def after(self, lease: Lease | None, now: float) -> "Heartbeat":
        if lease is None or self.lease is None or lease.uid != self.lease.uid:
            return Heartbeat(lease, now)
        if lease.renewed == self.lease.renewed:
            return Heartbeat(lease, self.since, self.renewed)
        return Heartbeat(lease, now, renewed=True)

    def state(self, now: float) -> Liveness:
        """A Lease without a holder was given up by a scheduler as it stopped."""
        if self.lease is not None and self.lease.holder and now - self.since < self.lease.duration:
            return Liveness.LIVE if self.renewed else Liveness.UNDECIDED
        return Liveness.DEAD
