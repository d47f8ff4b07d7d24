"""Sets and removes pins, and waits to see whether the operator follows them."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from rheostat.api.base import PIN, Json, Key, pin_of
from rheostat.api.pin import Pin, pin_in_force
from rheostat.api.status import timestamp
from rheostat.kube.client import ApiError, Client
from rheostat.kube.resources import key_of
from rheostat.oncall import CommandFailed
from rheostat.oncall.policies import WINDOWS, get_window, makes_jobs, ready_condition

_NO_OPERATOR = (
    "no operator has acted on this yet. It is stored, and applies as soon as one does. "
    "While none runs, `kubectl scale` is not undone."
)


@dataclass
class Result:
    """Says what happened to one policy."""

    key: Key
    pin: Pin | None
    message: str
    changed: bool = True
    confirmed: bool = False
    """This is true once the policy's status shows the change."""
    warning: str = ""

    def as_json(self) -> Json:
        pin = None if self.pin is None else self.pin.model_dump(mode="json")
        outcome = {name: getattr(self, name) for name in ("message", "changed", "confirmed", "warning")}
        return {**self.key._asdict(), "pin": pin, **outcome}


async def pin_one(client: Client, key: Key, pin: Pin, timeout: float) -> Result:
    policy = await get_window(client, key)
    if why := _why_useless(policy):
        raise CommandFailed(f"{key.name} {why}, so a pin would do nothing; scale its target with kubectl")
    if "targets" in policy["spec"] and pin.replicas:  # An environment has no one count to set.
        pin = pin.model_copy(update={"replicas": None})
    return await _write(client, policy, pin, timeout)


async def wake_namespace(client: Client, namespace: str, pin: Pin, timeout: float) -> list[Result]:
    """Keeps every policy that can be at zero awake. It leaves other people's pins alone."""

    async def wake(policy: Json) -> Result:
        spec, old = policy["spec"], _current(policy)
        why = _why_useless(policy)
        if not ("idle" in spec or "wake" in spec or spec.get("minReplicas") == 0) or makes_jobs(policy):
            why = "never sleeps"
        elif old is not None and (old.replicas is not None or old.until >= pin.until):
            why = f"is {old}"
        if why:
            return Result(key_of(policy), old, f"left alone, since it {why}", changed=False)
        return await _write(client, policy, pin, timeout)

    if not (policies := await client.items(WINDOWS.path(namespace))):
        raise CommandFailed(f"there is no ScalingWindow in namespace {namespace}; -n names another")
    return await asyncio.gather(*map(wake, policies))


async def unpin(client: Client, key: Key, timeout: float) -> Result:
    policy = await get_window(client, key)
    if pin_of(policy) is None:
        return Result(key, None, "is not pinned", changed=False)
    return await _write(client, policy, None, timeout)


def _why_useless(policy: Json) -> str:
    spec = policy["spec"]
    return "is suspended" if spec.get("suspend") else "is a dry run" if spec.get("dryRun") else ""


def _current(policy: Json) -> Pin | None:
    return pin_in_force(pin_of(policy), datetime.now(UTC))


async def _write(client: Client, policy: Json, pin: Pin | None, timeout: float) -> Result:
    key, old = key_of(policy), _current(policy)
    text = None if pin is None else pin.model_dump_json(exclude_none=True)
    try:
        await client.patch(WINDOWS.path(*key), {"metadata": {"annotations": {PIN: text}}})
    except ApiError as error:
        hint = (
            f"\nthis takes the ClusterRole edit in namespace {key.namespace}" if error.status == 403 else ""
        )
        raise CommandFailed(f"{error}{hint}") from error
    result = Result(key, pin, ("unpinned" if pin is None else str(pin)) + (f"; it was {old}" if old else ""))

    def shows_it(status: Json) -> bool:
        shown = status.get("pin")
        if pin is None or shown is None:
            return pin is None and shown is None
        if (shown["until"], shown["reason"]) != (timestamp(pin.until), pin.reason):
            return False
        return bool(status.get("currentReplicas") == status.get("desiredReplicas"))

    result.confirmed, policy = await _wait(client, key, shows_it, timeout)
    ready = ready_condition(policy)
    if ready.get("status") == "False":
        result.warning = f"the policy reports {ready['reason']}: {ready['message']}"
    elif not result.confirmed:
        result.warning = _NO_OPERATOR
    return result


async def _wait(
    client: Client, key: Key, is_done: Callable[[Json], bool], timeout: float
) -> tuple[bool, Json]:
    """Returns whether the status passed the test in time, and the policy as it was last seen."""
    policy: Json = {}
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not is_done((policy := await get_window(client, key)).get("status", {})):  # noqa: ASYNC110
                await asyncio.sleep(0.25)
            return True, policy
    return False, policy
