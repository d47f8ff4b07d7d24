"""Fetches the policies that a command is about."""

from rheostat.api.base import API_VERSION, Json, Key
from rheostat.kube.client import Client
from rheostat.kube.resources import Collection
from rheostat.oncall import CommandFailed

WINDOWS = Collection(API_VERSION, "scalingwindows")


async def get_window(client: Client, key: Key) -> Json:
    if (policy := await client.find(WINDOWS.path(*key))) is None:
        where = f"in namespace {key.namespace}; -n names another"
        raise CommandFailed(f"there is no ScalingWindow named {key.name} {where}")
    return policy


def ready_condition(policy: Json) -> Json:
    """Returns the Ready condition, which is empty if no operator has reported on the policy."""
    conditions = policy.get("status", {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == "Ready"), {})


def makes_jobs(policy: Json) -> bool:
    target = policy["spec"].get("target", {})
    return (target.get("apiVersion"), target.get("kind")) == ("batch/v1", "CronJob")
