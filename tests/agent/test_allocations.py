import re
import runpy
from pathlib import Path

import pytest

from rheostat.node.allocations import AllocationKey, Grant
from rheostat.plugins import Allocations, Node, Pod, Usage
from rheostat.plugins.interface import contents, opened

PROJECT = Path(__file__).parents[2]


def test_values_go_in_and_come_out_as_copies():
    allocations, value = Allocations(), {"gpus": [0]}
    allocations.set("p", "c", "x/gpu", value)
    value["gpus"].append(1)
    allocations.get("p", "c", "x/gpu")["gpus"].append(2)
    assert allocations.get("p", "c", "x/gpu") == {"gpus": [0]}


def test_a_plugin_reads_everyones_entries_and_deletes_only_its_own():
    own = {AllocationKey("a", "", "x"): 1, AllocationKey("a", "c", "y"): 2, AllocationKey("b", "", "x"): 3}
    allocations = opened("me", own, {AllocationKey("z", "", "cpuLimit"): Grant(0.5, "other")})
    assert (allocations.pods(), allocations.resources("a")) == (["a", "b", "z"], ["x", "y"])
    allocations.delete(resource="x")
    assert contents(allocations) == {AllocationKey("a", "c", "y"): 2}
    allocations.delete("a")
    allocations.delete("z")
    assert (contents(allocations), allocations.get("z", "", "cpuLimit"), len(own)) == ({}, 0.5, 3)


@pytest.mark.parametrize(
    ("container", "resource", "value", "problem"),
    [
        ("c", "cpuWeight", 5, "belongs to a pod"),
        ("", "exclusiveCpus", 1, "belongs to a container"),
        ("", "cpuLimit", "1", "finite number"),
        ("", "cpuLimit", float("nan"), "finite number"),
        ("", "memoryLimit", 512, "must be from 1048576"),
        ("", "x", object(), "must be JSON"),
        ("", "x", "a" * 1023, "over 1024 bytes"),
        (None, "x", 1, "must be text"),
    ],
)
def test_what_cannot_be_stored_or_enforced_is_refused(container, resource, value, problem):
    with pytest.raises(ValueError, match=problem):
        Allocations().set("p", container, resource, value)


def test_a_plugin_may_hold_4096_allocations():
    allocations = Allocations()
    for index in range(4096):
        allocations.set("p", "", f"x{index}", 0)
    with pytest.raises(ValueError, match="at most 4096"):
        allocations.set("p", "", "more", 0)


def test_the_guides_code_runs():
    blocks = re.findall(r"```python\n(.*?)```", (PROJECT / "docs" / "plugins.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), names := {})
    assert names["allocations"].pods() == ["1"]


def test_the_example_caps_a_pod_that_has_spent_its_credit():
    now = [0.0]
    burst = runpy.run_path(str(PROJECT / "examples/rheostat-burst/src/rheostat_burst.py"))["Burst"]
    plugin = burst({"namespace": "default", "baseline": 1, "credit": 4}, clock=lambda: now[0])
    allocations, caps = Allocations(), []
    for cpu in (3, 3, None, 1, 0):
        now[0] += 1
        plugin.decide(Node(name="n", pods=[Pod(uid="p", name="p", usage=Usage(cpu))]), allocations)
        caps.append(allocations.get("p", "", "cpuLimit"))
    assert caps == [None, 1, 1, 1, None]
