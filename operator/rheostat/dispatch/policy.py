"""Compiles a DispatchPolicy, which dispatches either pods or requests."""

from collections.abc import Mapping
from dataclasses import dataclass

from rheostat import cel
from rheostat.api.base import FieldError, Invalid, Key
from rheostat.api.dispatch_policy import SOFT_AND_REQUIRED, DispatchPolicy, DispatchPolicySpec, PodDispatch
from rheostat.api.pod_view import POD
from rheostat.api.rules import NUMBER, Declarations, PolicyCompiler
from rheostat.dispatch import requests
from rheostat.dispatch.backends import SERVER, TARGET
from rheostat.dispatch.choice import ChoiceRules, CompiledFilter

DEFAULT_SCHEDULER = "default-scheduler"

_POD_SCOPE: Declarations = {"pod": POD, "now": "timestamp"}


@dataclass(frozen=True)
class PodRules:
    """Holds `spec.pods` together with its compiled expressions."""

    spec: PodDispatch
    match: cel.Program | None
    group: cel.Program | None
    leases: Mapping[str, Key]
    """This maps each scheduler's name to its Lease."""


@dataclass(frozen=True)
class CompiledPodDispatch:
    """Holds a DispatchPolicy for pods in the form that the webhook evaluates."""

    key: Key
    priority: int
    dry_run: bool
    rules: ChoiceRules
    pods: PodRules


CompiledDispatch = CompiledPodDispatch | requests.RequestRules


def compile_policy(resource: DispatchPolicy) -> CompiledDispatch:
    """Compiles the policy's CEL expressions, or raises `Invalid` with the fields that are wrong."""
    spec = resource.spec
    if spec.requests is not None and spec.pods is None:
        scope = {**requests.SCOPE, "target": SERVER}
        with PolicyCompiler(spec, scope) as compiler:
            rules = _rules(compiler, spec, scope)
            return requests.compile_requests(compiler, resource.key.name, spec.requests, rules)
    if spec.pods is None or spec.requests is not None:
        raise Invalid([FieldError("spec", "give exactly one of pods, requests")])
    scope = {**_POD_SCOPE, "target": TARGET}
    with PolicyCompiler(spec, scope) as compiler:
        pods = _pod_rules(compiler, spec.pods)
        rules = _rules(compiler, spec, scope)
    return CompiledPodDispatch(resource.key, spec.priority, spec.dry_run, rules, pods)


def _rules(compiler: PolicyCompiler, spec: DispatchPolicySpec, scope: Declarations) -> ChoiceRules:
    """Compiles the filters and the score, which pods and requests have in common."""
    filters = []
    for index, rule in enumerate(spec.filters):
        program = compiler.compile(f"spec.filters[{index}].expression", rule.expression, scope, "bool")
        if rule.soft and rule.required:
            compiler.refuse(f"spec.filters[{index}].required", SOFT_AND_REQUIRED)
        filters.append(CompiledFilter(rule.name, program, rule.soft, bool(rule.required)))
    return ChoiceRules(tuple(filters), compiler.compile("spec.score", spec.score, scope, NUMBER))


def _pod_rules(compiler: PolicyCompiler, pods: PodDispatch) -> PodRules:
    """Compiles `spec.pods`, and refuses two schedulers that name the same Lease."""
    owners: dict[Key, str] = {}
    for index, scheduler in enumerate(pods.schedulers):
        lease = Key(scheduler.lease.namespace, scheduler.lease.name or scheduler.name)
        if lease in owners:
            message = f"{owners[lease]} has the Lease {lease} too; give each scheduler a Lease of its own"
            compiler.refuse(f"spec.pods.schedulers[{index}].lease", message)
        owners[lease] = scheduler.name
    return PodRules(
        pods,
        compiler.compile("spec.pods.match", pods.match, _POD_SCOPE, "bool"),
        compiler.compile("spec.pods.group", pods.group, _POD_SCOPE, "string"),
        {name: lease for lease, name in owners.items()},
    )
