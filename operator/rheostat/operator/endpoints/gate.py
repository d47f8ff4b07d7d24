"""An autoscaler's view of `wake`. A policy that has none costs nothing here."""

from rheostat.api.scaling_window import ScalingWindow, ScalingWindowStatus
from rheostat.kube.waiting import Trigger
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.endpoints.wake import WakeFront, WakeState
from rheostat.runtime.runner import Applied
from rheostat.scaling.decision import Decision
from rheostat.scaling.policy import Policy

_OPEN = WakeState(ScalingWindowStatus(), may_sleep=True)


class SleepGate:
    __slots__ = ("_applied", "_changed", "_front", "_fronts")

    def __init__(self, fronts: Fronts, applied: Applied[ScalingWindow, Policy], changed: Trigger) -> None:
        self._fronts = fronts
        self._applied = applied
        self._changed = changed
        resource = applied.resource
        has_front = resource.spec.wake or resource.status.router_ports
        self._front = WakeFront(fronts, applied, changed) if has_front else None

    @property
    def state(self) -> WakeState:
        return _OPEN if self._front is None else self._front.state

    def update(self, now: float, decision: Decision, *, owns: bool) -> WakeState:
        """Call it after each decision. `owns` is false for a dry run, and in a conflict."""
        wake = self._applied.resource.spec.wake
        if wake is None or not owns:
            self.close()
        else:
            self._front = self._front or WakeFront(self._fronts, self._applied, self._changed)
            self._front.update(wake, now, decision)
        return self.state

    def withdraw(self) -> WakeState:
        """Takes the routers out of the path until the next `update`, and keeps the ports."""
        if self._front is not None:
            self._front.withdraw()
        return self.state

    def close(self) -> None:
        """A front that the spec no longer has is deleted. Any other stays, and leads straight to the pods."""
        if self._front is not None:
            self._front.close(delete=self._applied.resource.spec.wake is None)
            self._front = None
