"""Runs the shipped policies for model servers as their users would."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.callers import calling
from tests.support.policies import shipped
from tests.support.routing import address, call, policy
from tests.support.sources import source
from tests.support.waiting import consistently, eventually
from tests.support.windows import window
from tests.support.workloads import deployment, model_servers, pod

SCORE = "-(4.0 * target.uncachedTokens + target.pendingTokens)"


def complete(proxy, prompt="Hello", **body):
    return call(proxy, "/v1/completions", json={"prompt": prompt, "max_tokens": 1} | body)


def test_two_models_at_one_address_wake_and_sleep_by_themselves(namespace):
    policies = shipped("two-models.yaml")
    for body in policies:
        if body["kind"] == "ScalingWindow":
            body["spec"]["idle"]["for"] = body["spec"]["rules"][0]["window"] = "2s"
    namespace.apply(*model_servers(0), *policies)
    for name in ("chat-stable", "chat-canary", "code"):
        namespace.wait_for("ScalingWindow", name, reason="Asleep")
    namespace.wait_for("DispatchPolicy", "models", reason="Routing")
    proxy = address(namespace, "DispatchPolicy", "models", "proxy")
    direct = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(
        base_url=f"http://{proxy}/v1", api_key="-", max_retries=0, http_client=direct
    ) as client:
        assert [model.id for model in client.models.list()] == ["chat", "code"]
        with pytest.raises(openai.NotFoundError, match="no route matches"):
            client.chat.completions.create(model="other", messages=[])
    assert complete(proxy, model="code").headers["X-Sandbox-Pod"].startswith("code-")
    assert [namespace.replicas(name) for name in ("chat-stable", "chat-canary")] == [0, 0]

    def chat_is_busy_and_code_sleeps():
        answers.extend(threads.map(lambda _: complete(proxy, model="chat"), range(8)))
        return len(answers) > 200 and namespace.replicas("code") == 0

    with ThreadPoolExecutor(8) as threads:
        answers = []
        eventually(chat_is_busy_and_code_sleeps)
    tracks = Counter("canary" in answer.headers["X-Sandbox-Pod"] for answer in answers)
    assert 0 < tracks[True] < tracks[False] / 3
    labels = {"route": "chat-canary", "class": "2xx"}
    assert namespace.metric("rheostat_router_route_responses_total", "router", **labels) == tracks[True]


def test_status_says_when_a_woken_fleet_lacks_the_routes_labels(namespace):
    namespace.apply(*model_servers(0)[:2], deployment("code"), *shipped("two-models.yaml"))
    message = namespace.wait_for("DispatchPolicy", "models", reason="NoPods")["message"]
    assert "the target of code is up; check its pods' labels" in message


def test_a_routes_queue_holds_only_its_own_fleet_and_status_names_what_is_missing(namespace):
    routes = [
        {"name": "full", "selector": {"matchLabels": {"app": "full"}}},
        {"name": "calm", "selector": {"matchLabels": {"app": "calm"}}, "when": "request.path == '/calm'"},
    ]
    requests = {"selector": {}, "routes": routes, "queue": {"timeout": "5m"}}
    namespace.apply(policy(requests=requests, filters=[{"name": "room", "expression": "target.load < 1"}]))
    assert "the route full" in namespace.wait_for("DispatchPolicy", "llama", reason="NoPods")["message"]
    namespace.apply(
        deployment("full", 2),
        deployment("calm", 2),
        source("full", router={"dispatchPolicy": "llama", "route": "full"}, interval="200ms"),
        source("typo", router={"dispatchPolicy": "llama", "route": "ful"}, interval="200ms"),
    )
    namespace.wait_for("DispatchPolicy", "llama", reason="Routing")
    with calling(address(namespace, "DispatchPolicy", "llama", "proxy"), 8):
        eventually(lambda: '["full"]' in str(namespace.within("rheostat-system").list("Lease")))
        rules = [{"name": "one", "replicas": 1}]
        namespace.apply(*(window(name, sources=[], rules=rules) for name in ("full", "calm")))
        namespace.wait_for_replicas("calm", 1)
        consistently(lambda: namespace.replicas("full") == 2, 1)
        rules = [{"name": "all", "replicas": "(metrics.waiting + metrics.inFlight) / 2.0"}]
        namespace.apply(window("full", sources=["full"], rules=rules))
        namespace.wait_for_replicas("full", 4)
    eventually(lambda: "has no route ful" in str(namespace.status("MetricSource", "typo")))


def test_requests_for_an_adapter_spill_over_once_its_pod_is_busy(namespace):
    namespace.apply(
        *(pod(f"plain-{number}", {"app": "llama"}, slots=40) for number in range(3)),
        pod("tuned", {"app": "llama"}, slots=40, adapters="sql"),
        *(body for body in shipped("vllm-fleet.yaml", "llm-router.yaml") if body["kind"] != "ScalingWindow"),
    )
    namespace.wait_for_pods("app=llama", 4)
    proxy = address(namespace, "DispatchPolicy", "llama-router", "proxy")
    eventually(lambda: namespace.metric("rheostat_router_pods_unknown", "router") == 0)
    eventually(lambda: complete(proxy, model="sql").headers["X-Sandbox-Pod"] == "tuned")
    with ThreadPoolExecutor(40) as threads:
        answers = threads.map(lambda _: complete(proxy, model="sql", max_tokens=100), range(40))
    shares = Counter(answer.headers["X-Sandbox-Pod"] for answer in answers)
    assert (len(shares), 6 <= shares["tuned"] <= 20) == (4, True), shares


def test_the_index_has_the_size_in_a_pods_metrics_and_forgets_a_restarted_container(namespace):
    namespace.apply(
        pod("small", {"app": "llama"}, cache_tokens=3000),
        source("llama", preset="vllm", interval="200ms"),
        policy(sources=["llama"], score=SCORE + " - target.metrics.queue"),
    )
    namespace.wait_for_pods("app=llama", 1)
    proxy = address(namespace, "DispatchPolicy", "llama", "proxy")
    assert complete(proxy).status == 200

    def metric(name, **labels):
        return namespace.metric(f"rheostat_router_{name}", "router", **labels)

    def is_expected(letter):
        before = metric("prompt_tokens_total", cache="hit")
        cached = complete(proxy, letter * 8000).json()["usage"]["prompt_tokens_details"]["cached_tokens"]
        return metric("prompt_tokens_total", cache="hit") - before > 1900, cached > 1900

    eventually(lambda: metric("pods_unknown") == 0)
    hit, miss = (True, True), (False, False)
    assert [is_expected(letter) for letter in "aabcac"] == [miss, hit, miss, miss, miss, miss]

    [container] = namespace.status("Pod", "small")["containerStatuses"]
    status = {"containerStatuses": [container | {"restartCount": 1}]}
    namespace.patch("Pod", "small", {"status": status}, subresource="status")
    eventually(lambda: is_expected("c") == (False, True))
