"""A steady stream of requests through both webhooks, which must all be answered."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from rheostat.sandbox.client import ApiError

_MOST_ROUNDS = 5000


def scaling_window(name, replicas):
    spec = {"target": {"name": "absent"}, "maxReplicas": 9, "rules": [{"name": "a", "replicas": replicas}]}
    return {
        "apiVersion": "rheostat.dev/v1alpha1",
        "kind": "ScalingWindow",
        "metadata": {"name": name},
        "spec": spec,
    }


@contextlib.contextmanager
def admission_load(namespace, image):
    """Fails if a pod or a valid policy is refused, an invalid one is stored, or a webhook is skipped."""
    namespace.label_namespace({"rheostat.dev/dispatch": "enabled"})
    calls, missed = _dispatch_calls(namespace)
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        rounds = pool.submit(_send, namespace, image, stop)
        try:
            yield
        finally:
            stop.set()
    calls_after, missed_after = _dispatch_calls(namespace)
    assert rounds.result() >= 10
    # The first pod may be created before the namespace's label is seen.
    assert calls_after - calls >= rounds.result() - 1
    assert missed_after == missed


def _send(namespace, image, stop):
    spec = {"schedulingGates": [{"name": "example.com/never"}], "containers": [{"name": "a", "image": image}]}
    for done in range(_MOST_ROUNDS):
        if stop.wait(0.05):
            return done
        namespace.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod-{done}"}, "spec": spec}
        )
        namespace.delete("Pod", f"pod-{done}")
        namespace.create(scaling_window("good", "1 + 1"), dryRun="All")
        assert _refusal(namespace, scaling_window("bad", "1 +")) == 422
    return _MOST_ROUNDS


def _refusal(namespace, policy):
    try:
        namespace.create(policy, dryRun="All")
    except ApiError as error:
        if error.status != 422:
            raise
        return error.status
    return None


def _dispatch_calls(cluster):
    """Returns how often the API server called the pod webhook, and how often it got no answer."""
    lines = [
        line for line in cluster.request("GET", "/metrics").splitlines() if "dispatch.rheostat.dev" in line
    ]
    samples = [
        sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples
    ]
    return [
        sum(sample.value for sample in samples if sample.name == f"apiserver_admission_webhook_{name}")
        for name in ("request_total", "fail_open_count")
    ]
