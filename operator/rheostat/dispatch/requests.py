"""Turns an HTTP request into a CEL value, and holds the compiled rules of a policy that routes requests."""

import json
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from rheostat import cel
from rheostat.api.base import Json
from rheostat.api.dispatch_policy import DirectResponse, Requests, Route
from rheostat.api.rules import NUMBER, PolicyCompiler
from rheostat.dispatch.backends import SIGNALS
from rheostat.dispatch.choice import ChoiceRules, RuleFailed, Tolerate
from rheostat.dispatch.prompts import NO_PROMPT, Prompt
from rheostat.dispatch.routes import CompiledRoute
from rheostat.metrics.samples import Sample

REQUEST = cel.Struct(
    "Request",
    {
        "method": "string",
        "path": "string",
        "headers": "map(string, string)",
        "model": "string",
        "prompt": "string",
        "tokens": "double",
        "body": "map(string, dyn)",
    },
)
SCOPE: Mapping[str, cel.TypeLike] = {"request": REQUEST, "now": "timestamp"}

_FROM_BODY = frozenset({"model", "prompt", "tokens", "body"})
_BEFORE_VALUES = (b"[", b"{", b",", b":")
_MOST_COUNTED = 1_500_000
"""A body with this many values is refused anyway."""
_UNICODE_ESCAPE = re.compile(rb"\\u")
_SERVICE_NAME = r"[a-z][-a-z0-9]{0,62}"


def read_request(method: str, path: str, headers: Iterable[tuple[str, str]], body: bytes = b"") -> Json:
    """Returns the value of `request` in CEL. A body that is not a JSON object counts as an empty object."""
    joined: dict[str, str] = {}
    for spelled, value in headers:
        name = spelled.lower()
        separator = "; " if name == "cookie" else ", "
        joined[name] = joined[name] + separator + value if name in joined else value
    return {"method": method, "path": path.partition("?")[0], "headers": joined, **read_body(body)[0]}


def read_body(body: bytes | bytearray, *, counts_tokens: bool = True) -> tuple[Json, Prompt]:
    """Returns the fields of `request` that come from the body, and the prompt for the signals."""
    if not body:
        return {"model": "", "prompt": "", "tokens": 0.0, "body": {}}, NO_PROMPT
    document = _document(body)
    model, prompt = document.get("model"), Prompt(document)
    fields = {
        "model": model if isinstance(model, str) else "",
        "prompt": prompt.text,
        "tokens": prompt.tokens if counts_tokens else 0.0,
        "body": document,
    }
    return fields, prompt


def parsing_cost(body: bytes | bytearray) -> int:
    """Estimates the bytes that `read_body` needs beyond copies of the body's text, without parsing the body.

    Each JSON value becomes a Python object, and one non-ASCII character makes its whole string wider.
    """
    # In prose, `replace` finds these several times faster than `count`, and the pattern is faster than `in`.
    values = sum([len(body) - len(body.replace(mark, b"", _MOST_COUNTED)) for mark in _BEFORE_VALUES])
    is_wide = not body.isascii() or _UNICODE_ESCAPE.search(body) is not None
    return 100 * values + 2 * len(body) * is_wide


def _document(body: bytes | bytearray) -> Json:
    try:
        document = json.loads(body, parse_int=float)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


@dataclass(frozen=True)
class Responder:
    """Holds one entry of `requests.respond` with its compiled expressions."""

    spec: DirectResponse
    when: cel.Program
    body: cel.Program | None


class Response(NamedTuple):
    """Holds an answer that a policy gives by itself."""

    entry: int
    """This is the position in `requests.respond` of the entry that has matched."""
    status: int
    content_type: str
    body: str


