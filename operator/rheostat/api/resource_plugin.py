"""ResourcePlugin: one plugin of the node agent, with its settings."""

from typing import Annotated, Any, Literal

from pydantic import Field

from rheostat.api.base import (
    ActingSpec,
    Column,
    Model,
    Names,
    Observed,
    Resource,
    Status,
    ValidationRule,
    exactly_one,
)
from rheostat.api.fields import Between, Duration, EntryName, Expression, Identifier, keyed_by
from rheostat.api.selectors import LabelSelector


class PluginSettings(Model):
    """A field of the spec that has such a type is a plugin type, and `node/builtin/<field>.py` runs it."""


class Qos(PluginSettings):
    level: Expression | None = None
    """CEL, per pod: `system`, `dedicated`, `shared` or `reclaimed`. It sees the default as `pod.level`."""
    reclaimed_cpu: Expression | None = None
    """CEL, per node: the cores that reclaimed pods may use together. It falls at once and rises slowly."""
    evict_when: Expression | None = None
    """CEL, per node: while it holds, reclaimed pods are evicted one at a time. Terminating pods count as
    gone."""


class Allocate(PluginSettings):
    cel_rules = (
        ValidationRule(
            "has(self.cpuLimit) || has(self.memoryHigh) || has(self.exclusiveCpus) || has(self.cpuWeight)"
            " || has(self.cpuIdle)",
            "give at least one of cpuLimit, memoryHigh, exclusiveCpus, cpuWeight, cpuIdle",
        ),
    )

    match: Expression | None = None
    """CEL, per pod: whether the settings apply. By default they apply to all but system pods."""
    cpu_limit: Expression | None = None
    """CEL, per container: a cap in cores. It is never looser than the container's own limit."""
    memory_high: Expression | None = None
    """CEL, per container: the bytes above which the kernel slows it down and reclaims. Needs cgroup v2."""
    exclusive_cpus: Expression | None = None
    """CEL, per container: how many CPUs to set aside for it, or 0 for none."""
    cpu_weight: Expression | None = None
    """CEL, per pod: its share of a busy CPU, from 1 to 10000. A request of one core is 39."""
    cpu_idle: Expression | None = None
    """CEL, per pod: whether it runs only when the other pods of its QoS class have nothing to do."""


class Overcommit(PluginSettings):
    cel_rules = (ValidationRule("has(self.cpu) || has(self.memory)", "give cpu, memory or both"),)

    window: Annotated[Duration, Between("0s", "1h")] = 60.0
    """The lowest value over this long is what is advertised."""
    cpu: Expression | None = None
    """CEL, per node: the cores to advertise as `rheostat.dev/reclaimed-millicpu`."""
    memory: Expression | None = None
    """CEL, per node: the bytes to advertise as `rheostat.dev/reclaimed-memory`."""


class Inference(PluginSettings):
    name: Identifier
    """Other plugins read the result as `forecast.<name>`."""
    of: Expression
    """CEL, per node: the number to forecast."""
    horizon: Annotated[Duration, Between("1s", "24h")] = 60.0
    """How far ahead to look. Twice as much history is kept."""
    url: Annotated[str, Field(pattern=r"^https?://[^\s/]+(/\S*)?$", max_length=2048)] | None = None
    """A model server to post the history to. Without one, the built-in linear trend is used."""


class EmittedMetric(Model):
    name: Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$", max_length=128)]
    """The gauge's name on the agent's /metrics page."""
    per: Literal["node", "pod", "container"] = "node"
    """What each series stands for."""
    value: Expression
    """CEL: a number. While it is unknown the series is absent."""


class Emitter(PluginSettings):
    metrics: Annotated[tuple[EmittedMetric, ...], Field(min_length=1, max_length=32), keyed_by("name")]
    """The gauges to publish."""


class Custom(PluginSettings):
    name: EntryName
    """The plugin's name in the entry-point group `rheostat.plugins` of the agent's image."""
    config: dict[str, Any] = Field(default_factory=dict)
    """The plugin's own settings. Each agent checks them against the plugin's JSON Schema."""


class ResourcePluginSpec(ActingSpec):
    node_selector: LabelSelector = LabelSelector()
    """The nodes to run on. By default, every node that has an agent."""
    priority: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0
    """Where only one policy can own a setting, the highest priority wins, and then the first name."""
    interval: Annotated[Duration, Between("100ms", "10m")] = 1.0
    """How often the plugin decides."""
    init_timeout: Annotated[Duration, Between("100ms", "10m")] = 10.0
    """How long a custom plugin may take to start or to decide, and a model server to answer. After that
    it is reported and tried again."""

    qos: Qos | None = None
    """Sorts pods into levels, and throttles and evicts the reclaimed ones to protect the others."""
    allocate: Allocate | None = None
    """Sets the cgroups of matching pods."""
    overcommit: Overcommit | None = None
    """Advertises idle capacity as extended resources, and holds the pods that take it to what they ask."""
    inference: Inference | None = None
    """Forecasts a value for other plugins to read."""
    emitter: Emitter | None = None
    """Publishes values for Prometheus."""
    custom: Custom | None = None
    """Runs a plugin of your own."""


PLUGIN_TYPES = tuple(
    name
    for name, field in ResourcePluginSpec.model_fields.items()
    if any(field.annotation == settings | None for settings in PluginSettings.__subclasses__())
)
ResourcePluginSpec.cel_rules = (exactly_one(*PLUGIN_TYPES),)


class NodeCounts(Observed):
    ready: int = 0
    """Selected nodes on which the plugin works."""
    failing: int = 0
    """Selected nodes on which it does not."""


class NodeFailure(Observed):
    node: str
    """The node's name."""
    reason: str
    """The cause, as one word for programs."""
    message: str
    """The cause, for people."""


class ResourcePluginStatus(Status):
    nodes: NodeCounts | None = None
    """What the agents report about this generation."""
    failures: tuple[NodeFailure, ...] | None = None
    """The first five failing nodes, by name."""


class ResourcePlugin(Resource):
    """Shares out each node's CPU and memory by rules, through a plugin of the node agent."""

    names = Names("resourceplugins", "rp", namespaced=False)
    columns = (
        Column("Nodes", ".status.nodes.ready", "integer"),
        Column("Failing", ".status.nodes.failing", "integer"),
        Column("Priority", ".spec.priority", "integer", wide=True),
    )

    spec: ResourcePluginSpec
    status: ResourcePluginStatus = ResourcePluginStatus()
