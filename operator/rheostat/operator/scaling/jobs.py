"""Acts on a CronJob that is a template. Its count is the number of unfinished Jobs made from it.

No Job is created twice, for two reasons. The Jobs are listed from the API server just before any is created,
so a watch that is behind cannot hide one. And each Job's name ends in the next number, so a request that is
repeated after its answer was lost is refused.
"""

from collections.abc import Collection

from rheostat.api.base import Key
from rheostat.api.status import ProblemError, Waiting
from rheostat.kube.cronjobs import CronJob, Job, job_from, list_jobs, read_cron_job, read_job
from rheostat.kube.informer import Informer
from rheostat.kube.pods import Pod
from rheostat.kube.resources import CRON_JOBS, JOBS
from rheostat.kube.waiting import Listener
from rheostat.metrics.coverage import Replicas
from rheostat.operator.scaling.actuator import Actuator, Observation, Outdated, api_problem, writing
from rheostat.operator.scaling.ownership import TargetName
from rheostat.operator.scaling.scale_target import ScaleTargets
from rheostat.providers.auth import USE_LABEL
from rheostat.runtime.clock import Clock
from rheostat.scaling.changelog import Usage
from rheostat.scaling.jobs import JobRecord

_UNSEEN_FOR = 60.0
"""A Job that the watch has not shown yet counts as unfinished for this many seconds."""


class JobTemplate(Actuator):
    """Creates Jobs from one suspended CronJob."""

    changes_by_itself = "Jobs have ended"

    def __init__(
        self, targets: ScaleTargets, jobs: Informer[Job], key: Key, clock: Clock, listener: Listener
    ) -> None:
        self.name = f"CronJob {key.name}"
        self.client = targets.client
        self._targets = targets
        self._jobs = jobs.start()
        self._key = key
        self._clock = clock
        self._listener = listener
        self._template: CronJob | None = None
        self._record = JobRecord()
        self._unfinished: dict[str, Job] = {}
        self._unseen: dict[str, float] = {}
        self._seen_lately: set[str] | None = None
        """These are the Jobs that the watch has shown during a write, even if they are gone again."""
        self._highest = 0
        self._stop_listening = jobs.listen(self._job_changed)
        jobs.changes.subscribe(listener, None)
        targets.cron_jobs.start().changes.subscribe(listener, key)
        targets.leases.changes.subscribe(listener, TargetName("batch", "CronJob", key))

    @property
    def pods(self) -> Collection[Pod]:
        return ()

    async def observe(self) -> Observation | None:
        for kind, informer in (("CronJob", self._targets.cron_jobs), ("Job", self._jobs)):
            if not informer.synced.is_set():
                if informer.error is None:
                    return None
                raise ProblemError(api_problem(informer.error, kind))
        template = self._usable(self._targets.cron_jobs.items.get(self._key))
        if self._template is None or self._template.uid != template.uid:
            jobs = [
                job
                for job in self._jobs.in_namespace(self._key.namespace).values()
                if job.template == template.uid
            ]
            self._unfinished = {job.uid: job for job in jobs if not job.ended}
            self._highest = max((job.number for job in jobs), default=0)
            self._unseen, self._record = {}, JobRecord()
        self._template, at = template, self._clock.monotonic()
        self._unseen = {uid: until for uid, until in self._unseen.items() if at < until}
        count, failing = len(self._unfinished) + len(self._unseen), self._record.failing_for(at)
        message = f"the Jobs of {self.name} keep failing, so new ones are created less often"
        return Observation(
            template.uid,
            "",
            Replicas(count, sum(job.ready for job in self._unfinished.values())),
            held_by=self._targets.leases.environment_of(template.uid),
            jobs=self._record.results,
            outcome=Waiting("JobsFailing", message) if failing else None,
        )

    def usage(self, count: int) -> Usage:
        return (
            Usage.of(count * self._template.parallelism, self._template.pod)._replace(replicas=count)
            if self._template
            else Usage()
        )

    def has_stored(self, seen: Observation, count: int) -> bool:
        return True

    async def store_count(self, seen: Observation, count: int) -> float:
        """Stores nothing, since Jobs are never scaled to zero and so there is nothing to restore."""
        return seen.active_until

    async def apply(self, seen: Observation, count: int) -> None:
        namespace, self._seen_lately = self._key.namespace, set()
        try:
            async with writing("Job"):
                template = await self.client.find(CRON_JOBS.path(*self._key))
                if template is None or self._usable(read_cron_job(template)).uid != seen.uid:
                    raise Outdated
                jobs = await list_jobs(self.client, namespace, seen.uid)
                self._highest = max([self._highest, *(job.number for job in jobs)])
                if len(unfinished := [job for job in jobs if not job.ended]) > seen.replicas.wanted:
                    for job in unfinished:
                        self._expect(job)
                    raise Outdated
                first = self._highest + 1
                for number in range(first, first + count - seen.replicas.wanted):
                    self._expect(
                        read_job(await self.client.create(JOBS.path(namespace), job_from(template, number)))
                    )
                    self._highest = max(self._highest, number)
        finally:
            self._seen_lately = None

    def close(self) -> None:
        self._stop_listening()
        for notifier in (self._jobs.changes, self._targets.cron_jobs.changes, self._targets.leases.changes):
            notifier.unsubscribe(self._listener)

    def _usable(self, template: CronJob | None) -> CronJob:
        name = f"CronJob {self._key.name}"
        if template is None:
            raise ProblemError(Waiting("TargetNotFound", f"{name} does not exist"))
        if template.labels.get(USE_LABEL) != "true":
            raise ProblemError(Waiting("TemplateUnusable", f"{name} must have the label {USE_LABEL}=true"))
        if not template.suspended:
            raise ProblemError(Waiting("TemplateUnusable", f"{name} must have `suspend: true`"))
        return template

    def _expect(self, job: Job) -> None:
        if job.uid not in self._unfinished and job.uid not in (self._seen_lately or ()):
            self._unseen[job.uid] = self._clock.monotonic() + _UNSEEN_FOR

    def _job_changed(self, _: Key, old: Job | None, new: Job | None) -> None:
        uid = self._template and self._template.uid
        if old is not None and old.template == uid:
            self._unfinished.pop(old.uid, None)
            self._listener()
        if new is None or new.template != uid:
            return
        self._unseen.pop(new.uid, None)
        self._highest = max(self._highest, new.number)
        if self._seen_lately is not None:
            self._seen_lately.add(new.uid)
        if not new.ended:
            self._unfinished[new.uid] = new
        elif old is None or not old.ended:
            self._record.ended(self._clock.monotonic(), failed=new.ended == "Failed")
        self._listener()
