"""Drives the pure scaling decision on a made-up clock."""

import textwrap
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import yaml

from rheostat.api.base import parse
from rheostat.api.scaling_window import ScalingWindow
from rheostat.metrics.samples import Reading
from rheostat.scaling.decision import TargetState, readings_of
from rheostat.scaling.policy import compile_policy
from rheostat.scaling.scaler import Scaler

AT_ONCE = {"scaleDown": {"stabilizationWindowSeconds": 0}}
NO_PODS = Reading(no_pods=True, why="no pod is selected")


def policy(spec):
    """`spec` is a dict or YAML. It falls at once, to at most 100, unless it says otherwise."""
    spec = yaml.safe_load(textwrap.dedent(spec)) if isinstance(spec, str) else spec
    spec = {"target": {"name": "app"}, "maxReplicas": 100, "behavior": AT_ONCE, **spec}
    return compile_policy(parse(ScalingWindow, {"metadata": {"name": "app"}, "spec": spec}))


class Harness:
    """A target that does as it is told at once, while `obeys`. Its pods are Ready, unless `ready` is set."""

    def __init__(self, spec, replicas=1, start=datetime(2025, 6, 2, tzinfo=UTC)):
        self.scaler = Scaler(policy(spec))
        self.start = start
        self.at = 0.0
        self.replicas = replicas
        self.ready = None
        self.obeys = True
        self.around = {}
        self.changes = []

    def restart(self):
        self.scaler = Scaler(self.scaler.policy)

    def step(self, after=1.0, **metrics):
        """One sample, `after` seconds later. A metric is a number, None, or a Reading."""
        self.at += after
        readings = {}
        for name, given in metrics.items():
            if not isinstance(given, Reading):
                readings |= readings_of({name: given}, self.at)
            else:
                readings[name] = replace(given, taken_at=self.at) if given.taken_at < 0 else given
        ready = self.replicas if self.ready is None else self.ready
        situation = TargetState(self.replicas, ready, **self.around)
        now = self.start + timedelta(seconds=self.at)
        self.decision = self.scaler.decide(self.at, now, readings, situation)
        if self.obeys and self.decision.replicas != self.replicas:
            self.replicas = self.decision.replicas
            self.changes.append((self.at, self.replicas))
        return self.decision.replicas

    def run(self, seconds, **metrics):
        """A sample each second. Returns the last decision's count."""
        return [self.step(**metrics) for _ in range(seconds)][-1]
