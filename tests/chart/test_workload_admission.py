"""The chart's admission policies keep Rheostat's rights on CronJobs and pods to what it needs."""

import json

from tests.support.environments import cron_job
from tests.support.helm import NAMESPACE, only, render
from tests.support.waiting import eventually
from tests.support.workloads import pod

OPERATOR = f"system:serviceaccount:{NAMESPACE}:rheostat-operator"
IMAGE = {"spec": {"containers": [{"name": "server", "image": "other"}]}}


def test_rheostat_may_suspend_and_annotate_but_not_change_what_runs(namespace):
    objects = render({"rbac": {"suspendCronJobs": True, "annotatePods": True}})
    for kind in ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"):
        namespace.apply(*(only(objects, kind, f"rheostat-{name}") for name in ("cronjobs", "pods")))
    namespace.kubectl("create", "rolebinding", "all", "--clusterrole=cluster-admin", f"--user={OPERATOR}")
    namespace.apply(cron_job("app"), pod("app"))

    def refusal(kind, patch):
        flags = f"--patch={json.dumps(patch)}", f"--as={OPERATOR}", "--dry-run=server"
        return namespace.kubectl("patch", kind, "app", *flags, check=False).stderr

    for kind, patch in (
        ("cronjob", {"spec": {"jobTemplate": {"spec": {"template": IMAGE}}}}),
        ("cronjob", {"metadata": {"labels": {"rheostat.dev/use": "true"}}}),
        ("pod", IMAGE),
        ("pod", {"metadata": {"labels": {"app": "other"}}}),
    ):
        eventually(lambda kind=kind, patch=patch: "Rheostat may only" in refusal(kind, patch))
    assert refusal("cronjob", {"spec": {"suspend": True}}) == ""
    assert refusal("pod", {"metadata": {"annotations": {"a": "1"}}}) == ""
