"""Compiles a policy at its namespace's expense, for the webhook and for the controllers."""

import json
from functools import partial

from rheostat.api.base import Json
from rheostat.kinds import Kind, P, R
from rheostat.runtime.budget import CpuBudget

_LARGE = 2048
"""The length of a spec, as JSON, past which compiling it may hold up the event loop noticeably."""


def is_large(body: Json) -> bool:
    return len(json.dumps(body.get("spec"))) > _LARGE


async def load(budget: CpuBudget, kind: Kind[R, P], body: Json) -> tuple[R, P]:
    """Raises `Invalid`. A policy does not queue behind the costly work that it may be about to mend."""
    account = budget.account(body.get("metadata", {}).get("namespace", ""))
    if is_large(body):
        return await account.in_thread(partial(kind.load, body))
    if account.refuses():
        await account.turn(first=True)
    with account:
        return kind.load(body)
