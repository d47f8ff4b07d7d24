"""Starts a sandbox and runs the demo's steps in it.

Each step makes a change, waits until it sees the effect, and returns a sentence about what it saw.
"""

import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import urllib3
from rich.console import Console

from rheostat.api import documents
from rheostat.sandbox import SandboxError
from rheostat.sandbox.binaries import KUBERNETES
from rheostat.sandbox.client import ApiError, BlockingClient, Object
from rheostat.sandbox.components import tail
from rheostat.sandbox.demo.display import Display, Snapshot, is_true
from rheostat.sandbox.demo.traffic import Traffic
from rheostat.sandbox.sandbox import Sandbox, running, stay_up

POLICIES = Path(__file__).with_name("policies")
_PEAK_USERS = 24
_CHATS, _DOCUMENT_TOKENS = 4, 4000
_INTRODUCTION = f"""\
Starting Kubernetes {KUBERNETES} on this machine.
The control plane, its three schedulers, Rheostat and the requests are real.
The node is simulated: its pods are small servers that answer as vLLM does."""


def example(file: str) -> list[Object]:
    """Returns the objects in one file of policies/demo."""
    return [document.value for document in documents.read((POLICIES / file).read_bytes())]


class Demo:
    """Gives the steps a client, simulated traffic, and a way to wait that keeps the display up to date."""

    def __init__(
        self, client: BlockingClient, display: Display, router_metrics: str, timeout: float = 90.0
    ) -> None:
        self.client = client
        self.traffic = Traffic()
        self._display = display
        self._router_metrics = router_metrics
        self._timeout = timeout
        self._pool = urllib3.PoolManager(num_pools=32, retries=False, timeout=5)

    def apply(self, file: str) -> None:
        """Applies an example file, and waits until its policies are Ready."""
        self._display.say(f"   applying policies/demo/{file}", "dim")
        applied = [self.client.apply(body) for body in example(file)]
        for resource in applied:
            if resource["apiVersion"].startswith("rheostat.dev/"):
                self._until_ready(resource["kind"], resource["metadata"]["name"])

    def until(self, what: str, has_happened: Callable[[Snapshot], object]) -> Snapshot:
        """Returns the first snapshot that passes the test, or raises SandboxError after the timeout."""
        deadline = time.monotonic() + self._timeout
        while True:
            now = Snapshot.take(self.client, self._pool, self._router_metrics)
            self._display.update(self.traffic.users, now)
            if has_happened(now):
                return now
            if time.monotonic() > deadline:
                raise SandboxError(f"waited {self._timeout:.0f}s for {what}. Last seen: {now}")
            time.sleep(0.3)

    def rheostat(self, *arguments: str) -> str:
        """Runs one of Rheostat's commands against the sandbox, and returns what it printed."""
        command = [
            sys.executable,
            "-P",
            "-m",
            "rheostat",
            *arguments,
            f"--kubeconfig={self.client.kubeconfig}",
        ]
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        if ended.returncode:
            raise SandboxError(f"rheostat {arguments[0]} failed: {ended.stderr}")
        return ended.stdout

    def show(self, *arguments: str) -> None:
        self._display.say(f"   $ rheostat {' '.join(arguments)}", "dim")
        self._display.say(textwrap.indent(self.rheostat(*arguments), "   "))

    def _until_ready(self, kind: str, name: str) -> None:
        self.until(f"{kind}/{name} to be Ready", lambda _: is_true(self.client.get(kind, name), "Ready"))


def deploy(demo: Demo) -> str:
    demo.apply("llama.yaml")
    demo.traffic.proxy = demo.client.get("DispatchPolicy", "llama")["status"]["addresses"]["proxy"]
    demo.traffic.set_users(2)
    demo.until("the first answer", lambda _: demo.traffic.answered)
    return f"its policies are Ready, and it answers {demo.traffic.users} users"


