import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rheostat.sandbox import SandboxError, binaries, node, roles
from rheostat.sandbox.components import Reservations, spawn
from rheostat.sandbox.workspace import Workspace
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

RHEOSTAT = [sys.executable, "-m", "rheostat"]


def run(*arguments, **environment):
    return subprocess.run(
        [*RHEOSTAT, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )


def children(pid):
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if stat.read_text().rpartition(")")[2].split()[1] == str(pid):
                found[int(stat.parent.name)] = (stat.parent / "cmdline").read_text()
        except OSError:
            continue
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def started(tmp_path):
    directory = tmp_path / "my sandbox"
    with spawn([*RHEOSTAT, "sandbox", "--dir", str(directory)], subprocess.PIPE, None) as process:
        yield process, directory
        process.kill()


def test_it_runs_until_sigterm_and_restarts_what_exits(started):
    process, directory = started
    assert process.stdout.readline().startswith(b"ready")
    kubectl = [directory / "bin" / "kubectl", "--kubeconfig", directory / "kubeconfig"]
    listed = subprocess.check_output([*kubectl, f"--cache-dir={directory}/cache", "get", "nodes"], text=True)
    assert listed.splitlines()[1].split()[:2] == ["sandbox", "Ready"]

    second = run("sandbox", "--dir", directory)
    assert second.returncode == 1
    assert "already running" in second.stderr

    [scheduler] = [pid for pid, command in children(process.pid).items() if "batch-a.json" in command]
    os.kill(scheduler, signal.SIGKILL)
    eventually(lambda: not is_alive(scheduler) and Cluster(directory / "kubeconfig").metrics("batch-a"))

    components = children(process.pid)
    assert len(components) >= 8
    process.terminate()
    assert process.wait(60) == 0
    assert not any(map(is_alive, components))
    assert not (directory / "state" / "etcd").exists()
    assert (directory / "state" / "logs" / "operator.log").exists()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 0)])
def test_a_signal_during_the_start_leaves_no_process(started, number, code):
    process, _ = started
    eventually(
        lambda: any("kube-apiserver\0" in command for command in children(process.pid).values()), timeout=240
    )
    components = children(process.pid)
    process.send_signal(number)
    assert process.wait(60) == code
    eventually(lambda: not any(map(is_alive, components)))


@pytest.mark.parametrize("name", ["kubeconfig", "bin/kubectl", "state/notes"])
def test_files_of_the_user_are_not_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(SandboxError, match="no sandbox made it"), Workspace(tmp_path).claimed():
        pass
    assert (tmp_path / name).read_text() == "mine"


def test_a_folder_can_be_used_again(tmp_path):
    workspace = Workspace(tmp_path)
    with workspace.claimed():
        workspace.kubeconfig.touch()
        workspace.log("etcd").touch()
    with workspace.claimed():
        assert not workspace.log("etcd").exists()


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match="`sandbox` extra"):
        binaries.find("etcd")


def test_a_failed_download_is_explained_and_not_taken_for_a_whole_one(tmp_path, free_port):
    dead = f"http://127.0.0.1:{free_port()}"
    proxies = {"HTTPS_PROXY": dead, "https_proxy": dead, "NO_PROXY": "", "no_proxy": ""}
    result = run("sandbox", XDG_CACHE_HOME=str(tmp_path), **proxies)
    assert result.returncode == 1
    assert "error: could not install etcd" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.rglob(".installed"))


def test_a_taken_pod_port_is_explained(tmp_path, monkeypatch):
    reservations = Reservations()
    network = reservations.network()
    monkeypatch.setattr(reservations, "network", lambda: network)
    with socket.create_server((str(network[1]), node.PORT)), pytest.raises(SandboxError, match="port 8000"):
        roles.simulated_node(Workspace(tmp_path), reservations)
    reservations.close()


def test_sandboxes_get_networks_and_ports_of_their_own():
    one, other = Reservations(), Reservations()
    assert not one.network().overlaps(other.network())
    assert len({holder.port() for holder in (one, other) for _ in range(300)}) == 600
    one.close()
    other.close()
