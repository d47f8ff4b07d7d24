"""Defines the status of a ScalingWindow."""

from typing import Annotated

from pydantic import Field

from rheostat.api import base
from rheostat.api.base import Observed, RouterPorts


class LastDecision(Observed):
    """Records the last decision that changed the desired count."""

    time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    """The decision was made at this time."""
    replicas: int
    """This is the count that was decided."""
    rule: str
    """Names the rule that won, or else the part of the spec that set the count, such as minReplicas or
    idle."""
    reason: str
    """Explains the decision for people."""
    inputs: dict[str, float] = Field(default_factory=dict)
    """Holds the metrics as that rule saw them, with `replicas` and `readyReplicas`."""


class PinStatus(Observed):
    """Reports the pin that is in force."""

    replicas: int | None = None
    """The target is held at this count. Without a count, it is only kept awake."""
    until: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    """The pin ends at this time."""
    reason: str
    """This is the reason that was given for the pin."""
    previous_replicas: int | None = None
    """This was the count before the pin. A policy without rules returns to it."""


class WakeAddresses(Observed):
    """Reports where a connection wakes the target."""

    wake: str | None = None
    """A connection to this host:port wakes the target. If there are several ports, this is the first."""
    services: dict[str, str] | None = None
    """With `wake.services`, this has such an address for each Service."""


class BudgetStatus(Observed):
    """Reports a policy's part in the division of its quota."""

    asked: int
    """The policy would have this many replicas without the budget."""
    granted: int
    """The division gives it this many."""


class ScalingWindowStatus(base.Status):
    """Holds the status of a ScalingWindow."""

    live_fields = ("current_replicas", "desired_replicas", "pin", "budget")

    current_replicas: int | None = None
    """The target is currently set to this count."""
    desired_replicas: int | None = None
    """The policy wants this count."""
    last_decision: LastDecision | None = None
    """Records the last decision that changed the desired count."""
    pin: PinStatus | None = None
    """Reports the pin that is in force, which `rheostat pin` or `rheostat wake` has set."""
    budget: BudgetStatus | None = None
    """Reports the policy's part in the division of its quota."""
    services_left_out: dict[str, str] | None = None
    """Says for each Service that `wake.services` selects, but that wakes nothing, why that is so."""
    addresses: WakeAddresses | None = None
    """Clients connect to these addresses."""
    router_ports: RouterPorts | None = None
    """The routers listen on these ports for this policy."""
