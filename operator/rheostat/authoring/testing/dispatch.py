"""Runs the tests of a DispatchPolicy, which check the target that a pod or a request is sent to."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rheostat.api.base import Json, Model
from rheostat.api.dispatch_policy import DispatchPolicy, Route
from rheostat.authoring.testing import harness
from rheostat.authoring.testing.harness import Amount, BadStep, BaseStep, Count, Diagnosis, Harness, Mismatch
from rheostat.authoring.testing.pods import GivenPod
from rheostat.authoring.validation import LoadedPolicy, PolicySet
from rheostat.dispatch import pods
from rheostat.dispatch.backends import Backend
from rheostat.dispatch.choice import BackendResult, ChoiceRules, RuleFailed
from rheostat.dispatch.pods import IncomingPod, match_policies
from rheostat.dispatch.policy import CompiledPodDispatch
from rheostat.dispatch.ranking import NO_ROUTE, possible_routes, rank
from rheostat.dispatch.requests import RequestRules, read_request

_Names = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]
_Tokens = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _TieRecorder(Random):
    """Records a tie instead of breaking it at random, so that no test passes by luck."""

    tied: tuple[str, ...] = ()

    def choice(self, seq: Any) -> Any:
        self.tied += tuple(target.name for target in seq)
        return seq[0]


class GivenTarget(Model):
    """Describes the state of a target in a test."""

    load: Count = 0
    live: bool = True
    metrics: dict[str, Amount] = Field(default_factory=dict)
    sets: dict[str, list[str]] = Field(default_factory=dict)

    def build(self, name: str, labels: Mapping[str, str]) -> Backend:
        target = Backend(name, labels, self.load)
        target.measure({key: value for key, value in self.metrics.items() if value is not None}, self.sets)
        return target


class GivenScheduler(GivenTarget):
    """Describes a scheduler in a test."""

    group_members: Count = 0


class GivenServer(GivenTarget):
    """Describes a pod that serves requests in a test."""

    labels: dict[str, str] = Field(default_factory=dict)
    uncached_tokens: _Tokens | None = None
    """By default, the pod has cached nothing of the request."""
    pending_tokens: _Tokens = 0.0

    def build_for(self, name: str, request: Json) -> Backend:
        pod = self.build(name, self.labels)
        uncached = request["tokens"] if self.uncached_tokens is None else self.uncached_tokens
        pod.view.update(uncachedTokens=float(uncached), pendingTokens=float(self.pending_tokens))
        return pod


class GivenRequest(Model):
    """Describes an HTTP request in a test."""

    method: str = "GET"
    path: str = "/"
    headers: dict[str, str] = Field(default_factory=dict)
    body: Any = ""


class Expect(Model):
    """Holds the expectations that pods and requests have in common."""

    target: _Names = Field(default_factory=list)
    dropped: dict[str, str] = Field(default_factory=dict)
    error: str | None = None


class PodExpect(Expect):
    """Holds what a step expects to happen to a pod."""

    outcome: Literal["dispatched", "untouched"] = "dispatched"
    group: str = ""


class RequestExpect(Expect):
    """Holds what a step expects to happen to a request."""

    outcome: Literal["dispatched", "queued", "refused", "responded"] = "dispatched"
    affinity: str = ""
    priority: float = 0.0
    fairness: str = ""
    route: _Names = Field(default_factory=list)
    status: int | None = None
    body: str | None = None


class PodStep(BaseStep):
    """Describes a step that dispatches one pod."""

    pod: GivenPod | None = None
    namespace_labels: dict[str, str] | None = None
    targets: dict[str, GivenScheduler] | None = None
    expect: PodExpect = PodExpect()


class RequestStep(BaseStep):
    """Describes a step that dispatches one request."""

    request: GivenRequest | None = None
    targets: dict[str, GivenServer] | None = None
    expect: RequestExpect = RequestExpect()


class _Attempt:
    """Records one attempt to choose a target, so that it can be compared and explained."""

    def __init__(self, rules: ChoiceRules, bindings: Mapping[str, Any], live: list[Backend]) -> None:
        self.rules, self.bindings, self.live = rules, bindings, live
        self.ties = _TieRecorder()
        self.chosen: list[str] = []
        """There is one for each route that the request could take."""
        self.reason = ""
        self.results: Mapping[str, BackendResult] = {}
        self.errors: list[str] = []

    def tolerate(self, failure: RuleFailed) -> None:
        self.errors.append(str(failure))

    def compare(self, expect: Expect) -> Iterator[Mismatch]:
        possible = sorted({*self.ties.tied, *self.chosen})
        if "target" in expect.model_fields_set and sorted(expect.target) != possible:
            yield Mismatch(("target",), _either(sorted(expect.target)), _either(possible))
        dropped = {name: result.dropped_by for name, result in self.results.items() if result.dropped_by}
        yield from harness.compare(expect, dropped=dropped)
        yield from harness.compare_error(expect.error, self.errors)

    def explain(self, diagnosis: Diagnosis) -> Diagnosis:
        diagnosis.reasons.append(self.reason)
        for target in self.live if self.results or self.errors else ():
            bindings = {**self.bindings, "target": target.view}
            if self.results and target.name not in self.results:
                continue  # The request's routes do not select it.
            result = self.results.get(target.name, BackendResult())
            if result.unknown:
                diagnosis.reasons.append(f"{target.name} comes last: {result.unknown}")
            for rule in self.rules.filters:
                diagnosis.trace(f"filter {rule.name} for {target.name}", rule.program, bindings)
                if rule.name == result.dropped_by:
                    diagnosis.reasons.append(f"{target.name} is dropped by {rule.name}")
                    break
            else:
                diagnosis.trace(f"score for {target.name}", self.rules.score, bindings)
        return diagnosis


def _either(names: list[str], otherwise: str = "no target") -> str:
    return f"{' or '.join(names)}, at random" if len(names) > 1 else next(iter(names), otherwise)


def _check_names(
    targets: Mapping[str, GivenTarget], rules: ChoiceRules, subject: LoadedPolicy, policies: PolicySet
) -> None:
    """Refuses a metric or set that the policy cannot have, since a typo would silently read as unknown."""
    sources = policies.sources_of(subject).values()
    for part in ("metrics", "sets"):
        known = rules.names_read(part).union(*(getattr(source, part) for source in sources))
        for name, target in targets.items() if ("target", part) not in rules.reads else ():
            harness.require_known(("targets", name, part), getattr(target, part), known)


class PodHarness(Harness[PodStep]):
    """Runs one test of a DispatchPolicy for pods."""

    step = PodStep

    def __init__(self, subject: LoadedPolicy, policies: PolicySet) -> None:
        super().__init__(subject, policies)
        self._policy: CompiledPodDispatch = subject.policy

    def play(self, step: PodStep) -> Iterator[Mismatch]:
        policy, step = self._policy, self.with_earlier_inputs(step)
        targets, body = step.targets or {}, (step.pod or GivenPod()).body()
        harness.require_known(("targets",), targets, policy.pods.leases)
        _check_names(targets, policy.rules, self._subject, self._policies)
        namespace = body["metadata"].get("namespace") or policy.key.namespace or "default"
        pod = IncomingPod(body, namespace, self.now)
        live = [
            given.build(scheduler.name, scheduler.labels)
            for scheduler in policy.pods.spec.schedulers
            if (given := targets.get(scheduler.name, GivenScheduler())).live
        ]
        self._attempt = _Attempt(policy.rules, pod.bindings, live)
        group = self._place(step, pod, self._attempt)
        yield from self._attempt.compare(step.expect)
        yield from harness.compare(
            step.expect, outcome="dispatched" if self._attempt.chosen else "untouched", group=group
        )

    def explain(self) -> Diagnosis:
        diagnosis = Diagnosis()
        diagnosis.trace("pods.match", self._policy.pods.match, self._attempt.bindings)
        diagnosis.trace("pods.group", self._policy.pods.group, self._attempt.bindings)
        return self._attempt.explain(diagnosis)

    def _place(self, step: PodStep, pod: IncomingPod, attempt: _Attempt) -> str:
        """Dispatches the pod, records the outcome in `attempt`, and returns the pod's group."""
        policy = self._policy
        opt_in, _, enabled = pods.NAMESPACE_LABEL.partition("=")
        labels = {opt_in: enabled, "kubernetes.io/metadata.name": pod.namespace} | (
            step.namespace_labels or {}
        )
        anywhere = not policy.key.namespace and policy.pods.spec.namespace_selector is None
        if pod.exemption:
            attempt.reason = f"the pod is left alone: {pod.exemption}"
        elif labels[opt_in] != enabled or not (anywhere or pods.serves(policy, pod.namespace, labels)):
            attempt.reason = f"the policy does not serve the namespace {pod.namespace}"
        elif not (matches := match_policies([policy], pod)):
            attempt.reason = "the pod does not match"
        else:
            members = {name: given.group_members for name, given in (step.targets or {}).items()}
            placed = pods.place(matches[0], pod, attempt.live, members, attempt.ties)
            attempt.reason, attempt.results = placed.reason, placed.results
            attempt.chosen += [placed.scheduler] if placed.scheduler else []
            attempt.errors += [placed.reason] if placed.failed else []
            return matches[0].group
        return ""


