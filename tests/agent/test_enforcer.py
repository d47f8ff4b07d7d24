import errno
import itertools
import shutil

import pytest

from rheostat.agent import cgroups
from tests.support.nodes import GIB, V1_UNLIMITED, pod, policy


def cap(cores, **more):
    return policy(allocate={"cpuLimit": str(cores), **more})


def budget(cores):
    return policy("qos", qos={"reclaimedCpu": str(cores)})


@pytest.mark.parametrize(
    ("version", "driver", "runtime", "nested"),
    list(itertools.product([1, 2], ["cgroupfs", "systemd"], ["containerd", "cri-o"], [False, True])),
)
def test_every_container_is_found_in_every_layout(new_machine, version, driver, runtime, nested):
    machine = new_machine(version=version, driver=driver, runtime=runtime, nested=nested)
    for qos in ("", "burstable", "besteffort"):
        machine.run(pod(f"pod-{qos}", containers={"a": {}, "b": {}}), qos=qos)
    before = machine.tree.contents()
    assert not machine.tick(cap(0.5))
    names = [f"{name}/{container}" for name in machine.pods for container in "ab"]
    assert [machine.tree.quota(name) for name in names] == [50_000] * 6
    changed = {path.parent for path, text in machine.tree.contents().items() if text != before[path]}
    assert changed == {machine.tree.file(name, "cpu.stat").parent for name in names}
    machine.tick()
    assert machine.tree.contents() == before


def test_a_quota_that_is_reset_is_back_on_the_next_tick(machine):
    machine.run(pod("a", limits={"cpu": "2"}))
    machine.tick(cap(0.5))
    machine.tree.set_quota("a/main", None)
    machine.tick(cap(0.5))
    assert machine.tree.quota("a/main") == 50_000
    machine.tick()
    assert machine.tree.quota("a/main") == 200_000


def test_a_steady_node_is_not_written_to(machine):
    machine.run(pod("a", reclaimed=True), pod("b"))
    policies = cap(0.5, exclusiveCpus=1), budget(1)
    machine.tick(*policies)
    machine.write = machine.fsync = lambda *args: pytest.fail(f"wrote to {args[0]}")
    assert not machine.tick(*policies)


def test_the_first_quota_of_an_unlimited_pod_is_the_target(machine):
    machine.run(pod("batch", reclaimed=True))
    machine.tick(budget(4))
    assert machine.tree.quota("batch") == 400_000


@pytest.mark.parametrize("cores", [0.005, 0.0, "1.0 - 2.0"])
def test_a_tiny_cap_is_the_kernels_minimum(machine, cores):
    machine.run(pod("a"))
    machine.tick(cap(cores))
    assert machine.tree.quota("a/main") == 1000


def test_a_cap_follows_the_cgroups_own_period(new_machine):
    machine = new_machine(version=2)
    machine.run(pod("a"))
    machine.tree.write("a/main", "cpu.max", "max 10000")
    machine.tick(cap(0.5))
    assert machine.tree.read("a/main", "cpu.max") == "5000 10000"


def test_on_v1_every_write_keeps_children_within_their_parent(new_machine):
    machine = new_machine(version=1)
    machine.run(pod("p", reclaimed=True, containers={"a": {"limits": {"cpu": "1"}}, "b": {}}))
    tree = machine.tree

    def checked_write(path, text):
        cgroups.write(path, text)
        assert max(tree.quota("p/a") or 0, tree.quota("p/b") or 0) <= (tree.quota("p") or 10**9)

    machine.write = checked_write
    settings = [(), (cap(3),), (budget(0.4),), (budget(2), cap(3)), (budget(5), cap(4)), (budget(1.5),)]
    for first, second in itertools.permutations(settings, 2):
        assert not machine.tick(*first)
        assert not machine.tick(*second)


def test_on_v1_a_pods_quota_leaves_room_for_a_container_to_start(new_machine):
    machine = new_machine(version=1)
    machine.run(pod("p", reclaimed=True, containers={"a": {"limits": {"cpu": "1"}}, "b": {}}))
    machine.tick(budget(0.4))
    assert [machine.tree.quota(name) for name in ("p", "p/a", "p/b")] == [100_000, 20_000, 20_000]


def test_exclusive_cpus_narrow_containers_and_never_pods(machine):
    machine.run(pod("fast"), pod("other"), pod("dns", namespace="kube-system"))
    before = machine.tree.contents()
    machine.tick(policy(allocate={"match": "pod.metadata.name == 'fast'", "exclusiveCpus": 2}))
    whole = "0-7" if machine.tree.v1 else ""
    cpusets = [
        machine.tree.read(name, "cpuset.cpus") for name in ("fast/main", "other/main", "other", "dns/main")
    ]
    assert cpusets == ["6-7", "0-5", whole, whole]
    machine.tick()
    assert machine.tree.contents() == before


def test_a_cpuset_that_the_kernel_will_not_empty_gets_all_cpus_back(new_machine):
    def write(path, text):
        if not text:
            raise OSError(errno.ENOSPC, "No space left on device")
        cgroups.write(path, text)

    machine = new_machine(version=2)
    machine.write = write
    machine.run(pod("a"))
    machine.tick(policy(allocate={"exclusiveCpus": 1}))
    machine.tick()
    assert (machine.tree.read("a/main", "cpuset.cpus"), machine.originals.files) == ("0-7", {})


