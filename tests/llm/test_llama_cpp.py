"""Routes to real llama.cpp servers and scales them, with the OpenAI client. `make e2e-llm` runs this."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import urllib3

from tests.llm import node
from tests.support import envoy, routing
from tests.support.policies import shipped
from tests.support.waiting import eventually
from tests.support.workloads import deployment

SYSTEM = "You are a helpful assistant. Answer in one short sentence."
TOPICS = ("rivers", "bread", "planets", "violins", "glaciers", "chess")
TURNS = ("Say one fact about them.", "Say another.", "Say a third.", "And one more.")


def client_for(url):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=direct)


def ask(client, messages, tokens=12, **options):
    """Streams one answer, and returns its pieces and the engine's count of tokens."""
    events = list(
        client.chat.completions.create(
            model="smol",
            messages=messages,
            max_tokens=tokens,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
            **options,
        )
    )
    pieces = [event.choices[0].delta.content for event in events if event.choices]
    return list(filter(None, pieces)), events[-1].usage


def later_turns_cached(client, name):
    """Holds several chats, a turn of each at once. Returns, for each later turn, the part that was cached.

    That is the engine's count, over the length of the chat's prompt in the turn before.
    """
    chats = [
        [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"{name} likes {topic}. " * 25}]
        for topic in TOPICS
    ]
    parts, lengths = [], []
    with ThreadPoolExecutor(len(chats)) as threads:
        for question in TURNS:
            for chat in chats:
                chat.append({"role": "user", "content": question})
            answers = list(threads.map(lambda chat: ask(client, chat), chats))
            for chat, (pieces, _) in zip(chats, answers, strict=True):
                chat.append({"role": "assistant", "content": "".join(pieces)})
            cached = [usage.prompt_tokens_details.cached_tokens for _, usage in answers]
            parts += [min(count / length, 1) for count, length in zip(cached, lengths, strict=False)]
            lengths = [usage.prompt_tokens for _, usage in answers]
    print(f"{name}: {sum(part > 0.9 for part in parts)} of {len(parts)} later turns found their chat cached")
    return parts


def tokens_read(address):
    page = urllib3.request("GET", f"http://{address}/metrics").data.decode()
    return float(re.search(r"^llamacpp:prompt_tokens_total (\S+)", page, re.MULTILINE)[1])


def overload(client, until):
    while not until.is_set():
        ask(client, [{"role": "user", "content": "Tell a long story."}], 60, extra_body={"ignore_eos": True})


@pytest.mark.timeout(1800)
def test_it_wakes_streams_scales_keeps_caches_warm_and_sleeps(new_sandbox, free_port, tmp_path):
    namespace, port = new_sandbox(schedulers=["default-scheduler"]).cluster.new_namespace(), free_port()
    _, _, window, _ = policies = shipped("llama-cpp.yaml")
    window["spec"] |= {"maxReplicas": 2, "behavior": {"scaleDown": {"stabilizationWindowSeconds": 5}}}
    window["spec"]["idle"]["for"] = "5s"
    steady, backlog = window["spec"]["rules"]
    window["spec"]["rules"] = [steady | {"window": "5s"}]  # This leaves only the engine's own metrics.
    servers = deployment("smol", 0, spec={"nodeName": node.NAME})
    servers["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"name": "http", "containerPort": port}]
    with node.llama_node(namespace, port, tmp_path):
        namespace.apply(servers, *policies)
        namespace.wait_for("ScalingWindow", "smol", reason="Asleep")
        client = client_for(f"http://{routing.address(namespace, 'DispatchPolicy', 'smol', 'proxy')}")

        pieces, _ = ask(client, [{"role": "user", "content": "What is the capital of France?"}])
        print(f"woken, it streamed {pieces}")
        assert len(pieces) > 3
        assert "Paris" in "".join(pieces)
        assert namespace.replicas("smol") == 1

        enough = threading.Event()
        with ThreadPoolExecutor(2 * node.SLOTS) as threads:
            callers = [threads.submit(overload, client, enough) for _ in range(2 * node.SLOTS)]
            try:
                namespace.wait_for_pods("app=smol", 2, timeout=300)
                namespace.patch("ScalingWindow", "smol", {"spec": {"idle": None, "minReplicas": 2}})
            finally:
                enough.set()
        for caller in callers:
            caller.result()
        scaled = [event["message"] for event in namespace.events("smol", "Scaled")]
        print(*scaled, sep="\n")
        assert any("from 1 to 2" in message and "steady" in message for message in scaled)

        pods = [f"{pod['status']['podIP']}:{port}" for pod in namespace.ready_pods("app=smol")]
        before = list(map(tokens_read, pods))
        assert min(later_turns_cached(client, "The proxy")) > 0.9
        assert all(tokens_read(pod) > old + 200 for pod, old in zip(pods, before, strict=True))
        with envoy.asking(routing.address(namespace, "DispatchPolicy", "smol", "picker")) as gateway:
            assert min(later_turns_cached(client_for(gateway.urls["http"]), "The picker")) > 0.9
        with envoy.balancing(pods, "RANDOM") as peer:
            assert min(later_turns_cached(client_for(peer.urls["http"]), "A random choice")) < 0.5

        window["spec"]["rules"].append(backlog)
        namespace.delete("ScalingWindow", "smol")
        namespace.apply(window)
        namespace.wait_for("ScalingWindow", "smol", reason="Asleep")
        eventually(lambda: not namespace.list("Pod"))
