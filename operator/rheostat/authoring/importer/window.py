"""Writes the parts of a ScalingWindow that an HPA and a ScaledObject share. KEDA scales through an HPA."""

from rheostat.api.base import Json
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.fields import FieldReader, dig
from rheostat.authoring.references import why_not_scalable
from rheostat.authoring.simulation.hpa import SCALE_UP_LIMITS

_TOLERANCE = "100m"
_APPS = {kind.lower(): kind for kind in ("Deployment", "StatefulSet", "ReplicaSet")}


def set_target(draft: ImportDraft, reference: FieldReader, name_field: str = "name") -> None:
    api_version, kind = reference.text("apiVersion", "apps/v1"), reference.text("kind", "Deployment")
    if kind.lower() in _APPS and "." not in api_version.partition("/")[0]:
        api_version, kind = "apps/v1", _APPS[kind.lower()]  # The older versions are no longer served.
    elif problem := why_not_scalable(api_version, kind):
        raise reference.error(problem, "kind")
    else:
        draft.to_do(reference.path, f"list the kind {kind} in the chart's rbac.scalable")
    draft.window["target"] = {"apiVersion": api_version, "kind": kind, "name": reference.text(name_field)}


def add_resource(
    draft: ImportDraft, where: FieldReader, resource: str, target_type: str, target: float, container: str
) -> None:
    """Adds a rule on the CPU or memory of whole pods, or of one container if that is not empty."""
    if resource not in ("cpu", "memory") or target_type not in ("Utilization", "AverageValue"):
        raise where.error("only cpu and memory, by Utilization or AverageValue, are measured")
    source: Json = {"resources": {"selector": pod_selector(draft)}}
    source["resources"] |= {"container": container} if container else {}
    name, metric = draft.identifier(resource, built_in=True), resource
    if target_type == "Utilization":
        metric, target = draft.identifier(f"{resource}-utilization"), target / 100
        source["metrics"] = [
            {"name": metric, "expression": f"metrics.{resource} / metrics.{resource}Request"}
        ]
        draft.changed_in_general(
            where.path,
            "utilization is not cut to whole percents, and each pod counts alike whatever it requests",
        )
    draft.add_source(where.path, f"resources-{container}" if container else "resources", source)
    note_starting_pods(draft, where)
    add_rule(draft, name, f"metrics.{metric}", "AverageValue", target)


def note_starting_pods(draft: ImportDraft, where: FieldReader) -> None:
    draft.changed_in_general(
        where.path,
        "a replica that is starting counts as the busiest pod for a scale-down; an HPA leaves it out",
    )


def add_rule(draft: ImportDraft, name: str, value: str, target_type: str, target: float) -> None:
    """Adds a rule with the HPA's formula for a target by `Value` or by `AverageValue`."""
    # At zero replicas an HPA asks for the ratio itself. A product with zero would never leave zero.
    ready = "readyReplicas" if draft.window["minReplicas"] else "math.greatest(readyReplicas, 1.0)"
    scale = f" * {ready}" if target_type == "Value" else ""
    draft.rules.append({"name": name, "replicas": f"{value} / {double(target)}{scale}"})


def add_variable(draft: ImportDraft, name: str, expression: str) -> str:
    """Adds a variable, and returns the CEL that reads it."""
    draft.window.setdefault("variables", []).append({"name": name, "expression": expression})
    return f"variables.{name}"


def set_behavior(draft: ImportDraft, given: FieldReader) -> None:
    """Copies `behavior` and writes out the HPA's defaults, because Rheostat's defaults differ."""
    if not given:
        draft.changed_in_general(
            given.path[:-1],
            "an HPA without behavior may double or go to 4 at each sync; this may double or add 4 in 15s",
        )
    draft.window["behavior"] = {
        "scaleUp": _direction(given.child("scaleUp"), {"policies": list(map(dict, SCALE_UP_LIMITS))}),
        "scaleDown": _direction(given.child("scaleDown"), {"stabilizationWindowSeconds": 300}),
    }


def pod_selector(draft: ImportDraft) -> Json:
    """Returns the target's pod selector, or a guess. A MetricSource needs one, and an HPA has none."""
    target = draft.window["target"]
    for workload in filter(None, (draft.other(target["kind"], target["name"]), draft.workload())):
        if (selector := dig(workload.body, "spec", "selector")) and isinstance(selector, dict):
            # A ReplicationController and a DeploymentConfig have only the labels.
            return (
                selector
                if selector.keys() & {"matchLabels", "matchExpressions"}
                else {"matchLabels": selector}
            )
    message = (
        f"the pod selector app={target['name']} is a guess; check it, or import the {target['kind']} too"
    )
    if not any(note.message.endswith(message) for note in draft.notes):
        draft.changed(("spec", "scaleTargetRef"), message)
    return {"matchLabels": {"app": target["name"]}}


def double(number: float) -> str:
    """Returns the number as a CEL literal of the type double."""
    return f"{number:.1f}" if number == int(number) else repr(float(f"{number:.12g}"))


def _direction(given: FieldReader, defaults: Json) -> Json:
    names = ("stabilizationWindowSeconds", "selectPolicy", "policies", "tolerance")
    return defaults | {"tolerance": _TOLERANCE} | {name: given.take(name) for name in names if name in given}
