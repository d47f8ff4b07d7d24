"""Applies a pin to a decision, and undoes it when it ends."""

from datetime import datetime

from rheostat.scaling.decision import Draft, TargetState


class PinState:
    """Remembers the count before a pin, for a policy that would otherwise stay at the pinned count.

    That is a policy without rules, and any policy that was pinned to zero and so has no pods to measure.
    """

    __slots__ = ("_held", "previous")

    def __init__(self, held: int | None = None, previous: int | None = None) -> None:
        self._held = held
        self.previous = previous
        """This is the count before the pin. It is kept until the target has left the pinned count."""

    def observe(
        self, now: datetime, target: TargetState, awake_count: int, *, has_rules: bool
    ) -> TargetState:
        """Returns the target without a pin that has ended, and with the pin's reason to stay awake."""
        pin = target.pin if target.pin and now < target.pin.until else None
        if pin is not None and pin.replicas is not None:
            self._held, self.previous = pin.replicas, self.previous or target.replicas or awake_count
            return target
        if target.replicas != self._held or self.previous == self._held or (has_rules and self._held):
            self._held = self.previous = None
        ended = "its pin has ended" if self._held == 0 else ""
        return target._replace(pin=pin, stay_awake=f"it is {pin}" if pin else target.stay_awake or ended)

    def decides(self, draft: Draft) -> bool:
        """Sets the count and returns True, if a pin or its end decides the count."""
        pin = draft.target.pin
        if pin is not None and pin.replicas is not None:
            draft.choose(pin.replicas, "pin", str(pin))
        elif self._held and self.previous:
            draft.choose(self.previous, "unpin", f"the pin has ended, so back to {self.previous}")
        else:
            return False
        draft.holds.clear()
        return True
