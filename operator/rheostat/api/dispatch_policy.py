"""Defines the DispatchPolicy kind, which chooses a scheduler for each pod or a pod for each request."""

from typing import Annotated

from pydantic import Field

from rheostat.api import base, fields
from rheostat.api.base import Column, Model, Observed, RouterPorts, ValidationRule, exactly_one
from rheostat.api.fields import Between, Duration, EntryName, Expression, IntOrString, ObjectName
from rheostat.api.selectors import LabelSelector

PROXY, PICKER = "proxy", "picker"
SOFT_AND_REQUIRED = "a soft filter may be skipped and a required one may not; set only one of them"


class LeaseReference(Model):
    """Names the Lease that shows whether a scheduler is live."""

    namespace: ObjectName = "kube-system"
    """This must be kube-system, Rheostat's namespace or the policy's own. A policy in Rheostat's namespace
    may name any namespace."""
    name: ObjectName | None = None
    """Defaults to the scheduler's name. On most clusters, default-scheduler's Lease is kube-scheduler."""


class Scheduler(Model):
    """Describes one scheduler to which pods can be dispatched."""

    name: ObjectName
    """This is the `schedulerName` that the scheduler serves."""
    labels: Annotated[dict[str, Annotated[str, Field(max_length=253)]], Field(max_length=64)] = Field(
        default_factory=dict
    )
    """Rules read these labels as `target.labels`."""
    lease: LeaseReference = LeaseReference()
    """Names the scheduler's leader election Lease. The scheduler is live while it renews that Lease."""


class Rescue(Model):
    """Configures when the pods of a dead scheduler are deleted, so that they are dispatched again."""

    after: Annotated[Duration, Between("0s", "24h")] = 30.0
    """A scheduler must have been dead for this long, while another one was live."""


class PodDispatch(Model):
    """Configures the dispatch of new pods to schedulers."""

    selector: LabelSelector = LabelSelector()
    """Selects the pods to dispatch by label. By default, all pods are selected."""
    namespace_selector: LabelSelector | None = None
    """Selects the namespaces to serve instead of the policy's own. Only a policy in Rheostat's namespace may
    set it."""
    match: Expression | None = None
    """This CEL expression over `pod` narrows the selector."""
    group: Expression | None = None
    """This CEL expression over `pod` gives a string. Pods of one namespace with the same non-empty string get
    the same scheduler. Defaults to the pod group of scheduler-plugins, Volcano, Kueue or Gödel."""
    schedulers: Annotated[tuple[Scheduler, ...], Field(min_length=1, max_length=64), fields.keyed_by("name")]
    """These schedulers are the policy's targets."""
    rescue: Rescue | None = None
    """Deletes a dead scheduler's unbound ReplicaSet and StatefulSet pods, so that they are recreated."""


class QueueSettings(Model):
    """Limits the queue in which requests wait for a pod."""

    limit: Annotated[int, Field(ge=0, le=100_000)] = 1000
    """This many requests may wait in each router, for each route. Any further request gets 429."""
    timeout: Annotated[Duration, Between("10ms", "1h")] = 30.0
    """A request that has waited for this long gets 503."""


class PickerSettings(Model):
    """Configures the endpoint picker that Envoy calls."""

    tls: bool = True
    """If true, the picker serves a self-signed certificate, as gateways expect. If false, it serves plain
    HTTP/2."""
    endpoint_delay: Annotated[Duration, Between("0s", "1h")] | None = None
    """The picker names a pod only once it has been Ready for this long, so that the gateway knows it too.
    Defaults to 2s."""


class EjectionSettings(Model):
    """Configures how a pod that keeps failing is left out."""

    after: Annotated[int, Field(ge=0, le=1000)] = 5
    """A pod is ejected after this many failures in a row: 5xx answers, broken answers or refused connections.
    0 turns ejection off."""
    for_: Annotated[Duration, Between("100ms", "1h")] = 10.0
    """One request tests an ejected pod after this long. The time doubles while the pod keeps failing."""


