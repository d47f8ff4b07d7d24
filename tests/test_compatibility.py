"""Everything that was released still exists, and everything that a release stored can still be read."""

import json

import pytest

from rheostat.agent import checkpoint
from rheostat.api.agent_report import read_report
from rheostat.kinds import KINDS
from rheostat.kube.routers import Announcement, tag
from rheostat.kube.sleep import read_lease
from tests.released import FOLDER, breaking_changes, released
from tests.released.declared import INTERFACES
from tests.released.running import busy_roles
from tests.support.waiting import eventually

POLICIES = (
    "metricsource",
    "scalingwindow",
    "dispatchpolicy-requests",
    "dispatchpolicy-pods",
    "resourceplugin",
)


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_released_interface_is_kept(interface):
    assert released(interface)
    assert breaking_changes(released(interface), set(INTERFACES[interface]())) == []


@pytest.mark.xdist_group("agent")  # A ResourcePlugin's status waits for every agent in the sandbox.
def test_the_roles_expose_the_released_routes_and_metrics(namespace, tmp_path, free_port):
    with busy_roles(namespace, tmp_path, free_port()) as roles:
        assert breaking_changes(released("routes"), set(roles.routes())) == []

        def all_exposed():
            assert breaking_changes(released("metrics"), set(roles.metrics())) == []
            return True

        eventually(all_exposed, "the released metrics")


@pytest.mark.parametrize(
    ("now", "changes"),
    [
        ({"f", "f takes a", "f requires a", "f takes b", "g", "g requires c"}, []),
        ({"f", "f takes a"}, []),
        ({"f", "f takes b"}, ["removed: f takes a"]),
        ({"f", "f takes a", "f takes b", "f requires b"}, ["added: f requires b"]),
    ],
    ids=["additions", "now-optional", "renamed", "newly-required"],
)
def test_only_removals_and_new_requirements_are_breaking(now, changes):
    assert breaking_changes({"f", "f takes a", "f requires a"}, now) == changes


@pytest.fixture(params=sorted((FOLDER / "stored").iterdir()), ids=lambda folder: folder.name)
def stored(request):
    """The folder of one release's samples. `busy_roles` has the policies that they come from."""
    return request.param


def read(stored, name):
    return json.loads((stored / f"{name}.json").read_text())


def load(stored, name):
    body = read(stored, name)
    return KINDS[body["kind"]].load(body)[0]


def leaves(value, path=()):
    """Returns each scalar of a JSON value by its path."""
    if not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, child in children for at, leaf in leaves(child, (*path, key)).items()}


@pytest.mark.parametrize("name", POLICIES)
def test_a_stored_policy_compiles_and_its_whole_status_is_read(stored, name):
    written = read(stored, name)["status"]
    status = load(stored, name).status.model_validate(written)
    assert leaves(written).items() <= leaves(status.model_dump(mode="json", by_alias=True)).items()


def test_the_stored_specs_mean_what_they_did(stored):
    source, window, requests, pods, plugin = (load(stored, name).spec for name in POLICIES)
    assert (source.preset, source.pods.port, source.interval, source.timeout) == ("vllm", 8000, 1, 5)
    assert (window.target.name, window.idle.for_, window.wake.timeout) == ("sleeper", 1, 120)
    assert (requests.requests.port, requests.requests.queue.timeout) == (8000, 30)
    assert [scheduler.name for scheduler in pods.pods.schedulers] == ["batch-a", "batch-b"]
    assert (plugin.allocate.cpu_limit, plugin.interval) == ("0.5", 0.2)


def test_a_stored_sleep_lease_gives_its_target_and_count(stored):
    body = read(stored, "sleep-lease")
    lease = read_lease(body)
    assert (lease.api_version, lease.kind, lease.target.name) == ("apps/v1", "Deployment", "sleeper")
    assert lease.target_uid == body["metadata"]["ownerReferences"][0]["uid"]
    assert (lease.replicas, lease.renewal.duration, lease.renewal.renewed) == (
        2,
        1,
        body["spec"]["renewTime"],
    )


def test_a_stored_router_lease_gives_the_port_of_each_policy(stored):
    announcement = Announcement.read(read(stored, "router-lease"))
    policies = [read(stored, name) for name in ("scalingwindow", "dispatchpolicy-requests")]
    assert announcement.ports == {
        entry["port"]: tag(policy["metadata"]["uid"])
        for policy in policies
        for entry in policy["status"]["routerPorts"]
    }
    assert policies[0]["status"]["addresses"]["wake"].startswith(f"{announcement.addresses[0]}:")
    assert (announcement.has_picker, announcement.draining) == (True, False)


def test_a_stored_agent_lease_gives_the_health_of_each_policy(stored):
    report, plugin = read_report(read(stored, "agent-lease")), read(stored, "resourceplugin")
    assert (report.node, report.restored) == (plugin["spec"]["nodeSelector"]["matchLabels"]["test"], False)
    health = report.policies[plugin["metadata"]["uid"]]
    assert (health.generation, health.reason, health.stalled) == (1, "", False)


def test_a_stored_checkpoint_gives_the_original_values_and_the_allocations(stored):
    restored = checkpoint.decode((stored / "checkpoint.json").read_bytes())
    assert {(file.resource, *original) for file, original in restored.originals.items()} == {
        ("cpuLimit", "max 100000", None, "50000 100000"),
        ("cpuLimit", "200000 100000", 2.0, "50000 100000"),
    }
    limits = restored.allocations[read(stored, "resourceplugin")["metadata"]["name"] + "/allocate"]
    assert limits == {(file.pod, "main", "cpuLimit"): 0.5 for file in restored.originals}
