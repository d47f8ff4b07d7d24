"""Tests the image and the chart on a real node."""

import textwrap

from tests.support.waiting import eventually


def test_two_operators_run_and_one_leads(release):
    pods = release.pods("operator")
    assert len(pods) == 2
    eventually(lambda: release.leader() in [pod["metadata"]["name"] for pod in pods])


def test_the_image_runs_without_root_and_compiles_nothing_at_start(release):
    script = """
        import os, sys, rheostat.operator.main
        modules = [getattr(module, "__spec__", None) for module in sys.modules.values()]
        print(os.getuid() != 0, [m.name for m in modules if m and m.cached and not os.path.exists(m.cached)])
    """
    pod = release.pods("operator")[0]["metadata"]["name"]
    result = release.cluster.kubectl("exec", pod, "--", "python", "-c", textwrap.dedent(script))
    assert result.stdout == "True []\n"
