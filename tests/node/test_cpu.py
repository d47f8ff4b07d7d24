from hypothesis import given
from hypothesis import strategies as st

from rheostat.node.cpu import assign, format_cpus, parse_cpus
from rheostat.node.plan import plan
from rheostat.node.state import Topology
from tests.support.nodes import decide, pod, policy, state

PAIRED = Topology(((0, 4), (1, 5), (2, 6), (3, 7)))


def test_whole_cores_go_first_and_broken_ones_are_filled():
    assert assign({"a": 3, "b": 1, "c": 2}, {}, PAIRED) == {"a": {3, 7, 2}, "b": {6}, "c": {1, 5}}


@given(st.lists(st.dictionaries(st.sampled_from("abcde"), st.integers(1, 8)), max_size=6))
def test_pins_never_overlap_never_move_and_leave_a_shared_cpu(history):
    before = {}
    for wanted in history:
        pins = assign(wanted, before, PAIRED)
        taken = [cpu for cpus in pins.values() for cpu in cpus]
        assert len(taken) == len(set(taken)) < 8
        assert all(len(cpus) == wanted[name] for name, cpus in pins.items())
        assert all(pins[name] == cpus for name, cpus in before.items() if wanted.get(name) == len(cpus))
        before = pins


@given(st.frozensets(st.integers(0, 300)))
def test_a_list_of_cpus_reads_back(cpus):
    assert parse_cpus(format_cpus(cpus)) == cpus


def planned(count, topology):
    decided = decide([policy(allocate={"exclusiveCpus": count})], state(pod("a"), topology=topology), 0)
    return plan(decided.view, decided.grants, {}, nested_quotas=False)


def test_no_cpuset_is_touched_under_the_static_cpu_manager():
    result = planned(1, Topology(PAIRED.cores, static_manager=True))
    assert (result.settings, result.problems["policy"].reason) == ({}, "StaticCpuManager")


def test_asking_for_every_cpu_is_reported():
    result = planned(8, PAIRED)
    assert (result.settings, result.problems["policy"].reason) == ({}, "NotEnoughCpus")
