"""Defines the ScalingWindow kind, which scales a workload and puts it to sleep."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from rheostat.api import base, fields
from rheostat.api.base import Column, Model, ValidationRule
from rheostat.api.fields import Between, Duration, EntryName, Expression, IntOrString, ObjectName
from rheostat.api.scaling_status import ScalingWindowStatus
from rheostat.api.selectors import LabelSelector

ServiceName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]
_Path = Annotated[str, Field(pattern=r"^/[!-\"$->@-~]*$", max_length=256)]

MAX_REPLICAS = 100_000
MOST_OBJECTIVES = 4
DEFAULT_WINDOW, _OBJECTIVE_WINDOW = 300, 60
CRON_JOB = ("batch/v1", "CronJob")
CONFLICT = "Conflict"
"""A policy is Stalled with this reason when its target has another owner."""


def _fraction(given: object) -> object:
    """Reads a tolerance. In an HPA it is a quantity, so people write it as 0.05, "0.05" or 50m."""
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
_ApiVersion = Annotated[
    str, Field(pattern=r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9][-a-z0-9]*$", max_length=317)
]
_Kind = Annotated[str, Field(pattern=r"^[A-Za-z][-A-Za-z0-9]*$", max_length=63)]
_Stabilization = Annotated[int, Field(ge=0, le=3600)]


class TargetReference(Model):
    """Names the workload that a policy scales."""

    api_version: _ApiVersion = "apps/v1"
    """This is the target's API group and version."""
    kind: _Kind = "Deployment"
    """This may be any namespaced kind that has the /scale subresource. A CronJob of batch/v1 is a template,
    and the count is then the number of unfinished Jobs."""
    name: ObjectName
    """This is the target's name, in the policy's namespace."""


class MemberKind(Model):
    """Names a kind that has the /scale subresource."""

    api_version: _ApiVersion
    """This is the kind's API group and version."""
    kind: _Kind
    """This is the kind's name, such as Rollout."""


class Targets(Model):
    """Selects the workloads of an environment, which sleep and wake as one."""

    selector: LabelSelector
    """Selects Deployments, StatefulSets and CronJobs of this namespace by their own labels. An empty selector
    selects them all."""
    kinds: Annotated[tuple[MemberKind, ...], Field(max_length=8)] = ()
    """The selector also selects objects of these kinds."""
    wake_order: Annotated[tuple[LabelSelector, ...], Field(max_length=8)] = ()
    """Each group is Ready before the next starts, and the members in no group come last. Sleep goes in the
    reverse order."""
    group_timeout: Annotated[Duration, Between("1s", "1h")] | None = None
    """The next group goes ahead after waiting this long. Defaults to `wake.timeout`, or else to 2m."""


class Budget(Model):
    """Shares a ResourceQuota with the other ScalingWindows that name it."""

    quota: ObjectName
    """Names a ResourceQuota in this namespace."""
    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000)] = 0
    """After all minimums, a higher priority is served first. Equal priorities share evenly."""