def refuse_a_typo(demo: Demo) -> str:
    [window] = [body for body in example("llama.yaml") if body["kind"] == "ScalingWindow"]
    window["spec"]["rules"][0]["replicas"] = "metric.busy / 4.0"
    try:
        demo.client.apply(window)
    except ApiError as error:
        _, field, problem = str(error).partition("spec.rules[0].replicas")
        if not field:
            raise
        return f"refused: {field}{problem}"
    raise SandboxError("the policy with a typo was accepted")


def scale_up(demo: Demo) -> str:
    before = demo.until("a replica", lambda now: now.servers)
    demo.traffic.set_users(_PEAK_USERS)
    demo.until("a queue", lambda now: now.queue)
    drained = demo.until(
        "more replicas to empty the queue",
        lambda now: now.ready == now.replicas > before.replicas and not now.queue,
    )
    return f"replicas rose from {before.replicas} to {drained.replicas}, and the queue is empty again"


def route(demo: Demo) -> str:
    traffic, before = demo.traffic, demo.traffic.answers_by_pod()
    demo.until("more answers", lambda _: (traffic.answers_by_pod() - before).total() >= 2 * _PEAK_USERS)
    shares = sorted((traffic.answers_by_pod() - before).values(), reverse=True)
    if len(shares) < 2:
        raise SandboxError("every request went to one pod")
    demo.until("a session to stay on one pod", lambda _: _one_pod({traffic.ask("one") for _ in range(4)}))
    return f"the pods answered {', '.join(map(str, shares))} requests, and one pod all 4 of a session"


def keep_caches_warm(demo: Demo) -> str:
    documents = (f"Document {number}. ".ljust(4 * _DOCUMENT_TOKENS, ".") for number in itertools.count())
    waits: list[float] = []

    def second_turns_are_cached(_: Snapshot) -> bool:
        prompts = list(itertools.islice(documents, _CHATS))
        first = [demo.traffic.first_token(prompt) for prompt in prompts]
        second = [demo.traffic.first_token(f"{prompt} And then?") for prompt in prompts]
        waits[:] = (statistics.median(seconds for seconds, _ in turns) for turns in (first, second))
        return all(cached > 0.9 * _DOCUMENT_TOKENS for _, cached in second)

    demo.until("each chat to find its cache", second_turns_are_cached)
    return (
        f"{_CHATS} chats about {_DOCUMENT_TOKENS:,} tokens each got their first token in {waits[0]:.2f}s, "
        f"and in {waits[1]:.2f}s on the next turn"
    )


def roll_out(demo: Demo) -> str:
    traffic, before = demo.traffic, demo.until("the fleet", lambda now: now.servers)
    answered, failed = traffic.answered, traffic.failed

    def replaced(now: Snapshot) -> bool:
        if now.replicas < before.replicas:
            raise SandboxError(f"the count fell from {before.replicas} to {now.replicas} during the rollout")
        return now.ready == now.replicas and now.revisions.isdisjoint(before.revisions)

    template = {"metadata": {"labels": {"version": "2"}}}
    demo.client.patch("Deployment", "llama", {"spec": {"template": template}})
    after = demo.until("every pod to be replaced", replaced)
    if traffic.failed > failed:
        raise SandboxError(f"{traffic.failed - failed} requests failed during the rollout")
    requests = traffic.answered - answered
    return f"all {after.replicas} pods are new; no scale-down, and none of {requests} requests failed"


def dispatch_a_job(demo: Demo) -> str:
    demo.apply("batch.yaml")
    demo.until("both schedulers to be live", lambda _: _live_schedulers(demo) == 2)
    demo.apply("batch-job.yaml")
    pods = example("batch-job.yaml")[0]["spec"]["completions"]
    now = demo.until("every batch pod to be bound", lambda now: now.bound.total() >= pods)
    if now.bound.keys() != {"batch-a", "batch-b"}:
        raise SandboxError(f"the batch pods were not spread over batch-a and batch-b: {now.spread}")
    return f"{pods} pods were bound: {now.spread}"


