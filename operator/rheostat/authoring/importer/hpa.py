"""Converts HorizontalPodAutoscalers of every version.

The versions differ in where a setting is written, and not in what it means. v2beta1 has a metric's name and
target directly in the metric. v1 keeps all but its CPU target in annotations, as JSON in that same form.
"""

import json
from typing import Any

from rheostat.api.base import Json
from rheostat.authoring.importer import window
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.fields import FieldReader, Unconvertible, dig

_VERSIONS = ("v1", "v2beta1", "v2beta2", "v2")
_PREFIX = "autoscaling.alpha.kubernetes.io/"
_TARGET_TYPES = {
    "Resource": ("AverageValue", "Utilization"),
    "ContainerResource": ("AverageValue", "Utilization"),
    "Pods": ("AverageValue",),
    "Object": ("AverageValue", "Value"),
    "External": ("AverageValue", "Value"),
}
"""These are the targets that each type of metric can have. If it has both, the first one counts."""
_TARGET_FIELDS = {"AverageValue": "averageValue", "Utilization": "averageUtilization", "Value": "value"}
_OLD_TARGET_FIELDS = {
    "AverageValue": ("targetAverageValue", "averageValue"),
    "Utilization": ("targetAverageUtilization",),
    "Value": ("targetValue",),
}
_WITHOUT_METRIC = "The HPA would have kept as many replicas as this metric needs"


def convert(draft: ImportDraft) -> None:
    version = draft.origin.api_version.partition("/")[2]
    if version not in _VERSIONS:
        raise Unconvertible(("apiVersion",), f"the version must be one of {', '.join(_VERSIONS)}")
    if _belongs_to_keda(draft):
        return
    spec, annotations = draft.spec(), draft.annotations()
    window.set_target(draft, spec.child("scaleTargetRef"))
    draft.window |= {"minReplicas": spec.whole("minReplicas", 1), "maxReplicas": spec.whole("maxReplicas")}
    stored = _stored(annotations, *{"v1": ("metrics", "behavior"), "v2beta1": ("behavior",)}.get(version, ()))
    metrics = spec.children("metrics") + stored.children(f"{_PREFIX}metrics")
    if "targetCPUUtilizationPercentage" in spec or not metrics:
        percent = spec.positive("targetCPUUtilizationPercentage", 80)
        window.add_resource(draft, spec, "cpu", "Utilization", percent, "")
    for metric in metrics:
        with draft.part(metric, _WITHOUT_METRIC):
            _add_metric(draft, metric)
    window.set_behavior(draft, stored.child(f"{_PREFIX}behavior") or spec.child("behavior"))
    draft.lose_unread(stored)
    if draft.window["minReplicas"]:
        draft.changed_in_general(
            ("spec", "minReplicas"),
            "an HPA leaves a target at 0 replicas alone; this raises it to the minimum",
        )
    for path in annotations.unread():
        if str(path[-1]).startswith("metric-config."):
            draft.lost(
                path, "the adapter collects this metric only while the HPA exists; measure it directly"
            )
    draft.finish()


def _belongs_to_keda(draft: ImportDraft) -> bool:
    """Returns whether a ScaledObject among the files made this HPA, and so is converted in its place."""
    owners = dig(draft.origin.body, "metadata", "ownerReferences")
    for owner in owners if isinstance(owners, list) else ():
        if dig(owner, "kind") == "ScaledObject":
            if draft.other("ScaledObject", str(dig(owner, "name"))) is None:
                message = "KEDA made this HPA; import its ScaledObject"
                raise Unconvertible(("metadata", "ownerReferences"), message)
            return True
    return False


def _stored(annotations: FieldReader, *names: str) -> FieldReader:
    """Returns the settings that an older version keeps in annotations. Go matches their keys in any case."""

    def lower_keys(pairs: list[tuple[str, Any]]) -> Json:
        return {key[:1].lower() + key[1:]: value for key, value in pairs}

    found = {}
    for name in (_PREFIX + name for name in names):
        try:
            # The keys of a metric's selector are labels, which keep their case.
            hook = lower_keys if name.endswith("behavior") else None
            found[name] = json.loads(annotations.text(name, "null"), object_pairs_hook=hook)
        except (ValueError, RecursionError):
            raise annotations.error("is not JSON", name) from None
    return FieldReader(found, annotations.path)


def _add_metric(draft: ImportDraft, metric: FieldReader) -> None:
    if (kind := metric.text("type")) not in _TARGET_TYPES:
        raise metric.error(f"must be one of {', '.join(_TARGET_TYPES)}", "type")
    settings = metric.child(kind[0].lower() + kind[1:])
    source: Json = {"external": {}}
    if kind == "Object":
        described = settings.child(settings.first("describedObject", "target"))
        fields = {"apiVersion": described.text("apiVersion", "v1")}
        fields |= {"kind": described.text("kind"), "name": described.text("name")}
        source = {"customMetrics": {"object": fields}}
    target_type, amount = _target(settings, _TARGET_TYPES[kind])
    if kind in ("Resource", "ContainerResource"):
        container = settings.text("container") if kind == "ContainerResource" else ""
        window.add_resource(draft, settings, settings.text("name"), target_type, amount, container)
        return
    if kind == "Pods":
        source = {"customMetrics": {"selector": window.pod_selector(draft)}}
        window.note_starting_pods(draft, settings)
    series = settings if "metricName" in settings else settings.child("metric")
    measured = series.text(series.first("name", "metricName"))
    entry = {"name": (name := draft.identifier(measured)), "metric": measured}
    if selector := series.take(series.first("selector", "metricSelector")):
        entry["selector"] = selector
    ending = f"object-{name.lower()}" if kind == "Object" else kind.lower()
    draft.add_source(settings.path, ending, source | {"metrics": [entry]})
    window.add_rule(draft, name, f"metrics.{name}", target_type, amount)


def _target(settings: FieldReader, allowed: tuple[str, ...]) -> tuple[str, float]:
    """Returns the type and the amount of a metric's target. As in the controller, the amounts decide."""
    if "target" in settings:
        holder = settings.child("target")
        fields = {kind: _TARGET_FIELDS[kind] for kind in allowed}
        # Only a metric of an object goes by the type that it declares.
        declared = holder.take("type")
        if settings.path[-1] == "object" and declared in allowed:
            holder.skip(*(field for kind, field in fields.items() if kind != declared))
    else:
        holder = settings
        fields = {kind: settings.first(*_OLD_TARGET_FIELDS[kind]) for kind in allowed}
    for kind, field in fields.items():
        if field in holder:
            amount = holder.positive(field)
            holder.skip(*fields.values())
            return kind, amount
    needed = " or ".join(_TARGET_FIELDS[kind] for kind in allowed)
    raise settings.error(f"this type of metric needs a target with {needed}")
