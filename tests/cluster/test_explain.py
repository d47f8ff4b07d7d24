"""`rheostat explain`, run as a user runs it, against each of the three roles."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from rheostat.kube import explain_requests
from rheostat.kube.client import Client
from rheostat.kube.credentials import Credentials
from rheostat.runtime.clock import Clock
from rheostat.runtime.explainer import Explainer
from tests.support import dispatching, routing
from tests.support.agents import Agent
from tests.support.helm import only, render
from tests.support.policies import fixed_count
from tests.support.waiting import eventually
from tests.support.workloads import deployment, vllm_page

SOURCE = """
    apiVersion: rheostat.dev/v1alpha1
    kind: MetricSource
    metadata: {name: llama}
    spec:
      interval: 200ms
      staleAfter: 1m
      preset: vllm
      pods: {selector: {matchLabels: {app: llama}}, port: 8000}
"""


def explain(namespace, *arguments, kubeconfig=None):
    command = [sys.executable, "-m", "rheostat", "explain", "-n", namespace.name, "--timeout=60s", *arguments]
    command += ["--kubeconfig", str(kubeconfig or namespace.kubeconfig)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def told(namespace, *arguments):
    result = explain(namespace, *arguments, "--output=json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def user(namespace, folder, name, rules):
    """The kubeconfig of a ServiceAccount with those rights in the namespace."""
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    namespace.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    namespace.apply(rbac | {"kind": "Role", "rules": rules})
    namespace.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={namespace}:{name}")
    config = yaml.safe_load(namespace.kubectl("config", "view", "--flatten").stdout)
    config["users"][0]["user"] = {"token": namespace.kubectl("create", "token", name).stdout.strip()}
    (folder / name).write_text(yaml.safe_dump(config))
    return folder / name


def test_kubectl_shows_the_winner_the_inputs_and_the_idle_clock(namespace, monkeypatch):
    window = fixed_count("llama", "metrics.running / 4.0", sources=["llama"], maxReplicas=1)
    window["spec"]["idle"] = {"when": "metrics.queue == 0", "for": "1h"}
    namespace.apply(deployment("llama", metrics=vllm_page(running=3)), SOURCE, window)
    (pod,) = namespace.wait_for_pods("app=llama", 1)
    namespace.wait_for("MetricSource", "llama")
    namespace.wait_for("ScalingWindow", "llama")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")

    def shows_it_all():
        text = subprocess.check_output(
            [namespace.workspace.kubectl, "rheostat", "explain", "sw/llama", "-n", namespace.name],
            env=namespace.environment,
            text=True,
        )
        assert all(
            part in text for part in ("rule fixed asks for 1", "metrics.running = 3", " of 1h", "AGE")
        ), text
        return True

    eventually(shows_it_all)
    assert pod["metadata"]["name"] in json.dumps(
        told(namespace, "metricsource", "llama")["tables"]["Samples"]
    )
    assert namespace.list("Lease", explain_requests.LABEL) == []


def test_each_scheduler_is_shown_with_the_filter_that_dropped_it(new_namespace):
    namespace = new_namespace(dispatching.ENABLED)
    with dispatching.IdleSchedulers(namespace) as schedulers:
        first, second = schedulers.names
        dispatching.start(
            namespace, dispatching.policy(schedulers=schedulers.entries(), filters=dispatching.only(second))
        )
        namespace.create(dispatching.pod("work"))
        tables = told(namespace, "dispatchpolicies.rheostat.dev/batch")["tables"]
    assert "only" in next(row for row in tables["Latest choice"] if first in row.values()).values()
    assert [(row["scheduler"], row["pod"]) for row in tables["Waiting pods"]] == [
        (second, f"{namespace}/work")
    ]


def test_a_router_answers_for_requests(namespace):
    namespace.apply(deployment("llama"), routing.policy())
    (pod,) = namespace.wait_for_pods("app=llama", 1)
    address = routing.address(namespace, "DispatchPolicy", "llama", "proxy")
    eventually(lambda: routing.call(address).status == 200)
    answer = told(namespace, "DispatchPolicy/llama")
    assert answer["answeredBy"].startswith("router")
    assert pod["metadata"]["name"] in json.dumps(answer["tables"])


@pytest.mark.xdist_group("agent")
def test_an_agent_answers_with_its_allocations_and_their_owners(namespace, tmp_path, free_port):
    with contextlib.closing(Agent(namespace, tmp_path, free_port())) as agent:
        agent.run_pod("build")
        agent.process.start()
        name = agent.apply(allocate={"cpuLimit": "0.5"})
        namespace.wait_for("ResourcePlugin", name, reason="Running")
        answer = told(namespace.within("rheostat-system"), f"resourceplugin/{name}", "--node", agent.name)
    (row,) = answer["tables"]["Allocations"]
    assert {0.5, name} <= set(row.values())


def test_asking_takes_the_right_to_read_the_policy_and_the_right_to_ask(namespace, new_namespace, tmp_path):
    other = new_namespace()
    for tenant in (namespace, other):
        tenant.apply(fixed_count("web", 1, suspend=True))
    read, ask = only(render({}), "ClusterRole", "rheostat-explain")["rules"]
    allowed = user(namespace, tmp_path, "both", [read, ask])
    assert "Suspended" in explain(namespace, "sw/web", kubeconfig=allowed).stdout
    refusals = [
        explain(other, "sw/web", kubeconfig=allowed),
        explain(namespace, "sw/web", kubeconfig=user(namespace, tmp_path, "reader", [read])),
        explain(namespace, "sw/web", kubeconfig=user(namespace, tmp_path, "asker", [ask])),
    ]
    assert [(result.returncode, result.stdout, "is forbidden" in result.stderr) for result in refusals] == [
        (1, "", True)
    ] * 3


def test_a_question_needs_the_uid_of_a_policy_in_its_own_namespace(namespace, new_namespace):
    own, foreign = (
        tenant.apply(fixed_count("web", 1))["metadata"]["uid"] for tenant in (namespace, new_namespace())
    )

    def put(uid):
        lease = explain_requests.to_lease(
            explain_requests.ExplainRequest("operator", "ScalingWindow", "web", uid), None
        )
        # Or the garbage collector would take a question away for naming an owner that is not there.
        lease["metadata"]["finalizers"] = ["example.com/kept"]
        return namespace.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"} | lease)[
            "metadata"
        ]["name"]

    names = [put(uid) for uid in (foreign, "guessed", own)]
    eventually(lambda: explain_requests.read_answer(namespace.get("Lease", names[2])))
    assert [explain_requests.read_answer(namespace.get("Lease", name)) for name in names[:2]] == [None, None]
    for name in names:
        namespace.patch("Lease", name, {"metadata": {"finalizers": None}})


def test_mistakes_are_named(namespace):
    absent, unknown = explain(namespace, "sw/absent"), explain(namespace, "deployment/web")
    assert (absent.returncode, unknown.returncode) == (1, 2)
    assert f"no ScalingWindow named absent in namespace {namespace}" in absent.stderr
    assert "scalingwindow" in unknown.stderr


def test_a_question_that_a_finalizer_keeps_is_not_deleted_without_pause(namespace, monkeypatch):
    uid = namespace.apply(fixed_count("web", 1, suspend=True))["metadata"]["uid"]
    lease = explain_requests.to_lease(
        explain_requests.ExplainRequest("nobody", "ScalingWindow", "web", uid), None
    )
    lease["metadata"]["finalizers"] = ["example.com/kept"]
    name = namespace.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"} | lease)["metadata"][
        "name"
    ]

    async def gap_between_deletions():
        deletions, delete = asyncio.Queue(), Client.delete
        clock = Clock(monotonic=lambda: 120 * time.monotonic())

        async def noted(*arguments):
            deletions.put_nowait(clock.monotonic())
            await delete(*arguments)

        monkeypatch.setattr(Client, "delete", noted)
        async with Client(await Credentials.load(str(namespace.kubeconfig))) as client, asyncio.timeout(60):
            policies = SimpleNamespace(listed=asyncio.Event(), controllers={})
            policies.listed.set()
            explainer = Explainer(client, policies, "operator", clock, home="", namespaces=[namespace.name])
            running = asyncio.create_task(explainer.run())
            first, second = await deletions.get(), await deletions.get()
            running.cancel()
            return second - first

    assert asyncio.run(gap_between_deletions()) > 119
    namespace.patch("Lease", name, {"metadata": {"finalizers": None}})
