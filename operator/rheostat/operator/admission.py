"""The AdmissionReview exchange, and the webhook that refuses a policy that is wrong in itself."""

import base64
import json
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from rheostat.api.base import Json
from rheostat.api.errors import FieldError, Invalid
from rheostat.kinds import KINDS
from rheostat.runtime import loading
from rheostat.runtime.budget import CpuBudget

REVIEW_LIMIT = 8 * 2**20
"""The API server takes objects up to 3 MiB, and the review of an update holds two."""

_PROBLEM_LIMIT = 50

ALLOWED: Json = {"allowed": True}


def patched(operations: list[Json]) -> Json:
    encoded = base64.b64encode(json.dumps(operations).encode()).decode()
    return ALLOWED | {"patchType": "JSONPatch", "patch": encoded}


def webhook(answer: Callable[[Json], Awaitable[Json]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    """An HTTP handler from a function that takes a review's `request` and gives its `response`."""

    async def handle(http: web.Request) -> web.Response:
        try:
            request: Any = json.loads(await http.read())["request"]
            uid = request["uid"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview\n") from None
        response = await answer(request) | {"uid": uid}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.json_response(review)

    return handle


async def validate(budget: CpuBudget, request: Json) -> Json:
    body, old = request["object"], request.get("oldObject")
    # A policy that got in while the webhook was away can still be labelled, or lose a finalizer.
    if old is not None and old.get("spec") == body.get("spec"):
        return ALLOWED
    try:
        await loading.load(budget, KINDS[request["kind"]["kind"]], body)
    except Invalid as invalid:
        return _refusal(request, invalid.problems[:_PROBLEM_LIMIT])
    return ALLOWED


def _refusal(request: Json, problems: tuple[FieldError, ...]) -> Json:
    """Shaped as the API server's own refusals are, so that kubectl prints it the same way."""
    causes = [
        {"reason": "FieldValueInvalid", "field": problem.path, "message": problem.message}
        for problem in problems
    ]
    details = {"name": request.get("name", ""), "kind": request["kind"]["kind"], "causes": causes}
    status = {"code": 422, "reason": "Invalid", "message": "\n".join(map(str, problems)), "details": details}
    return {"allowed": False, "status": status}
