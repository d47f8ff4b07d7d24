"""Reads conditions, and checks the kstatus rules that every policy's status must always follow."""

import json
import re


class BrokenStatus(Exception):
    """A status breaks a kstatus rule. This is no AssertionError, so `eventually` does not retry it."""


def condition(resource, kind="Ready"):
    """Returns the condition of that type, or None."""
    return next((c for c in resource.get("status", {}).get("conditions", ()) if c["type"] == kind), None)


def is_current(resource):
    """Returns whether the status describes the current generation of the spec."""
    return resource.get("status", {}).get("observedGeneration") == resource["metadata"]["generation"]


def check_status(resource):
    """Raises `BrokenStatus` if the resource is a policy whose status breaks a rule."""
    if not resource.get("apiVersion", "").startswith("rheostat.dev/"):
        return
    if faults := list(_faults(resource)):
        name = f"{resource['kind']}/{resource['metadata']['name']}"
        raise BrokenStatus(f"{name}: {'; '.join(faults)}\n{json.dumps(resource['status'], indent=2)}")


def _faults(resource):
    status = resource.get("status", {})
    conditions = status.get("conditions", [])
    observed = status.get("observedGeneration", -1)
    if not conditions and observed == -1:
        return
    if not 1 <= observed <= resource["metadata"]["generation"]:
        yield f"observedGeneration is {observed} at generation {resource['metadata']['generation']}"
    states = {c["type"]: c["status"] for c in conditions}
    if len(states) != len(conditions):
        yield "a condition appears twice"
    yield from _polarity_faults(states)
    for c in conditions:
        if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", c.get("reason", "")):
            yield f"{c['type']} has no CamelCase reason"
        if not c.get("lastTransitionTime"):
            yield f"{c['type']} has no lastTransitionTime"
        if c.get("observedGeneration") != observed:
            yield f"{c['type']} is of another generation than the status"


def _polarity_faults(states):
    if "Ready" not in states:
        yield "Ready is missing"
    abnormal = [kind for kind in ("Reconciling", "Stalled") if kind in states]
    if len(abnormal) == 2:
        yield "Reconciling and Stalled are both present"
    for kind in abnormal:
        if states[kind] != "True":
            yield f"{kind} is present but not True"
        if states.get("Ready") == "True":
            yield f"Ready is True beside {kind}"
