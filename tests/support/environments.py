"""Environments, CronJobs and quotas for tests on a cluster."""

import json

from tests.support.workloads import deployment

DB = {"tier": "db"}
GPU = "requests.nvidia.com/gpu"


def member(name, replicas=1, labels=None, kind="Deployment", **settings):
    """Returns a workload that has `labels` itself, and not only on its pods."""
    body = deployment(name, replicas, **settings) | {"kind": kind}
    body["metadata"]["labels"] = labels or {}
    return body


def cron_job(name, *, suspend=False, labels=None, job=(), **settings):
    template = deployment(name, **settings)["spec"]["template"]
    template["spec"]["restartPolicy"] = "Never"
    spec = {
        "schedule": "0 0 29 2 *",
        "suspend": suspend,
        "jobTemplate": {"spec": {"template": template, **dict(job)}},
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
    }


def job_template(name, **settings):
    return cron_job(name, suspend=True, labels={"rheostat.dev/use": "true"}, **settings)


def environment(name="env", targets=(), **spec):
    """Returns a policy for the whole namespace, which wakes the workloads of `DB` first."""
    targets = {"selector": {}, "wakeOrder": [{"matchLabels": DB}], **dict(targets)}
    spec = {"targets": targets, **spec}
    return {
        "apiVersion": "rheostat.dev/v1alpha1",
        "kind": "ScalingWindow",
        "metadata": {"name": name},
        "spec": spec,
    }


def on_gpus(body, gpus=1):
    pod = body["spec"]["template"]["spec"] if "template" in body["spec"] else body["spec"]
    pod["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": gpus}}
    return body


def gpu_quota(gpus):
    spec = {"hard": {GPU: str(gpus)}}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": spec}


def revisions(namespace, *kinds):
    """Returns a function that gives every later change to objects of these kinds, in the order of etcd."""
    paths = [namespace.path(kind) for kind in kinds]
    versions = {path: namespace.request("GET", path)["metadata"]["resourceVersion"] for path in paths}

    def since():
        queries = (f"{path}?watch=1&timeoutSeconds=1&resourceVersion={versions[path]}" for path in paths)
        lines = [
            line for query in queries for line in namespace.kubectl("get", "--raw", query).stdout.splitlines()
        ]
        return sorted(
            map(json.loads, lines), key=lambda change: int(change["object"]["metadata"]["resourceVersion"])
        )

    return since