@dataclass(frozen=True)
class RequestRules:
    """Holds the compiled rules of a DispatchPolicy that routes requests.

    When a rule fails, a method calls its `tolerate` argument and uses a default. Without that argument, it
    raises `RuleFailed`.
    """

    rules: ChoiceRules
    affinity: cel.Program | None
    priority: cel.Program | None
    responders: tuple[Responder, ...] = ()
    routes: tuple[CompiledRoute, ...] = ()
    fairness: cel.Program | None = None

    @cached_property
    def reads(self) -> frozenset[tuple[str, ...]]:
        own = [self.affinity, self.priority, self.fairness, *(route.when for route in self.routes)]
        own += [program for responder in self.responders for program in (responder.when, responder.body)]
        return self.rules.reads.union(*(program.reads for program in own if program))

    @cached_property
    def may_be_skipped(self) -> bool:
        """Returns whether a choice by load alone is an acceptable substitute for these rules."""
        return not (self.responders or self.routes or any(rule.required for rule in self.rules.filters))

    @cached_property
    def reads_request(self) -> bool:
        return any(path[0] == "request" for path in self.reads)

    @cached_property
    def reads_time(self) -> bool:
        return ("now",) in self.reads

    @cached_property
    def reads_body(self) -> bool:
        return self.reads_tokens or any(path[0] == "request" and path[1] in _FROM_BODY for path in self.reads)

    @cached_property
    def reads_tokens(self) -> bool:
        is_named = not self.reads.isdisjoint({("request",), ("request", "tokens")})
        return is_named or self.reads_signals or self.fairness is not None

    @cached_property
    def reads_signals(self) -> bool:
        return any(_reads_target(program, field) for program in self.rules.programs for field in SIGNALS)

    @cached_property
    def filters_by_prefix(self) -> bool:
        return any(_reads_target(rule.program, "uncachedTokens") for rule in self.rules.filters)

    def response(self, bindings: Json, tolerate: Tolerate | None = None) -> Response | None:
        """Returns the answer of the first entry of `respond` that matches. It is 500 if its body fails."""
        for entry, responder in enumerate(self.responders):
            if _evaluate(f"respond[{entry}].when", responder.when, bindings, False, tolerate):
                spec, rule = responder.spec, f"respond[{entry}].body"
                body = _evaluate(rule, responder.body, bindings, None, tolerate) if responder.body else ""
                if body is None:
                    return Response(entry, 500, "text/plain", f"the policy's {rule} failed")
                return Response(entry, spec.status, spec.content_type, body)
        return None

    def affinity_key(self, bindings: Json, tolerate: Tolerate | None = None) -> str:
        return str(_evaluate("the affinity", self.affinity, bindings, "", tolerate))

    def priority_of(self, bindings: Json, tolerate: Tolerate | None = None) -> float:
        priority = float(_evaluate("the priority", self.priority, bindings, 0, tolerate))
        return priority if priority == priority else 0.0

    def fairness_key(self, bindings: Json, tolerate: Tolerate | None = None) -> str:
        return str(_evaluate("the fairness key", self.fairness, bindings, "", tolerate))

    def matching_routes(self, bindings: Json, tolerate: Tolerate | None = None) -> list[Route]:
        """Returns the routes that share a request. A `when` that fails does not match."""
        return [
            route.spec
            for route in self.routes
            if route.spec.weight
            and _evaluate(f"the route {route.spec.name}", route.when, bindings, not route.when, tolerate)
        ]

    def needs(self, request: Json) -> Hashable:
        """Returns the parts of a request that the filters read.

        If no backend passes the filters for one request, none passes for another with the same needs.
        """
        return tuple(repr(_at(request, path)) for path in self._filtered_paths)

    def has_unknown_metrics(self, sample: Sample) -> bool:
        """Returns whether a pod's sample lacks a metric or set that the rules read."""
        names = self.rules.names_read
        return not (names("metrics") <= sample.metrics.keys() and names("sets") <= sample.sets.keys())

    @cached_property
    def _filtered_paths(self) -> list[tuple[str, ...]]:
        # A soft filter counts too: it can narrow the pods to some that a later filter drops.
        reads = {path for rule in self.rules.filters for path in rule.program.reads}
        return sorted(path[1:] for path in reads if path[0] == "request")


def compile_requests(compiler: PolicyCompiler, name: str, spec: Requests, rules: ChoiceRules) -> RequestRules:
    """Checks the policy's name and port, and compiles the expressions of `spec.requests`."""
    if name and not re.fullmatch(_SERVICE_NAME, name):
        compiler.refuse(
            "metadata.name",
            "a Service gets this name, so use a letter first, no dot, and at most 63 characters",
        )
    if isinstance(spec.port, int) and not 0 < spec.port < 2**16:
        compiler.refuse("spec.requests.port", f"{spec.port} is not a port; write one from 1 to 65535")
    if isinstance(spec.port, str) and spec.port.isdecimal():
        compiler.refuse("spec.requests.port", f"a quoted port is a name; write {spec.port} without quotes")
    responders = []
    for index, entry in enumerate(spec.respond):
        path = f"spec.requests.respond[{index}]"
        if entry.body is not None and entry.status in (204, 205, 304):
            compiler.refuse(
                f"{path}.body", f"an answer with the status {entry.status} has no body; remove it"
            )
        when = compiler.compile(f"{path}.when", entry.when, SCOPE, "bool")
        responders.append(
            Responder(entry, when, compiler.compile(f"{path}.body", entry.body, SCOPE, "string"))
        )
    routes = tuple(
        CompiledRoute(
            route, compiler.compile(f"spec.requests.routes[{index}].when", route.when, SCOPE, "bool")
        )
        for index, route in enumerate(spec.routes)
    )
    return RequestRules(
        rules,
        compiler.compile("spec.requests.affinity", spec.affinity, SCOPE, "string"),
        compiler.compile("spec.requests.priority", spec.priority, SCOPE, NUMBER),
        tuple(responders),
        routes,
        compiler.compile("spec.requests.fairness", spec.fairness, SCOPE, "string"),
    )


def _reads_target(program: cel.Program, field: str) -> bool:
    """Returns whether a rule may read this field of `target`, also through a macro or a variable."""
    is_hidden = ("target",) in program.reads and (field in program.source or "variables" in program.source)
    return is_hidden or ("target", field) in program.reads


def _evaluate(
    rule: str, program: cel.Program | None, bindings: Json, default: Any, tolerate: Tolerate | None
) -> Any:
    if program is None:
        return default
    try:
        return program.evaluate(bindings)
    except cel.EvalError as error:
        if tolerate is None:
            raise RuleFailed(rule, error) from None
        tolerate(RuleFailed(rule, error))
        return default


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for step in path:
        if not isinstance(value, dict):
            break
        value = value.get(step, ...)
    return value
