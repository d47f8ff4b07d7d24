"""The faults. Each does its harm, lets it last, and mends what a cluster would mend."""

import contextlib
import resource
import time

from tests.chaos.gauge import GARBLED, HANG
from tests.chaos.scene import STALE_AFTER
from tests.chaos.stage import LEASE, OPERATORS, ROUTERS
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


def kill_leader(scene, dice):
    _kill(scene.stage[_leader(scene)], dice.uniform(0, 2))


def freeze_leader(scene, dice):
    """For long enough that it wakes up deposed."""
    _freeze(scene.stage[_leader(scene)], LEASE + dice.uniform(1, 3))


def kill_operators(scene, dice):
    operators = [scene.stage[name] for name in OPERATORS]
    for each in operators:
        each.kill()
    time.sleep(dice.uniform(0, 1))
    for each in operators:
        each.launch()
    for each in operators:
        each.wait_until_ready()


def kill_router(scene, dice):
    router, began = scene.stage[dice.choice(ROUTERS)], time.time()
    router.kill()
    scene.router_deaths.append((router.name, began, time.time()))
    time.sleep(dice.uniform(0, 2))
    router.start()


def freeze_router(scene, dice):
    _freeze(scene.stage[dice.choice(ROUTERS)], dice.choice((2, 4, 12)))


def kill_agent(scene, dice):
    _kill(scene.stage["agent"], dice.uniform(0, 2))


def freeze_agent(scene, dice):
    _freeze(scene.stage["agent"], dice.uniform(2, 5))


def fill_state_folder(scene, dice):
    """Its writes break off after a few bytes, as on a full disk. It may die before there is room again."""
    agent = scene.stage["agent"]
    before = resource.prlimit(agent.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (16, before[1]))
    time.sleep(4)
    if dice.random() < 0.5:
        _kill(agent, 0)
    else:
        resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, before)


def restart_api_server(scene, dice):
    _kill(scene.stage["kube-apiserver"], dice.uniform(0, 2))


def restart_etcd(scene, dice):
    _kill(scene.stage["etcd"], dice.uniform(0, 2))
    scene.stage["kube-apiserver"].wait_until_ready()


def break_watches(scene, dice):
    """They end, then lose all events for a while, and then expire."""
    with contextlib.ExitStack() as broken:
        for proxy in scene.stage.proxies.values():
            proxy.end_watches()
            broken.enter_context(proxy.losing_events(""))
        time.sleep(dice.uniform(3, 5))


def hang_sources(scene, dice):
    scene.gauge.bad_answer = HANG
    with _pod_set(scene, dice, metrics_delay=("1h", None)):
        time.sleep(_PAST_STALE)
    scene.gauge.bad_answer = None


def garble_sources(scene, dice):
    with _pod_set(scene, dice, metrics=(dice.choice(_BAD_PAGES), workloads.vllm_page(queue=1))):
        for scene.gauge.bad_answer in dice.sample(GARBLED, len(GARBLED)):
            time.sleep(_PAST_STALE / len(GARBLED))
    scene.gauge.bad_answer = None


def edit_policies(scene, dice):
    for name in dice.sample(sorted(scene.editions) * 2, len(scene.editions) + 4):
        scene.apply(name, 1 - scene.editions[name])
        time.sleep(dice.uniform(0, 0.4))


def delete_policies(scene, dice):
    """Some come back at once under their name. The others stay away until the checks have run."""
    sleeper = "ScalingWindow/sleeper"
    doomed = [sleeper, *dice.sample(sorted(scene.editions.keys() - {sleeper}), 5)]
    dice.shuffle(doomed)
    for name in doomed:
        scene.ports.pop(name, None)
    # Callers stop dialling first, as a Service's would. Their calls go on, or the sleeper has time to sleep.
    time.sleep(dice.choice((0.5, 4, 4)))
    for name in doomed:
        scene.delete(name)
    for name in doomed[:2]:
        scene.apply(name, dice.randrange(2))


def stuck_rollout(scene, dice):
    """The new pods never become Ready, and then the rollout is undone."""
    _roll_out(scene, ready="false")
    time.sleep(dice.uniform(4, 6))
    _roll_out(scene, ready=None)


def slow_rollout(scene, dice):
    _roll_out(scene, start_delay=f"{dice.randint(500, 1500)}ms")
    time.sleep(4)


def noisy_namespace(scene, dice):
    """Another tenant applies rules and sources that would each take a whole core."""
    tenant = eventually(lambda: scene.cluster.new_namespace("noisy"))
    with noise.serving_json() as url:
        metrics = [{"name": "load", "value": "1.0"}]
        quick = source("dial", http={"url": url}, interval="50ms", metrics=metrics)
        bodies = [quick, noise.costly_window(), *noise.costly_sources(url)]
        for body in (workloads.deployment("app"), *bodies):
            eventually(lambda body=body: tenant.apply(body))
        time.sleep(dice.uniform(5, 7))
        for body in bodies:
            kind, name = body["kind"], body["metadata"]["name"]
            eventually(lambda kind=kind, name=name: tenant.discard(kind, name) or not tenant.find(kind, name))


GROUPS = (
    (kill_leader, freeze_leader, kill_operators),
    (kill_router, freeze_router),
    (kill_agent, freeze_agent, fill_state_folder),
    (restart_api_server, restart_etcd, break_watches),
    (hang_sources, garble_sources),
    (edit_policies, delete_policies),
    (stuck_rollout, slow_rollout, noisy_namespace),
)
"""Faults of different groups can happen at once."""
FAULTS = {fault.__name__: fault for group in GROUPS for fault in group}


def deal(dice, rounds=4):
    """Every fault once, spread evenly over the rounds."""
    dealt = [[] for _ in range(rounds)]
    for group in dice.sample(GROUPS, len(GROUPS)):
        dice.shuffle(dealt)
        for hand, fault in zip(sorted(dealt, key=len), group, strict=False):
            hand.append(fault)
    return dealt


def _leader(scene):
    renewals = [each for each in scene.stage.audit.entries() if each.name == "rheostat-operator"]
    return renewals[-1].user


def _roll_out(scene, **settings):
    template = {"metadata": {"annotations": workloads.annotations(**settings)}}
    eventually(lambda: scene.cluster.patch("Deployment", "rolling", {"spec": {"template": template}}))


def _kill(component, seconds):
    component.kill()
    time.sleep(seconds)
    component.start()


def _freeze(component, seconds):
    component.freeze()
    time.sleep(seconds)
    component.thaw()


@contextlib.contextmanager
def _pod_set(scene, dice, **settings):
    """Each setting is a pair: its value inside the block, and after it."""
    pod = dice.choice(scene.steady_pods)

    def configure(which):
        # A wrong scale-down may have taken the pod, which is for the checks to report.
        if scene.cluster.find("Pod", pod):
            workloads.configure(scene.cluster, pod, **{name: pair[which] for name, pair in settings.items()})
        return True

    eventually(lambda: configure(0))
    yield
    eventually(lambda: configure(1))
