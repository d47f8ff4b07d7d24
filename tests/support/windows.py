"""ScalingWindows for tests on a cluster, and metrics that a test sets by hand."""

import contextlib
import json
import time

from tests.support.json_server import serving
from tests.support.sources import source

LOAD = {"name": "load", "replicas": "metrics.load"}
IDLE = {"when": "metrics.load == 0", "for": "1s"}


def window(name="app", target=None, **spec):
    """Scales the Deployment of its name by the source `dial`. It falls at once, and rises to at most 20."""
    spec = {
        "target": target or {"name": name},
        "sources": ["dial"],
        "maxReplicas": 20,
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
        **spec,
    }
    return {
        "apiVersion": "rheostat.dev/v1alpha1",
        "kind": "ScalingWindow",
        "metadata": {"name": name},
        "spec": spec,
    }


def sleep_leases(namespace):
    return namespace.list("Lease", "rheostat.dev/sleep")


class Dial:
    """The metric `load`, served on loopback. None is unknown."""

    def __init__(self):
        self.load = None
        self.url = ""
        self.first_served = {}
        """For each value, when it was first asked for."""

    def source(self, name="dial", **spec):
        metrics = [{"name": "load", "value": "body.load"}]
        defaults = {"interval": "100ms", "staleAfter": "10s", "metrics": metrics}
        return source(name, http={"url": self.url}, **(defaults | spec))


@contextlib.contextmanager
def serving_dial(load=None):
    dial = Dial()

    def answer():
        load = dial.load
        dial.first_served.setdefault(load, time.monotonic())
        return json.dumps({"load": load}).encode()

    dial.load = load
    with serving(answer) as dial.url:
        yield dial
