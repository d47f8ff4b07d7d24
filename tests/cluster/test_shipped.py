"""Runs every shipped policy and every pairing that the docs recommend in one sandbox, under overload."""

import contextlib
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from rheostat.api.units import parse_duration
from rheostat.sandbox.components import HOST
from tests.support import dispatching, queues, routing
from tests.support.agents import Agent
from tests.support.callers import calling
from tests.support.environments import DB, member, on_gpus
from tests.support.json_server import serving
from tests.support.kafka import MockCluster
from tests.support.metrics_api import metrics_api
from tests.support.policies import POLICIES, shipped
from tests.support.waiting import consistently, eventually
from tests.support.windows import LOAD, window
from tests.support.workloads import deployment, model_servers

BACKLOG = {"status": "success", "data": {"resultType": "scalar", "result": [0, "400"]}}
LLAMA_CPP = "llamacpp:requests_deferred 0\nllamacpp:requests_processing 1\n"
MODELS = {"llama": "llama-router", "shop": "shop-router"}


def hurried(body, servers):
    """Cuts a policy's windows to a tenth and removes stabilization, so a wrong scale-down shows at once.

    `servers` has the settings that lead each provider to the test's own server.
    """
    spec = body["spec"]
    spec |= {provider: settings for provider, settings in servers.items() if provider in spec}
    if "resources" in spec:
        spec |= {"interval": "1s", "staleAfter": "30s"}
    for rule in spec.get("rules", ()):
        rule |= {
            field: f"{parse_duration(rule[field]) / 10}s" for field in ("window", "keepFor") if field in rule
        }
        spec.setdefault("behavior", {}).setdefault("scaleDown", {})["stabilizationWindowSeconds"] = 0
    return body


@contextlib.contextmanager
def backlogs(namespace, folder, port):
    """Runs the servers that the workers' policies read, and yields the settings of their providers."""
    with (
        serving(json.dumps(BACKLOG).encode) as prometheus,
        queues.running_redis(folder, port) as redis,
        contextlib.closing(MockCluster()) as kafka,
    ):
        redis.rpush("thumbnails", *range(60))
        redis.rpush("render", *range(3))
        kafka.create("orders", 300, 300)
        namespace.apply(queues.secret(password=queues.PASSWORD))
        auth = {"basic": {"password": queues.key("password")}}
        yield {
            "prometheus": {"url": prometheus},
            "redis": {"url": f"redis://{HOST}:{port}", "auth": auth},
            "kafka": {"bootstrapServers": kafka.servers},
        }


def server(name, replicas=1, **settings):
    """Returns a Deployment whose pods go on serving briefly after their deletion, as the docs advise."""
    body = deployment(name, replicas, pre_stop=3, **settings)
    body["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100m"}}
    return body


def with_named_port(body):
    body["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"name": "http", "containerPort": 8000}]
    return body


def beside_an_hpa(namespace):
    """Applies an HPA that owns the count, a ScalingWindow that only sleeps the target, and a dry run."""
    hpa = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "old"}, "minReplicas": 3}
    rehearsal = {
        "target": {"name": "old"},
        "dryRun": True,
        "maxReplicas": 9,
        "rules": [{"name": "a", "replicas": 1}],
    }
    namespace.apply(
        server("old"),
        routing.service("old"),
        routing.sleeper("old", wake={"front": "old-front"}, idle={"for": "5m"}),
        routing.sleeper("rehearsal") | {"spec": rehearsal},
        {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "old"},
            "spec": hpa | {"maxReplicas": 3},
        },
    )


def roll_out(namespace, name):
    namespace.patch("Deployment", name, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})


def test_a_cold_start_wakes_enough_pods_at_once_and_they_share_the_backlog(namespace):
    namespace.apply(
        deployment("llama", 0, start_delay="8s", slots=8), *shipped("vllm-fleet.yaml", "llm-router.yaml")
    )
    namespace.wait_for("ScalingWindow", "llama", reason="Asleep")
    namespace.wait_for("DispatchPolicy", "llama-router")
    proxy = routing.address(namespace, "DispatchPolicy", "llama-router", "proxy")
    request = {"model": "llama", "prompt": "Hello", "max_tokens": 400}
    with ThreadPoolExecutor(60) as threads:
        answers = list(threads.map(lambda _: routing.call(proxy, "/v1/completions", json=request), range(60)))
    assert {answer.status for answer in answers} == {200}
    shares = Counter(answer.headers["X-Sandbox-Pod"] for answer in answers)
    assert namespace.replicas("llama") == 8
    assert len(shares) >= 4, shares
    # A sample may fall into the middle of the burst. No step waits for a pod's own metrics.
    steps = [event["message"] for event in namespace.events("llama", "Scaled")]
    assert all("rule backlog asks for" in step for step in steps), steps