def fall_to_zero(demo: Demo) -> str:
    demo.traffic.set_users(0)
    demo.until("the fall to zero", lambda now: now.replicas == now.pods == 0)
    return f"0 replicas, after {demo.traffic.answered} requests answered and {demo.traffic.failed} failed"


def wake(demo: Demo) -> str:
    began = time.monotonic()
    with ThreadPoolExecutor(_PEAK_USERS) as threads:
        requests = [threads.submit(demo.traffic.ask, tokens=100) for _ in range(_PEAK_USERS)]
        woken = demo.until("a Ready pod", lambda now: now.servers)
        demo.until("the answers", lambda _: all(request.done() for request in requests))
    pods = {request.result() for request in requests}
    if None in pods:
        raise SandboxError("a request that was to wake the fleet failed")
    if len(pods) < 2:
        raise SandboxError("one pod got the whole backlog")
    took = time.monotonic() - began
    return f"they woke the fleet to {woken.replicas} replicas, and {len(pods)} pods answered in {took:.1f}s"


def look_back(demo: Demo) -> str:
    def changes() -> list[Object]:
        found: list[Object] = json.loads(demo.rheostat("history", "sw/llama", "--output=json"))["changes"]
        return found

    demo.until("the wake to be recorded", lambda _: any(change["from"] == 0 for change in changes()))
    demo.show("history", "sw/llama")
    demo.show("savings")
    if not json.loads(demo.rheostat("savings", "--output=json"))["total"]["replicaHours"]["saved"]:
        raise SandboxError("nothing was saved")
    return "the cluster has kept each change with its inputs, and the totals"


STEPS: tuple[tuple[str, Callable[[Demo], str]], ...] = (
    ("Deploy a model server, with a MetricSource, a ScalingWindow and a DispatchPolicy", deploy),
    ("Apply a rule with a typo", refuse_a_typo),
    (f"{_PEAK_USERS} users arrive, and a replica answers 4 at a time", scale_up),
    ("Each request goes to the pod with the most room, or to its session's", route),
    ("A chat's next turn goes to the pod that has it cached", keep_caches_warm),
    ("A new version rolls out under that load", roll_out),
    ("A Job's pods are dispatched over two schedulers", dispatch_a_job),
    ("The users leave", fall_to_zero),
    (f"{_PEAK_USERS} requests arrive at zero replicas", wake),
    ("Look back at what happened, and at what it saved", look_back),
)


def _one_pod(pods: set[str | None]) -> bool:
    return len(pods) == 1 and None not in pods


def _live_schedulers(demo: Demo) -> int:
    targets = demo.client.get("DispatchPolicy", "batch")["status"].get("targets", ())
    return sum(bool(target.get("live")) for target in targets)


def run(directory: Path | None, *, keep: bool) -> None:
    """Runs the demo. With `keep`, the sandbox then stays up until the user interrupts it."""
    print(_INTRODUCTION, flush=True)
    with running(directory) as sandbox:
        try:
            _run_steps(sandbox)
        except SandboxError as error:
            log = tail(sandbox.workspace.log("operator"), 10)
            raise SandboxError(f"{error}\nThe end of the operator's log:\n{log}") from error
        if keep:
            print("\nEvery step happened. The policies are in the namespace default.\n")
            with contextlib.suppress(KeyboardInterrupt):
                stay_up(sandbox)
        else:
            print("\nEvery step happened. To look around with kubectl: rheostat demo --keep")


def _run_steps(sandbox: Sandbox) -> None:
    sandbox.client.patch(
        "Namespace", "default", {"metadata": {"labels": {"rheostat.dev/dispatch": "enabled"}}}
    )
    with Display(Console()) as display:
        demo = Demo(sandbox.client, display, sandbox["router"].urls["metrics"])
        for number, (title, step) in enumerate(STEPS, 1):
            display.say(f"\n{number}. {title}", "bold")
            display.say(textwrap.indent(f"ok: {step(demo)}", "   "), "green")