class RetrySettings(Model):
    """Configures which requests the proxy sends again, to another pod."""

    statuses: Annotated[
        tuple[Annotated[int, Field(ge=400, le=599)], ...], Field(min_length=1, max_length=32), fields.UNIQUE
    ] = (503,)
    """An answer with one of these statuses is retried. 502 also covers a pod that gives no valid answer."""
    attempts: Annotated[int, Field(ge=1, le=10)] = 1
    """A request is sent again at most this many times, as in the Gateway API's `retry.attempts`."""


class DirectResponse(Model):
    """Has the router itself answer the requests that match."""

    when: Expression
    """This CEL expression over `request` is true for the requests to answer."""
    status: Annotated[int, Field(ge=200, le=599)] = 200
    """This is the answer's HTTP status."""
    body: Expression | None = None
    """This CEL expression over `request` gives the answer's body as a string. Defaults to no body."""
    content_type: Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$", max_length=256)] = (
        "text/plain; charset=utf-8"
    )
    """This is the answer's `Content-Type`."""


class Route(Model):
    """Sends some of a policy's requests to some of its pods."""

    name: EntryName
    """Names the route in explanations, metrics and `router` sources."""
    when: Expression | None = None
    """This CEL expression over `request` is true for the route's requests. Defaults to all requests."""
    selector: LabelSelector = LabelSelector()
    """Narrows the pods that `requests.selector` selects."""
    weight: Annotated[int, Field(ge=0, le=1_000_000)] = 100
    """The routes that match a request share it in proportion to their weights. 0 turns the route off."""
    wake: ObjectName | None = None
    """Names the ScalingWindow that this route's requests wake and keep awake. Defaults to `requests.wake`."""


class PrefixCache(Model):
    """Describes the prefix cache of one model server."""

    tokens: Annotated[int, Field(ge=1, le=10**12)]
    """One pod's cache holds this many tokens."""


class Requests(Model):
    """Configures the dispatch of HTTP requests to pods."""

    selector: LabelSelector
    """Selects the pods that requests go to, in the policy's namespace."""
    port: IntOrString
    """This is the pods' HTTP port, by number or by name."""
    affinity: Expression | None = None
    """This CEL expression over `request` gives a string. Requests with the same non-empty string go to the
    same pod."""
    priority: Expression | None = None
    """This CEL expression over `request` gives a number, which defaults to 0. The highest priority leaves the
    queue first, and a request with a negative one gets 429 instead of waiting."""
    queue: QueueSettings = QueueSettings()
    """Requests wait in this queue while no pod passes the filters."""
    wake: ObjectName | None = None
    """Names a ScalingWindow. A waiting request wakes its target, and requests in flight keep it awake."""
    picker: PickerSettings = PickerSettings()
    """Configures the endpoint picker, which an InferencePool uses."""
    ejection: EjectionSettings | None = None
    """Leaves out a pod that keeps failing. It is on by default, after 5 failures in a row and for 10s."""
    retry: RetrySettings | None = None
    """Sends a request that has failed to another pod. By default, no request is sent twice."""
    stall_timeout: Annotated[Duration, Between("100ms", "24h")] | None = None
    """A request ends if its caller neither sends nor reads for this long, although it could. Defaults to
    60s."""
    respond: Annotated[tuple[DirectResponse, ...], Field(max_length=32)] = ()
    """The first entry that matches a request answers it. Such a request reaches no pod and wakes nothing."""
    routes: Annotated[tuple[Route, ...], Field(max_length=64), fields.keyed_by("name")] = ()
    """Each route has its own pods, queue and wake. If there are routes, a request that none matches gets
    404."""
    fairness: Expression | None = None
    """This CEL expression over `request` gives a string, such as a tenant. Within one priority, the queue
    serves these keys in turn, weighted by `request.tokens`."""
    prefix_cache: PrefixCache | None = None
    """Says how much `target.uncachedTokens` remembers for each pod. Defaults to the size in the pod's own
    metrics, or else to 4 million tokens."""

    def wakes(self, route: Route) -> str | None:
        """Returns the name of the ScalingWindow that a route's requests wake."""
        return route.wake or self.wake

    @property
    def all_routes(self) -> tuple[Route, ...]:
        """Returns the routes. A policy that lists none has one with an empty name, which takes everything."""
        return self.routes or (_ONLY_ROUTE,)


