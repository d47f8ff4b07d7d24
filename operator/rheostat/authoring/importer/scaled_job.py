"""Converts KEDA's ScaledJobs into a suspended CronJob as the template, and a policy that targets it."""

from rheostat.api.base import Json
from rheostat.authoring.importer import keda, triggers, window
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.environment import ContainerVariables
from rheostat.authoring.importer.fields import FieldReader, as_flag, dig
from rheostat.authoring.importer.triggers.trigger import ALWAYS_INACTIVE
from rheostat.providers.auth import USE_LABEL

_LONGEST_NAME = 52


def convert(draft: ImportDraft) -> None:
    spec = draft.spec()
    template = _cron_job(draft, spec)
    least = spec.whole("minReplicaCount", 0)
    target = {"apiVersion": "batch/v1", "kind": "CronJob", "name": template["metadata"]["name"]}
    draft.window |= {
        "target": target,
        "minReplicas": least,
        "maxReplicas": spec.whole("maxReplicaCount", 100),
    }
    environment = ContainerVariables(draft, spec.text("envSourceContainerName", ""))
    signals = triggers.convert(draft, spec.children("triggers"), environment, for_formula=False)
    keda.set_interval(draft, spec)
    inactive = " && ".join(signal.inactive for signal in signals if signal.inactive != ALWAYS_INACTIVE)
    # KEDA keeps its minimum of Jobs in addition to those that the triggers ask for.
    extra = _strategy(draft, spec.child("scalingStrategy")) + (f" + {window.double(least)}" if least else "")
    for rule in draft.rules:
        if "schedule" not in rule:
            rule["replicas"] = f"({rule['replicas']}){extra}" if extra else rule["replicas"]
            rule.update({"when": f"!({inactive})"} if inactive else {})
    if (spec.child("rollout").take("strategy") or spec.take("rolloutStrategy")) != "gradual":
        draft.changed_in_general(spec.path, "an edit of the template leaves the running Jobs alone")
    if as_flag(draft.annotations().text("autoscaling.keda.sh/paused", "false")) is not False:
        draft.window["suspend"] = True
    draft.general_to_do(spec.path, "set the chart's rbac.createJobs, so that Rheostat may create Jobs")
    draft.companions.append(template)
    draft.finish()


def _cron_job(draft: ImportDraft, spec: FieldReader) -> Json:
    job = spec.take("jobTargetRef")
    if not isinstance(pod := dig(job, "template", "spec"), dict):
        raise spec.error("must be a Job's spec, with a pod template", "jobTargetRef")
    pod = {"restartPolicy": "OnFailure"} | pod  # KEDA fills this in, and a CronJob needs it.
    labels = dig(draft.origin.body, "metadata", "labels")
    name = draft.origin.key.name[:_LONGEST_NAME].rstrip(".-")
    return {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": draft.metadata("CronJob", name) | {"labels": {USE_LABEL: "true"}},
        "spec": {
            "suspend": True,
            "schedule": "@yearly",
            **{
                limit: spec.whole(limit, 100)
                for limit in ("successfulJobsHistoryLimit", "failedJobsHistoryLimit")
            },
            "jobTemplate": ({"metadata": {"labels": labels}} if labels else {})
            | {"spec": job | {"template": job["template"] | {"spec": pod}}},
        },
    }


def _strategy(draft: ImportDraft, given: FieldReader) -> str:
    """Returns the CEL to add to each rule. KEDA's default counts the messages that running Jobs work on."""
    if given.text("multipleScalersCalculation", "max") != "max" and len(draft.rules) > 1:
        draft.lost((*given.path, "multipleScalersCalculation"), "the highest rule wins; combine them in one")
    strategy, path = given.text("strategy", "default"), (*given.path, "strategy")
    if strategy in ("accurate", "eager"):
        given.skip("pendingPodConditions")
        draft.changed(path, "it asks for one Job for each that has a Ready pod, and the rest by the queue")
        return " + readyReplicas"
    if strategy != "default":
        given.discard()
        draft.lost(path, "write the formula as a rule, in which `replicas` is the number of unfinished Jobs")
    return ""
