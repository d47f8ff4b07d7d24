"""The ScalingWindow resource."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from rheostat.api.base import (
    ActingSpec,
    Column,
    Model,
    Names,
    Observed,
    Resource,
    RouterPorts,
    Status,
    ValidationRule,
)
from rheostat.api.fields import (
    UNIQUE,
    Between,
    Duration,
    EntryName,
    Expression,
    IntOrString,
    ObjectName,
    keyed_by,
)

ServiceName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]
_Path = Annotated[str, Field(pattern=r"^/[!-\"$->@-~]*$", max_length=256)]

MAX_REPLICAS = 100_000
MOST_REPLICAS = MAX_REPLICAS  # old name
CONFLICT = "Conflict"
"""The reason of a policy that is Stalled because its target has another owner."""


def _fraction(given: object) -> object:
    """An HPA's tolerance is a quantity, which people write as 0.05, "0.05" or 50m."""
    if isinstance(given, str) and (match := re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(m?)", given)):
        return float(match[1]) / (1000 if match[2] else 1)
    if type(given) not in (int, float):
        raise ValueError("must be a fraction such as 0.1 or 100m")
    return given


Fraction = Annotated[
    float,
    Field(ge=0, allow_inf_nan=False),
    BeforeValidator(_fraction),
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True}),
]
_ShortText = Annotated[str, Field(min_length=1, max_length=128)]
_Stabilization = Annotated[int, Field(ge=0, le=3600)]


class TargetReference(Model):
    api_version: Annotated[
        str, Field(pattern=r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9][-a-z0-9]*$", max_length=317)
    ] = "apps/v1"
    """The target's API group and version."""
    kind: Annotated[str, Field(pattern=r"^[A-Za-z][-A-Za-z0-9]*$", max_length=63)] = "Deployment"
    """Any namespaced kind that has the /scale subresource."""
    name: ObjectName
    """The target's name, in the policy's namespace."""


class Schedule(Model):
    cel_rules = (
        ValidationRule(
            "has(self.cron) != (has(self.days) || has(self.from) || has(self.to))",
            "give either cron and duration, or days, from and to",
        ),
        ValidationRule("has(self.cron) == has(self.duration)", "cron and duration go together"),
        ValidationRule(
            "has(self.from) == has(self.to)", "from and to go together; leave both out for whole days"
        ),
    )

    days: Annotated[tuple[_ShortText, ...], Field(min_length=1, max_length=7)] | None = None
    """Days such as Sat, or ranges such as Mon-Fri. Every day if left out."""
    from_: Annotated[str, Field(pattern=r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$")] | None = None
    """The first minute inside, such as "08:00"."""
    to: Annotated[str, Field(pattern=r"^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$")] | None = None
    """The first minute outside. A span past midnight belongs to the day on which it starts."""
    cron: _ShortText | None = None
    """When the schedule opens, in five fields: minute, hour, day of month, month, day of week."""
    duration: Annotated[Duration, Between("1s", "8784h")] | None = None
    """How long it stays open after each time that `cron` names."""
    time_zone: _ShortText = "UTC"
    """The IANA zone whose wall clock is meant, such as Europe/Berlin."""


class ScalingRule(Model):
    cel_rules = (
        ValidationRule("has(self.replicas) || has(self.atMost)", "give replicas, atMost or both"),
        ValidationRule("!has(self.keepFor) || has(self.when)", "keepFor needs when", field="keepFor"),
    )

    name: EntryName
    """Names the rule in status, Events and explanations."""
    window: Duration | None = None
    """`metrics.x` is the aggregate over this long. Without a window it is the latest sample."""
    aggregate: Annotated[str, Field(pattern=r"^(avg|min|max|p[5-9][0-9])$")] = "avg"
    """avg, min, max, or a percentile from p50 to p99. Averages and percentiles are weighted by time."""
    schedule: Schedule | None = None
    """The rule applies only while this is open."""
    when: Expression | None = None
    """CEL. The rule applies only while this is true."""
    keep_for: Annotated[Duration, Between("1s", "24h")] | None = None
    """The rule goes on applying for this long after `when` was last true, and never asks for less
    meanwhile."""
    replicas: Expression | None = None
    """CEL. The count that the rule asks for, rounded up. The highest among the rules wins."""
    at_most: Expression | None = None
    """CEL. Caps what all rules ask for, though never below the minimum."""


class Idle(Model):
    cel_rules = (
        ValidationRule("!has(self.when) || !has(self.follows)", "give exactly one of when, follows"),
    )

    when: Expression | None = None
    """CEL on the latest samples. The target sleeps once this has stayed true, and wakes when it is false.
    With `wake.front` it may be left out: idle then means no connections."""
    for_: Duration = 300.0
    """How long `when` must be seen true without a break. For a follower: how long it stays up when it was
    woken alone."""
    follows: ObjectName | None = None
    """Another ScalingWindow in this namespace to sleep and wake with."""


class Wake(Model):
    cel_rules = (
        ValidationRule(
            "!has(self.front) || self.front != self.service",
            "front names a second Service, which Rheostat makes; give it another name than service",
            field="front",
        ),
    )

    service: ServiceName
    """The Service whose connections wake the target. It is never edited."""
    front: ServiceName | None = None
    """The name of a second Service to make, which always leads through the router. Its connections are
    activity, so `idle.when` may be left out."""
    ports: Annotated[tuple[IntOrString, ...], Field(max_length=100)] = ()
    """The Service's ports that wake the target, by number or name. By default, all."""
    timeout: Annotated[Duration, Between("100ms", "1h")] = 120.0
    """How long a connection waits for a Ready pod before it is closed. The wake goes on."""
    ignore_paths: Annotated[tuple[_Path, ...], Field(max_length=32)] = ("/metrics",)
    """Paths, without a query, whose HTTP GET wakes nothing and is not activity."""


class RateLimit(Model):
    type: Literal["Pods", "Percent"]
    """Whether `value` is a number of pods, or a percentage of the count at the start of the period."""
    value: Annotated[int, Field(ge=1, le=2**31 - 1)]
    """The greatest change within the period."""
    period_seconds: Annotated[int, Field(ge=1, le=1800)]
    """The length of the period."""


class ScaleUp(Model):
    stabilization_window_seconds: _Stabilization = 0
    """The count rises only to the lowest recommendation of this many seconds."""
    select_policy: Literal["Max", "Min", "Disabled"] = "Max"
    """Whether the policy that allows the most change counts, or the least, or no change is allowed."""
    policies: Annotated[tuple[RateLimit, ...], Field(max_length=16)] = ()
    """Limits on the rate of change. There is none by default."""
    tolerance: Fraction | None = None
    """A rule that reads metrics and is within this fraction of the current count asks for no change."""


class ScaleDown(ScaleUp):
    stabilization_window_seconds: _Stabilization = 300
    """The count falls only to the highest recommendation of this many seconds."""


class Behavior(Model):
    scale_up: ScaleUp = ScaleUp()
    """By default the count rises at once."""
    scale_down: ScaleDown = ScaleDown()
    """By default the count falls after 300 seconds of stabilization."""


class Fallback(Model):
    after: Duration = 60.0
    """How long a rule must have been unknown."""
    replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)]
    """The floor from then on. It also wakes a sleeping target."""


