"""The load during the faults: calls through both routers, a changing metric, and short-lived pods."""

import contextlib
import http.client
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rheostat.kube.learned import LABEL as LEARNED
from rheostat.kube.learned import read_learned
from rheostat.sandbox.client import ApiError
from tests.chaos.sandbox import ROUTERS
from tests.chaos.scenario import MODELS, TENANTS
from tests.support import workloads
from tests.support.waiting import TIMEOUT

FLAKY_FRONT = "DispatchPolicy/flaky"
FLAKY_CALLERS = 3


@dataclass(frozen=True)
class Call:
    """The result of one connection that a router accepted. `loss` says what went wrong, if anything did."""

    router: str
    front: str
    began: float
    ended: float
    loss: str | None


class Load:
    """Generates the load on threads, and records the result of every call."""

    def __init__(self, scenario):
        self.calls = []
        self._scenario = scenario
        self._stopped = threading.Event()

    @contextlib.contextmanager
    def running(self, seed):
        """Runs the load during the block. All calls have ended when the block returns."""
        steps = [
            (self._move_wave,),
            (self._relabel,),
            (self._run_pod,),
            (self._end_job,),
            (self._read_learned,),
        ]
        for router in ROUTERS:
            steps += [(self._call_sleeper, router), (self._call_proxy, router), (self._hang_up, router)]
            steps += [(self._call_model, router)] * 2
            steps += [(self._call_flaky, router)] * FLAKY_CALLERS
        self._stopped.clear()
        with ThreadPoolExecutor(len(steps)) as threads:
            loops = [
                threads.submit(self._repeat, random.Random(f"{seed}/{number}"), *step)
                for number, step in enumerate(steps)
            ]
            try:
                yield
            finally:
                self._stopped.set()
        for loop in loops:
            loop.result()

    def _repeat(self, rng, step, *arguments):
        """Repeats a step until the load stops. The step returns how long to pause after it."""
        pause = rng.uniform(0, 1.5)
        while not self._stopped.wait(pause):
            try:
                pause = step(rng, *arguments)
            except ApiError:
                pause = 0.5

    def _move_wave(self, rng):
        self._scenario.server.wave = rng.choice((0, 0, 1, 2, 3, 4))
        return rng.uniform(0.5, 2.5)

    def _relabel(self, rng):
        labels = {"capped": rng.choice(("yes", None))}
        self._scenario.cluster.patch("Pod", rng.choice(TENANTS), {"metadata": {"labels": labels}})
        return 0.4

    def _run_pod(self, rng):
        cluster, name = self._scenario.cluster, f"batch-{rng.randrange(4)}"
        if cluster.find("Pod", name):
            cluster.delete("Pod", name)
        else:
            cluster.create(workloads.pod(name))
        return 0.5

    def _end_job(self, rng):
        scenario = self._scenario
        for pod in scenario.cluster.ready_pods("app=render")[:1]:
            scenario.jobs_ended.append((time.time(), pod["metadata"]["labels"]["job-name"]))
            workloads.configure(scenario.cluster, pod["metadata"]["name"], run_for="0s")
        return rng.uniform(0.3, 1.5)

    def _call_sleeper(self, rng, router):
        self._call(router, "ScalingWindow/sleeper", rng.randint(1, 20))
        return rng.choice((0.1, 2, 4, 6))

    def _call_proxy(self, rng, router):
        self._call(router, "DispatchPolicy/steady", rng.randint(1, 15))
        return 0.05

    def _read_learned(self, rng):
        scenario = self._scenario
        scenario.learned += [read_learned(lease).seconds for lease in scenario.cluster.list("Lease", LEARNED)]
        return 0.5

    def _call_model(self, rng, router):
        prompt = f"Chat {rng.randrange(50)}. " * rng.randint(10, 200)
        fields = {"model": rng.choice(MODELS), "prompt": prompt, "user": f"tenant-{rng.randrange(3)}"}
        self._call(router, "DispatchPolicy/models", rng.randint(1, 15), fields)
        return 0.1

    def _call_flaky(self, rng, router):
        self._call(router, FLAKY_FRONT, rng.randint(5, 10))
        return 0.02

    def _hang_up(self, rng, router):
        front = rng.choice(("DispatchPolicy/steady", "DispatchPolicy/models"))
        with self._dial(router, front) as connection, contextlib.suppress(OSError):
            if connection:
                _ask(connection, 500, model="steady", prompt=f"{rng.random()} " * 100)
                time.sleep(rng.uniform(0, 0.2))  # The caller hangs up at a random point of the answer.
        return 0.3

    def _call(self, router, front, tokens, fields=None):
        began = time.time()
        with self._dial(router, front) as connection:
            if connection:
                loss = _loss(connection, tokens, fields or {})
                self.calls.append(Call(router, front, began, time.time(), loss))

    @contextlib.contextmanager
    def _dial(self, router, front):
        """Yields a connection, or None if nothing accepts it."""
        scenario, connection = self._scenario, None
        if port := scenario.ports.get(front):
            connection = http.client.HTTPConnection(scenario.sandbox.host(router), port, timeout=TIMEOUT)
            try:
                connection.connect()
            except OSError:
                connection = None
        with contextlib.closing(connection) if connection else contextlib.nullcontext():
            yield connection


def _ask(connection, tokens, **fields):
    body = json.dumps({"prompt": "Hello", "max_tokens": tokens, "stream": True, **fields})
    headers = {"Content-Type": "application/json", "X-Tenant": fields.get("user", "")}
    connection.request("POST", "/v1/completions", body, headers)


def _loss(connection, tokens, fields):
    """Sends a request. Returns what went wrong, or None if a pod of its model gave the whole answer."""
    try:
        _ask(connection, tokens, **fields)
        answer = connection.getresponse()
        body = answer.read()
    except (OSError, http.client.HTTPException) as error:
        return repr(error)
    whole = answer.status == 200 and body.count(b"data: ") == tokens + 1
    if whole and not (pod := answer.headers["X-Sandbox-Pod"]).startswith(fields.get("model", "")):
        return f"pod {pod} answered for the model {fields['model']}"
    return None if whole else f"{answer.status} {body[-200:]!r}"