class Schedule(Model):
    """Describes the times at which a rule applies, or at which a target stays awake."""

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
    """Lists days such as Sat, or ranges such as Mon-Fri. Defaults to every day."""
    from_: Annotated[str, Field(pattern=r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$")] | None = None
    """The schedule opens at this time of day, such as "08:00"."""
    to: Annotated[str, Field(pattern=r"^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$")] | None = None
    """The schedule closes at this time of day. A span past midnight belongs to the day on which it starts."""
    cron: _ShortText | None = None
    """Says when the schedule opens, in five fields: minute, hour, day of month, month and day of week."""
    duration: Annotated[Duration, Between("1s", "8784h")] | None = None
    """The schedule stays open for this long after each time that `cron` names."""
    time_zone: _ShortText = "UTC"
    """Times are read in this IANA time zone, such as Europe/Berlin."""


class Objective(Model):
    """Asks for the fewest replicas with which only a small share of the load is late."""

    demand: Expression
    """This CEL expression gives the offered load, such as `metrics.arrivals`."""
    per_replica: Expression
    """This CEL expression gives a first estimate of the load that one replica serves."""
    late: Expression
    """This CEL expression gives the part of the load that has missed the latency goal, in the same unit."""
    allowed: Annotated[str, Field(pattern=r"^[0-9]{1,2}(\.[0-9]{1,4})?%$")] = "1%"
    """This share of the load may be late, from 0.01% to 50%."""
    startup: Annotated[Duration, Between("0s", "1h")] | None = None
    """A new replica takes this long to be Ready. By default, it is measured from the target's own pods."""


class ScalingRule(Model):
    """Asks for a replica count, or caps the count, while its conditions hold."""

    cel_rules = (
        ValidationRule(
            "has(self.replicas) || has(self.objective) || has(self.atMost)",
            "give replicas, atMost or both; an objective may take the place of replicas",
        ),
        ValidationRule(
            "!has(self.objective) || !has(self.replicas)",
            "an objective takes the place of replicas; give only one of them",
            field="objective",
        ),
        ValidationRule(
            "!has(self.objective) || !has(self.window)",
            "an objective keeps its own history, so it takes no window",
            field="window",
        ),
        ValidationRule("!has(self.keepFor) || has(self.when)", "keepFor needs when", field="keepFor"),
    )

    name: EntryName
    """Names the rule in status, Events and explanations."""
    window: Duration | None = None
    """The rule reads `metrics.x` as the aggregate over this long. Without a window, it reads the latest
    sample."""
    aggregate: Annotated[str, Field(pattern=r"^(avg|min|max|p[5-9][0-9])$")] = "avg"
    """This is avg, min, max, or a percentile from p50 to p99. Averages and percentiles are weighted by
    time."""
    schedule: Schedule | None = None
    """The rule applies only while this schedule is open."""
    when: Expression | None = None
    """The rule applies only while this CEL expression is true."""
    keep_for: Annotated[Duration, Between("1s", "24h")] | None = None
    """The rule keeps applying for this long after `when` was last true. During that time, the count that it
    asks for never falls."""
    replicas: Expression | None = None
    """This CEL expression gives the count that the rule asks for, which is rounded up. The highest count
    among the rules wins."""
    objective: Objective | None = None
    """Takes the place of `replicas`. It forecasts the demand, and adjusts its own headroom."""
    at_most: Expression | None = None
    """This CEL expression caps the count that all rules ask for, but never below the minimum."""


class IdleLearning(Model):
    """Says how to weigh time awake against cold starts."""

    cold_start_cost: Annotated[Duration, Between("1s", "168h")]
    """One cold start is as bad as being awake for this long."""


class Idle(Model):
    """Configures when the target sleeps at zero replicas."""

    cel_rules = (
        ValidationRule("!has(self.when) || !has(self.follows)", "give exactly one of when, follows"),
        ValidationRule(
            "!has(self.learn) || !has(self.follows)",
            "a follower sleeps with its leader, so let that one learn",
            field="learn",
        ),
    )

    when: Expression | None = None
    """This CEL expression reads the latest samples. The target sleeps once it has stayed true, and wakes when
    it is false. With `awake`, `wake.front` or `wake.services` it may be left out, and the target is then idle
    while no router has a connection for it."""
    for_: Duration = 300.0
    """The target sleeps after `when` has been true for this long without a break. With `follows`, this is how
    long the target stays up after it was woken alone."""
    follows: ObjectName | None = None
    """Names another ScalingWindow in this namespace. The target sleeps and wakes with that one's target."""
    awake: Annotated[tuple[Schedule, ...], Field(max_length=16)] = ()
    """The target wakes when one of these schedules opens, and stays awake while it is open."""
    learn: IdleLearning | None = None
    """Learns from the gaps between the target's activity how long to stay awake, and when to wake ahead of a
    regular caller. `for` applies until there have been enough gaps."""


class Wake(Model):
    """Configures waking the target when a connection arrives."""

    cel_rules = (
        ValidationRule(
            "!has(self.front) || !has(self.service) || self.front != self.service",
            "front names a second Service, which Rheostat makes; give it another name than service",
            field="front",
        ),
        ValidationRule("!has(self.front) || !has(self.services)", "front goes with service", field="front"),
        base.exactly_one("service", "services"),
    )

    service: ServiceName | None = None
    """Connections to this Service wake the target. Rheostat never edits the Service."""
    services: LabelSelector | None = None
    """Connections to any Service of this namespace with these labels wake the target. One that cannot lead
    through the router is left out, and status names it."""
    front: ServiceName | None = None
    """Rheostat creates a second Service of this name, which always leads through the router. Its connections
    count as activity, so `idle.when` may be left out."""
    ports: Annotated[tuple[IntOrString, ...], Field(max_length=100)] = ()
    """Lists the Service's ports that wake the target, by number or by name. Defaults to all ports."""
    timeout: Annotated[Duration, Between("100ms", "1h")] = 120.0
    """A connection is closed after it has waited this long for a Ready pod. The target still wakes."""
    ignore_paths: Annotated[tuple[_Path, ...], Field(max_length=32)] = ("/metrics",)
    """An HTTP GET or HEAD of one of these paths wakes nothing and does not count as activity. It gets 503
    while no pod is Ready. Write each path without a query."""
    health_paths: Annotated[tuple[_Path, ...], Field(max_length=32)] = ()
    """These paths work as `ignorePaths` do, but the router answers them with 200 while no pod is Ready."""


class RateLimit(Model):
    """Limits how much the count may change within a period, as an HPA's scaling policy does."""

    type: Literal["Pods", "Percent"]
    """Says whether `value` is a number of pods, or a percentage of the count at the start of the period."""
    value: Annotated[int, Field(ge=1, le=2**31 - 1)]
    """The count may change by at most this much within the period."""
    period_seconds: Annotated[int, Field(ge=1, le=1800)]
    """This is the length of the period."""


class ScaleUp(Model):
    """Limits how fast the count rises."""

    stabilization_window_seconds: _Stabilization = 0
    """The count rises only to the lowest recommendation within a window of this many seconds."""
    select_policy: Literal["Max", "Min", "Disabled"] = "Max"
    """Max uses the policy that allows the most change, Min uses the one that allows the least, and Disabled
    allows no change."""
    policies: Annotated[tuple[RateLimit, ...], Field(max_length=16)] = ()
    """These policies limit the rate of change. By default, there is no limit."""
    tolerance: Fraction | None = None
    """A rule that reads metrics asks for no change while it is within this fraction of the current count."""


class ScaleDown(ScaleUp):
    """Limits how fast the count falls."""

    stabilization_window_seconds: _Stabilization = DEFAULT_WINDOW
    """The count falls only to the highest recommendation within a window of this many seconds. If a rule has
    an objective, the default of 300 stands for 60."""


class Behavior(Model):
    """Limits how fast the count changes, as an HPA's `behavior` does."""

    scale_up: ScaleUp = ScaleUp()
    """Limits scaling up. By default, the count rises at once."""
    scale_down: ScaleDown = ScaleDown()
    """Limits scaling down. By default, the count falls after a stabilization window."""


class Fallback(Model):
    """Configures a minimum count that applies while metrics stay unknown."""

    after: Duration = 60.0
    """The fallback applies once a rule has been unknown for this long."""
    replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)]
    """The count is at least this while the fallback applies. It also wakes a sleeping target."""


