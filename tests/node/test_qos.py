import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rheostat.node.allocations import AllocationKey
from rheostat.node.cpu import divide
from rheostat.node.state import Amounts, Usage
from tests.support.nodes import GIB, arbiter_with, decide, pod, policy, state, uid

ASKS = {"limits": {"rheostat.dev/reclaimed-millicpu": "300"}}


def quotas(decided):
    pods = decided.view.state.pods
    return {
        pods[key.pod].name: grant.value for key, grant in decided.grants.items() if key.resource == "cpuLimit"
    }


def levels(decided):
    return {decided.view.state.pods[key].name: level for key, level in decided.view.levels.items()}


def qos_arbiter(**qos):
    return arbiter_with(policy(qos=qos))


def test_by_default_a_pod_can_only_lower_itself():
    guaranteed = pod("guaranteed")
    guaranteed["status"]["qosClass"] = "Guaranteed"
    node = state(
        pod("plain"),
        guaranteed,
        pod("lowered", reclaimed=True),
        pod("climber", labels={"rheostat.dev/qos": "system"}),
        pod("asker", **ASKS),
        pod("dns", namespace="kube-system"),
        pod("critical", reclaimed=True, spec={"priority": 2_000_001_000}),
    )
    assert levels(decide([policy(qos={})], node, 0)) == {
        "plain": "shared",
        "guaranteed": "dedicated",
        "lowered": "reclaimed",
        "climber": "shared",
        "asker": "reclaimed",
        "dns": "system",
        "critical": "system",
    }


def test_no_rule_makes_a_critical_pod_reclaimed_or_evicts_it():
    node = state(pod("critical", spec={"priorityClassName": "system-node-critical"}), pod("other"))
    decided = decide([policy(qos={"level": "'reclaimed'", "reclaimedCpu": 1, "evictWhen": "true"})], node, 0)
    assert quotas(decided) == {"other": 1}
    assert decided.plugins["policy"].decision.evict == [uid("other")]


def test_a_level_rule_falls_back_to_the_default_for_a_pod_without_the_label():
    node = state(pod("a", labels={"tier": "reclaimed"}), pod("b"))
    decided = decide([policy(qos={"level": "pod.metadata.labels.tier"})], node, 0)
    assert levels(decided) == {"a": "reclaimed", "b": "shared"}
    assert not decided.problems


def test_a_level_that_is_no_level_is_reported():
    decided = decide([policy(qos={"level": "'gold'"})], state(pod("a")), 0)
    assert "spec.qos.level for pod default/a: the result is none of" in decided.problems["policy"].message


def test_reclaimed_pods_get_the_lowest_weight_and_split_the_budget_by_need():
    pods = [pod(name, reclaimed=True) for name in ("idle", "hog", "hog-2")]
    node = state(*pods, pod("service"), used={"idle": 0.0, "hog": Usage(1, throttled=0.5), "hog-2": 3.0})
    decided = decide([policy(qos={"reclaimedCpu": 4})], node, 0)
    assert quotas(decided) == {"idle": 0.05, "hog": 1.97, "hog-2": 1.97}
    assert decided.grants[AllocationKey(uid("idle"), "", "cpuWeight")].value == 1
    assert all(key.pod != uid("service") for key in decided.grants)


def test_what_a_pod_may_not_use_goes_to_the_others():
    node = state(
        pod("asker", **ASKS), pod("limited", reclaimed=True, limits={"cpu": "1"}), pod("c", reclaimed=True)
    )
    assert quotas(decide([policy(qos={"reclaimedCpu": 4})], node, 0)) == {
        "asker": 0.3,
        "limited": 1,
        "c": 2.7,
    }


def test_the_budget_falls_at_once_and_rises_slowly():
    arbiter, batch = qos_arbiter(reclaimedCpu="5.0 - node.cpu.usage"), pod("batch", reclaimed=True)
    seen = [
        quotas(arbiter.step(state(batch, cpu=cpu), now))["batch"] for now, cpu in enumerate([1, 4, 1, 1, 9])
    ]
    assert seen == [4, 1, 1.4, 1.8, 0]


