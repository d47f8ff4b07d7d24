"""DispatchPolicy: which target gets each piece of work."""

from typing import Annotated

from pydantic import Field

from rheostat.api.base import (
    ActingSpec,
    Column,
    Model,
    Names,
    Observed,
    Resource,
    RouterPorts,
    Status,
    exactly_one,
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
from rheostat.api.selectors import LabelSelector

PROXY, PICKER = "proxy", "picker"


class LeaseReference(Model):
    namespace: ObjectName = "kube-system"
    """kube-system, Rheostat's namespace or the policy's own. A policy in Rheostat's may name any."""
    name: ObjectName | None = None
    """By default the scheduler's name. On most clusters, default-scheduler's Lease is kube-scheduler."""


class Scheduler(Model):
    name: ObjectName
    """The `schedulerName` that it serves."""
    labels: Annotated[dict[str, Annotated[str, Field(max_length=253)]], Field(max_length=64)] = Field(
        default_factory=dict
    )
    """What rules read as `target.labels`."""
    lease: LeaseReference = LeaseReference()
    """Its leader election Lease. The scheduler is live while that keeps being renewed."""


class Rescue(Model):
    after: Annotated[Duration, Between("0s", "24h")] = 30.0
    """How long a scheduler must have been dead, while another was live."""


class PodDispatch(Model):
    selector: LabelSelector = LabelSelector()
    """The pods to dispatch, by label. By default all."""
    namespace_selector: LabelSelector | None = None
    """The namespaces to serve instead of the policy's own. Only for a policy in Rheostat's namespace."""
    match: Expression | None = None
    """CEL over `pod` that narrows the selector."""
    group: Expression | None = None
    """CEL over `pod`. Pods of a namespace with the same non-empty string get the same scheduler. By default
    the pod group of scheduler-plugins, Volcano, Kueue or Gödel."""
    schedulers: Annotated[tuple[Scheduler, ...], Field(min_length=1, max_length=64), keyed_by("name")]
    """The targets."""
    rescue: Rescue | None = None
    """Deletes a dead scheduler's unbound ReplicaSet and StatefulSet pods, so that they are made again."""


class QueueSettings(Model):
    limit: Annotated[int, Field(ge=0, le=100_000)] = 1000
    """How many requests may wait in each router. One more gets 429."""
    timeout: Annotated[Duration, Between("10ms", "1h")] = 30.0
    """How long a request may wait before it gets 503."""


class PickerSettings(Model):
    tls: bool = True
    """Serves with a self-signed certificate, as gateways expect. False serves plain HTTP/2."""


class Requests(Model):
    selector: LabelSelector
    """The pods, in the policy's namespace, that requests go to."""
    port: IntOrString
    """The pods' HTTP port, by number or name."""
    affinity: Expression | None = None
    """CEL over `request`, giving a string. Requests with the same non-empty key go to the same pod."""
    priority: Expression | None = None
    """CEL over `request`, giving a number (0 by default). The highest leaves the queue first, and a
    negative one gets 429 instead of waiting."""
    queue: QueueSettings = QueueSettings()
    """Where requests wait while no pod passes the filters."""
    wake: ObjectName | None = None
    """A ScalingWindow that a waiting request wakes, and that requests in flight keep awake."""
    picker: PickerSettings = PickerSettings()
    """The endpoint picker, for an InferencePool."""


class Filter(Model):
    name: EntryName
    """Names the filter in explanations and errors."""
    expression: Expression
    """CEL that is true for the targets to keep."""
    soft: bool = False
    """Skips the filter when it would leave no target."""


class DispatchPolicySpec(ActingSpec):
    cel_rules = (exactly_one("pods", "requests"),)

    pods: PodDispatch | None = None
    """Gives each new pod a scheduler, in namespaces labelled rheostat.dev/dispatch=enabled."""
    requests: Requests | None = None
    """Gives each HTTP request a pod, through a Service of the policy's name that leads to the routers."""
    priority: Annotated[int, Field(ge=-(2**31), le=2**31 - 1)] = 0
    """Of several policies that match a pod, the highest priority wins, and then the first name."""
    sources: Annotated[tuple[ObjectName, ...], Field(max_length=16), UNIQUE] = ()
    """MetricSources in this namespace, which fill `target.metrics` and `target.sets`."""
    filters: Annotated[tuple[Filter, ...], Field(max_length=32), keyed_by("name")] = ()
    """Applied in order to the live targets."""
    score: Expression | None = None
    """CEL. The target with the highest number wins, and ties are broken at random. By default
    `-target.load`."""


class TargetStatus(Observed):
    name: str
    """The scheduler's name."""
    live: bool
    """Whether its Lease is being renewed."""
    load: int
    """The pods that it has yet to try, over all policies."""


class RequestAddresses(Observed):
    proxy: str | None = None
    """The host:port of the HTTP proxy."""
    picker: str | None = None
    """The host:port of the endpoint picker."""


class DispatchPolicyStatus(Status):
    targets: tuple[TargetStatus, ...] | None = None
    """The schedulers, refreshed at most every 5 seconds."""
    live_targets: int | None = None
    """How many targets are live."""
    stranded_pods: int | None = None
    """This policy's pods that wait on a scheduler that is not live."""
    split_groups: int | None = None
    """This policy's groups whose pods name more than one scheduler."""
    addresses: RequestAddresses | None = None
    """Where to send requests."""
    router_ports: RouterPorts | None = None
    """The ports on which routers listen for this policy."""


class DispatchPolicy(Resource):
    """Chooses a target for each piece of work: a scheduler for each new pod, or a pod for each request."""

    names = Names("dispatchpolicies", "dpol")
    columns = (
        Column("Live", ".status.liveTargets", "integer"),
        Column("Stranded", ".status.strandedPods", "integer"),
        Column("Proxy", ".status.addresses.proxy"),
        Column("Priority", ".spec.priority", "integer", wide=True),
    )

    spec: DispatchPolicySpec
    status: DispatchPolicyStatus = DispatchPolicyStatus()
