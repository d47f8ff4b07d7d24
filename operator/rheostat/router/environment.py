"""Wakes an environment's members in order, from the record in its sleep Lease. This needs no operator."""

import asyncio

from rheostat.api.base import Key
from rheostat.kube import sleep
from rheostat.kube.client import ApiError, Client
from rheostat.kube.pods import Pods
from rheostat.kube.scale import Discovery, parse_selector, read_scale
from rheostat.runtime.clock import Clock
from rheostat.scaling.environment import Member, Progress


class EnvironmentWaker:
    """Takes an environment through one wake. A running operator does the same, and either may be first."""

    def __init__(self, client: Client, discovery: Discovery, pods: Pods, policy: Key, clock: Clock) -> None:
        self._client = client
        self._pods = pods
        self._policy = policy
        self._clock = clock
        self._discovery = discovery
        self._progress = Progress()
        self._began = False

    async def step(self, timeout: float) -> tuple[bool, bool]:
        """Starts each group that is due. Returns whether that began a wake, and whether that has ended."""
        lease = await sleep.find_lease(self._client, sleep.Sleeper.environment(self._policy))
        members = [member for member in (lease.members if lease else ()) if member.replicas]
        progress, had_begun = self._progress, self._began
        groups = sorted({member.group for member in members} - progress.passed)
        for group in groups:
            due = [member for member in members if member.group == group]
            self._began |= any(await asyncio.gather(*map(self._restore, due)))
            if group != groups[-1]:
                ready = all(await asyncio.gather(*map(self._is_ready, due)))
                if progress.wait_until_reachable(self._clock.monotonic(), group, timeout, ready=ready):
                    return self._began and not had_begun, False
        return self._began and not had_begun, True

    async def _restore(self, member: Member) -> bool:
        return await sleep.restore(self._client, self._discovery, self._policy.namespace, member)

    async def _is_ready(self, member: Member) -> bool:
        """Counts a member's Ready pods, since a router may read only its /scale and not its status."""
        if member.is_cron_job:
            return True
        scalable = await self._discovery.find(member.api_version, member.kind)
        try:
            scale = await read_scale(self._client, scalable, Key(self._policy.namespace, member.name))
        except ApiError as error:
            if error.not_found:
                return True
            raise
        if (selector := parse_selector(scale.selector)) is None:
            return scale.existing >= scale.replicas
        return (
            sum(pod.serving for pod in self._pods.matching(self._policy.namespace, selector))
            >= scale.replicas
        )
