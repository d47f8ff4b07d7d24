"""Handles AdmissionReview requests, and validates policies when they are applied."""

import base64
import json
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from rheostat.api.base import FieldError, Invalid, Json, pin_of
from rheostat.api.pin import BadPin, read_pin
from rheostat.kinds import KINDS
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.controller import compile_policy

REVIEW_LIMIT = 8 * 2**20
"""The API server accepts objects of up to 3 MiB, and the review of an update contains two of them."""

_PROBLEM_LIMIT = 50

ALLOWED: Json = {"allowed": True}


def patched(operations: list[Json]) -> Json:
    """Returns a response that admits the object with a JSON patch."""
    encoded = base64.b64encode(json.dumps(operations).encode()).decode()
    return ALLOWED | {"patchType": "JSONPatch", "patch": encoded}


def webhook(answer: Callable[[Json], Awaitable[Json]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    """Returns an HTTP handler that passes a review's `request` to `answer` and sends back its `response`."""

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


async def validate(budget: CpuBudget, clock: Clock, request: Json) -> Json:
    """Compiles a policy, and refuses it if it is invalid. Other objects in the cluster are not consulted."""
    body, old = request["object"], request.get("oldObject")
    if request["kind"]["kind"] == "ScalingWindow" and pin_of(body) != pin_of(old or {}):
        try:
            read_pin(pin_of(body), clock.now())
        except BadPin as error:
            return _refusal(request, (FieldError("metadata.annotations", str(error)),))
    # An invalid policy may have been stored while the webhook was down. Its metadata must stay editable.
    if old is not None and old.get("spec") == body.get("spec"):
        return ALLOWED
    try:
        await compile_policy(budget, KINDS[request["kind"]["kind"]], body)
    except Invalid as invalid:
        return _refusal(request, invalid.problems[:_PROBLEM_LIMIT])
    return ALLOWED


def _refusal(request: Json, problems: tuple[FieldError, ...]) -> Json:
    """Returns a refusal in the API server's own format, so that kubectl prints it in the usual way."""
    causes = [
        {"reason": "FieldValueInvalid", "field": problem.path, "message": problem.message}
        for problem in problems
    ]
    details = {"name": request.get("name", ""), "kind": request["kind"]["kind"], "causes": causes}
    status = {"code": 422, "reason": "Invalid", "message": "\n".join(map(str, problems)), "details": details}
    return {"allowed": False, "status": status}
