"""One choice among 100 pods by the shipped routing policy.

The rules alone are set beside the same rules written by hand. The whole choice for a long prompt, from the
body's bytes to the release of the pod, is set beside parsing that body and hashing it once. Each prompt is a
chat's next turn: half of it is cached at one pod and the first 2,000 tokens at all, and all indexes are full.
"""

import asyncio
import hashlib
import itertools
import json
import statistics
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import yaml

from benchmarks.report import Report
from rheostat.dispatch.backends import Backend
from rheostat.dispatch.choice import choose
from rheostat.dispatch.requests import read_request
from rheostat.kinds import DISPATCH_POLICY
from rheostat.router.assignment import PendingRequest
from tests.support import routing

POLICY = Path(__file__).parents[1] / "policies" / "llm-router.yaml"
PODS, CHOICES, ROUNDS = 100, 20, 400


@dataclass
class Pod:
    name: str
    load: int
    metrics: dict[str, float]
    sets: dict[str, list[str]]
    uncached: float
    pending: float


def shipped_rules():
    """Returns the shipped policy's filters and its other settings, for `tests.support.routing`."""
    spec = yaml.safe_load(POLICY.read_text())["spec"]
    hard, soft = (
        [rule["expression"] for rule in spec["filters"] if rule.get("soft", False) is kind]
        for kind in (False, True)
    )
    return hard, {**spec["requests"], "soft": soft, "score": spec["score"]}


def by_hand(pods, request, random):
    model = request["model"]
    pods = [pod for pod in pods if pod.load < 12 and pod.metrics["kvCache"] < 0.95]
    pods = [pod for pod in pods if model in pod.sets["adapters"] and pod.load < 6] or pods
    scores = [-(6.0 * pod.uncached + pod.pending + 100.0 * pod.load * pod.load) for pod in pods]
    best = max(scores)
    return random.choice([pod for pod, score in zip(pods, scores, strict=True) if score == best])


def fleet(random):
    pods, targets = [], []
    for number in range(PODS):
        metrics = {"kvCache": random.random()}
        sets = {"adapters": random.sample(["sql", "chat", "code", "legal"], 2)}
        uncached, pending = random.uniform(0, 4000), random.uniform(0, 20_000)
        pods.append(Pod(f"pod-{number}", random.randrange(8), metrics, sets, uncached, pending))
        targets.append(Backend(pods[-1].name, load=pods[-1].load))
        targets[-1].measure(metrics, sets)
        targets[-1].view.update(uncachedTokens=uncached, pendingTokens=pending)
    return pods, targets


def microseconds(*choosers):
    """The best of many short rounds, taken in turns, so that a disturbance falls on all alike."""
    best = [float("inf")] * len(choosers)
    for _ in range(ROUNDS):
        for index, chooser in enumerate(choosers):
            began = time.perf_counter()
            for _ in range(CHOICES):
                chooser()
            best[index] = min(best[index], (time.perf_counter() - began) / CHOICES * 1e6)
    return best


def measure(report, figure, model):
    random = Random(1)
    _, policy = DISPATCH_POLICY.load(yaml.safe_load(POLICY.read_text()))
    pods, targets = fleet(random)
    request = read_request("POST", "/v1/completions", (), b'{"model": "%s"}' % model)
    bindings = {"request": request, "now": datetime.now(UTC)}
    choosers = (
        lambda: choose(policy.rules, targets, bindings, random),
        lambda: by_hand(pods, request, random),
    )
    if len({chooser().name for chooser in choosers}) != 1:
        sys.exit("the policy and the rules by hand choose different pods")
    ours, theirs = microseconds(*choosers)
    report.add(figure, ours, "µs", peer=("by hand", theirs), ratio_at_most=2)


def chat(number, turns, size):
    """Returns a body of 2,000 shared tokens and `turns` messages of `size` tokens each."""
    texts = [(f"Turn {turn} of chat {number}. " * size)[: 4 * size] for turn in range(turns)]
    messages = [{"role": "system", "content": "Be brief.\n" * 800}]
    messages += [
        {"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)
    ]
    return json.dumps({"model": "llama", "messages": messages}).encode()


async def measure_prompt(report, figure, turns, pause=0.0):
    filters, settings = shipped_rules()
    balancer = routing.balancer(*filters, prefixCache={"tokens": 250_000}, **settings)
    for number in range(PODS):
        routing.join(balancer, f"pod-{number}", f"pod-{number}:80").measure(
            {"kvCache": 0.5}, {"adapters": []}
        )
    chats, size, view = itertools.count(), 30_000 // turns, read_request("POST", "/", ())

    async def send(body):
        await asyncio.sleep(pause)
        began = time.perf_counter()
        assignment = await balancer.acquire(PendingRequest(view, body=body))
        assignment.release()
        return assignment.pod, time.perf_counter() - began

    for backend in tuple(balancer.pool.live.values()):
        for _ in range(10):
            only = frozenset({backend.address})
            request = PendingRequest(view, only, chat(next(chats), turns, size))
            (await balancer.acquire(request)).release()
    ours, theirs = [], []
    for number in itertools.islice(chats, ROUNDS):
        first, _ = await send(chat(number, turns // 2, size))
        body = chat(number, turns, size)
        second, seconds = await send(body)
        if first != second:
            sys.exit("a chat's next turn went to another pod")
        ours.append(seconds)
        await asyncio.sleep(pause)
        began = time.perf_counter()
        json.loads(body), hashlib.sha256(body).digest()
        theirs.append(time.perf_counter() - began)
    ours, theirs = (1e6 * statistics.median(times) for times in (ours, theirs))
    report.add(
        figure, ours, "µs", peer=("json.loads and SHA-256", theirs), ratio_at_most=None if pause else 3
    )


if __name__ == "__main__":
    report = Report(f"A choice among {PODS} pods: two filters and a score")
    measure(report, "half of the pods have the adapter", b"sql")
    measure(report, "none has it, so all are scored", b"llama")
    asyncio.run(measure_prompt(report, "32,000 tokens in 3 messages", 2))
    asyncio.run(measure_prompt(report, "32,000 tokens in 31 messages", 30))
    asyncio.run(measure_prompt(report, "the same, each after 1 ms of idling", 30, pause=0.001))
    sys.exit(report.finish())
