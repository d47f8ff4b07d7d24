"""ScalingWindows for tests on a cluster, and metrics that a test sets by hand."""

import contextlib
import json
import time

from tests.support.json_server import serving
from tests.support.sources import source

LOAD = {"name": "load", "replicas": "metrics.load"}
IDLE = {"when": "metrics.load == 0", "for": "1s"}


def window(name="app", target=None, **spec):
    """Returns a ScalingWindow that reads the source `dial` and scales the Deployment of the same name.

    It has no scale-down stabilization, and its maximum is 20 replicas.
    """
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
    """A metric named `load` that a test sets and a loopback server reports. None makes it unknown."""

    def __init__(self):
        self.load = None
        self.url = ""
        self.first_served = {}
        """The time at which each value was first scraped."""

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