class RequestHarness(Harness[RequestStep]):
    """Runs one test of a DispatchPolicy for requests."""

    step = RequestStep

    def __init__(self, subject: LoadedPolicy, policies: PolicySet) -> None:
        super().__init__(subject, policies)
        assert isinstance(subject.resource, DispatchPolicy)
        assert subject.resource.spec.requests is not None
        self._queues = subject.resource.spec.requests.queue.limit > 0
        self._rules: RequestRules = subject.policy

    def play(self, step: RequestStep) -> Iterator[Mismatch]:
        step = self.with_earlier_inputs(step)
        rules, given = self._rules, step.request or GivenRequest()
        if step.targets is None:
            raise BadStep((), "the first step needs `targets`: the pods by name, or {} for none")
        _check_names(step.targets, rules.rules, self._subject, self._policies)
        request = read_request(given.method, given.path, given.headers.items(), harness.as_bytes(given.body))
        bindings = {"request": request, "now": self.now}
        live = [server.build_for(name, request) for name, server in step.targets.items() if server.live]
        attempt = self._attempt = _Attempt(rules.rules, bindings, live)
        found: dict[str, Any] = {
            "status": None,
            "body": None,
            "affinity": "",
            "priority": 0.0,
            "fairness": "",
        }
        routes: list[Route] = []
        if response := rules.response(bindings, attempt.tolerate):
            attempt.reason = f"respond[{response.entry}] answers the request"
            found.update(outcome="responded", status=response.status, body=response.body)
        else:
            found.update(
                affinity=rules.affinity_key(bindings, attempt.tolerate),
                priority=rules.priority_of(bindings, attempt.tolerate),
                fairness=rules.fairness_key(bindings, attempt.tolerate),
            )
            routes = possible_routes(rules, bindings, attempt.tolerate)
            if rules.routes and not routes:
                attempt.reason = NO_ROUTE
                found.update(outcome="refused", status=404)
            else:
                found["outcome"] = self._choose(routes, bindings, may_wait=found["priority"] >= 0)
        yield from attempt.compare(step.expect)
        yield from harness.compare(step.expect, **found)
        wanted, taken = sorted(step.expect.route), sorted(route.name for route in routes)
        if "route" in step.expect.model_fields_set and wanted != taken:
            yield Mismatch(("route",), _either(wanted, "no route"), _either(taken, "no route"))

    def _choose(self, routes: Sequence[Route | None], bindings: Json, *, may_wait: bool) -> str:
        """Chooses a pod on each route that the request could take, and returns the possible outcomes."""
        attempt, outcomes, reasons = self._attempt, set(), []
        otherwise = "queued" if may_wait and self._queues else "refused"
        for route in routes or (None,):
            choice = rank(self._rules, bindings, route, attempt.live, attempt.ties, attempt.tolerate)
            attempt.chosen += [choice.backend.name] if choice.backend else []
            attempt.results = {**attempt.results, **choice.results}
            reasons.append(f"on the route {route.name}: {choice.reason}" if route else choice.reason)
            outcomes.add("dispatched" if choice.backend else otherwise)
        attempt.reason = "; ".join(reasons)
        return _either(sorted(outcomes))

    def explain(self) -> Diagnosis:
        diagnosis = Diagnosis()
        for index, responder in enumerate(self._rules.responders):
            diagnosis.trace(f"requests.respond[{index}].when", responder.when, self._attempt.bindings)
        for route in self._rules.routes:
            diagnosis.trace(f"route {route.spec.name}", route.when, self._attempt.bindings)
        diagnosis.trace("requests.fairness", self._rules.fairness, self._attempt.bindings)
        diagnosis.trace("requests.affinity", self._rules.affinity, self._attempt.bindings)
        diagnosis.trace("requests.priority", self._rules.priority, self._attempt.bindings)
        return self._attempt.explain(diagnosis)
