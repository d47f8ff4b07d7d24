"""Converts KEDA's ScaledObjects, of KEDA 1 (keda.k8s.io) and of KEDA 2 (keda.sh)."""

from rheostat.authoring.importer import triggers, window
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.environment import ContainerVariables
from rheostat.authoring.importer.fields import FieldReader, as_flag
from rheostat.authoring.importer.formula import add_formula
from rheostat.authoring.importer.triggers.trigger import ALWAYS_INACTIVE

_HPA_PERIOD = 15
_PREFIX = "autoscaling.keda.sh/"


def convert(draft: ImportDraft) -> None:
    spec = draft.spec()
    if spec.text("scaleType", "deployment") != "deployment" or "jobTargetRef" in spec:
        raise spec.error(
            "the Jobs of KEDA 1 are not converted; write a ScaledJob of KEDA 2 first", "scaleType"
        )
    reference, advanced = spec.child("scaleTargetRef"), spec.child("advanced")
    window.set_target(draft, reference, reference.first("name", "deploymentName"))
    container = reference.text(reference.first("envSourceContainerName", "containerName"), "")
    least = spec.whole("minReplicaCount", 0)
    draft.window |= {"minReplicas": max(least, 1), "maxReplicas": spec.whole("maxReplicaCount", 100)}
    modifiers = advanced.child("scalingModifiers")
    signals = triggers.convert(
        draft, spec.children("triggers"), ContainerVariables(draft, container), for_formula=bool(modifiers)
    )
    inactive = (
        [add_formula(draft, modifiers, signals)] if modifiers else [signal.inactive for signal in signals]
    )
    interval = set_interval(draft, spec)
    _set_idle(draft, spec, least, inactive)
    _set_fallback(draft, spec, interval)
    autoscaler = advanced.child("horizontalPodAutoscalerConfig")
    autoscaler.skip("name")  # There is no HPA to name.
    window.set_behavior(draft, autoscaler.child("behavior"))
    if advanced.flag("restoreToOriginalReplicaCount"):
        draft.changed(
            (*advanced.path, "restoreToOriginalReplicaCount"),
            "deleting the policy restores the count only if the target sleeps. Deleting the ScaledObject "
            "restores KEDA's original count, so turn this off first",
        )
    _set_pauses(draft, draft.annotations())
    draft.finish()


def set_interval(draft: ImportDraft, spec: FieldReader) -> int:
    """Gives the sources the shorter of KEDA's two intervals, and returns it.

    KEDA polls at `pollingInterval` to wake and to sleep, and its HPA reads the metrics every 15 seconds.
    """
    interval = min(spec.whole("pollingInterval", 30), _HPA_PERIOD) or 1
    for source in draft.sources.values():
        if "resources" not in source:
            source["interval"] = f"{interval}s"
            draft.changed_in_general(
                (*spec.path, "pollingInterval"),
                f"one interval of at most {_HPA_PERIOD}s serves both waking and scaling",
            )
    return interval


def _set_idle(draft: ImportDraft, spec: FieldReader, least: int, inactive: list[str]) -> None:
    cooldown, idles = spec.whole("cooldownPeriod", 300), "idleReplicaCount" in spec
    initial = spec.whole("initialCooldownPeriod", 0)
    if idles and spec.whole("idleReplicaCount"):
        draft.lost((*spec.path, "idleReplicaCount"), "an idle target goes to 0 or stays as its rules ask")
        idles = False
    if not (idles or least == 0) or not inactive:
        return
    if any(note.field.startswith("spec.triggers") and not note.warning for note in draft.notes):
        draft.lost(
            (*spec.path, "minReplicaCount"),
            "with part of a trigger left out, zero is not safe; add idle once that is mended",
        )
        return
    when = " && ".join(condition for condition in inactive if condition != ALWAYS_INACTIVE)
    draft.window["idle"] = {"when": when or ALWAYS_INACTIVE, "for": f"{cooldown}s"}
    path = (*spec.path, "cooldownPeriod")
    draft.changed_in_general(
        path, "the cooldown must be observed in full, so it starts again after a failed fetch or a restart"
    )
    draft.changed_in_general(path, "the target wakes to what the rules ask, not first to the minimum")
    if ALWAYS_INACTIVE in inactive:
        draft.changed_in_general(path, "an idle target sleeps as soon as a schedule closes, with no cooldown")
    if initial:
        draft.changed((*spec.path, "initialCooldownPeriod"), "a new policy waits only for its usual cooldown")


def _set_fallback(draft: ImportDraft, spec: FieldReader, interval: int) -> None:
    if not (fallback := spec.child("fallback")):
        return
    failures, replicas = fallback.whole("failureThreshold"), fallback.whole("replicas")
    fallback.skip("behavior")
    draft.changed_in_general(
        fallback.path, "whatever its behavior was, a fallback only raises the count, and never lowers it"
    )
    if replicas:
        draft.window["fallback"] = {"after": f"{failures * interval}s", "replicas": replicas}


def _set_pauses(draft: ImportDraft, annotations: FieldReader) -> None:
    def is_set(name: str) -> bool:
        """KEDA takes any value but a false one as true."""
        return as_flag(annotations.text(_PREFIX + name, "false")) is not False

    if is_set("paused"):
        draft.window["suspend"] = True
    if (name := f"{_PREFIX}paused-replicas") in annotations:
        draft.window["suspend"] = True
        draft.changed(
            (*annotations.path, name),
            f"KEDA holds the count at {annotations.whole(name)}; the policy is suspended, and leaves the "
            "count as it finds it",
        )
    if is_set("paused-scale-in"):
        draft.window["behavior"]["scaleDown"]["selectPolicy"] = "Disabled"
        draft.window.pop("idle", None)
    if is_set("paused-scale-out"):
        draft.window["behavior"]["scaleUp"]["selectPolicy"] = "Disabled"
        if "idle" in draft.window:
            draft.changed((*annotations.path, f"{_PREFIX}paused-scale-out"), "a sleeping target still wakes")
    if is_set("force-activation"):
        draft.window.pop("idle", None)
    for path in annotations.unread():
        if str(path[-1]).startswith(_PREFIX):
            draft.lost(path, "Rheostat has no such setting")
