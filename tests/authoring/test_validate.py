import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import jsonschema
import pytest
from typer.testing import CliRunner

from rheostat.authoring import schemas
from rheostat.cli import build
from rheostat.providers.builtin import PROVIDERS

ROOT = Path(__file__).parents[2]
HEAD = "apiVersion: rheostat.dev/v1alpha1\nkind: {}\nmetadata: {{name: {}}}\nspec:\n"


def document(kind, name, spec):
    """The spec's first line is line 5."""
    return HEAD.format(kind, name) + textwrap.indent(textwrap.dedent(spec).strip(), "  ") + "\n"


def window(name="web", spec="idle: {when: metrics.queue == 0}", target="web"):
    return document("ScalingWindow", name, f"target: {{name: {target}}}\n{textwrap.dedent(spec).strip()}")


def source(name="web"):
    return document("MetricSource", name, "preset: vllm\npods: {selector: {}, port: 8000}")


def validate(*documents, flags=()):
    result = CliRunner().invoke(
        build(), ["validate", "-", "-o", "json", *flags], input="---\n".join(documents)
    )
    return result.exit_code, json.loads(result.stdout)["findings"]


def test_every_mistake_is_listed_with_its_line_its_field_and_what_to_write():
    spec = """
        maxReplica: 5
        minReplicas: "2"
        rules:
        - name: a
          window: 60
          replicas: metrics.queue / 4
        - {name: a, replicas: 1}
        behavior: {scaleUp: {selectPolicy: max}}
    """
    code, findings = validate(window(spec=spec))
    assert code == 1
    expected = [
        (4, "spec.maxReplicas", "required where there are rules"),
        (6, "spec.maxReplica", "did you mean maxReplicas?"),
        (7, "spec.minReplicas", "remove the quotes"),
        (10, "spec.rules[0].window", "write one like 500ms"),
        (11, "spec.rules[0].replicas", "4.0"),
        (12, "spec.rules[1]", "twice"),
        (13, "spec.behavior.scaleUp.selectPolicy", "did you mean Max?"),
    ]
    assert [(finding["line"], finding["field"]) for finding in findings] == [row[:2] for row in expected]
    assert all(text in finding["message"] for finding, (_, _, text) in zip(findings, expected, strict=True))


def test_an_unknown_metric_is_an_error_at_the_field_that_reads_it():
    spec = "sources: [web]\nvariables: [{name: q, expression: metrics.qeue}]\nidle: {when: variables.q == 0}"
    code, (finding,) = validate(window(spec=spec), source())
    assert (code, finding["field"]) == (1, "spec.variables[0].expression")
    assert "did you mean queue?" in finding["message"]


def test_a_dispatch_policy_is_checked_against_its_sources_too():
    spec = "requests: {selector: {}, port: 80}\nsources: [web]\nscore: -target.metrics.kvcache"
    _, (finding,) = validate(document("DispatchPolicy", "web", spec), source())
    assert (finding["field"], "kvCache" in finding["message"]) == ("spec.score", True)


def test_a_source_that_may_be_elsewhere_is_a_warning_unless_strict():
    files = window(spec="sources: [wbe]\nidle: {when: metrics.queue == 0}"), source()
    code, (finding,) = validate(*files)
    assert (code, finding["warning"], "did you mean web?" in finding["message"]) == (0, True, True)
    assert validate(*files, flags=["--strict"])[0] == 1


@pytest.mark.parametrize(
    ("files", "text"),
    [
        ([window(spec="sources: [a, b]\nidle: {when: 'true'}"), source("a"), source("b")], "both define"),
        ([window("a", "idle: {follows: b}", "a"), window("b", "idle: {follows: a}", "b")], "circle"),
        ([window("a", "idle: {when: 'true'}"), window("b", "idle: {when: 'true'}")], "scales it too"),
        ([source(), source()], "has this name too"),
        ([source().replace("MetricSource", "MetricsSource")], "did you mean MetricSource?"),
        ([source().replace("rheostat.dev/v1alpha1", "rheostat.io/v1")], "must be rheostat.dev/v1alpha1"),
        (["a: [\n"], "not YAML"),
    ],
    ids=["clash", "circle", "rivals", "twice", "kind", "group", "syntax"],
)
def test_other_findings(files, text):
    assert text in validate(*files)[1][0]["message"]


