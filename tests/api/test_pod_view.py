import pytest
from kubernetes.utils.quantity import parse_quantity as reference

from rheostat import cel
from rheostat.api.pod_view import POD, pod_view
from rheostat.api.units import parse_quantity


@pytest.mark.parametrize(
    "text", ["0", "2", "100m", "1.5", ".5", "5n", "7u", "3k", "1Ki", "1.5Gi", "1E", "1E3", "1e-3", 4]
)
def test_quantities_are_read_as_the_official_client_reads_them(text):
    assert parse_quantity(text) == float(reference(text))


@pytest.mark.parametrize("text", ["", "1GB", "1 Gi", "NaN", "1K"])
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    "rule",
    [
        "pod.metadata.labels.size() + pod.metadata.annotations.size() + pod.spec.nodeSelector.size() == 0",
        "pod.metadata.name + pod.spec.priorityClassName + pod.status.phase == ''",
        "pod.spec.priority + 1.0 == 1.0 && !pod.spec.hostNetwork",
        "pod.spec.containers.all(c, c.resources.limits.size() == 0 && c.image == '')",
        "pod.spec.tolerations.all(t, t.key == '') && pod.metadata.ownerReferences.size() == 0",
    ],
)
def test_what_a_pod_leaves_out_is_present_and_empty(rule):
    bare = {"spec": {"containers": [{"name": "c"}], "tolerations": [{"operator": "Exists"}]}}
    assert cel.compile(rule, {"pod": POD}).evaluate({"pod": pod_view(bare)}) is True


def test_an_amount_too_large_for_a_double_is_infinite():
    pod = {"spec": {"containers": [{"resources": {"requests": {"memory": "1e1002"}}}]}}
    assert pod_view(pod)["spec"]["containers"][0]["resources"]["requests"] == {"memory": float("inf")}
