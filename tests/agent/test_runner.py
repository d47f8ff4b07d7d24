"""Tests a plugin's runner against a stand-in for the tick loop, so that each test chooses the time."""

from types import SimpleNamespace

from rheostat.agent.loop import Tick
from rheostat.agent.runner import PluginDependencies, PluginRunner
from rheostat.kinds import RESOURCE_PLUGIN
from rheostat.kube.waiting import KeyedNotifier, Trigger
from rheostat.node.arbiter import Arbiter
from rheostat.runtime.clock import Clock
from tests.support.nodes import plugin, pod, state


def test_an_unknown_value_is_reported_only_once_it_has_lasted():
    arbiter, time = Arbiter(), SimpleNamespace(now=0.0)
    loop = SimpleNamespace(ticks=KeyedNotifier(), trigger=Trigger(), last=None)
    resource, compiled = RESOURCE_PLUGIN.load(plugin(allocate={"cpuLimit": "pod.cpu.usage"}))
    outcomes = []
    applied = SimpleNamespace(resource=resource, policy=compiled, report=outcomes.append)
    runner = PluginRunner(
        PluginDependencies(arbiter, loop, None, None, None, Clock(lambda: time.now), []), applied
    )

    def reason_after_tick(now, usage):
        time.now = now
        decided = arbiter.step(state(pod("a"), used={"a": usage}), now)
        loop.last = Tick(decided, None, None, decided.problems)
        loop.ticks.notify(None)
        return outcomes[-1].reason

    ticks = [(0, 1.0), (1, None), (4, None), (5, 1.0), (6, None), (9, None), (10, None), (11, 1.0)]
    assert [reason_after_tick(*tick) for tick in ticks] == ["Running"] * 6 + ["Unknown", "Running"]
    runner.close()
    assert not loop.ticks