def test_other_groups_are_skipped_and_lists_are_opened(tmp_path):
    item = {
        "apiVersion": "rheostat.dev/v1alpha1",
        "kind": "MetricSource",
        "metadata": {"name": "a"},
        "spec": {},
    }
    (tmp_path / "list.JSON").write_text(
        json.dumps({"kind": "List", "items": [{"kind": "Pod"}, item]}, indent=1)
    )
    (tmp_path / "other.yml").write_text("apiVersion: example.com/v1\nkind: MetricSource\n---\n- a list\n")
    result = CliRunner().invoke(build(), ["validate", str(tmp_path)])
    assert result.stdout.splitlines() == [
        f"{tmp_path}/list.JSON:13: spec: give exactly one of {', '.join(PROVIDERS)}",
        "policies: 1, errors: 1, warnings: 0",
    ]


def test_a_path_that_does_not_exist_is_wrong_usage(tmp_path):
    assert CliRunner().invoke(build(), ["validate", str(tmp_path / "absent")]).exit_code == 2


def test_the_shipped_policies_are_valid():
    result = CliRunner().invoke(build(), ["validate", str(ROOT / "policies")])
    assert result.exit_code == 0, result.stdout


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_the_yaml_examples_of_the_docs_are_valid(page):
    blocks = [
        textwrap.dedent(block) for block in re.findall(r"```yaml\n(.*?)\n *```", page.read_text(), re.DOTALL)
    ]
    errors = [finding for block in blocks for finding in validate(block)[1] if not finding["warning"]]
    assert [error for error in errors if "name a MetricSource" not in error["message"]] == []


def test_the_committed_schemas_are_current_and_are_json_schema(tmp_path):
    schemas.write(tmp_path)
    generated, committed = (
        {file.name: file.read_text() for file in it.iterdir()} for it in (tmp_path, ROOT / "schemas")
    )
    assert generated == committed, "run `make crds`"
    for text in generated.values():
        jsonschema.Draft7Validator.check_schema(json.loads(text))


