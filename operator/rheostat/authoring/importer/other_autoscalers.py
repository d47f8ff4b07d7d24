"""Recognises the autoscalers that are not converted, so that none of them is skipped in silence."""

import re

from rheostat.authoring.files import Manifest
from rheostat.authoring.importer.fields import Unconvertible, dig
from rheostat.authoring.validation import is_ours

_SCHEDULES = "write a ScalingWindow with `targets` and `idle.awake`"
_REQUESTS = "write a ScalingWindow with `wake` and a `router` source, as docs/waking.md shows"
_ADVICE = {
    ("serving.knative.dev", "Service"): f"make it a Deployment, and {_REQUESTS}",
    ("serving.knative.dev", "Configuration"): f"make it a Deployment, and {_REQUESTS}",
    ("serving.kserve.io", "InferenceService"): "KServe makes its autoscaler; import that HPA or ScaledObject",
    ("elasti.truefoundry.com", "ElastiService"): _REQUESTS,
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): "Rheostat does not change requests; keep it",
}
_KINDS = re.compile(r"(scaler|ScaledObject|ScaledJob|HPA|ScalingSchedule)$", re.IGNORECASE)
_ANNOTATIONS = re.compile(r"downscaler/((force-)?(up|down)time|(up|down)scale-period)")


def refusal(manifest: Manifest) -> Unconvertible | None:
    """Returns what to tell the owner of another project's autoscaler, or None for any other object."""
    if is_ours(manifest):
        return None
    if advice := _ADVICE.get((manifest.group, manifest.kind)):
        return Unconvertible(("kind",), f"this kind is not converted; {advice}")
    if manifest.kind in ("HorizontalPodAutoscaler", "ScaledObject"):
        return Unconvertible(("apiVersion",), "the group must be autoscaling, keda.sh or keda.k8s.io")
    if _KINDS.search(manifest.kind) or dig(manifest.body, "spec", "scaleTargetRef"):
        return Unconvertible(("kind",), "this kind is not converted; keep it, or write a ScalingWindow")
    annotations = dig(manifest.body, "metadata", "annotations")
    for name in annotations if isinstance(annotations, dict) else ():
        if _ANNOTATIONS.fullmatch(name):
            path = ("metadata", "annotations", name)
            return Unconvertible(path, f"scaling by annotations is not converted; {_SCHEDULES}")
    return None
