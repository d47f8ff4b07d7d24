"""The faults of the chaos run.

Each function breaks something, lets the damage last, and then repairs what a real cluster would repair. The
sleeps here are the durations of the faults. They do not wait for anything.
"""

import contextlib
import resource
import time

from rheostat.kube.layout import lease_name
from tests.chaos.metric_server import GARBLED, HANG
from tests.chaos.sandbox import LEASE, OPERATORS, ROUTERS, SHARDS
from tests.chaos.scenario import FLAKY, SHARERS, STALE_AFTER
from tests.support import noise, workloads
from tests.support.sources import source
from tests.support.waiting import eventually

_PAST_STALE = STALE_AFTER + 2
_BAD_PAGES = (
    "",
    "<html>Bad gateway</html>",
    "vllm:num_requests_waiting NaN\n",
    'vllm:num_requests_waiting{a="',
)


def kill_leader(scenario, rng):
    _kill(scenario.sandbox[_leader(scenario, rng)], rng.uniform(0, 2))


def freeze_leader(scenario, rng):
    """Freezes the leader for so long that it has lost its Lease when it resumes."""
    _freeze(scenario.sandbox[_leader(scenario, rng)], LEASE + rng.uniform(1, 3))


def kill_operators(scenario, rng):
    operators = [scenario.sandbox[name] for name in OPERATORS]
    for operator in operators:
        operator.kill()
    time.sleep(rng.uniform(0, 1))
    for operator in operators:
        operator.launch()
    for operator in operators:
        operator.wait_until_ready()


def change_shard_count(scenario, rng):
    """Restarts shard 0 for one shard, and then for two. Shard 1 runs throughout, or is frozen for a while."""
    sandbox = scenario.sandbox
    for count in (1, 2):
        frozen = [sandbox[name] for name in SHARDS[1]] if count == 1 and rng.random() < 0.5 else []
        for operator in frozen:
            operator.freeze()
        for name in SHARDS[0]:
            sandbox[name].command.append(f"--shards={count}")
            sandbox[name].restart()
        time.sleep(rng.uniform(1, LEASE + 2))
        for operator in frozen:
            operator.thaw()


def move_namespace(scenario, rng):
    """Moves the namespace to the other shard, and back either during that move or after it."""
    for pause in (rng.choice((2, LEASE + 3, LEASE + 3)), LEASE):
        eventually(lambda: scenario.sandbox.move(scenario.cluster) + 1)
        time.sleep(pause)


def kill_router(scenario, rng):
    router, began = scenario.sandbox[rng.choice(ROUTERS)], time.time()
    router.kill()
    scenario.router_deaths.append((router.name, began, time.time()))
    time.sleep(rng.uniform(0, 2))
    router.start()


def freeze_router(scenario, rng):
    _freeze(scenario.sandbox[rng.choice(ROUTERS)], rng.choice((2, 4, 12)))


def kill_agent(scenario, rng):
    _kill(scenario.sandbox["agent"], rng.uniform(0, 2))


def freeze_agent(scenario, rng):
    _freeze(scenario.sandbox["agent"], rng.uniform(2, 5))


def fill_state_folder(scenario, rng):
    """Makes the agent's writes fail after a few bytes, as on a full disk. It may then be killed too."""
    agent = scenario.sandbox["agent"]
    before = resource.prlimit(agent.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (16, before[1]))
    time.sleep(4)
    if rng.random() < 0.5:
        _kill(agent, 0)
    else:
        resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, before)


def restart_api_server(scenario, rng):
    _kill(scenario.sandbox["kube-apiserver"], rng.uniform(0, 2))


def restart_etcd(scenario, rng):
    _kill(scenario.sandbox["etcd"], rng.uniform(0, 2))
    scenario.sandbox["kube-apiserver"].wait_until_ready()


def break_watches(scenario, rng):
    """Ends the watches, drops all events for a while, and then expires the watches."""
    with contextlib.ExitStack() as broken:
        for proxy in scenario.sandbox.proxies.values():
            proxy.end_watches()
            broken.enter_context(proxy.losing_events(""))
        time.sleep(rng.uniform(3, 5))


def hang_sources(scenario, rng):
    scenario.server.bad_answer = HANG
    with _pod_configured(scenario, rng, metrics_delay=("1h", None)):
        time.sleep(_PAST_STALE)
    scenario.server.bad_answer = None


def garble_sources(scenario, rng):
    with _pod_configured(scenario, rng, metrics=(rng.choice(_BAD_PAGES), workloads.vllm_page(queue=1))):
        for scenario.server.bad_answer in rng.sample(GARBLED, len(GARBLED)):
            time.sleep(_PAST_STALE / len(GARBLED))
    scenario.server.bad_answer = None


