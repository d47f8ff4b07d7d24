"""Turns a decision about a count into one about Jobs, which are only ever created.

The count is the number of unfinished Jobs. It falls when a Job ends, and never because of a decision.
"""

import math
from collections import deque
from collections.abc import Mapping

from rheostat.api.units import format_duration
from rheostat.metrics.samples import Reading
from rheostat.scaling.decision import DataQuality, Draft, JobResults

MOST_AT_ONCE = 100
_FIRST_DELAY, _LONGEST_DELAY = 2.0, 300.0
_REMEMBERED = 1000


class JobRecord:
    """Keeps when one policy's latest Jobs ended, and for how long to back off after failures."""

    def __init__(self) -> None:
        self._ended_at: deque[float] = deque(maxlen=_REMEMBERED)
        self._failures = 0
        self._retry_at = -math.inf
        self.results = JobResults()

    def ended(self, at: float, *, failed: bool) -> None:
        """Takes the end of a Job. Jobs that fail during one delay count as one failure."""
        self._ended_at.append(at)
        if not failed:
            self._failures, self._retry_at = 0, -math.inf
        elif at >= self._retry_at:
            self._failures += 1
            self._retry_at = at + min(_FIRST_DELAY * 2 ** min(self._failures - 1, 20), _LONGEST_DELAY)
        self.results = JobResults(self._ended_at, self._retry_at)

    def failing_for(self, at: float) -> float:
        """Returns the seconds for which the Jobs still count as failing, if no other one ends."""
        return max(self._retry_at + _LONGEST_DELAY - at, 0.0) if self._failures > 1 else 0.0


def limit_to_new_jobs(at: float, readings: Mapping[str, Reading], draft: Draft) -> None:
    current, jobs = draft.target.replicas, draft.target.jobs
    draft.held, draft.held_long = "", False
    if draft.replicas <= current:
        draft.limit(current, "a Job that is running is never stopped")
        return
    if draft.target.pinned_count is None:
        for result in draft.rules:
            if result.quality < DataQuality.FILLING:
                draft.limit(current, f"no Job is created while {result.why}")
        # A sample that is older than the end of a Job still counts the work that the Job has done.
        names = {name for result in draft.rules for name in result.bindings.get("metrics", ())}
        sampled = min((readings[name].taken_at for name in names if name in readings), default=math.inf)
        done = sum(ended > sampled for ended in jobs.ended_at)
        draft.limit(max(draft.replicas - done, current), "Jobs have ended since the last sample")
    if (left := jobs.retry_at - at) > 0:
        draft.limit(current, f"a Job has failed, so the next waits for {format_duration(math.ceil(left))}")
        draft.recheck(left)
    draft.limit(min(draft.replicas, current + MOST_AT_ONCE), f"{MOST_AT_ONCE} Jobs are created at a time")
