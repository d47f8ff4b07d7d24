"""Runs the Argo CD health checks on real statuses, in Lua 5.1, which Argo CD's interpreter follows."""

import json
import os
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from rheostat.api.status import Ready, Report, Stalled, Waiting, settle
from rheostat.kinds import KINDS

CHECKS = yaml.safe_load((Path(__file__).parents[2] / "docs/argocd-health.yaml").read_text())["data"]
KEY = "resource.customizations.health.rheostat.dev_"

needs_lua = pytest.mark.skipif(
    not shutil.which("lua5.1") and "CI" not in os.environ, reason="needs Debian's lua5.1"
)


def literal(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{literal(key)}] = {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(literal, value)) + "}"
    return json.dumps(value)


def health(status, *, generation=1, **spec):
    resource = {"metadata": {"generation": generation}, "spec": spec} | ({"status": status} if status else {})
    # Argo CD withholds most of Lua's library, so the script gets next to none here.
    program = f"""
        local check = assert(loadstring([==[{CHECKS[KEY + "ScalingWindow"]}]==]))
        local health = setfenv(check, {{ipairs = ipairs, obj = {literal(resource)}}})()
        io.write(health.status, ": ", health.message)
    """
    return subprocess.run(["lua5.1", "-"], input=program, capture_output=True, text=True, check=True).stdout


def status_of(outcome):
    return settle({}, Report(outcome), 1, datetime(2026, 1, 1, tzinfo=UTC))


def test_every_kind_has_the_same_check():
    assert {KEY + kind for kind in KINDS} <= CHECKS.keys()
    assert len(set(CHECKS.values())) == 1


@needs_lua
@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (Ready("Scaling", "all is well"), "Healthy: all is well"),
        (Waiting("TargetNotFound", "no such Deployment"), "Progressing: no such Deployment"),
        (Stalled("Conflict", "an HPA owns it"), "Degraded: an HPA owns it"),
    ],
)
def test_health_follows_the_conditions(outcome, expected):
    assert health(status_of(outcome)) == expected


@needs_lua
@pytest.mark.parametrize(
    "status", [None, {"observedGeneration": -1}, status_of(Ready("A", "")), status_of(Stalled("B", ""))]
)
def test_a_status_of_an_older_generation_counts_for_nothing(status):
    assert health(status, generation=2).startswith("Progressing: Waiting for Rheostat")


@needs_lua
def test_a_policy_is_suspended_once_rheostat_has_seen_that():
    status = status_of(Ready("Suspended", ""))
    assert health(status, suspend=True).startswith("Suspended")
    assert health(status, suspend=True, generation=2).startswith("Progressing")
    assert health(status, suspend=False).startswith("Healthy")
