"""Tests the chart's dashboard and alert rules."""

import json
import re
import shutil
import subprocess

import pytest
import yaml
from prometheus_client import CollectorRegistry

from rheostat.operator.scaling.telemetry import ScalingMetrics
from rheostat.router.metrics import RouterMetrics, export_capacity
from rheostat.runtime.clock import Clock
from tests.released import released
from tests.support import routing
from tests.support.helm import only, render

POLICY = 'namespace="shop",policy="web"'
SOURCE = 'namespace="shop",source="web"'


@pytest.fixture(scope="module")
def objects():
    return render({"dashboard": {"enabled": True}, "prometheusRule": {"enabled": True}})


@pytest.fixture
def alerts(objects):
    return only(objects, "PrometheusRule", "rheostat-alerts")["spec"]


@pytest.fixture
def queries(objects):
    config = only(objects, "ConfigMap", "rheostat-dashboard")
    assert config["metadata"]["labels"]["grafana_dashboard"] == "1"
    panels = json.loads(config["data"]["rheostat.json"])["panels"]
    return [query["expr"].replace("$__rate_interval", "1m") for panel in panels for query in panel["targets"]]


@pytest.fixture
def promtool(tmp_path):
    if shutil.which("promtool") is None:
        pytest.skip("promtool is not installed")

    def run(*arguments, **files):
        for name, content in files.items():
            (tmp_path / name).write_text(yaml.safe_dump(content))
        return subprocess.run(
            ["promtool", *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
        )

    return run


def test_every_metric_that_is_used_is_one_that_a_role_has(alerts, queries):
    """The compatibility test checks that a running operator exposes each of the released metrics."""
    ScalingMetrics(registry := CollectorRegistry(), Clock())
    RouterMetrics(registry)
    export_capacity(registry, routing.capacity())
    suffixes = {"counter": "_total", "histogram": "_bucket"}
    offered = {family.name + suffixes.get(family.type, "") for family in registry.collect()}
    offered |= {fact.split()[1] for fact in released("metrics") if fact.startswith("operator ")}
    offered |= {"rheostat_shard", "rheostat_shards"}  # The test of the shards reads these.
    used = set(re.findall(r"rheostat_\w+", json.dumps([alerts, queries])))
    assert used
    assert used <= offered


def test_promtool_accepts_the_alerts_and_the_dashboard_s_queries(promtool, alerts, queries):
    records = [{"record": f"panel_{index}", "expr": query} for index, query in enumerate(queries)]
    panels = {"groups": [{"name": "dashboard", "rules": records}]}
    result = promtool("check", "rules", "alerts", "panels", alerts=alerts, panels=panels)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_fires_on_its_fault_and_none_on_a_healthy_operator(promtool, alerts):
    healthy = {
        **{f'rheostat_leader{{pod="{shard}"}}': "1+0x30" for shard in (0, 1, 2)},
        **{f'rheostat_shard{{pod="{shard}"}}': f"{shard}+0x30" for shard in (0, 1, 2)},
        **{f'rheostat_shards{{pod="{shard}"}}': "2+0x30" for shard in (0, 1, 2)},
        f"rheostat_scaling_unknown{{{POLICY}}}": "0+0x30",
        f"rheostat_scaling_blocked{{{POLICY}}}": "0+0x30",
        f"rheostat_scaling_held{{{POLICY}}}": "0+0x30",
        f"rheostat_scaling_current_replicas{{{POLICY}}}": "3+0x30",
        f'rheostat_scaling_desired_replicas{{{POLICY},acting="true"}}': "3+0x30",
        'rheostat_scaling_current_replicas{namespace="shop",policy="dry"}': "3+0x30",
        'rheostat_scaling_desired_replicas{namespace="shop",policy="dry",acting="false"}': "9+0x30",
        f"rheostat_source_targets{{{SOURCE}}}": "2+0x30",
        f"rheostat_source_fresh_targets{{{SOURCE}}}": "2+0x30",
        'rheostat_scaling_decision_lag_seconds_bucket{le="1"}': "0+60x30",
        'rheostat_scaling_decision_lag_seconds_bucket{le="10"}': "0+60x30",
        'rheostat_scaling_decision_lag_seconds_bucket{le="+Inf"}': "0+60x30",
    }
    faults = {
        "RheostatHasNoLeader": {'rheostat_leader{pod="1"}': "0+0x30"},
        "RheostatScalingIsBlind": {f"rheostat_scaling_unknown{{{POLICY}}}": "1+0x30"},
        "RheostatTargetIsNotScaled": {f"rheostat_scaling_current_replicas{{{POLICY}}}": "1+0x30"},
        "RheostatScaleUpIsBlocked": {f"rheostat_scaling_blocked{{{POLICY}}}": "1+0x30"},
        "RheostatScaleDownIsHeld": {f"rheostat_scaling_held{{{POLICY}}}": "1+0x30"},
        "RheostatSourceIsStale": {f"rheostat_source_fresh_targets{{{SOURCE}}}": "1+0x30"},
        "RheostatDecisionsAreLate": {'rheostat_scaling_decision_lag_seconds_bucket{le="1"}': "0+0x30"},
    }
    assert set(faults) == {rule["alert"] for group in alerts["groups"] for rule in group["rules"]}

    def case(series, firing):
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "25m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
        }
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}

    cases = [case(healthy, []), *(case(healthy | fault, [name]) for name, fault in faults.items())]
    cases.append(case({}, ["RheostatHasNoLeader"]))
    result = promtool(
        "test", "rules", "cases", alerts=alerts, cases={"rule_files": ["alerts"], "tests": cases}
    )
    assert result.returncode == 0, result.stdout + result.stderr
