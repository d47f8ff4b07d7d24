"""The invariants of the chaos run.

They are judged on evidence from outside Rheostat: the audit log, the callers' results, the metric server's
answers and the cgroup files.
"""

import collections
import contextlib
import itertools
import json
import time

import urllib3

from rheostat.agent.checkpoint import COPIES
from rheostat.kube.layout import lease_name
from tests.chaos.load import FLAKY_CALLERS, FLAKY_FRONT
from tests.chaos.metric_server import LEVEL
from tests.chaos.sandbox import LEASE, OPERATORS, ROLES, ROUTERS, SHARDS
from tests.chaos.scenario import (
    CAPS,
    ESTATE,
    GPUS,
    PROBE,
    QUOTA,
    ROLLING,
    SHARERS,
    STALE_AFTER,
    STEADY,
    SUSPENDED,
    TENANTS,
)
from tests.support import nodes, routing
from tests.support.waiting import eventually, repeating

PATIENCE = 60
"""Recovery may take this many seconds. A watch that has gone silent is noticed after 35 seconds."""
_EVIDENCE_LASTS = STALE_AFTER + LEASE
"""A sample counts until it is stale, and a write based on it may be in flight for one more Lease period."""
_POD_LAG = PATIENCE
"""A simulated pod learns through a watch that it is to stop failing."""
_OF_ONE_SHARD = (
    "deployments/scale",
    "scalingwindows/status",
    "metricsources/status",
    "jobs",
    "cronjobs",
)
_LOADS = (
    "rheostat_router_requests_in_flight",
    "rheostat_router_requests_queued",
    "rheostat_router_connections_held",
    "rheostat_dispatch_scheduler_load",
)


class Violation(Exception):
    """An invariant does not hold. `check` is the function that found this."""

    def __init__(self, check, detail):
        super().__init__(f"{check.__name__}: {detail}")
        self.check = check


# These checks read the whole record of the run. Each yields the violations that it finds.


def no_scale_down_without_evidence(scenario, _):
    for write, before in scenario.sandbox.audit.scalings():
        if write.replicas >= before or write.name not in ("steady", "rolling", "level", "wave"):
            continue
        waves = [wave for at, wave in scenario.server.served if 0 <= write.at - at <= _EVIDENCE_LASTS]
        least = {"steady": STEADY, "rolling": ROLLING, "level": LEVEL, "wave": min(waves, default=None)}[
            write.name
        ]
        if least is None or write.replicas < least:
            yield f"{_describe(write)} from {before} to {write.replicas}; the least asked for was {least}"


def one_writer_at_a_time(scenario, _):
    """Checks that an operator writes only while it holds its Lease, and a router only scales from zero."""
    for shard, replicas in enumerate(SHARDS):
        holder = None
        for entry in scenario.sandbox.audit.entries():
            if entry.user in replicas and entry.verb != "get":
                if entry.name == lease_name(shard):
                    holder = entry.user
                elif entry.user != holder:
                    yield f"{_describe(entry)} while {holder} held the Lease"
    for write, before in scenario.sandbox.audit.scalings():
        if write.user in ROUTERS and (before or not write.replicas):
            yield f"{_describe(write)} from {before} to {write.replicas}"


def one_shard_at_a_time(scenario, _):
    """Checks that one shard has stopped writing in the namespace well before the other starts."""
    writes = [
        entry
        for entry in scenario.sandbox.audit.entries()
        if entry.user in OPERATORS and entry.verb != "get"
        if entry.namespace == scenario.cluster.name and entry.resource in _OF_ONE_SHARD
    ]
    for last, write in itertools.pairwise(writes):
        if (last.user in SHARDS[0]) != (write.user in SHARDS[0]) and write.at - last.at < LEASE / 6:
            yield f"{_describe(last)}, and {_describe(write)}"


def no_sleeper_woken(scenario, _):
    for write, _ in scenario.sandbox.audit.scalings():
        if write.name == "napper" and write.replicas:
            yield f"{_describe(write)} to {write.replicas}"


def learning_is_kept(scenario, _):
    """Checks that no leader stores a state that has seen much less than the stored one."""
    for before, after in itertools.pairwise(scenario.learned):
        if after < before - 5:
            yield f"a state of {before:.0f} s was replaced by one of {after:.0f} s"


