"""The shipped policies, and the simplest policy that acts, for tests of admission, status and leadership."""

from pathlib import Path

import yaml

POLICIES = Path(__file__).parents[2] / "policies"


def shipped(*names):
    return [body for name in names for body in yaml.safe_load_all((POLICIES / name).read_text())]


def fixed_count(name, replicas, **spec):
    """Returns a ScalingWindow that holds the Deployment of the same name at `replicas`."""
    return {
        "apiVersion": "rheostat.dev/v1alpha1",
        "kind": "ScalingWindow",
        "metadata": {"name": name},
        "spec": {
            "target": {"name": name},
            "maxReplicas": 50,
            "rules": [{"name": "fixed", "replicas": replicas}],
            "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
            **spec,
        },
    }