def test_the_guardrails_cap_a_policy_and_a_pin_and_require_a_fallback(new_namespace):
    namespace = new_namespace({"rheostat.dev/guardrails": "enabled"})
    namespace.apply(*shipped("guardrails.yaml"))

    def refusal(pin=None, **spec):
        body = window(rules=[LOAD], **spec)
        until = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        text = json.dumps({"replicas": pin, "until": until, "reason": "why"})
        body["metadata"]["annotations"] = {"rheostat.dev/pin": text} if pin else {}
        return namespace.kubectl(
            "apply", "--dry-run=server", "-f-", stdin=json.dumps(body), check=False
        ).stderr

    eventually(lambda: "needs a fallback" in refusal())
    assert "maxReplicas may be at most 50" in refusal(maxReplicas=51, fallback={"replicas": 2})
    assert "a pin may have at most 50" in refusal(51, fallback={"replicas": 2})
    assert refusal(50, maxReplicas=50, fallback={"replicas": 2}) == ""


@pytest.mark.timeout(600)
def test_all_run_together_through_overload_and_a_rollout(new_sandbox, tmp_path, free_port):
    cluster = new_sandbox().cluster
    namespace = cluster.new_namespace(labels=dispatching.ENABLED | {"team": "shop"})
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(metrics_api(cluster))
        servers = stack.enter_context(backlogs(namespace, tmp_path, free_port()))
        stack.enter_context(contextlib.closing(Agent(namespace, tmp_path, free_port()))).process.start()
        namespace.apply(
            *(server(name, 2, start_delay="1s", slots=8) for name in ("llama", "shop", "coder", "api")),
            *(server(name, 2) for name in ("web", "orders-worker", "staging", "assistant")),
            *map(server, ("thumbnail-worker", "order-consumer")),
            *(server(name) | {"kind": "StatefulSet"} for name in ("staging-db", "postgres")),
            *map(routing.service, ("coder", "postgres")),
        )
        namespace.apply(*model_servers(1), with_named_port(server("smol", metrics=LLAMA_CPP)))
        beside_an_hpa(namespace)
        namespace.apply(*(on_gpus(server(name, 2)) for name in ("chat", "summarise")))
        preview = cluster.new_namespace()  # The environment selects a whole namespace.
        preview.apply(
            member("db", labels=DB), member("web"), routing.service("web"), *shipped("environment.yaml")
        )
        for body in shipped(*sorted({file.name for file in POLICIES.glob("*.yaml")} - {"environment.yaml"})):
            cluster.within(body["metadata"].get("namespace", namespace.name)).apply(hurried(body, servers))

        def use_cpu():
            pods = [pod["metadata"]["name"] for pod in namespace.ready_pods("app=web")]
            api.usage |= {
                (namespace.name, pod): [{"cpu": f"{230 // len(pods)}m", "memory": "1Mi"}] for pod in pods
            }

        def all_ready():
            use_cpu()
            listed = json.loads(
                cluster.kubectl("get", "rheostat", "--all-namespaces", "--output=json").stdout
            )
            states = {
                f"{policy['kind']}/{policy['metadata']['name']}": policy["status"]
                for policy in listed["items"]
            }
            assert not {
                name: state for name, state in states.items() if state["conditions"][0]["status"] != "True"
            }
            return True

        eventually(all_ready, timeout=120)
        fronts = [
            (routing.address(namespace, "DispatchPolicy", policy, "proxy"), 64) for policy in MODELS.values()
        ]
        fronts += [
            (routing.address(namespace, "ScalingWindow", name, "wake"), 4) for name in ("old", "postgres")
        ]
        # Answers of 4 to 8 s keep the time between two requests small, even when the machine is busy. If they
        # all ended together, one sample could find the routers almost empty.
        results = [stack.enter_context(calling(*front, tokens=200, spread=3)) for front in fronts]
        namespace.apply(dispatching.job("embed", {"tier": "batch"}))
        # llama and shop have 64 callers, at 8 and 7 for each pod, but some are between two requests. The
        # last count is the HPA's own minimum. The workers have 400, 60 and 600 messages, at 50, 20 and 500.
        least = {"llama": 7, "shop": 8, "old": 3}
        least |= {"orders-worker": 8, "thumbnail-worker": 3, "order-consumer": 2}

        def sized():
            use_cpu()
            counts = {name: namespace.replicas(name) for name in least}
            assert all(counts[name] >= count for name, count in least.items()), counts
            return True

        def rolled_out(name):
            pods = namespace.list("Pod", f"app={name}")
            return all(pod["metadata"]["labels"].get("version") == "2" for pod in pods)

        eventually(lambda: consistently(sized, 8) is None, timeout=120)
        before = {event["metadata"]["uid"] for event in namespace.list("Event", fields="reason=Scaled")}
        for name in MODELS:
            roll_out(namespace, name)
        eventually(lambda: use_cpu() or all(map(rolled_out, MODELS)), timeout=120)
        consistently(sized, 3)
        for event in namespace.list("Event", fields="reason=Scaled"):
            name, count = event["involvedObject"]["name"], int(event["message"].split()[6].rstrip(":"))
            assert event["metadata"]["uid"] in before or count >= least.get(name, 0), event["message"]
        eventually(all_ready)
        assert namespace.replicas("web") == 4
        assert len(namespace.list("Job", "rheostat.dev/template")) == 3
        assert {pod["spec"]["schedulerName"] for pod in namespace.list("Pod", "tier=batch")} == {"batch-b"}
    assert [statuses.keys() for statuses in results] == [{200}] * len(fronts), results
