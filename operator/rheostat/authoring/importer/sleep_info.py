"""Converts kube-green's SleepInfos into environments that are awake on a schedule."""

import re

from rheostat.api.base import GROUP, Json
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.fields import FieldReader
from rheostat.authoring.importer.triggers import cron

_EXCLUDED, _INCLUDED = f"{GROUP}/stays-awake", f"{GROUP}/sleeps"
_NAME = re.compile(r"[A-Za-z0-9][-.A-Za-z0-9]*")


def convert(draft: ImportDraft) -> None:
    spec = draft.spec()
    weekdays, zone = spec.text("weekdays"), spec.text("timeZone", "UTC")
    if "wakeUpAt" not in spec:
        raise spec.error("is missing, so nothing would wake the namespace; use `wake.services`", "wakeUpAt")
    wakes, sleeps = (_at(spec, name, weekdays) for name in ("wakeUpAt", "sleepAt"))
    schedules = cron.schedules_between(spec, wakes, sleeps)
    draft.window["targets"] = {"selector": _selector(draft, spec)}
    draft.window["idle"] = {"awake": [schedule | {"timeZone": zone} for schedule in schedules]}
    for name in ("suspendDeployments", "suspendStatefulSets"):
        if not spec.flag(name, default=True):
            draft.lost(
                (*spec.path, name), "an environment selects by label; leave those workloads out by one"
            )
    if not spec.flag("suspendCronJobs"):
        message = f"CronJobs are suspended too; label those that must go on with {_EXCLUDED}=true"
        draft.changed((*spec.path, "suspendCronJobs"), message)
    draft.general_to_do(spec.path, "set the chart's rbac.suspendCronJobs if an environment has CronJobs")
    draft.general_to_do(spec.path, "switch from kube-green while a namespace is awake, or its zeros are kept")
    draft.changed_in_general(
        spec.path,
        "a workload that is created or scaled up at night wakes the whole environment for 5 minutes",
    )
    draft.finish()


def _at(spec: FieldReader, name: str, weekdays: str) -> str:
    if not (found := re.fullmatch(r"([0-9]{1,2}):([0-9]{1,2})", spec.text(name).strip())):
        raise spec.error('must be one time of day in quotes, such as "20:00"', name)
    return f"{int(found[2])} {int(found[1])} * * {weekdays.replace(' ', '')}"


def _selector(draft: ImportDraft, spec: FieldReader) -> Json:
    """Returns the selector. A workload that is named gets a label, since a selector cannot name one."""
    labels: Json = {}
    requirements: list[Json] = [{"key": _EXCLUDED, "operator": "DoesNotExist"}]
    for included in spec.children("includeRef"):
        labels |= _labels(included) or _ask_for_label(draft, included, _INCLUDED)
    for excluded in spec.children("excludeRef"):
        given = _labels(excluded)
        requirements += [{"key": key, "operator": "NotIn", "values": [given[key]]} for key in given]
        if len(given) > 1:
            draft.changed(excluded.path, "a workload is left out if it has any one of these labels")
        if not given:
            _ask_for_label(draft, excluded, _EXCLUDED)
    return ({"matchLabels": labels} if labels else {}) | {"matchExpressions": requirements}


def _labels(reference: FieldReader) -> dict[str, str]:
    labels = reference.child("matchLabels")
    names = [str(path[-1]) for path in labels.unread()]
    if names:
        reference.skip("apiVersion", "kind")
    return {name: labels.text(name) for name in names}


def _ask_for_label(draft: ImportDraft, reference: FieldReader, label: str) -> Json:
    reference.skip("apiVersion")
    words = [reference.text("kind", "Deployment").lower(), reference.text("name"), draft.origin.key.namespace]
    if not all(_NAME.fullmatch(word) for word in words if word):
        raise reference.error("must name a workload")
    kind, name, namespace = words
    command = f"kubectl label {kind} {name}{f' -n {namespace}' * bool(namespace)} {label}=true"
    draft.to_do(reference.path, f"a selector cannot name a workload, so label it:\n{command}")
    return {label: "true"}
