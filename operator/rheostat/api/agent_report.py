"""Defines the report that an agent writes on its Lease. Other releases read it, so fields are only added."""

from pydantic import Field, ValidationError

from rheostat.api.base import GROUP, Json, Observed

LEASE_LABEL = f"{GROUP}/agent"
REPORT = f"{GROUP}/report"
RESTORE = f"{GROUP}/restore"
"""While this annotation equals the Lease's holder, that agent restores its node and then stays idle."""

NOT_SELECTED = "NotSelected"


class PolicyReport(Observed):
    """Says how one ResourcePlugin is doing on one node."""

    generation: int | None = None
    """This is None when the agent cannot read the policy at all."""
    reason: str = ""
    """This is empty when the plugin works."""
    message: str = ""
    stalled: bool = False


class AgentReport(Observed):
    """Holds everything that one agent reports to the operator."""

    node: str
    policies: dict[str, PolicyReport] = Field(default_factory=dict)
    """The key is the policy's UID. A policy that is still starting is left out."""
    restored: bool = False


def identity(node: str) -> str:
    """Returns the name of an agent's Lease, which is also the source of its Events.

    The chart's admission policy builds the same name, so the two must change together.
    """
    return f"rheostat-agent-{node}"[:253]


def read_report(lease: Json) -> AgentReport | None:
    """Returns the report on a Lease, or None if there is no valid one.

    An agent may write only the Lease that is named after its node, so a report on another Lease is ignored.
    """
    metadata = lease["metadata"]
    try:
        report = AgentReport.model_validate_json(metadata.get("annotations", {}).get(REPORT, ""))
    except ValidationError:
        return None
    return report if metadata["name"] == identity(report.node) else None
