import io
import os
import re
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from rich.console import Console

from rheostat.sandbox import SandboxError
from rheostat.sandbox.components import spawn
from rheostat.sandbox.demo import run
from rheostat.sandbox.demo.display import Display, Snapshot
from rheostat.sandbox.demo.run import STEPS
from tests.support.cluster import Cluster
from tests.support.routing import call

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def installed(tmp_path):
    """Builds a wheel and returns the folder that it is unpacked in, to put first on the import path."""
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}"]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    return tmp_path / "site"


@pytest.mark.timeout(600)
def test_the_demo_runs_from_a_wheel_and_keeps_the_cluster(installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment = {"PYTHONPATH": str(installed), "TTY_COMPATIBLE": "0"}
    where = [sys.executable, "-c", f"import {run.__name__} as run; print(run.POLICIES.resolve())"]
    assert subprocess.check_output(where, env=os.environ | environment, text=True).startswith(str(installed))

    command = [sys.executable, "-m", "rheostat", "demo", "--keep", "--dir=kept"]
    with spawn(command, subprocess.PIPE, subprocess.STDOUT, environment) as demo:
        try:
            shown = ""
            while "\nready" not in shown and (line := demo.stdout.readline()):
                shown += line.decode()
            assert "\nready" in shown, shown
            cluster = Cluster(tmp_path / "kept" / "kubeconfig")
            schedulers = {pod["spec"]["schedulerName"] for pod in cluster.list("Pod", "tier=batch")}
            assert schedulers == {"batch-a", "batch-b"}
            proxy = cluster.status("DispatchPolicy", "llama")["addresses"]["proxy"]
            assert call(proxy).status == 200
        finally:
            demo.terminate()
        assert demo.wait(60) == 0

    assert "The node is simulated" in shown
    assert shown.count("ok: ") == len(STEPS)
    assert re.search(r"queue +[1-9]", shown)
    assert re.search(r"replicas rose from \d to [2-6]", shown)
    assert re.search(r"0 replicas, after \d+ requests answered and 0 failed", shown)
    assert re.search(r"no scale-down, and none of [1-9]\d* requests failed", shown)
    assert "woke the fleet" in shown
    assert "on the next turn" in shown
    assert re.search(r"\d -> 0 +idle for .*REPLICA-HOURS.*Baseline: ", shown, re.DOTALL)
    assert "\x1b" not in shown


def test_a_step_that_does_not_happen_is_a_failure(namespace):
    empty = run.Demo(namespace, Display(Console(file=io.StringIO())), namespace.url("router"), timeout=0)
    with pytest.raises(SandboxError, match="waited 0s for a queue"):
        empty.until("a queue", lambda now: now.queue)


def test_a_terminal_gets_a_panel_in_which_names_stay_text():
    screen = io.StringIO()
    with Display(Console(file=screen, force_terminal=True, force_interactive=True, width=80)) as display:
        display.update(24, Snapshot(replicas=3, queue=20, bound=Counter({"[bold]a": 2})))
    assert re.search(r"in the queue +20", screen.getvalue())
    assert "bound by [bold]a" in screen.getvalue()