def no_job_made_twice(scenario, _):
    """Checks that each Job beyond those that the metric asks for was made after another had been ended."""
    made = [
        (entry.at, True, entry.name) for entry in scenario.sandbox.audit.entries() if entry.resource == "jobs"
    ]
    unfinished = set()
    for at, is_new, name in sorted([*made, *((at, False, name) for at, name in scenario.jobs_ended)]):
        (unfinished.add if is_new else unfinished.discard)(name)
        if len(unfinished) > LEVEL:
            yield f"at {_time_of_day(at)}, these Jobs were all unfinished: {sorted(unfinished)}"


def quota_never_overasked(scenario, _):
    counts = dict.fromkeys(SHARERS, 1)
    for write, _ in scenario.sandbox.audit.scalings():
        if write.name in counts:
            counts[write.name] = write.replicas
            if sum(counts.values()) > GPUS:
                yield f"{_describe(write)}, which makes {counts} on {GPUS} GPUs"


def noise_costs_no_lease(scenario, _):
    """Checks that each leader renews its Lease in time when a noisy namespace is the only fault."""
    for (began, ended), shard in itertools.product(scenario.lone_noise, range(len(SHARDS))):
        renewals = [entry for entry in scenario.sandbox.audit.entries() if entry.name == lease_name(shard)]
        times = [began, *(entry.at for entry in renewals if began <= entry.at <= ended), ended]
        for last, at in itertools.pairwise(times):
            if at - last > LEASE * 2 / 3:  # The leader stops writing then.
                yield f"the Lease was not renewed from {_time_of_day(last)} to {_time_of_day(at)}"


def no_connection_lost(scenario, load):
    for call in load.calls:
        if call.loss and not _lost_its_router(scenario, call) and not _met_failing_pod(scenario, call):
            span = f"{_time_of_day(call.began)} to {_time_of_day(call.ended)}"
            yield f"a call to {call.front} through {call.router}, {span}: {call.loss}"


def failing_pods_are_left_out(scenario, load):
    """Checks that a router sends a failing pod only the requests that eject it, and then those that test it.

    A router that has restarted, or whose policy was created again, must eject the pod anew. The limit
    allows for both. With no ejection, a router loses about 40 calls.
    """
    lost = collections.Counter(
        (call.router, failure)
        for call in load.calls
        if call.loss
        and not _lost_its_router(scenario, call)
        and (failure := _met_failing_pod(scenario, call))
    )
    for (router, (began, ended)), count in lost.items():
        if count > 3 * (5 + FLAKY_CALLERS):
            yield f"{router} lost {count} calls from {_time_of_day(began)} to {_time_of_day(ended)}"


def no_role_exits(scenario, _):
    for name in ROLES:
        if not scenario.sandbox[name].running:
            yield f"{name} exited with code {scenario.sandbox[name].exit_code}"


# These checks must pass soon after each round, once the faults and the load have ended.


def no_target_stranded(scenario):
    """Checks that a target is running if it has work, or if no policy is left that could wake it."""
    cluster, exists = scenario.cluster, scenario.variants
    if "ScalingWindow/wave" not in exists:
        assert cluster.replicas("wave") > 0, "wave is at zero, and has no policy"
    elif "MetricSource/server" in exists:
        assert cluster.replicas("wave") == scenario.server.wave, f"wave is not at {scenario.server.wave}"
    if "MetricSource/server" in exists:
        assert cluster.replicas("learner") > 0, "learner is at zero, and has work"
    if "ScalingWindow/sleeper" not in exists:
        assert cluster.replicas("sleeper") > 0, "sleeper is at zero, and has no policy"


def no_member_stranded(scenario):
    """Checks that an environment with work, or with no policy, has exactly what it had before any sleep."""
    cluster, exists = scenario.cluster, scenario.variants
    if "ScalingWindow/estate" not in exists or "MetricSource/server" in exists:
        counts = {name: cluster.replicas(name) for name in ESTATE}
        suspended = {name: cluster.get("CronJob", name)["spec"]["suspend"] for name in SUSPENDED}
        assert (counts, suspended) == (ESTATE, SUSPENDED), f"the environment has {counts} and {suspended}"


def jobs_and_quota_in_use(scenario):
    """Checks that Jobs are made and the quota is divided. Without this, doing nothing would pass the rest."""
    cluster, exists = scenario.cluster, scenario.variants
    if "MetricSource/server" in exists:
        counts = [cluster.replicas(name) for name in SHARERS]
        assert counts == [scenario.server.wave, GPUS - scenario.server.wave], f"the sharers have {counts}"
        assert "ScalingWindow/render" not in exists or len(cluster.ready_pods("app=render")) == LEVEL


