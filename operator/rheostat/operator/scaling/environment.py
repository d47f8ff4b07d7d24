"""Acts on `spec.targets`: it puts the workloads of an environment to sleep, and wakes them as one.

`scaling/environment.py` decides the order. This module finds the members, makes the writes, and keeps the
record of what each member had in the environment's sleep Lease. Only the leader writes that record. A router
reads it to wake the members, and leaves it for the operator to clear.
"""

import asyncio
from collections.abc import Collection, Iterable, Sequence

from rheostat.api.explanation import Cell, Explanation
from rheostat.api.scaling_window import CONFLICT, ScalingWindow, Targets
from rheostat.api.status import Problem, ProblemError, Ready, Stalled, Waiting
from rheostat.api.units import format_duration
from rheostat.kube import sleep
from rheostat.kube.pods import Pod
from rheostat.kube.sleep import Sleeper
from rheostat.kube.waiting import Listener, gather_all
from rheostat.metrics.coverage import Replicas
from rheostat.operator.scaling.actuator import Actuator, Observation, writing
from rheostat.operator.scaling.members import Members
from rheostat.operator.scaling.ownership import Ownership, TargetName, target_of
from rheostat.operator.scaling.scale_target import ScaleTargets
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied
from rheostat.scaling.changelog import Usage
from rheostat.scaling.environment import (
    LAST_GROUP,
    EnvironmentState,
    LiveMember,
    Member,
    Sequencer,
    Step,
    to_store,
    total,
)
from rheostat.scaling.policy import CompiledScaling

_TRANSITIONS = {
    EnvironmentState.GOING_TO_SLEEP: Ready("GoingToSleep", "the members are being stopped, in reverse order"),
    EnvironmentState.WAKING: Ready("Waking", "the members are being started, in order"),
}