@pytest.mark.parametrize(("weight", "doubled"), [("39", "79"), ("100", "174")])
def test_the_weight_that_was_read_is_what_is_restored(new_machine, weight, doubled):
    machine = new_machine(version=2)
    machine.run(pod("a", requests={"cpu": "1"}), pod("resized", requests={"cpu": "1"}))
    for name in machine.pods:
        machine.tree.write(name, "cpu.weight", weight)
    machine.tick(policy(allocate={"cpuWeight": 1}))
    assert machine.tree.read("a", "cpu.weight") == "1"
    machine.pods["resized"] = pod("resized", requests={"cpu": "2"})
    machine.restart()
    machine.tick()
    assert [machine.tree.read(name, "cpu.weight") for name in machine.pods] == [weight, doubled]


@pytest.mark.parametrize("limit", [0.25, 0.5, 3])
def test_after_a_resize_the_new_limit_is_what_is_restored(machine, limit):
    machine.run(pod("a", limits={"cpu": "1"}))
    machine.tick(cap(0.5))
    machine.pods["a"] = pod("a", limits={"cpu": str(limit)})
    machine.tree.set_quota("a/main", int(limit * 100_000))
    machine.tick(cap(0.5))
    assert machine.tree.quota("a/main") == min(limit, 0.5) * 100_000
    machine.tick()
    assert machine.tree.quota("a/main") == limit * 100_000


def test_a_resize_that_the_kubelet_has_not_made_is_not_restored(machine):
    machine.run(pod("a", limits={"cpu": "1"}))
    machine.tick(cap(0.5))
    machine.pods["a"] = pod("a", limits={"cpu": "64"})
    machine.pods["a"]["status"]["containerStatuses"][0]["resources"] = {"limits": {"cpu": "1"}}
    machine.tick()
    assert machine.tree.quota("a/main") == 100_000


def test_memory_high_is_set_in_pages_on_v2_and_reported_on_v1(machine):
    machine.run(pod("a"))
    problems = machine.tick(cap(1, memoryHigh=str(GIB + 5)))
    assert machine.tree.quota("a/main") == 100_000
    if machine.tree.v1:
        assert problems["policy"].message == "this node has no memory.high, which needs cgroup v2"
    else:
        assert machine.tree.read("a/main", "memory.high") == str(GIB)


def test_a_pod_is_held_to_the_reclaimed_memory_that_it_asked_for(machine):
    machine.run(pod("a", limits={"rheostat.dev/reclaimed-memory": "1Gi"}))
    file, unlimited = ("memory.limit_in_bytes", V1_UNLIMITED) if machine.tree.v1 else ("memory.max", "max")
    machine.tick(policy(overcommit={"memory": 0}))
    assert machine.tree.read("a", file) == str(GIB)
    machine.tick()
    assert machine.tree.read("a", file) == unlimited


def test_a_file_that_cannot_be_set_is_reported_and_harms_no_other(machine):
    machine.run(pod("a"), pod("b"))
    machine.tree.set_quota("a/main", "garbled")
    assert machine.tick(cap(1))["policy"].reason == "WriteFailed"
    assert machine.tree.quota("b/main") == 100_000


def test_an_original_goes_with_its_cgroup(machine):
    machine.run(pod("a"))
    machine.tick(cap(1))
    machine.tree.remove("a")
    assert not machine.tick(cap(1))
    assert not machine.originals.files


def test_no_original_is_dropped_while_the_cgroups_are_out_of_sight(new_machine, tmp_path):
    machine = new_machine(version=2)
    machine.run(pod("a"))
    machine.tick(cap(1))
    shutil.move(machine.tree.root / "kubepods.slice", tmp_path / "away")
    machine.restart()
    machine.tick()
    shutil.move(tmp_path / "away", machine.tree.root / "kubepods.slice")
    machine.tick()
    assert machine.tree.quota("a/main") is None


def test_without_the_api_server_a_restarted_agent_keeps_caps_and_loosens_none(machine):
    machine.run(pod("reset"), pod("shrunk"))
    machine.tick(cap(1))
    machine.restart()
    machine.tree.set_quota("reset/main", None)
    machine.tree.set_quota("shrunk/main", 20_000)
    machine.hold()
    assert [machine.tree.quota(f"{name}/main") for name in machine.pods] == [100_000, 20_000]


@pytest.mark.parametrize(("version", "quotas"), [(1, [200_000, 50_000]), (2, [50_000, 200_000])])
def test_under_crun_the_cap_goes_where_the_kernel_takes_it(new_machine, version, quotas):
    machine = new_machine(version=version, runtime="crun")
    machine.run(pod("a", limits={"cpu": "2"}))
    before = machine.tree.contents()
    machine.tick(cap(0.5))
    assert [machine.tree.quota(name) for name in ("a/main/scope", "a/main")] == quotas
    machine.restart()
    machine.tick()
    assert machine.tree.contents() == before


def test_a_cgroup_that_goes_during_a_write_is_no_failure(machine):
    def write(path, text):
        machine.tree.remove("a")
        raise OSError(errno.ENODEV, "No such device")

    machine.write = write
    machine.run(pod("a"))
    assert not machine.tick(cap(1))