def loads_back_at_zero(scenario):
    """Checks that no load is left over, both in the metrics and in the routers' own decisions."""
    sandbox = scenario.sandbox
    ports = filter(None, (scenario.ports.get(f"DispatchPolicy/{name}") for name in ("steady", "models")))
    for port, router, pod in itertools.product(ports, ROUTERS, scenario.steady_pods):
        answer, body = None, {"model": "steady", "prompt": "Hello", "max_tokens": 1}
        with contextlib.suppress(urllib3.exceptions.ReadTimeoutError):
            address = f"{sandbox.host(router)}:{port}"
            answer = routing.call(address, "/v1/completions", json=body, headers={PROBE: pod}, timeout=2)
        assert answer, f"{router} does not take {pod} for idle"
        assert answer.headers.get("X-Sandbox-Pod") == pod, f"{router} answers {answer.status}"
    for role in (*OPERATORS, *ROUTERS):
        left = [sample for sample in sandbox.samples(role) if sample.name in _LOADS and sample.value]
        assert not left, f"{role} reports {left}"


def originals_restored(scenario):
    """Checks that each cgroup file has its original value, except for the caps that a policy asks for."""
    tree, expected = scenario.sandbox.agent.tree, dict(scenario.originals)
    if (variant := scenario.variants.get("ResourcePlugin/cap")) is not None:
        for pod in scenario.cluster.list("Pod", "capped"):
            expected[tree.file(f"{pod['metadata']['name']}/main", "cpu.max")] = f"{CAPS[variant]} 100000"
    found = tree.contents()
    wrong = {
        f"{path.parent.name[:24]}/{path.name}": (found[path], text)
        for path, text in expected.items()
        if found[path].strip() != text.strip()
    }
    assert not wrong, f"(found, expected): {wrong}"


def idle_targets_sleep(scenario):
    """Checks that idle targets sleep. Without this, an operator that does nothing would pass the rest."""
    for name in ("wave", "sleeper", "napper", *ESTATE):
        assert scenario.cluster.replicas(name) == 0, f"{name} is awake"


# This check runs repeatedly during the faults.


def originals_on_disk(scenario):
    """Checks that no cgroup file is changed unless the checkpoint has its original value."""
    agent = scenario.sandbox.agent

    def changed():
        texts = {name: agent.tree.read(f"{name}/main", "cpu.max") for name in TENANTS}
        return {name for name, text in texts.items() if text not in ("", f"{QUOTA} 100000")}

    before, checkpoint = changed(), agent.state_dir / COPIES[0]
    rows = json.loads(checkpoint.read_text())["content"]["originals"] if checkpoint.exists() else []
    for name in before & changed():
        container = nodes.container_id(scenario.tenant_uids[name], "main")
        if [container, "cpuLimit", f"{QUOTA} 100000"] not in [row[1:4] for row in rows]:
            yield f"{name} is capped at {_time_of_day(time.time())}, and the checkpoint has {rows}"


def sampling(check, scenario):
    """Runs a check every 50 ms during the block, and raises `Violation` afterwards if it ever failed."""

    def sample():
        for found in check(scenario):
            raise Violation(check, found)

    return repeating(sample)


def check_record(scenario, load):
    for check in (
        no_role_exits,
        one_writer_at_a_time,
        one_shard_at_a_time,
        no_sleeper_woken,
        learning_is_kept,
        no_scale_down_without_evidence,
        no_job_made_twice,
        quota_never_overasked,
        noise_costs_no_lease,
        no_connection_lost,
        failing_pods_are_left_out,
    ):
        if found := list(check(scenario, load)):
            raise Violation(check, "\n  ".join(found[:5]))


def wait_until_it_holds(check, scenario, patience=PATIENCE):
    try:
        eventually(lambda: check(scenario) is None, "it to hold", timeout=patience)
    except AssertionError as error:
        raise Violation(check, error) from None


def _lost_its_router(scenario, call):
    return any(
        router == call.router and call.began <= to and since <= call.ended
        for router, since, to in scenario.router_deaths
    )


def _met_failing_pod(scenario, call):
    """Returns the start and the end of the pod's failure that a call may have met, if there is one."""
    if call.front == FLAKY_FRONT:
        for began, ended in reversed(scenario.pod_failures):
            if began <= call.ended and call.began <= ended + _POD_LAG:
                return began, ended
    return None


def _describe(write):
    return f"at {_time_of_day(write.at)}, {write.user} wrote {write.resource} {write.name}"


def _time_of_day(at):
    return time.strftime("%H:%M:%S", time.gmtime(at)) + f"{at % 1:.3f}"[1:]
