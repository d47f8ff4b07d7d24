"""Reads, suspends and resumes CronJobs, and makes and reads the Jobs that use one as a template."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rheostat.api.base import GROUP, Json, Key
from rheostat.api.pod_resources import Amounts, template_resources
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import CRON_JOBS, JOBS

TEMPLATE_LABEL = f"{GROUP}/template"
"""Each Job that Rheostat creates has this label, with the UID of its CronJob."""


class CronJob(NamedTuple):
    """Holds the fields that are kept of a CronJob."""

    uid: str
    resource_version: str
    labels: Mapping[str, str]
    suspended: bool
    active: bool
    """A Job that its schedule started has not finished."""
    pod: Amounts
    parallelism: int


def read_cron_job(body: Json) -> CronJob:
    metadata, template = body["metadata"], body["spec"]["jobTemplate"]
    return CronJob(
        metadata["uid"],
        metadata["resourceVersion"],
        metadata.get("labels", {}),
        suspended=body["spec"].get("suspend", False),
        active=bool(body.get("status", {}).get("active")),
        pod=template_resources(template),
        parallelism=template["spec"].get("parallelism", 1),
    )


async def set_suspended(client: Client, key: Key, seen: CronJob, *, suspended: bool) -> CronJob:
    """Fails with a conflict if the CronJob has changed in any way since it was `seen`."""
    patch = {"metadata": {"resourceVersion": seen.resource_version}, "spec": {"suspend": suspended}}
    return read_cron_job(await client.patch(CRON_JOBS.path(*key), patch))


class Job(NamedTuple):
    """Holds the fields that are kept of a Job."""

    uid: str
    template: str
    number: int
    ended: str
    """This is Complete or Failed, or it is empty while the Job is unfinished."""
    ready: bool


def read_job(body: Json) -> Job:
    metadata, status = body["metadata"], body.get("status", {})
    true = {condition["type"] for condition in status.get("conditions", ()) if condition["status"] == "True"}
    ending = metadata["name"].rpartition("-")[2]
    number = int(ending) if ending.isdecimal() and len(ending) < 10 else 0
    ended = min(true & {"Complete", "Failed"}, default="")
    return Job(metadata["uid"], metadata["labels"][TEMPLATE_LABEL], number, ended, bool(status.get("ready")))


def watch_jobs(client: Client, namespaces: Sequence[str]) -> Informer[Job]:
    return Informer(ListWatch(client, JOBS, namespaces=namespaces, labels=TEMPLATE_LABEL), read_job)


async def list_jobs(client: Client, namespace: str, template: str) -> list[Job]:
    """Returns the Jobs that Rheostat has made from the CronJob with this UID, as the API server has them."""
    listed = await client.items(JOBS.path(namespace), {"labelSelector": f"{TEMPLATE_LABEL}={template}"})
    return list(map(read_job, listed))


def job_from(cron_job: Json, number: int) -> Json:
    """Returns a Job of the template. The CronJob owns it, so the CronJob's history limits apply."""
    name, uid = cron_job["metadata"]["name"], cron_job["metadata"]["uid"]
    template = cron_job["spec"]["jobTemplate"]
    given = template.get("metadata") or {}
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": name, "uid": uid, "controller": True}
    metadata = {
        "name": f"{name[:44].rstrip('.-')}-{uid[:5]}-{number}",
        "labels": given.get("labels", {}) | {TEMPLATE_LABEL: uid},
        "annotations": given.get("annotations", {}),
        "ownerReferences": [owner],
    }
    return {"metadata": metadata, "spec": template["spec"]}
