"""`python -m tests.chaos.soak` creates and deletes pods and policies under load. No role may grow."""

import argparse
import itertools
import os
import statistics
import sys
import time
from pathlib import Path

from rheostat.kube.layout import LABEL
from tests.chaos import checks
from tests.chaos.load import Load
from tests.chaos.runner import LOGS, running_scenario
from tests.chaos.sandbox import ROLES, ROUTERS
from tests.support import dispatching, nodes, routing, workloads
from tests.support.sources import source
from tests.support.waiting import eventually
from tests.support.windows import window

CYCLE = 6
"""A cycle of pods and policies takes at least this many seconds."""
ALLOWED = {"MB": 3, "tasks": 8, "files": 8, "series": 8}
"""This much growth is tolerated. A leak of one task, file or series in each cycle is several times more."""


def soak(minutes, logs=LOGS / "soak", environment=None):
    """Runs the soak test, and raises `Violation` if a role grows or a check fails."""
    history = []
    with running_scenario(logs, environment=environment) as scenario:
        load, deadline = Load(scenario), time.monotonic() + minutes * 60
        wanderer, number = scenario.cluster.new_namespace("wanderer"), 0
        wanderer.apply(*_bodies("wanderer"))
        with load.running("soak"):
            while len(history) < 4 or time.monotonic() < deadline:
                number, due = number + 1, time.monotonic() + CYCLE
                wanderer.label_namespace({LABEL: str(number % 2)})
                _churn(scenario, f"churn-{number}")
                edited = sorted(scenario.variants)[number % len(scenario.variants)]
                scenario.apply(edited, 1 - scenario.variants[edited])
                time.sleep(max(due - time.monotonic(), 1))  # This sets the rate of the churn.
                if number % 2 == 0:  # The wanderer is then on the same shard each time.
                    history.append({role: _measure(scenario.sandbox, role) for role in ROLES})
                if number % 20 == 0:
                    print(f"cycle {number}:", *(_line(*pair) for pair in history[-1].items()), flush=True)
        checks.check_record(scenario, load)
    print(f"{number} cycles, {len(load.calls)} calls")
    if grown := list(stays_flat(history)):
        raise checks.Violation(stays_flat, "; ".join(grown))


def stays_flat(history):
    """Yields what grew between the second quarter of the run and the last. The first is for warm-up."""
    quarter = len(history) // 4
    for role, (what, allowed) in itertools.product(ROLES, ALLOWED.items()):
        early, late = (
            statistics.median(cycle[role][what] for cycle in part)
            for part in (history[quarter : 2 * quarter], history[-quarter:])
        )
        print(f"{role:<11}{what:<7}{early:8.1f} ->{late:8.1f}")
        if late - early > allowed:
            yield f"{role} grew from {early:.1f} to {late:.1f} {what}"


def _bodies(name):
    """Returns a workload with the namespaced policies that scale it and route to it."""
    goal = {"demand": "metrics.requests", "perReplica": 100, "late": "0.0", "allowed": "1%"}
    rules = [
        {"name": "load", "replicas": "metrics.queue + 3.0", "window": "1m"},
        {"name": "goal", "objective": goal},
    ]
    idle = {"when": "false", "learn": {"coldStartCost": "1m"}}
    requests = {"routes": [{"name": name, "selector": {}}], "fairness": "request.path"}
    score = "-(target.metrics.queue + target.uncachedTokens + target.pendingTokens)"
    return [
        workloads.deployment(name),
        routing.service(name),
        source(name, preset="vllm", interval="500ms"),
        window(name, sources=[name], maxReplicas=3, rules=rules, wake={"service": name}, idle=idle),
        routing.policy(f"{name}-proxy", name, requests, sources=[name], score=score),
    ]


def _churn(scenario, name):
    """Creates, uses and deletes a policy of every kind and their pods, under a name that is used once."""
    cluster, agent = scenario.cluster, scenario.sandbox.agent
    mine, chat = f"pod.metadata.name == '{name}-tenant'", {"prompt": f"{name} " * 500, "max_tokens": 1}
    bodies = [
        *_bodies(name),
        dispatching.policy(name, ["default-scheduler"], {"selector": {"matchLabels": {"app": name}}}),
        nodes.plugin(name, allocate={"match": mine, "cpuLimit": "0.5"}),
        nodes.plugin(f"{name}-emit", emitter={"metrics": [{"name": "one", "per": "pod", "value": "1.0"}]}),
    ]
    cluster.apply(*bodies)
    agent.run_pod(f"{name}-tenant", limits={"cpu": "1"})
    cluster.wait_for_pods(f"app={name}", 3)
    eventually(lambda: agent.tree.quota(f"{name}-tenant/main") == 50_000)
    for kind, policy, purpose in (
        ("ScalingWindow", name, "wake"),
        ("DispatchPolicy", f"{name}-proxy", "proxy"),
    ):
        port = routing.address(cluster, kind, policy, purpose).rpartition(":")[2]
        for address in (f"{scenario.sandbox.host(router)}:{port}" for router in ROUTERS):
            eventually(
                lambda address=address: routing.call(address, "/v1/completions", json=chat).status == 200
            )
    cluster.delete("Pod", f"{name}-tenant", gracePeriodSeconds=0)
    agent.tree.remove(f"{name}-tenant")
    for body in reversed(bodies):
        cluster.delete(body["kind"], body["metadata"]["name"])


def _measure(sandbox, role):
    process, samples = Path(f"/proc/{sandbox[role].pid}"), sandbox.samples(role)
    # File-backed pages are left out, because the kernel may drop them, and that would hide growth.
    resident, of_files = map(int, (process / "statm").read_text().split()[1:3])
    return {
        "MB": (resident - of_files) * os.sysconf("SC_PAGE_SIZE") / 1e6,
        "tasks": next(sample.value for sample in samples if sample.name == "rheostat_tasks"),
        "files": len(list((process / "fd").iterdir())),
        "series": len(samples),
    }


def _line(role, figures):
    return f"\n  {role:<11}" + "".join(f"{value:7.1f} {what}" for what, value in figures.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    try:
        soak(parser.parse_args().minutes)
    except checks.Violation as violation:
        sys.exit(f"FAILED {violation}\nThe logs are in {LOGS}/soak.")
