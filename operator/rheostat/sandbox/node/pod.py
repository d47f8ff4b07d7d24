"""Runs a simulated pod from start-up to deletion, and reports its status as a kubelet would."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass
from typing import Self

from rheostat.api.base import Json, Key
from rheostat.api.status import timestamp
from rheostat.kube.client import ApiError, Client
from rheostat.kube.resources import PODS
from rheostat.kube.waiting import Backoff, Trigger
from rheostat.runtime.clock import Clock
from rheostat.sandbox.components import HOST
from rheostat.sandbox.node.engine import PREFIX, PodSettings
from rheostat.sandbox.node.server import ModelServer

log = logging.getLogger(__name__)

_STRATEGIC = {"Content-Type": "application/strategic-merge-patch+json"}
_POD_IS_GONE = (404, 409, 422)  # 409 and 422 mean that another pod now has the same name.


@dataclass(frozen=True)
class SimulatedPod:
    """Holds the fields of a Pod that the simulated node uses."""

    uid: str
    annotations: dict[str, str]
    images: dict[str, str]
    long_running: bool
    """Whether the pod is meant to run for ever. Such a pod ends as Succeeded when it is deleted."""
    pre_stop: float
    phase: str
    address: str | None
    started: str | None
    grace: float | None
    """The grace period in seconds, or None if the pod is not being deleted."""

    @classmethod
    def read(cls, body: Json) -> Self:
        metadata, spec, status = body["metadata"], body["spec"], body["status"]
        annotations = metadata.get("annotations", {})
        hooks = (container.get("lifecycle", {}).get("preStop", {}) for container in spec["containers"])
        return cls(
            uid=metadata["uid"],
            annotations={key: text for key, text in annotations.items() if key.startswith(PREFIX)},
            images={container["name"]: container["image"] for container in spec["containers"]},
            long_running=spec["restartPolicy"] == "Always",
            pre_stop=max(hook.get("sleep", {}).get("seconds", 0) for hook in hooks),
            phase=status["phase"],
            address=status.get("podIP"),
            started=status.get("startTime"),
            grace=metadata.get("deletionGracePeriodSeconds"),
        )


@dataclass(frozen=True)
class PodState:
    """Holds the part of a pod's status that changes. The status is written only when this changes."""

    phase: str
    ready: bool = False
    problem: str = ""

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


def status(
    pod: SimulatedPod, state: PodState, address: str, *, started: str, ready_changed: str, now: str
) -> Json:
    """Returns a pod's status as a strategic merge patch, which keeps the PodScheduled condition."""
    readiness = {"status": str(state.ready), "lastTransitionTime": ready_changed}
    return {
        "phase": state.phase,
        "hostIP": HOST,
        "hostIPs": [{"ip": HOST}],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": started,
        "conditions": [
            {"type": "Initialized", "status": "True", "lastTransitionTime": started},
            {"type": "ContainersReady", **readiness},
            {"type": "Ready", **readiness},
        ],
        "containerStatuses": [
            {
                "name": name,
                "image": image,
                "imageID": "",
                "ready": state.ready,
                "started": state.phase == "Running",
                "restartCount": 0,
                "state": _container_state(state, started, now),
            }
            for name, image in pod.images.items()
        ],
    }


def _container_state(state: PodState, started: str, now: str) -> Json:
    if state.problem:
        return {"waiting": {"reason": "CreateContainerConfigError", "message": state.problem}}
    if state.ended:
        code, reason = (0, "Completed") if state.phase == "Succeeded" else (143, "Error")
        return {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}}
    return {"running": {"startedAt": started}}


class PodWorker:
    """Starts, reconfigures and drains the model server of one pod, and writes the pod's status."""

    def __init__(self, client: Client, clock: Clock, key: Key, pod: SimulatedPod, address: str) -> None:
        self.address = address
        self._client = client
        self._clock = clock
        self._key = key
        self._pod = pod
        self._changed = Trigger()
        self._server: ModelServer | None = None
        self._reported = PodState(pod.phase, problem="not reported yet")
        self._started = clock.monotonic()
        self._started_at = self._ready_changed_at = pod.started or timestamp(clock.now())

    def update(self, pod: SimulatedPod) -> None:
        self._pod = pod
        self._changed()
        # This also applies while the server drains. `_step` reports bad settings.
        if self._server is not None:
            with contextlib.suppress(ValueError):
                self._server.configure(PodSettings.read(pod.annotations))

    async def run(self) -> None:
        """Runs the pod until it has terminated. The caller cancels this if the pod is deleted by force."""
        try:
            while self._pod.grace is None:
                await self._changed.wait(None if self._reported.ended else await self._step())
            await self._terminate(self._pod.grace)
        finally:
            await self._stop_serving()

    async def _step(self) -> float | None:
        """Updates the server and the status, and returns the seconds until the next update is due, if any."""
        age = self._clock.monotonic() - self._started
        try:
            settings = PodSettings.read(self._pod.annotations)
            if age < settings.start_delay and self._server is None:
                await self._report(PodState("Running"))
                return self._started + settings.start_delay - self._clock.monotonic()
            if settings.run_for is not None and age >= settings.start_delay + settings.run_for:
                await self._stop_serving()
                await self._report(PodState("Succeeded"))
                return None
            await self._serve(settings)
        except (ValueError, OSError) as error:
            await self._report(PodState(self._reported.phase, problem=str(error)))
            return 5.0
        await self._report(PodState("Running", ready=settings.ready))
        if settings.run_for is None:
            return None
        return self._started + settings.start_delay + settings.run_for - self._clock.monotonic()

    async def _serve(self, settings: PodSettings) -> None:
        if self._server is None:
            server = ModelServer(self._key.name, settings)
            await server.listen(self.address)
            self._server = server
        self._server.configure(settings)

    async def _stop_serving(self) -> None:
        if server := self._server:
            self._server = None
            await server.close()

    async def _terminate(self, grace: float) -> None:
        """Runs the preStop sleep and drains the server within the grace period, and then deletes the pod."""
        if self._server is not None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(grace):
                    await asyncio.sleep(self._pod.pre_stop)
                    await self._server.drain()
            await self._stop_serving()
        if not self._reported.ended:
            await self._report(PodState("Succeeded" if self._pod.long_running else "Failed"))
        await self._write("DELETE", "", {"gracePeriodSeconds": 0, "preconditions": {"uid": self._pod.uid}})

    async def _report(self, state: PodState) -> None:
        if state != self._reported:
            now = timestamp(self._clock.now())
            if state.ready != self._reported.ready:
                self._ready_changed_at = now
            times = {"started": self._started_at, "ready_changed": self._ready_changed_at, "now": now}
            report = status(self._pod, state, self.address, **times)
            await self._write("PATCH", "status", {"metadata": {"uid": self._pod.uid}, "status": report})
            self._reported = state

    async def _write(self, method: str, subresource: str, body: Json) -> None:
        """Sends a request about the pod, and retries it until it succeeds or the pod is gone."""
        path, backoff = PODS.path(*self._key, subresource), Backoff(longest=2)
        while True:
            try:
                await self._client.request(method, path, body=body, headers=_STRATEGIC if subresource else {})
            except ApiError as error:
                if error.status != 404:
                    log.warning("cannot write to pod %s: %s", self._key, error)
                if error.status not in _POD_IS_GONE:
                    await asyncio.sleep(backoff.delay())
                    continue
            return
