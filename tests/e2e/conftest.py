"""In these tests, `cluster`, `namespace` and `new_namespace` use a cluster with a kubelet and the chart."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("tests.e2e.release")

from tests.e2e import harness  # noqa: E402
from tests.e2e.agent_node import AgentNode  # noqa: E402
from tests.e2e.release import Release  # noqa: E402
from tests.support.cluster import Cluster  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "uninstalls: calls release.uninstall(), and so runs after the others")
    config.addinivalue_line("markers", "from_baseline: starts on the released baseline, and so runs first")
    config.addinivalue_line("markers", "smoke: also runs on the oldest Kubernetes and Helm (make e2e-oldest)")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: bool(item.get_closest_marker("uninstalls")) - _is_from_baseline(item))


def _is_from_baseline(item):
    return bool(item.get_closest_marker("from_baseline")) and harness.NODE in os.environ


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        report.sections.append(("the cluster", item.funcargs["release"].report()))
    return report


@pytest.fixture(scope="session")
def cluster():
    if harness.KUBECONFIG not in os.environ:
        pytest.exit("these tests need a real node. Run: make e2e", returncode=2)
    with contextlib.closing(Cluster(os.environ[harness.KUBECONFIG])) as client:
        yield client


@pytest.fixture(scope="session")
def shared_release(cluster, request):
    """Installs the chart once for the session, so that a release that cannot start fails only once."""
    release = Release(cluster)
    release.install(from_baseline=_is_from_baseline(request.session.items[0]))
    yield release
    if release.installed and harness.NODE not in os.environ:
        release.uninstall()


@pytest.fixture(autouse=True)
def release(shared_release):
    """Installs the chart again if a test removed it, and checks afterwards that RBAC denied it nothing."""
    if not shared_release.installed:
        shared_release.install()
    yield shared_release
    assert not shared_release.new_denials()


@pytest.fixture(scope="session")
def image():
    """Returns Rheostat's image, which also suits workloads that need `python` with aiohttp."""
    return os.environ[harness.IMAGE]


@pytest.fixture(scope="session")
def busybox():
    """Returns a small image with `sh`, `httpd`, `wget`, `nc` and similar tools."""
    return os.environ[harness.BUSYBOX]


@pytest.fixture(scope="session")
def real_node():
    """Returns the node's name, for a test that dials pods or reads the node's cgroups or processes."""
    if harness.NODE not in os.environ:
        pytest.skip("needs to run on the node itself")
    return os.environ[harness.NODE]


@pytest.fixture
def node(namespace, busybox, real_node):
    """Returns the node that the agent runs on, which is the guest if there is one."""
    with contextlib.closing(AgentNode(namespace, busybox, real_node)) as made:
        yield made
