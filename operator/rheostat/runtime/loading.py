"""Compiles a policy for the webhook or for a controller, and charges the CPU time to its namespace."""

import json
from functools import partial

from rheostat.api.base import Json
from rheostat.api.kind import Kind, P, R
from rheostat.runtime.budget import CpuBudget

_LARGE = 2048
"""A spec that is longer than this as JSON may block the event loop noticeably while it is compiled."""


def is_large(body: Json) -> bool:
    return len(json.dumps(body.get("spec"))) > _LARGE


async def load(budget: CpuBudget, kind: Kind[R, P], body: Json) -> tuple[R, P]:
    """Compiles a policy or raises `Invalid`. It goes first, because the edit may make the policy cheaper."""
    account = budget.account(body.get("metadata", {}).get("namespace", ""))
    if is_large(body):
        return await account.in_thread(partial(kind.load, body))
    if account.refuses():
        await account.turn(first=True)
    with account:
        return kind.load(body)