def edit_policies(scenario, rng):
    for name in rng.sample(sorted(scenario.variants) * 2, len(scenario.variants) + 4):
        scenario.apply(name, 1 - scenario.variants[name])
        time.sleep(rng.uniform(0, 0.4))


def delete_policies(scenario, rng):
    """Deletes some policies. Two are created again at once, and the others only after the checks."""
    sleepers = ["ScalingWindow/sleeper", "ScalingWindow/estate"]
    # A workload without a policy is outside its budget, so nothing is promised about it.
    others = scenario.variants.keys() - {*sleepers, *(f"ScalingWindow/{name}" for name in SHARERS)}
    doomed = [*sleepers, *rng.sample(sorted(others), 5)]
    rng.shuffle(doomed)
    for name in doomed:
        scenario.ports.pop(name, None)
    # Callers stop dialling first, as they would behind a Service. After the short pause their calls are still
    # open, and after the long one the target is asleep.
    time.sleep(rng.choice((0.5, 4, 4)))
    for name in doomed:
        scenario.delete(name)
    for name in doomed[:2]:
        scenario.apply(name, rng.randrange(2))


def stuck_rollout(scenario, rng):
    """Rolls out pods that never become Ready, and then undoes the rollout."""
    _roll_out(scenario, ready="false")
    time.sleep(rng.uniform(4, 6))
    _roll_out(scenario, ready=None)


def slow_rollout(scenario, rng):
    _roll_out(scenario, start_delay=f"{rng.randint(500, 1500)}ms")
    time.sleep(4)


def failing_pod(scenario, rng):
    """Has one Ready pod answer 500 at once, or hang up, so that it always looks idle."""
    pod, began = rng.choice(FLAKY), time.time()
    eventually(lambda: workloads.configure(scenario.cluster, pod, fail=rng.choice(("500", "close"))) or True)
    time.sleep(rng.uniform(4, 6))
    eventually(lambda: workloads.configure(scenario.cluster, pod, fail=None) or True)
    scenario.pod_failures.append((began, time.time()))


def noisy_namespace(scenario, rng):
    """Applies rules and sources in another namespace that would each take a whole core."""
    tenant = eventually(lambda: scenario.cluster.new_namespace("noisy"))
    with noise.serving_json() as url:
        metrics = [{"name": "load", "value": "1.0"}]
        quick = source("dial", http={"url": url}, interval="50ms", metrics=metrics)
        bodies = [quick, noise.costly_window(), *noise.costly_sources(url)]
        for body in (workloads.deployment("app"), *bodies):
            eventually(lambda body=body: tenant.apply(body))
        time.sleep(rng.uniform(5, 7))
        for body in bodies:
            kind, name = body["kind"], body["metadata"]["name"]
            eventually(lambda kind=kind, name=name: tenant.discard(kind, name) or not tenant.find(kind, name))


GROUPS = (
    (kill_leader, freeze_leader, kill_operators, change_shard_count),
    (move_namespace,),
    (kill_router, freeze_router),
    (kill_agent, freeze_agent, fill_state_folder),
    (restart_api_server, restart_etcd, break_watches),
    (hang_sources, garble_sources, failing_pod),
    (edit_policies, delete_policies),
    (stuck_rollout, slow_rollout, noisy_namespace),
)
"""Faults of different groups can happen at once."""
FAULTS = {fault.__name__: fault for group in GROUPS for fault in group}


def deal(rng, rounds=4):
    """Returns every fault once, spread evenly over the rounds."""
    dealt = [[] for _ in range(rounds)]
    for group in rng.sample(GROUPS, len(GROUPS)):
        rng.shuffle(dealt)
        for hand, fault in zip(sorted(dealt, key=len), group, strict=False):
            hand.append(fault)
    return dealt


def _leader(scenario, rng):
    lease = lease_name(rng.randrange(len(SHARDS)))
    renewals = [entry for entry in scenario.sandbox.audit.entries() if entry.name == lease]
    return renewals[-1].user


def _roll_out(scenario, **settings):
    template = {"metadata": {"annotations": workloads.annotations(**settings)}}
    eventually(lambda: scenario.cluster.patch("Deployment", "rolling", {"spec": {"template": template}}))


def _kill(component, seconds):
    component.kill()
    time.sleep(seconds)
    component.start()


def _freeze(component, seconds):
    component.freeze()
    time.sleep(seconds)
    component.thaw()


@contextlib.contextmanager
def _pod_configured(scenario, rng, **settings):
    """Configures one pod. Each setting is a pair: the value during the block, and the value after it."""
    pod = rng.choice(scenario.steady_pods)

    def configure(which):
        # A wrong scale-down may have deleted the pod. The checks report that.
        if scenario.cluster.find("Pod", pod):
            workloads.configure(
                scenario.cluster, pod, **{name: pair[which] for name, pair in settings.items()}
            )
        return True

    eventually(lambda: configure(0))
    yield
    eventually(lambda: configure(1))