class Environment(Actuator):
    """Shows an environment to its policy as one target."""

    def __init__(
        self,
        targets: ScaleTargets,
        ownership: Ownership,
        applied: Applied[ScalingWindow, CompiledScaling],
        clock: Clock,
        listener: Listener,
    ) -> None:
        self.name = f"environment {applied.resource.key.name}"
        self.client = targets.client
        self._targets = targets
        self._ownership = ownership
        self._applied = applied
        self._clock = clock
        self._listener = listener
        self._name = target_of(applied.resource)
        self._sleeper = Sleeper.environment(applied.resource.key)
        self._members = Members(targets, applied.resource.key.namespace, listener)
        self._sequencer = Sequencer()
        self._live: list[LiveMember] = []
        self._restored: set[str] = set()
        """This process has itself given these members their counts back, during the present wake."""
        self._first_step = False
        """The first write of a sleep has not succeeded yet, so the environment still counts as awake."""
        targets.leases.changes.subscribe(listener, self._name)

    @property
    def pods(self) -> Collection[Pod]:
        return self._members.pods

    @property
    def _stored(self) -> Sequence[Member]:
        return self._targets.leases.members(self._name)

    @property
    def _spec(self) -> Targets:
        assert self._applied.resource.spec.targets is not None
        return self._applied.resource.spec.targets

    async def observe(self) -> Observation | None:
        if (live := await self._members.observe(self._spec)) is None:
            return None
        self._live, stored = live, self._stored
        if not live and not stored:
            raise ProblemError(
                self._members.problem or Waiting("TargetNotFound", "the selector matches no workload")
            )
        names = [TargetName.of_member(self._name.key.namespace, entry.member) for entry in live]
        self._ownership.select(self._name, names, self._member_changed)
        step = self._plan()
        asleep = step.state is EnvironmentState.ASLEEP or (
            step.state is EnvironmentState.GOING_TO_SLEEP and not self._first_step
        )
        members = to_store(stored, (entry.member for entry in live))
        ready = (
            total(members)
            if step.state is EnvironmentState.AWAKE and all(entry.ready for entry in live)
            else 0
        )
        problem = self._members.problem
        record_is_stale = self._leavers() or (asleep and members != list(stored))
        return Observation(
            sleep.ENVIRONMENT,
            "",
            Replicas(0 if asleep else total(members), ready),
            *self._targets.leases.state(self._name, sleep.ENVIRONMENT),
            pending=bool(step.writes or step.finished or record_is_stale or self._first_step),
            recheck_in=step.wait,
            stay_awake=problem.message if problem else self._pinned_member(names),
            outcome=problem or self._late_group() or _TRANSITIONS.get(step.state),
        )

    def conflict(self) -> Problem | None:
        if (found := self._ownership.older_environment(self._name)) is None:
            return None
        rival, member = found
        message = (
            f"the older ScalingWindow {rival} selects {member.kind} {member.key.name} too; change a selector"
        )
        return Stalled(CONFLICT, message)

    def usage(self, count: int) -> Usage:
        members = to_store(self._stored, (entry.member for entry in self._live)) if count else ()
        return Usage.total(map(self._members.usage, members))._replace(replicas=count)

    def has_stored(self, seen: Observation, count: int) -> bool:
        return bool(self._stored)

    async def store_count(self, seen: Observation, count: int) -> float:
        await self._store(entry.member for entry in self._live)
        return self._targets.leases.state(self._name, sleep.ENVIRONMENT)[1]

    async def apply(self, seen: Observation, count: int) -> None:
        """Takes the next step towards sleep if the count is zero, and otherwise towards being awake."""
        if not count:
            self._restored.clear()
            live = [entry.member for entry in self._live]
            if to_store(self._stored, live) != list(self._stored):
                await self._store(live)
        self._sequencer.turn(to_sleep=not count)
        self._first_step = not count and seen.replicas.wanted > 0
        step, leavers = self._plan(), self._leavers()
        await gather_all([*map(self._set, step.writes), *([self._let_go(leavers)] if leavers else [])])
        self._first_step = False
        if step.finished:
            await self._clear()

    def write_started(self, write: asyncio.Task[None]) -> None:
        self._targets.leases.wait_for_write(self._name, write)

    def explain(self) -> Explanation:
        stored = {member.uid: member for member in self._stored}
        rows: list[dict[str, Cell]] = [
            {
                "member": str(member),
                "group": "last" if member.group == LAST_GROUP else member.group + 1,
                "now": _shown(member),
                "ready": ready if member.replicas and not member.is_cron_job else "",
                "beforeSleep": _shown(stored[member.uid]) if member.uid in stored else "",
            }
            for member, ready, _ in sorted(self._live, key=lambda entry: (entry.member.group, entry.member))
        ]
        return Explanation([], {"Members": rows})

    def close(self) -> None:
        self._members.close()
        self._ownership.select(self._name, [], self._member_changed)
        self._targets.leases.changes.unsubscribe(self._listener)

    def _member_changed(self) -> None:
        self._listener()

    def _plan(self) -> Step:
        timeout = self._applied.policy.group_timeout
        return self._sequencer.plan(self._clock.monotonic(), self._stored, self._live, timeout)

    def _pinned_member(self, names: Sequence[TargetName]) -> str:
        pinned = (name for name in names if self._ownership.is_pinned(name, self._clock.now()))
        return next((f"{name.kind} {name.key.name} is pinned" for name in pinned), "")

    def _leavers(self) -> list[Member]:
        present = {entry.member.uid for entry in self._live}
        return [member for member in self._stored if member.uid not in present]

    def _late_group(self) -> Problem | None:
        unready = (entry.member for entry in self._live if entry.member.replicas and not entry.ready)
        late = [str(member) for member in unready if member.group in self._sequencer.late]
        if not late:
            return None
        timeout = format_duration(self._applied.policy.group_timeout)
        return Waiting(
            "GroupNotReady", f"{', '.join(late)} was not Ready after {timeout}, so the rest went ahead"
        )

    async def _set(self, member: Member) -> None:
        await self._members.set(member)
        if member.replicas:
            self._restored.add(member.uid)

    async def _restore(self, member: Member) -> None:
        async with writing(member.kind):
            await sleep.restore(self.client, self._targets.leases.discovery, self._name.key.namespace, member)

    async def _let_go(self, leavers: Sequence[Member]) -> None:
        await gather_all(map(self._restore, leavers))
        await self._store((), without=leavers)

    async def _store(self, live: Iterable[Member], without: Sequence[Member] = ()) -> None:
        """Adds to the record as the API server has it, since a watch that is behind could hide a count."""
        async with writing("Lease"):
            lease = await sleep.find_writable(self.client, self._sleeper)
            kept = (member for member in (lease.members if lease else ()) if member not in without)
            await self._targets.leases.store(self._sleeper, to_store(kept, live), exists=lease is not None)

    async def _clear(self) -> None:
        """Clears the record, after checking each member that only a watch has shown to be up."""
        await gather_all(self._restore(member) for member in self._stored if member.uid not in self._restored)
        async with writing("Lease"):
            await self._targets.leases.store(self._sleeper, (), exists=True)
        self._restored.clear()


def _shown(member: Member) -> Cell:
    return ("scheduled" if member.replicas else "suspended") if member.is_cron_job else member.replicas
