import gc
from pathlib import Path

import pytest
import yaml

from rheostat.api.base import Invalid
from rheostat.api.resource_plugin import PLUGIN_TYPES
from rheostat.api.status import Waiting
from rheostat.kinds import RESOURCE_PLUGIN
from rheostat.node.plugin import NoValue
from rheostat.node.policy import BUILTIN_PLUGINS, enabled_types
from rheostat.node.state import RECLAIMED_CPU, RECLAIMED_MEMORY, Usage, read_pod
from tests.support.nodes import GIB, arbiter_with, decide, pod, policy, state, uid


def granted(decided):
    """Returns the grants as `{"pod/container resource": (value, owner)}`."""
    pods = decided.view.state.pods
    return {
        f"{pods[key.pod].name}/{key.container}".rstrip("/") + f" {key.resource}": tuple(grant)
        for key, grant in decided.grants.items()
    }


def test_allocate_sets_containers_and_pods_that_match():
    settings = {"cpuLimit": "container.name == 'a' ? 0.5 : 2.0", "cpuWeight": 7, "cpuIdle": "false"}
    node = state(pod("build", namespace="ci", containers={"a": {}, "b": {}}), pod("web"))
    decided = decide([policy("p", allocate={"match": "pod.metadata.namespace == 'ci'", **settings})], node, 0)
    assert granted(decided) == {
        "build/a cpuLimit": (0.5, "p"),
        "build/b cpuLimit": (2, "p"),
        "build cpuWeight": (7, "p"),
        "build cpuIdle": (False, "p"),
    }


def test_caps_combine_by_minimum_and_never_exceed_the_own_limit():
    node = state(pod("free"), pod("limited", limits={"cpu": "250m"}))
    decided = decide(
        [policy("a", allocate={"cpuLimit": 2}, priority=9), policy("b", allocate={"cpuLimit": 1})], node, 0
    )
    assert granted(decided) == {"free/main cpuLimit": (1, "b"), "limited/main cpuLimit": (0.25, "a")}
    assert not decided.problems


@pytest.mark.parametrize(("priority", "winner", "loser"), [(0, "a", "b"), (1, "b", "a")])
def test_other_settings_have_one_owner_and_the_loser_reports_a_conflict(priority, winner, loser):
    policies = [
        policy("b", allocate={"cpuWeight": 2}, priority=priority),
        policy("a", allocate={"cpuWeight": 1}),
    ]
    decided = decide(policies, state(pod("web")), 0)
    assert granted(decided)["web cpuWeight"][1] == winner
    assert {name: problem.message for name, problem in decided.problems.items()} == {
        loser: f"cpuWeight of pod default/web belongs to ResourcePlugin {winner}"
    }


def test_a_dry_run_decides_but_neither_owns_nor_conflicts():
    rehearsal = policy("a", qos={"level": "'reclaimed'", "reclaimedCpu": 1}, dryRun=True, priority=9)
    decided = decide([rehearsal, policy("b", qos={})], state(pod("web")), 0)
    assert len(decided.plugins["a"].decision.allocations) == 2
    assert (decided.grants, decided.problems, decided.view.levels) == ({}, {}, {uid("web"): "shared"})


def test_a_second_qos_policy_waits_and_takes_over():
    arbiter, node = (
        arbiter_with(policy("a", qos={}), policy("b", qos={"reclaimedCpu": 1})),
        state(pod("x", reclaimed=True)),
    )
    assert arbiter.step(node, 0).problems["b"].reason == "Conflict"
    arbiter.remove("a")
    assert granted(arbiter.step(node, 0.1))["x cpuLimit"] == (1, "b")


def test_a_pod_that_qos_calls_system_is_spared_from_the_first_decision():
    policies = [policy("a", allocate={"cpuLimit": 1}), policy("z", qos={"level": "'system'"})]
    assert not decide(policies, state(pod("web")), 0).grants


def test_a_removed_label_releases_but_an_unknown_measurement_does_not():
    rule = {
        "match": "pod.metadata.labels.tier == 'x' && pod.cpu.usage > 1",
        "cpuLimit": "pod.cpu.usage / 2.0",
    }
    arbiter, labelled = arbiter_with(policy(allocate=rule)), pod("a", labels={"tier": "x"})
    capped = granted(arbiter.step(state(labelled, used={"a": 4.0}), 0))
    unknown = arbiter.step(state(labelled), 1)
    assert granted(unknown) == capped == {"a/main cpuLimit": (2, "policy")}
    assert unknown.problems["policy"].message == "spec.allocate.match for pod default/a: usage is unknown"
    released = arbiter.step(state(pod("a"), used={"a": 4.0}), 2)
    assert (released.grants, released.problems) == ({}, {})


def test_an_absent_label_does_not_release_a_pod_that_its_usage_may_still_match():
    rule = {"match": "pod.metadata.labels.tier == 'x' || pod.cpu.usage > 1", "cpuLimit": 2}
    arbiter = arbiter_with(policy(allocate=rule))
    assert granted(arbiter.step(state(pod("a"), used={"a": 4.0}), 0)) == {"a/main cpuLimit": (2, "policy")}
    assert granted(arbiter.step(state(pod("a")), 1)) == {"a/main cpuLimit": (2, "policy")}
    assert granted(arbiter.step(state(pod("a"), used={"a": 0.5}), 2)) == {}


