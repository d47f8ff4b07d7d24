"""The MetricSource kind."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from rheostat.api.base import Column, Model, Names, Observed, Resource, Rule, Spec, Status, exactly_one
from rheostat.api.fields import Between, Duration, Expression, Identifier, IntOrString, ObjectName, keyed_by
from rheostat.api.selectors import LabelSelector

Reduction = Literal["sum", "avg", "min", "max"]

PROVIDERS = ("pods", "prometheus", "http", "resources", "external", "router")

_Series = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
    Field(min_length=1, max_length=8),
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True}),  # A CRD cannot say "string or list".
]
_Url = Annotated[str, Field(pattern=r"^https?://", max_length=2048)]


class SecretKey(Model):
    name: ObjectName
    """A Secret in this namespace that has the label rheostat.dev/use: "true"."""
    key: Annotated[str, Field(pattern=r"^[-._a-zA-Z0-9]+$", max_length=253)]
    """The key in that Secret."""


class BasicAuth(Model):
    username: SecretKey
    """Holds the user's name."""
    password: SecretKey
    """Holds the password."""


class Header(Model):
    cel_rules = (exactly_one("value", "valueFrom"),)

    name: Annotated[str, Field(pattern=r"^[-A-Za-z0-9_]+$", max_length=128)]
    """The header's name."""
    value: Annotated[str, Field(pattern=r"^[ -~]*$", max_length=1024)] | None = None
    """A value that is no secret, such as a tenant's name."""
    value_from: SecretKey | None = None
    """Holds the value."""


class ClientCertificate(Model):
    name: ObjectName
    """A Secret in this namespace with tls.crt and tls.key, and the label rheostat.dev/use: "true"."""


class Auth(Model):
    cel_rules = (Rule("!(has(self.bearerToken) && has(self.basic))", "give bearerToken or basic, not both"),)

    bearer_token: SecretKey | None = None
    """Holds a token, sent as `Authorization: Bearer`."""
    basic: BasicAuth | None = None
    """HTTP basic authentication."""
    headers: Annotated[tuple[Header, ...], Field(max_length=16), keyed_by("name")] = ()
    """More headers to send."""
    ca: SecretKey | None = None
    """Holds the PEM certificates to trust, in place of the system's."""
    client_certificate: ClientCertificate | None = None
    """The certificate to present."""
    server_name: ObjectName | None = None
    """The name to expect in the server's certificate. By default, the URL's host or the pod's IP address."""


class PodsProvider(Model):
    selector: LabelSelector
    """The pods to scrape, in this namespace. Each counts from when it is first Ready."""
    port: IntOrString
    """A number, or the name of a container's port."""
    path: Annotated[str, Field(pattern=r"^/[!-~]*$", max_length=2048)] = "/metrics"
    """The page's path, with a query if it needs one."""
    scheme: Literal["http", "https"] = "http"
    """Whether to use TLS."""
    auth: Auth | None = None
    """Credentials and TLS settings."""


class PrometheusProvider(Model):
    url: _Url
    """The server's address without /api/v1/query, such as http://prometheus.monitoring:9090."""
    auth: Auth | None = None
    """Credentials and TLS settings."""


class HttpProvider(Model):
    url: _Url
    """An address that answers a GET with JSON."""
    auth: Auth | None = None
    """Credentials and TLS settings."""


class ResourcesProvider(Model):
    selector: LabelSelector
    """The pods to measure, in this namespace. Each counts from when it is first Ready."""


class ExternalProvider(Model):
    pass


class RouterProvider(Model):
    cel_rules = (exactly_one("dispatchPolicy", "scalingWindow"),)

    dispatch_policy: ObjectName | None = None
    """A DispatchPolicy for requests, in this namespace, whose requests are measured."""
    scaling_window: ObjectName | None = None
    """A ScalingWindow with `wake`, in this namespace, whose connections are measured."""
    late_after: Annotated[Duration, Between("1ms", "1h")] = 1.0
    """A request that waits for longer than this counts as late."""


