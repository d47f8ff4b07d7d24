"""Converts HorizontalPodAutoscalers. KEDA scales through an HPA, so its converter reuses these functions."""

from rheostat.api.base import Json
from rheostat.authoring.importer.draft import Draft, FieldReader, Unconvertible

_TOLERANCE = "100m"
_UNSUPPORTED = {
    "Pods": "custom.metrics.k8s.io is not read; scrape the pods with a MetricSource's pods provider",
    "Object": "custom.metrics.k8s.io is not read; ask Prometheus with a MetricSource's prometheus provider",
    "ContainerResource": "usage is measured per pod, not per container; use a Resource metric",
}


def convert(draft: Draft) -> None:
    if draft.origin.api_version not in ("autoscaling/v2", "autoscaling/v2beta2"):
        raise Unconvertible(
            ("apiVersion",),
            "only autoscaling/v2 is read; `kubectl get hpa.v2.autoscaling -o yaml` prints that",
        )
    match draft.origin.body:
        case {"metadata": {"ownerReferences": [{"kind": "ScaledObject", "name": owner}]}}:
            if draft.other("ScaledObject", str(owner)) is None:
                raise Unconvertible(
                    ("metadata", "ownerReferences"), "KEDA made this HPA; import its ScaledObject"
                )
            return
    spec = draft.spec()
    set_target(draft, spec.child("scaleTargetRef"))
    draft.window |= {"minReplicas": spec.whole("minReplicas", 1), "maxReplicas": spec.whole("maxReplicas")}
    metrics = spec.children("metrics")
    for metric in metrics:
        with draft.part(metric):
            _add_metric(draft, metric)
    if not metrics:
        add_resource(draft, spec, "cpu", "Utilization", 80)
    set_behavior(draft, spec)
    if draft.window["minReplicas"]:
        draft.changed(
            ("spec", "minReplicas"),
            "an HPA leaves a target at 0 replicas alone; this raises it to the minimum",
        )
    draft.finish()


def set_target(draft: Draft, reference: FieldReader) -> None:
    draft.window["target"] = {
        "apiVersion": reference.text("apiVersion", "apps/v1"),
        "kind": reference.text("kind", "Deployment"),
        "name": reference.text("name"),
    }


def add_resource(draft: Draft, where: FieldReader, resource: str, target_type: str, target: float) -> None:
    if resource not in ("cpu", "memory") or target_type not in ("Utilization", "AverageValue"):
        raise where.error("only cpu and memory, by Utilization or AverageValue, are measured")
    if "resources" not in draft.sources:
        draft.sources["resources"] = {"resources": {"selector": _selector(draft)}}
    name, metric = draft.identifier(resource, built_in=True), resource
    if target_type == "Utilization":
        metric, target = draft.identifier(f"{resource}-utilization"), target / 100
        share = {"name": metric, "expression": f"metrics.{resource} / metrics.{resource}Request"}
        draft.sources["resources"].setdefault("metrics", []).append(share)
        draft.changed(
            where.path,
            "utilization is not cut to whole percents, and each pod counts alike whatever it requests",
        )
    draft.changed(
        where.path,
        "a replica that is starting counts as the busiest pod for a scale-down; an HPA leaves it out",
    )
    draft.rules.append({"name": name, "replicas": f"metrics.{metric} / {double(target)}"})


def add_rule(draft: Draft, name: str, target_type: str, target: float) -> None:
    """Adds a rule with the HPA's formula for a metric that is not per pod: `Value` or `AverageValue`."""
    scale = " * readyReplicas" if target_type == "Value" else ""
    draft.rules.append({"name": name, "replicas": f"metrics.{name} / {double(target)}{scale}"})


def set_behavior(draft: Draft, holder: FieldReader) -> None:
    """Copies `behavior` and writes out the HPA's defaults, because Rheostat's defaults differ."""
    if "behavior" not in holder:
        draft.changed(
            holder.path,
            "an HPA without behavior may double or go to 4 at each sync; this may double or add 4 in 15s",
        )
    given = holder.child("behavior")
    rise = [
        {"type": "Percent", "value": 100, "periodSeconds": 15},
        {"type": "Pods", "value": 4, "periodSeconds": 15},
    ]
    draft.window["behavior"] = {
        "scaleUp": _direction(given.child("scaleUp"), {"policies": rise}),
        "scaleDown": _direction(given.child("scaleDown"), {"stabilizationWindowSeconds": 300}),
    }


def double(number: float) -> str:
    """Returns the number as a CEL literal of the type double."""
    return f"{number:.1f}" if number == int(number) else repr(float(f"{number:.12g}"))


def _direction(given: FieldReader, defaults: Json) -> Json:
    names = ("stabilizationWindowSeconds", "selectPolicy", "policies", "tolerance")
    return defaults | {"tolerance": _TOLERANCE} | {name: given.take(name) for name in names if name in given}


def _add_metric(draft: Draft, metric: FieldReader) -> None:
    kind = metric.text("type")
    if kind not in ("Resource", "External"):
        raise metric.error(_UNSUPPORTED.get(kind, "the type must be Resource or External"))
    settings = metric.child(kind.lower())
    target = settings.child("target")
    target_type = target.text("type")
    amount = target.positive(
        {"Utilization": "averageUtilization", "AverageValue": "averageValue"}.get(target_type, "value")
    )
    if kind == "Resource":
        add_resource(draft, settings, settings.text("name"), target_type, amount)
        return
    series = settings.child("metric")
    external = series.text("name")
    entry = {"name": draft.identifier(external), "metric": external}
    entry |= {"selector": series.take("selector")} if "selector" in series else {}
    draft.sources.setdefault("external", {"external": {}, "metrics": []})["metrics"].append(entry)
    add_rule(draft, entry["name"], target_type, amount)


def _selector(draft: Draft) -> Json:
    """Returns the target's pod selector, or a guess. A MetricSource needs one, and an HPA has none."""
    target = draft.window["target"]
    workload = draft.other(target["kind"], target["name"])
    match workload.body if workload else None:
        case {"spec": {"selector": {"matchLabels": _} | {"matchExpressions": _} as selector}}:
            return dict(selector)
    draft.changed(
        ("spec", "scaleTargetRef"),
        f"the pod selector app={target['name']} is a guess; check it, or import the {target['kind']} too",
    )
    return {"matchLabels": {"app": target["name"]}}
