"""Finds the workloads that an environment selects, and reads and writes their counts."""

from collections.abc import Collection, Mapping
from functools import partial

from rheostat.api.base import Key
from rheostat.api.scaling_window import CRON_JOB, Targets
from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.kube.cronjobs import CronJob, set_suspended
from rheostat.kube.pods import Pod
from rheostat.kube.resources import is_older
from rheostat.kube.waiting import Listener
from rheostat.operator.scaling.actuator import Observation, Outdated, api_problem, writing
from rheostat.operator.scaling.ownership import TargetName
from rheostat.operator.scaling.scale_target import ScaleTarget, ScaleTargets
from rheostat.operator.scaling.workloads import KindWatch
from rheostat.scaling.changelog import Usage
from rheostat.scaling.environment import LAST_GROUP, MEMBER_LIMIT, LiveMember, Member

_Kind = tuple[str, str]
_ALWAYS: tuple[_Kind, ...] = (("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"))


class Members:
    """Keeps a `ScaleTarget` for each selected workload that has /scale, and each selected CronJob."""

    def __init__(self, targets: ScaleTargets, namespace: str, listener: Listener) -> None:
        self.problem: Problem | None = None
        """This says why some members may be missing. The environment stays awake meanwhile."""
        self._targets = targets
        self._namespace = namespace
        self._listener = listener
        self._closed = False
        self._selected: tuple[Targets, dict[tuple[_Kind, str], int]] | None = None
        self._kinds: dict[_Kind, KindWatch] = {}
        self._workloads: dict[tuple[_Kind, str], ScaleTarget] = {}
        self._seen: dict[str, tuple[ScaleTarget, Observation]] = {}
        self._cron_jobs: dict[str, CronJob] = {}
        targets.cron_jobs.start().changes.subscribe(self._reselect, Key(namespace, ""))

    @property
    def pods(self) -> Collection[Pod]:
        return [pod for workload in self._workloads.values() for pod in workload.pods]

    async def observe(self, spec: Targets) -> list[LiveMember] | None:
        """Returns the members as they are now, or None while the caches are still being filled."""
        if (groups := self._select(spec)) is None:
            return None
        live, seen_now = [], {}
        for (kind, name), group in groups.items():
            workload = self._workloads[kind, name]
            try:
                seen = await workload.observe()
            except ProblemError as error:
                if error.__cause__ is not None:
                    raise
                return None  # It has just been deleted, and the watch triggers another pass.
            if seen is None or self._closed:
                return None
            seen_now[seen.uid], replicas = (workload, seen), seen.replicas
            ready = replicas.ready if replicas.pods is None else sum(replicas.pods.values())
            member = Member(*kind, name, seen.uid, replicas.wanted, group)
            live.append(LiveMember(member, ready >= replicas.wanted, bool(workload.pods)))
        self._seen = seen_now
        live += self._observe_cron_jobs(spec)
        if len(live) > MEMBER_LIMIT:
            self.problem = Waiting(
                "TooManyMembers", f"the selector matches more than {MEMBER_LIMIT} workloads"
            )
        return live

    def usage(self, member: Member) -> Usage:
        return self._seen[member.uid][0].usage(member.replicas) if member.uid in self._seen else Usage()

    async def set(self, member: Member) -> None:
        """Sets a member to its `replicas`, unless it has changed since it was last observed."""
        if member.uid in self._seen:
            workload, seen = self._seen[member.uid]
            await workload.apply(seen, member.replicas)
        elif (cron_job := self._cron_jobs.get(member.uid)) is not None:
            client, key = self._targets.client, Key(self._namespace, member.name)
            async with writing("CronJob"):
                self._cron_jobs[member.uid] = await set_suspended(
                    client, key, cron_job, suspended=not member.replicas
                )
        else:
            raise Outdated

    def close(self) -> None:
        self._closed = True
        self._targets.cron_jobs.changes.unsubscribe(self._reselect)
        for workload in self._workloads.values():
            workload.close()
        self._watch(())

    def _select(self, spec: Targets) -> dict[tuple[_Kind, str], int] | None:
        """Follows the workloads that the spec selects now, and returns the group of each."""
        if self._selected is not None and self._selected[0] is spec:
            return self._selected[1]
        self._watch({*_ALWAYS, *((extra.api_version, extra.kind) for extra in spec.kinds)} - {CRON_JOB})
        cron_jobs, watches = self._targets.cron_jobs, self._kinds.values()
        if not cron_jobs.synced_or_failed.is_set() or not all(
            watch.mirror or watch.problem for watch in watches
        ):
            return None
        self.problem = next((watch.problem for watch in watches if watch.mirror is None), None)
        if not cron_jobs.synced.is_set() and cron_jobs.error:
            self.problem = api_problem(cron_jobs.error, "CronJob")
        groups = {
            (kind, name): _group(spec, workload.labels)
            for kind, watch in self._kinds.items()
            if watch.mirror is not None
            for name, workload in watch.mirror[1].in_namespace(self._namespace).items()
            if spec.selector.matches(workload.labels)
        }
        for gone in self._workloads.keys() - groups.keys():
            self._workloads.pop(gone).close()
        for kind, name in groups.keys() - self._workloads.keys():
            target = TargetName.of(*kind, Key(self._namespace, name))
            # A notifier keeps one list of keys for each listener, so each workload needs its own.
            self._workloads[kind, name] = self._targets.watch(target, kind[0], partial(self._listener))
        self._selected = spec, groups
        return groups

    def _reselect(self) -> None:
        self._selected = None
        self._listener()

    def _watch(self, kinds: Collection[_Kind]) -> None:
        if unwanted := self._kinds.keys() - kinds:
            for kind in unwanted:
                self._kinds.pop(kind).changes.unsubscribe(self._reselect)
            self._targets.stop_unused_watches()
        for kind in sorted(set(kinds) - self._kinds.keys()):
            self._kinds[kind] = self._targets.kind(*kind)
            self._kinds[kind].changes.subscribe(self._reselect, Key(self._namespace, ""))

    def _observe_cron_jobs(self, spec: Targets) -> list[LiveMember]:
        live, known, self._cron_jobs = [], self._cron_jobs, {}
        for name, watched in self._targets.cron_jobs.in_namespace(self._namespace).items():
            if spec.selector.matches(watched.labels):
                answered = known.get(watched.uid, watched)  # The answer to a write can precede the watch.
                latest = (
                    answered if is_older(watched.resource_version, answered.resource_version) else watched
                )
                self._cron_jobs[latest.uid] = latest
                member = Member(
                    *CRON_JOB,
                    name,
                    latest.uid,
                    int(not latest.suspended),
                    _group(spec, latest.labels),
                )
                live.append(LiveMember(member, ready=True, running=latest.active))
        return live


def _group(spec: Targets, labels: Mapping[str, str]) -> int:
    return next((index for index, group in enumerate(spec.wake_order) if group.matches(labels)), LAST_GROUP)