def test_one_pods_bad_value_harms_only_that_pod():
    node = state(pod("a", labels={"weight": "0"}), pod("b", labels={"weight": "5"}))
    decided = decide([policy(allocate={"cpuWeight": "int(pod.metadata.labels.weight)"})], node, 0)
    assert list(granted(decided)) == ["b cpuWeight"]
    assert "must be from 1 to 10000" in decided.problems["policy"].message


def test_allocations_go_with_their_pod_their_selector_and_their_plugin():
    selective = policy(allocate={"cpuLimit": 1}, nodeSelector={"matchLabels": {"pool": "a"}}, interval="1m")
    arbiter, labels = arbiter_with(selective), {"pool": "a"}
    assert len(arbiter.step(state(pod("a"), pod("b"), labels=labels), 0).grants) == 2
    assert len(arbiter.step(state(pod("a"), labels=labels), 1).grants) == 1
    assert not arbiter.step(state(pod("a")), 2).grants
    assert arbiter.step(state(pod("a"), labels=labels), 3).grants
    arbiter.put(policy(custom={"name": "other"}))
    assert not arbiter.step(state(pod("a"), labels=labels), 4).grants


def test_a_plugin_that_crashes_keeps_its_caps_and_the_others_run():
    crashes = []
    policies = policy("a", allocate={"cpuLimit": 1}), policy("b", allocate={"cpuWeight": 3})
    arbiter = arbiter_with(*policies, on_crash=lambda name, error: crashes.append((name, type(error))))
    arbiter.step(state(pod("x")), 0)
    arbiter.plugins["a"].builtin.decide = lambda *_: 1 / 0
    for now in (1, 2):
        decided = arbiter.step(state(pod("x"), pod("y")), now)
    assert crashes == [("a", ZeroDivisionError)]
    assert set(granted(decided)) == {"x/main cpuLimit", "x cpuWeight", "y cpuWeight"}
    assert decided.problems["a"].reason == "InternalError"


def test_overcommit_offers_the_lowest_of_its_window():
    arbiter = arbiter_with(policy(overcommit={"cpu": "6.0 - node.cpu.usage", "window": "2s"}))
    offers = [arbiter.step(state(cpu=cpu), now).advertise for now, cpu in enumerate([1, 4, 1, 1, 1, 1.1, 9])]
    assert [offer[RECLAIMED_CPU] for offer in offers] == [5000, 2000, 2000, 2000, 5000, 5000, 0]


@pytest.mark.parametrize("usage", [5.9, None], ids=["little headroom", "unknown"])
def test_overcommit_never_offers_less_than_pods_hold(usage):
    arbiter = arbiter_with(policy(overcommit={"cpu": "6.0 - node.cpu.usage"}))
    batch = pod("batch", limits={RECLAIMED_CPU: "1500", RECLAIMED_MEMORY: "1Gi"})
    assert arbiter.step(state(batch), 0).advertise[RECLAIMED_CPU] == 5000
    decided = arbiter.step(state(batch, cpu=usage), 1)
    assert decided.advertise == {RECLAIMED_CPU: 1500, RECLAIMED_MEMORY: GIB}
    assert granted(decided) == {"batch cpuLimit": (1.5, "policy"), "batch memoryLimit": (GIB, "policy")}
    arbiter.remove("policy")
    assert arbiter.step(state(batch), 2).advertise == decided.advertise
    assert arbiter.step(state(), 3).advertise == {}


def test_other_plugins_read_the_trend_in_the_same_tick():
    forecaster = policy("z", inference={"name": "cpu", "of": "node.cpu.usage", "horizon": "10s"})
    arbiter = arbiter_with(
        forecaster, policy("a", emitter={"metrics": [{"name": "soon", "value": "forecast.cpu"}]})
    )
    seen = [arbiter.step(state(cpu=now / 10), now).plugins["a"].decision.series[0].value for now in range(31)]
    assert seen[:2] == pytest.approx([0, 0.2])
    assert seen[30] == pytest.approx(4)
    assert arbiter.step(state(cpu=None), 31).problems["a"].message.endswith("forecast.cpu is unknown")


def test_a_model_server_gets_a_bounded_history_and_its_failure_is_unknown():
    arbiter = arbiter_with(
        policy(inference={"name": "x", "of": 1, "horizon": "10m", "url": "http://127.0.0.1/"})
    )
    for now in range(1500):
        decided = arbiter.step(state(), now)
    plugin = decided.plugins["policy"]
    assert len(plugin.decision.forecast_request.history) <= 240
    assert plugin.decision.forecast_request.history[-1] == (1499, 1)
    plugin.builtin.set_forecast(7.0)
    assert arbiter.step(state(), 1500).view.forecasts == {"x": 7}
    plugin.builtin.set_forecast(Waiting("ModelServerFailed", "down"))
    assert arbiter.step(state(), 1501).view.forecasts == {}