class MetricSpec(Model):
    name: Identifier
    """The name after `metrics.`. It replaces a preset's metric of that name."""
    series: _Series | None = None
    """For `pods`: a series selector, such as http_requests_total{status=~"5.."}, or a list of them, of
    which the first that is present is read."""
    query: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """For `prometheus`: an instant query in PromQL."""
    value: Expression | None = None
    """For `http`: CEL that gives a number from the JSON `body`."""
    metric: Annotated[str, Field(pattern=r"^\.*[^./%][^/%]*$", max_length=253)] | None = None
    """For `external`: the metric's name in external.metrics.k8s.io."""
    selector: LabelSelector | None = None
    """For `external`: the labels of the series to read."""
    expression: Expression | None = None
    """For any provider: CEL over this source's other `metrics` and its `sets`, evaluated for each pod
    before acrossPods. Of the other expressions, it may read those listed before it."""
    counter: bool = False
    """Gives a counter's rate per second, through resets."""
    if_absent: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The value when the answer lacks this series or is empty. By default the metric is then unknown."""
    reduce: Reduction = "sum"
    """How the matching series of one answer combine."""
    across_pods: Reduction = "sum"
    """How the pods' values combine."""


class SetSpec(Model):
    name: Identifier
    """The name after `sets.`. It replaces a preset's set of that name."""
    series: _Series
    """A series selector, or a list of them. The matching series with the greatest value is read."""
    label: Annotated[str, Field(min_length=1, max_length=253)]
    """The label whose comma-separated value is the set."""


class MetricSourceSpec(Spec):
    cel_rules = (
        exactly_one(*PROVIDERS),
        Rule("!has(self.preset) || has(self.pods)", "a preset needs the pods provider", field="preset"),
    )

    interval: Annotated[Duration, Between("50ms", "24h")] | None = None
    """How often to measure. By default 1s for router, 2s for pods and http, and 15s for the rest."""
    timeout: Annotated[Duration, Between("10ms", "5m")] = 5.0
    """How long to wait for an answer."""
    stale_after: Annotated[Duration, Between("50ms", "72h")] | None = None
    """How long after the last good fetch its values become unknown. By default three intervals, and at
    least 2s."""
    # A default in the CRD would add the field to stored sources, which an older release then refuses.
    tolerate_missing: IntOrString | None = None
    """How many silent pods do not block a scale-down: a count, or a percentage such as 10%. Each counts as
    the busiest pod that answers. None are tolerated by default."""
    pods: PodsProvider | None = None
    """Scrapes a Prometheus or OpenMetrics page from each pod."""
    prometheus: PrometheusProvider | None = None
    """Queries a server that has Prometheus' HTTP API."""
    http: HttpProvider | None = None
    """Reads JSON from a URL."""
    resources: ResourcesProvider | None = None
    """Gives cpu and cpuRequest in cores, and memory and memoryRequest in bytes, from metrics.k8s.io."""
    external: ExternalProvider | None = None
    """Reads external.metrics.k8s.io. It has no settings: write `external: {}`."""
    router: RouterProvider | None = None
    """Gives waiting, inFlight, arrivals and late from Rheostat's routers, even while there are no pods."""
    preset: Literal["vllm", "sglang", "triton"] | None = None
    """Defines the metrics queue, running, kvCache and requests for a model server, and for vllm the set
    adapters."""
    metrics: Annotated[tuple[MetricSpec, ...], Field(max_length=64), keyed_by("name")] = ()
    """The numbers that policies read as `metrics.<name>`."""
    sets: Annotated[tuple[SetSpec, ...], Field(max_length=16), keyed_by("name")] = ()
    """For `pods`: lists of names that a DispatchPolicy reads as `target.sets.<name>`."""


class Targets(Observed):
    total: int
    """The selected pods that have been Ready, the live routers, or 1 for any other provider."""
    fresh: int
    """Those whose last good answer is not stale."""


class MetricSourceStatus(Status):
    live_fields = ("targets",)

    targets: Targets | None = None
    """How many targets are being measured."""


class MetricSource(Resource):
    """Measures pods, Prometheus, a JSON endpoint, the metrics APIs or the routers, for policies to read."""

    names = Names("metricsources", "msrc")
    columns = (
        Column("Targets", ".status.targets.total", "integer"),
        Column("Fresh", ".status.targets.fresh", "integer"),
    )

    spec: MetricSourceSpec
    status: MetricSourceStatus = MetricSourceStatus()
