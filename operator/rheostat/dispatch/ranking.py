"""Explains where a DispatchPolicy would send a request, and how it ranks each pod."""

from collections.abc import Collection, Iterable
from datetime import datetime
from random import Random

from rheostat.api.base import Json
from rheostat.api.dispatch_policy import Route
from rheostat.api.explanation import Cell, Explanation
from rheostat.dispatch.backends import SIGNALS, Backend
from rheostat.dispatch.choice import BackendResult, Choice, Tolerate, explain
from rheostat.dispatch.requests import RequestRules, read_request
from rheostat.dispatch.routes import pick_route

NO_ROUTE = "no route matches the request"


def possible_routes(rules: RequestRules, bindings: Json, tolerate: Tolerate) -> list[Route]:
    """Returns the routes that a request could take. With an affinity key, there is at most one."""
    routes = rules.matching_routes(bindings, tolerate)
    key = rules.affinity_key(bindings, _ignore)
    return [pick_route(routes, key, Random(0))] if routes and key else routes


def rank(
    rules: RequestRules,
    bindings: Json,
    route: Route | None,
    backends: Iterable[Backend],
    random: Random,
    tolerate: Tolerate,
) -> Choice:
    """Returns where a router would send a request that takes this route.

    If no backend is chosen, the request would wait, or be shed if its priority is negative.
    """
    members = [pod for pod in backends if route is None or route.selector.matches(pod.view["labels"])]
    key = rules.affinity_key(bindings, tolerate)
    return explain(rules.rules, members, bindings, random, key=key, bounded=True, tolerate=tolerate)


def describe(
    rules: RequestRules,
    request: Json | None,
    backends: Collection[Backend],
    now: datetime,
    ejected: Collection[str] = (),
) -> Explanation:
    """Explains how each pod ranks for the latest request, or for `GET /` if there has been none.

    The explanation quotes nothing from the request.
    """
    subject = "The latest request" if request else "`GET /`"
    bindings = {"request": request or read_request("GET", "/", ()), "now": now}
    candidates = [backend for backend in backends if backend.name not in ejected]
    routes = possible_routes(rules, bindings, _ignore)
    total = sum(route.weight for route in routes)
    summary, results = [], dict.fromkeys(ejected, BackendResult(dropped_by="(ejected)"))
    for route in routes if rules.routes else [None]:
        choice = rank(rules, bindings, route, candidates, Random(0), _ignore)
        results.update(choice.results)
        way = f"take the route {route.name} and " if route else ""
        chance = f" Its chance is {route.weight} in {total}." if route and len(routes) > 1 else ""
        result = f"go to {choice.backend.name}, by" if choice.backend else "wait:"
        summary.append(f"{subject} would now {way}{result} {choice.reason}.{chance}")
    if response := rules.response(bindings, _ignore):
        summary = [f"{subject} would now get {response.status} from respond[{response.entry}]."]
    outside = BackendResult(dropped_by="(route)")
    rows = [
        _row(rules, backend, results.get(backend.name, outside))
        for backend in sorted(backends, key=lambda backend: backend.name)
    ]
    return Explanation(summary or [f"{subject} would now get 404: {NO_ROUTE}."], {"Pods": rows})


def _row(rules: RequestRules, backend: Backend, result: BackendResult) -> dict[str, Cell]:
    view = backend.view
    return {
        "pod": backend.name,
        "load": backend.load,
        **{field: view[field] for field in SIGNALS if rules.reads_signals},
        **{
            f"metrics.{name}": view["metrics"].get(name) for name in sorted(rules.rules.names_read("metrics"))
        },
        "score": None if result.score is None else result.score + 0.0,  # This avoids -0.
        "droppedBy": result.dropped_by or "",
        "lastBecause": result.unknown or "",
    }


def _ignore(_: object) -> None:
    pass
