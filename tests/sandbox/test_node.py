import json

import pytest
import urllib3

from rheostat.sandbox.client import answers
from tests.support import workloads
from tests.support.status import condition
from tests.support.waiting import consistently, eventually


def fetch(pod, path, body=None, **options):
    url = f"http://{pod['status']['podIP']}:8000{path}"
    with urllib3.PoolManager(retries=False, timeout=60) as pool:
        return pool.request("POST" if body else "GET", url, json=body, **options)


def test_each_pod_of_a_deployment_serves_on_an_address_of_its_own(namespace):
    namespace.apply(workloads.deployment("llama", 3))
    pods = namespace.wait_for_pods("app=llama", 3)
    for pod in pods:
        assert fetch(pod, "/v1/models").headers["X-Sandbox-Pod"] == pod["metadata"]["name"]
        assert condition(pod, "PodScheduled")["status"] == "True"
    namespace.kubectl("rollout", "status", "deployment/llama")

    namespace.scale("llama", 0)
    eventually(lambda: not namespace.list("Pod"))
    with pytest.raises(urllib3.exceptions.NewConnectionError):
        fetch(pods[0], "/health")


def test_settings_change_while_a_pod_runs(namespace):
    namespace.apply(workloads.pod("llama", start_delay="1h"))
    starting = eventually(lambda: (pod := namespace.get("Pod", "llama"))["status"]["podIP"] and pod)
    assert condition(starting)["status"] == "False"
    with pytest.raises(urllib3.exceptions.NewConnectionError):
        fetch(starting, "/health")

    workloads.configure(namespace, "llama", start_delay=None, metrics="queue 9\n")
    namespace.wait_for("Pod", "llama")
    assert fetch(starting, "/metrics").data == b"queue 9\n"

    workloads.configure(namespace, "llama", ready=False)
    namespace.wait_for("Pod", "llama", status=False)
    assert fetch(starting, "/health").status == 200
    assert condition(namespace.get("Pod", "llama"), "Initialized") == condition(starting, "Initialized")


def test_a_bad_setting_is_reported_until_it_is_mended(namespace):
    namespace.apply(workloads.pod("llama", slots="many"))
    state = eventually(lambda: namespace.status("Pod", "llama")["containerStatuses"][0]["state"])
    assert "sandbox.rheostat.dev/slots: 'many'" in state["waiting"]["message"]
    workloads.configure(namespace, "llama", slots=2)
    namespace.wait_for("Pod", "llama")


def test_a_deleted_pod_finishes_its_answers_first(namespace):
    namespace.apply(workloads.pod("llama", token_time="100ms"))
    [pod] = namespace.wait_for_pods("app=llama", 1)
    body = {"prompt": "", "max_tokens": 5000, "stream": True}
    stream = fetch(pod, "/v1/completions", body, preload_content=False)
    namespace.delete("Pod", "llama", gracePeriodSeconds=600)

    eventually(lambda: not answers(f"http://{pod['status']['podIP']}:8000/health"))  # The pod is draining.
    consistently(lambda: namespace.find("Pod", "llama"), 0.5)
    workloads.configure(namespace, "llama", token_time="0s")
    *_, last, done = stream.read().decode().strip().split("\n\n")
    assert json.loads(last.removeprefix("data: "))["choices"][0]["finish_reason"] == "length"
    assert done == "data: [DONE]"
    eventually(lambda: not namespace.find("Pod", "llama"))


def test_the_grace_period_ends_an_answer_that_would_not(namespace):
    namespace.apply(workloads.pod("llama", token_time="1h"))
    [pod] = namespace.wait_for_pods("app=llama", 1)
    stream = fetch(pod, "/v1/completions", {"prompt": "", "stream": True}, preload_content=False)
    namespace.delete("Pod", "llama", gracePeriodSeconds=1)
    with pytest.raises(urllib3.exceptions.ProtocolError):
        stream.read()
    eventually(lambda: not namespace.find("Pod", "llama"))


def test_a_job_completes(namespace):
    template = workloads.pod("work", spec={"restartPolicy": "Never"}, run_for="100ms")
    spec = {"template": {"metadata": template["metadata"], "spec": template["spec"]}}
    namespace.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work"}, "spec": spec})
    assert namespace.wait_for("Job", "work", "Complete")


def test_the_pods_of_another_node_are_left_alone(namespace):
    namespace.apply(workloads.pod("theirs", spec={"nodeName": "elsewhere"}), workloads.pod("ours"))
    namespace.wait_for("Pod", "ours")
    assert namespace.get("Pod", "theirs")["status"].keys() <= {"phase", "qosClass"}

    namespace.delete("Pod", "theirs")
    namespace.delete("Pod", "ours")
    eventually(lambda: not namespace.find("Pod", "ours"))
    assert namespace.find("Pod", "theirs")
    namespace.delete("Pod", "theirs", gracePeriodSeconds=0)


def test_the_node_is_ready_and_holds_a_lease(cluster):
    assert condition(cluster.get("Node", "sandbox"))["status"] == "True"
    assert cluster.get("Lease", "sandbox", namespace="kube-node-lease")["spec"]["renewTime"]