def test_the_emitter_leaves_out_what_is_unknown():
    metrics = [
        {"name": "pods", "per": "pod", "value": "pod.cpu.usage"},
        {"name": "containers", "per": "container", "value": "container.cpu.limits"},
    ]
    node = state(pod("a", limits={"cpu": "2"}), pod("b"), used={"b": 0.5})
    decided = decide([policy(emitter={"metrics": metrics})], node, 0)
    where = {"node": "node-1", "namespace": "default"}
    assert decided.plugins["policy"].decision.series == [
        ("pods", where | {"pod": "b"}, 0.5),
        ("containers", where | {"pod": "a", "container": "main"}, 2),
    ]
    assert not decided.problems


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"allocate": {"cpuWeight": 0}}, "spec.allocate.cpuWeight: cpuWeight must be from 1 to 10000"),
        ({"allocate": {"cpuLimit": -1}}, "spec.allocate.cpuLimit: cpuLimit cannot be negative"),
        ({"allocate": {"cpuWeight": "container.cpu.usage"}}, "spec.allocate.cpuWeight"),
        ({"qos": {"reclaimedCpu": "levels.shard.cpu.usage"}}, "did you mean 'shared'"),
        ({"emitter": {"metrics": [{"name": "process_x", "value": 1}]}}, "spec.emitter.metrics[0].name"),
        ({"qos": {}, "custom": {"name": "x"}}, "exactly one of"),
    ],
)
def test_what_is_wrong_in_itself_is_refused_by_field(spec, problem):
    with pytest.raises(Invalid) as refusal:
        policy(**spec)
    assert problem in str(refusal.value)


def test_every_plugin_type_of_the_spec_has_a_class():
    assert BUILTIN_PLUGINS.keys() == set(PLUGIN_TYPES)


@pytest.mark.parametrize(
    "settings", [{"match": "pod.cpu.usage > 1", "cpuLimit": 1}, {"cpuLimit": "pod.cpu.usage"}]
)
def test_a_rule_without_a_value_leaves_no_exception_behind(settings):
    arbiter, node = arbiter_with(policy(allocate=settings)), state(pod("a"))
    gc.collect()
    gc.disable()
    try:
        assert arbiter.step(node, 0).problems["policy"].reason == "Unknown"
        assert not [found for found in gc.get_objects() if type(found) is NoValue]
    finally:
        gc.enable()


def test_the_plugins_flag_enables_types():
    assert enabled_types("*,-inference") == set(PLUGIN_TYPES) - {"inference"}
    assert enabled_types("qos, allocate") == {"qos", "allocate"}
    for wrong in ("*,-inferense", "-qos", ""):
        with pytest.raises(ValueError, match="plugin"):
            enabled_types(wrong)
    decided = arbiter_with(policy(allocate={"cpuLimit": 1}), enabled={"qos"}).step(state(pod("a")), 0)
    assert (decided.grants, decided.problems["policy"].reason) == ({}, "Disabled")


def test_a_pod_is_sized_as_the_kubelet_sizes_it():
    def sized(name, cpu, **more):
        return {"name": name, "resources": {"limits": {"cpu": cpu}}, **more}

    inits = [sized("sidecar", "500m", restartPolicy="Always"), sized("migrate", "2")]
    body = pod("a", limits={"cpu": "1"}, spec={"initContainers": inits, "overhead": {"cpu": "250m"}})
    assert read_pod(body).actual == ((2.75, 0), (2.75, float("inf")))


@pytest.mark.parametrize("cpus", [2, 96])
def test_the_shipped_policies_leave_room_on_any_size_of_node(cpus):
    documents = yaml.safe_load_all((Path(__file__).parents[2] / "policies" / "colocation.yaml").read_text())
    policies = [RESOURCE_PLUGIN.load(document)[1] for document in documents]
    used = {"batch": Usage(0.5 * cpus, 2 * GIB)}
    node = state(pod("batch", reclaimed=True), cpus=cpus, cpu=0.75 * cpus, memory=6 * GIB, used=used)
    decided = decide(policies, node, 0)
    assert granted(decided)["batch cpuLimit"][0] == pytest.approx(0.4 * cpus)
    assert decided.advertise == {RECLAIMED_CPU: 350 * cpus, RECLAIMED_MEMORY: int(6.4 * GIB)}
    assert not decided.plugins["protect-services"].decision.evict


def test_a_pod_that_asks_for_one_byte_gets_a_limit_that_can_be_enforced():
    decided = decide([policy(overcommit={"memory": 0})], state(pod("a", limits={RECLAIMED_MEMORY: "1"})), 0)
    assert granted(decided) == {"a memoryLimit": (2**20, "policy")}


def test_a_label_that_is_named_like_a_measurement_is_still_a_label():
    arbiter = arbiter_with(policy(allocate={"match": "pod.metadata.labels.usage == 'batch'", "cpuLimit": 1}))
    assert arbiter.step(state(pod("a", labels={"usage": "batch"})), 0).grants
    released = arbiter.step(state(pod("a")), 1)
    assert (released.grants, released.problems) == ({}, {})