class ScalingWindowSpec(base.ActingSpec):
    """Holds the spec of a ScalingWindow."""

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
            " || (has(self.idle.awake) && size(self.idle.awake) > 0)"
            " || (has(self.wake) && (has(self.wake.front) || has(self.wake.services)))",
            "give exactly one of when, follows; only with wake.front, wake.services or awake may both be "
            "left out",
            field="idle",
        ),
        base.exactly_one("target", "targets"),
        ValidationRule(
            "!has(self.targets) || !has(self.rules) || size(self.rules) == 0",
            "an environment takes no rules; give a member a ScalingWindow of its own",
            field="rules",
        ),
    )

    target: TargetReference | None = None
    """Names the workload to scale."""
    targets: Targets | None = None
    """Selects an environment, in place of `target`. It takes `idle` and `wake`, and no rules."""
    sources: Annotated[tuple[ObjectName, ...], Field(max_length=16), fields.UNIQUE] = ()
    """Names MetricSources in this namespace. Rules can read the metrics of all of them."""
    min_replicas: Annotated[int, Field(ge=0, le=MAX_REPLICAS)] = 1
    """This is the lowest count, and the count when no rule applies. With `idle` or `wake`, a target that is
    awake has at least 1 replica."""
    max_replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] | None = None
    """This is the highest count. It is required if there are rules."""
    rules: Annotated[tuple[ScalingRule, ...], Field(max_length=32), fields.keyed_by("name")] = ()
    """These rules set the count. Their CEL can read `metrics`, `replicas`, `readyReplicas` and `now`."""
    idle: Idle | None = None
    """Says when the target sleeps at zero replicas. Without rules, the count is left alone while the target
    is awake."""
    wake: Wake | None = None
    """Wakes the target on any TCP connection to its Service, and holds the connection until a pod is
    Ready."""
    behavior: Behavior = Behavior()
    """Limits how fast the count may change, as in autoscaling/v2."""
    fallback: Fallback | None = None
    """Sets a minimum count that applies while metrics stay unknown."""
    budget: Budget | None = None
    """Shares a ResourceQuota with the other ScalingWindows that name it."""
    scale_down_cost: Expression | None = None
    """This CEL expression gives the cost of removing one pod, which it reads as `target`. A scale-down
    removes the cheapest pods."""

    @property
    def scale_down_window(self) -> int:
        """Returns the seconds of scale-down stabilization. An objective has a shorter default.

        The API server fills the default in, so it cannot be told from the same value written by a user.
        """
        given = self.behavior.scale_down.stabilization_window_seconds
        is_shortened = given == DEFAULT_WINDOW and any(rule.objective for rule in self.rules)
        return _OBJECTIVE_WINDOW if is_shortened else given

    @property
    def makes_jobs(self) -> bool:
        return self.target is not None and (self.target.api_version, self.target.kind) == CRON_JOB


class ScalingWindow(base.Resource):
    """Scales a workload by rules over windows of metrics and by schedules, and to zero when it is idle.

    Missing data never scales anything down.
    """

    names = base.Names("scalingwindows", "sw")
    columns = (
        Column("Kind", ".spec.target.kind", wide=True),
        Column("Target", ".spec.target.name"),
        Column("Min", ".spec.minReplicas", "integer"),
        Column("Max", ".spec.maxReplicas", "integer"),
        Column("Current", ".status.currentReplicas", "integer"),
        Column("Desired", ".status.desiredReplicas", "integer"),
        Column("Rule", ".status.lastDecision.rule"),
        Column("Pinned Until", ".status.pin.until"),
    )

    spec: ScalingWindowSpec
    status: ScalingWindowStatus = ScalingWindowStatus()