class ScalingWindowSpec(ActingSpec):
    cel_rules = (
        ValidationRule(
            "!has(self.rules) || size(self.rules) == 0 || has(self.maxReplicas)",
            "maxReplicas is required where there are rules",
            field="maxReplicas",
        ),
        ValidationRule(
            "!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
            "minReplicas must not be greater than maxReplicas",
            field="minReplicas",
        ),
        ValidationRule(
            "(has(self.rules) && size(self.rules) > 0) || has(self.idle)",
            "give rules, idle or both",
            field="rules",
        ),
        ValidationRule(
            "!has(self.idle) || has(self.idle.when) || has(self.idle.follows)"
            " || (has(self.wake) && has(self.wake.front))",
            "give exactly one of when, follows; only with wake.front may both be left out",
            field="idle",
        ),
    )

    target: TargetReference
    """What is scaled."""
    sources: Annotated[tuple[ObjectName, ...], Field(max_length=16), UNIQUE] = ()
    """MetricSources in this namespace. Their metric names are merged."""
    min_replicas: Annotated[int, Field(ge=0, le=MAX_REPLICAS)] = 1
    """The count when no rule applies, and the least. With `idle` or `wake`, at least 1 while awake."""
    max_replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] | None = None
    """The greatest count. Required where there are rules."""
    rules: Annotated[tuple[ScalingRule, ...], Field(max_length=32), keyed_by("name")] = ()
    """What the count should be. Their CEL sees `metrics`, `replicas`, `readyReplicas` and `now`."""
    idle: Idle | None = None
    """When to sleep at zero replicas. Without rules, the count is left alone while awake."""
    wake: Wake | None = None
    """Wakes the target on any TCP connection to its Service, which is held until a pod is Ready."""
    behavior: Behavior = Behavior()
    """How fast the count may change, as in autoscaling/v2."""
    fallback: Fallback | None = None
    """A floor for when metrics stay unknown."""


class LastDecision(Observed):
    time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    """When it was made."""
    replicas: int
    """The count that was decided on."""
    rule: str
    """The rule that won, or else the part of the spec that settled the count, such as minReplicas or idle."""
    reason: str
    """Why, for people."""
    inputs: dict[str, float] = Field(default_factory=dict)
    """The metrics as that rule saw them, with `replicas` and `readyReplicas`."""


class WakeAddresses(Observed):
    wake: str | None = None
    """The host:port at which a connection wakes the target. Of several ports, the first."""


class ScalingWindowStatus(Status):
    live_fields = ("current_replicas", "desired_replicas")

    current_replicas: int | None = None
    """The count that the target is set to."""
    desired_replicas: int | None = None
    """The count that the policy wants."""
    last_decision: LastDecision | None = None
    """The last decision that changed the desired count."""
    addresses: WakeAddresses | None = None
    """Where to connect."""
    router_ports: RouterPorts | None = None
    """The ports on which routers listen for this policy."""


class ScalingWindow(Resource):
    """Scales a workload by rules over windows of metrics and by schedules, and to zero when it is idle.

    Missing data never scales anything down.
    """

    names = Names("scalingwindows", "sw")
    columns = (
        Column("Kind", ".spec.target.kind", wide=True),
        Column("Target", ".spec.target.name"),
        Column("Min", ".spec.minReplicas", "integer"),
        Column("Max", ".spec.maxReplicas", "integer"),
        Column("Current", ".status.currentReplicas", "integer"),
        Column("Desired", ".status.desiredReplicas", "integer"),
        Column("Rule", ".status.lastDecision.rule"),
    )

    spec: ScalingWindowSpec
    status: ScalingWindowStatus = ScalingWindowStatus()