_ONLY_ROUTE = Route.model_construct(name="")


class Filter(Model):
    """Drops the targets for which a CEL expression is false."""

    cel_rules = (
        ValidationRule(
            "!(self.soft && has(self.required) && self.required)", SOFT_AND_REQUIRED, field="required"
        ),
    )

    name: EntryName
    """Names the filter in explanations and errors."""
    expression: Expression
    """This CEL expression is true for the targets to keep."""
    soft: bool = False
    """If true, the filter is skipped when it would leave no target."""
    required: bool | None = None
    """If true, a target for which the expression is unknown or fails is dropped. By default, such a target is
    only chosen last."""


class DispatchPolicySpec(base.ActingSpec):
    """Holds the spec of a DispatchPolicy."""

    cel_rules = (exactly_one("pods", "requests"),)

    pods: PodDispatch | None = None
    """Gives each new pod a scheduler, in namespaces labelled rheostat.dev/dispatch=enabled."""
    requests: Requests | None = None
    """Gives each HTTP request a pod, through a Service of the policy's name that leads to the routers."""
    priority: Annotated[int, Field(ge=-(2**31), le=2**31 - 1)] = 0
    """If several policies match a pod, the highest priority wins. A tie goes to the first name."""
    sources: Annotated[tuple[ObjectName, ...], Field(max_length=16), fields.UNIQUE] = ()
    """These MetricSources, in the same namespace, fill `target.metrics` and `target.sets`."""
    filters: Annotated[tuple[Filter, ...], Field(max_length=32), fields.keyed_by("name")] = ()
    """These filters are applied to the live targets, in order."""
    score: Expression | None = None
    """This CEL expression scores each target. The highest score wins, and ties are broken at random. Defaults
    to `-target.load`."""


class TargetStatus(Observed):
    """Reports the state of one scheduler."""

    name: str
    """This is the scheduler's name."""
    live: bool
    """Says whether the scheduler's Lease is being renewed."""
    load: int
    """Counts the pods that the scheduler has not tried yet, over all policies."""


class RequestAddresses(Observed):
    """Reports where clients reach a policy that dispatches requests."""

    proxy: str | None = None
    """This is the host:port of the HTTP proxy."""
    picker: str | None = None
    """This is the host:port of the endpoint picker."""


class DispatchPolicyStatus(base.Status):
    """Holds the status of a DispatchPolicy."""

    targets: tuple[TargetStatus, ...] | None = None
    """Lists the schedulers. The list is refreshed at most every 5 seconds."""
    live_targets: int | None = None
    """Counts the targets that are live."""
    stranded_pods: int | None = None
    """Counts this policy's pods that wait for a scheduler that is not live."""
    split_groups: int | None = None
    """Counts this policy's groups whose pods name more than one scheduler."""
    addresses: RequestAddresses | None = None
    """Clients send their requests to these addresses."""
    router_ports: RouterPorts | None = None
    """The routers listen on these ports for this policy."""
    ejected_pods: tuple[str, ...] | None = None
    """Names up to 16 pods that a router leaves out, because they keep failing."""


class DispatchPolicy(base.Resource):
    """Chooses a target for each piece of work: a scheduler for each new pod, or a pod for each request."""

    names = base.Names("dispatchpolicies", "dpol")
    columns = (
        Column("Live", ".status.liveTargets", "integer"),
        Column("Stranded", ".status.strandedPods", "integer"),
        Column("Proxy", ".status.addresses.proxy"),
        Column("Priority", ".spec.priority", "integer", wide=True),
    )

    spec: DispatchPolicySpec
    status: DispatchPolicyStatus = DispatchPolicyStatus()