def test_unknown_usage_grants_nothing_more_even_to_a_new_pod():
    arbiter, first = qos_arbiter(reclaimedCpu="5.0 - node.cpu.usage"), pod("first", reclaimed=True)
    arbiter.step(state(first, cpu=4), 0)
    for now in range(1, 100):
        decided = arbiter.step(state(first, pod("second", reclaimed=True), cpu=None), now)
    assert quotas(decided) == {"first": 0.5, "second": 0.5}
    assert decided.problems["policy"].reason == "Unknown"
    assert quotas(arbiter.step(state(first, cpu=0), 100)) == {"first": 1.4}


def test_a_restart_goes_on_from_the_quotas_that_were_held():
    before, after = qos_arbiter(reclaimedCpu=1), qos_arbiter(reclaimedCpu=6)
    node = state(pod("batch", reclaimed=True))
    before.step(node, 0)
    after.allocations = before.allocations
    assert [quotas(after.step(node, now))["batch"] for now in (50, 51)] == [1, 1.4]


def test_evicts_the_lowest_priority_and_then_the_largest_first():
    pods = [
        pod(name, reclaimed=True, spec={"priority": rank}) for name, rank in [("a", 5), ("b", 0), ("c", 0)]
    ]
    used = {"a": Usage(memory=9 * GIB), "b": Usage(memory=GIB), "c": Usage(memory=2 * GIB)}
    decided = decide([policy(qos={"evictWhen": "true"})], state(*pods, pod("service"), used=used), 0)
    assert decided.plugins["policy"].decision.evict == [uid("c"), uid("b"), uid("a")]


@pytest.mark.parametrize(("memory", "victims"), [(13, []), (15, ["staying"]), (None, [])])
def test_terminating_pods_count_as_freed(memory, victims):
    going = pod("going", reclaimed=True)
    going["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    node = state(
        going,
        pod("staying", reclaimed=True),
        memory=memory and memory * GIB,
        used={"going": Usage(memory=3 * GIB)},
    )
    decided = decide([policy(qos={"evictWhen": "node.memory.usage > 0.7 * node.memory.capacity"})], node, 0)
    assert decided.plugins["policy"].decision.evict == [uid(name) for name in victims]


def test_a_node_that_states_no_capacity_evicts_nothing():
    node = replace(state(pod("batch", reclaimed=True)), capacity=Amounts())
    decided = decide([policy(qos={"evictWhen": "node.memory.usage > 0.7 * node.memory.capacity"})], node, 0)
    assert (decided.plugins["policy"].decision.evict, decided.problems["policy"].reason) == ([], "Unknown")


def test_a_pod_whose_level_is_unknown_after_a_restart_keeps_its_quota_and_is_not_evicted():
    rules = {"level": "pod.cpu.usage > 0.5 ? 'reclaimed' : 'shared'", "reclaimedCpu": 1, "evictWhen": "true"}
    before, after = qos_arbiter(**rules), qos_arbiter(**rules)
    before.step(state(pod("hog"), pod("calm"), used={"hog": 2.0, "calm": 0.1}), 0)
    after.allocations = before.allocations
    decided = after.step(state(pod("hog"), pod("calm")), 1)
    assert (quotas(decided), decided.plugins["policy"].decision.evict) == ({"hog": 1}, [])
    assert not quotas(after.step(state(pod("hog"), used={"hog": 0.1}), 2))


AMOUNTS = st.floats(0, 64) | st.just(math.inf)


@given(st.floats(0, 256), st.lists(st.tuples(AMOUNTS, AMOUNTS), max_size=12))
def test_a_division_uses_all_that_it_may_and_no_more(total, pods):
    ceilings = {index: ceiling for index, (_, ceiling) in enumerate(pods)}
    shares = divide(total, {index: wanted for index, (wanted, _) in enumerate(pods)}, ceilings)
    assert all(0 <= shares[index] <= ceilings[index] + 1e-6 for index in shares)
    assert (
        min(total, sum(ceilings.values())) - 0.01 * len(pods) - 1e-6 <= sum(shares.values()) <= total + 1e-6
    )
