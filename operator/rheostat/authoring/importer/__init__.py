"""Converts the objects of the HPA, KEDA and kube-green into policies, for `rheostat import`."""

from collections.abc import Iterator, Sequence

from rheostat.authoring.files import Manifest
from rheostat.authoring.importer import hpa, http_scaled_object, keda, scaled_job, sleep_info
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.fields import Unconvertible
from rheostat.authoring.importer.inputs import Inputs
from rheostat.authoring.importer.other_autoscalers import refusal

_CONVERTERS = {
    ("autoscaling", "HorizontalPodAutoscaler"): hpa.convert,
    ("keda.sh", "ScaledObject"): keda.convert,
    ("keda.k8s.io", "ScaledObject"): keda.convert,
    ("keda.sh", "ScaledJob"): scaled_job.convert,
    ("http.keda.sh", "HTTPScaledObject"): http_scaled_object.convert,
    ("kube-green.com", "SleepInfo"): sleep_info.convert,
}


def convert_all(manifests: Sequence[Manifest]) -> Iterator[ImportDraft]:
    """Yields a draft for each autoscaler. The other manifests supply pod selectors and credentials."""
    inputs = Inputs(manifests)
    for manifest in manifests:
        if convert := _CONVERTERS.get((manifest.group, manifest.kind)):
            draft = ImportDraft(manifest, inputs)
            try:
                convert(draft)
            except Unconvertible as error:
                draft.abandon(error)
            yield draft
        elif refused := refusal(manifest):
            draft = ImportDraft(manifest, inputs)
            draft.abandon(refused)
            yield draft