@pytest.mark.parametrize("arguments", [["--help"], ["validate", str(ROOT / "policies")]])
def test_offline_commands_import_neither_kopf_nor_the_kubernetes_client(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rheostat", *arguments]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "typer" in imported
    assert not imported & {"kopf", "kubernetes", "aiohttp"}


@pytest.mark.parametrize("kind", ["HorizontalPodAutoscaler", "ScaledObject"])
def test_another_autoscaler_of_the_target_is_a_warning_unless_the_policy_rehearses(kind):
    other = f"kind: {kind}\nmetadata: {{name: old}}\nspec: {{scaleTargetRef: {{name: web}}}}\n"
    spec = "maxReplicas: 2\nrules: [{name: a, replicas: 1}]"
    code, (finding,) = validate(window(spec=spec), other)
    assert (code, f"{kind} old" in finding["message"]) == (0, True)
    assert validate(window(spec=f"{spec}\ndryRun: true"), other) == (0, [])


def test_a_key_given_twice_is_an_error_only_in_a_policy_and_hides_no_other_finding():
    foreign = "apiVersion: v1\nkind: Service\nmetadata: {labels: {app: a, app: a}}\n"
    assert validate(foreign, source()) == (0, [])
    code, findings = validate(source() + "  preset: sglang\n  intervall: 1s\n", foreign)
    assert (code, [(finding["line"], finding["field"]) for finding in findings]) == (
        1,
        [(7, "spec.preset"), (8, "spec.intervall")],
    )


def routed(*sources, filters="[{name: room, expression: target.load < 4}]"):
    rules = "rules: [{name: load, replicas: (metrics.queue + metrics.running) / 8.0}]"
    return (
        source(),
        document("MetricSource", "queue", "router: {dispatchPolicy: front}"),
        document("DispatchPolicy", "front", f"requests: {{selector: {{}}, port: 8000}}\nfilters: {filters}"),
        window(spec=f"sources: [{', '.join(sources)}]\nmaxReplicas: 9\n{rules}"),
    )


def test_rules_that_cannot_see_a_router_s_queue_get_a_warning():
    code, [finding] = validate(*routed("web"))
    assert code == 0
    assert "cannot see the requests that the DispatchPolicy front queues" in finding["message"]
    assert validate(*routed("web", "queue")) == (0, [])
    assert validate(*routed("web", filters="[]")) == (0, [])


def test_an_objective_on_a_router_that_never_queues_gets_a_warning():
    text = (ROOT / "policies/objective.yaml").read_text()
    assert validate(text) == (0, [])
    code, [finding] = validate(text.replace("target.load < 8}", "target.load < 8, soft: true}"))
    assert (code, "nothing waits in the router" in finding["message"]) == (0, True)


def test_a_default_window_that_an_objective_shortens_gets_a_warning():
    text = (ROOT / "policies/objective.yaml").read_text()
    text += "  behavior: {scaleDown: {stabilizationWindowSeconds: 300}}\n"
    code, [finding] = validate(text)
    assert (code, "stands for 60; write 301" in finding["message"]) == (0, True)
    assert validate(text.replace("300", "301")) == (0, [])


def test_a_routes_source_and_wake_must_exist():
    text = (ROOT / "policies/two-models.yaml").read_text()
    code, [finding] = validate(text.replace("route: code}", "route: cod}"))
    assert (code, "has no route cod; did you mean code" in finding["message"]) == (1, True)
    code, [finding] = validate(text.replace("wake: code", "wake: cod"))
    assert (code, finding["field"]) == (0, "spec.requests.routes[2].wake")


def test_a_router_source_must_name_a_policy_that_routers_serve():
    measuring = document("MetricSource", "queue", "router: {scalingWindow: web}")
    code, [finding] = validate(measuring)
    assert (code, "no ScalingWindow named web" in finding["message"]) == (0, True)
    code, [finding] = validate(measuring, window(spec="idle: {when: 'true'}"))
    assert (code, "has no `wake`" in finding["message"]) == (1, True)


def test_a_rule_on_the_clock_alone_is_said_not_to_wake_its_target():
    rule = "maxReplicas: 3\nrules: [{name: warm, when: now.getHours() > 7, replicas: 1}]"
    code, [finding] = validate(window(spec=f"{rule}\nidle: {{when: 'true'}}"))
    assert (code, "neither wakes a sleeping target" in finding["message"]) == (0, True)
    assert validate(window(spec=rule)) == (0, [])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (source() + "  tolerateMissing: -1\n", "must be a count"),
        (source() + "  tolerateMissing: 101%\n", "whole percentage"),
        (source() + "  tolerateMissing: '2'\n", "without quotes"),
        (
            document(
                "MetricSource", "a", "external: {}\nmetrics: [{name: a, metric: a}]\ntolerateMissing: 1"
            ),
            "several",
        ),
        (document("MetricSource", "a", "router: {}"), "exactly one of dispatchPolicy, scalingWindow"),
        (window(spec="maxReplicas: 3\nrules: [{name: a, keepFor: 1m, replicas: 1}]"), "keepFor needs when"),
    ],
)
def test_mistakes_in_tolerances_routers_and_kept_rules_are_errors(given, message):
    code, [finding] = validate(given)
    assert (code, message in finding["message"]) == (1, True), finding


def test_a_window_that_measures_only_its_own_connections_is_told_to_have_a_front():
    measuring = document("MetricSource", "queue", "router: {scalingWindow: web}")
    spec = "sources: [queue]\nidle: {when: metrics.inFlight == 0}\nwake: {service: web%s}"
    code, [finding] = validate(measuring, window(spec=spec % ""))
    assert (code, "add wake.front" in finding["message"]) == (0, True)
    assert validate(measuring, window(spec=spec % ", front: web-front")) == (0, [])


@pytest.mark.parametrize(
    ("api_version", "kind", "errors"),
    [
        ("batch/v1", "Job", 1),
        ("apps/v1", "Job", 1),
        ("apps/v1", "DaemonSet", 1),
        ("example.com/v1", "Job", 0),
    ],
)
def test_a_target_without_a_scale_subresource_is_an_error_that_says_what_to_use(api_version, kind, errors):
    target = f"render, apiVersion: {api_version}, kind: {kind}"
    code, findings = validate(window(spec="idle: {when: 'true'}", target=target))
    assert (code, [finding["field"] for finding in findings]) == (errors, ["spec.target.kind"] * errors)
    assert all("a Deployment" in finding["message"] for finding in findings)


def test_a_policy_with_a_huge_list_is_refused_with_one_error():
    code, (finding,) = validate(window(spec="sources: [" + "1," * 50_000 + "]"))
    assert (code, finding["message"]) == (1, "the policy has more than 50,000 values; shorten its lists")
