"""Decides when a target goes to sleep and when it wakes, with a state machine.

A target is in one of five phases:

    Awake      It has replicas, and it has work or may have some.
    Idle       It has replicas and no work. The `idle.for` timer runs.
    Diverting  It is due to sleep. The operator puts the routers into its Service, stores its count, and then
               scales it to zero. Work that arrives before that cancels the sleep.
    Asleep     It is at zero replicas.
    Waking     It has a reason to leave zero, or it has left zero and has no Ready pod yet.

Each decision feeds the machine in three steps: `observe` takes the replica counts, `watch` takes the evidence
of work, and then `wake` (at zero) or `sleep` (above zero) takes what the rest of the policy says. Each step
turns its input into an event, and `TRANSITIONS` gives the next phase. An event describes the present and not
a change, so a restarted operator finds the right phase in its first decision.

The machine does no I/O and reads no clock. It learns that a write succeeded only from the next counts.
"""

import math
from enum import IntEnum, auto
from typing import NamedTuple

from rheostat.api.scaling_window import Idle, ScalingWindowSpec
from rheostat.api.units import format_duration
from rheostat.scaling.decision import Draft, Phase, TargetState

LONGEST_WAKING = 600.0
"""After this many seconds, a target that still has no Ready pod counts as Awake."""
_ROUTER_HAS_WORK = "a router has work for it"


class SleepEvent(IntEnum):
    """Names what a decision has found out about the target."""

    AT_ZERO = auto()
    STARTING = auto()
    """The target has left zero, and none of its pods is Ready yet."""
    RUNNING = auto()
    BUSY = auto()
    """The target has work, or it is not known that it has none."""
    QUIET = auto()
    SLEEP_DUE = auto()
    """The target has been idle for `idle.for`, or the target that it follows is asleep."""
    SLEEP_NOT_DUE = auto()
    WAKE_DUE = auto()


TRANSITIONS: dict[Phase, dict[SleepEvent, Phase]] = {
    Phase.AWAKE: {
        SleepEvent.QUIET: Phase.IDLE,
        SleepEvent.STARTING: Phase.WAKING,
        SleepEvent.AT_ZERO: Phase.ASLEEP,
    },
    Phase.IDLE: {
        SleepEvent.BUSY: Phase.AWAKE,
        SleepEvent.SLEEP_DUE: Phase.DIVERTING,
        SleepEvent.AT_ZERO: Phase.ASLEEP,
    },
    Phase.DIVERTING: {
        SleepEvent.AT_ZERO: Phase.ASLEEP,
        SleepEvent.BUSY: Phase.AWAKE,
        SleepEvent.SLEEP_NOT_DUE: Phase.IDLE,
        SleepEvent.STARTING: Phase.WAKING,
    },
    Phase.ASLEEP: {
        SleepEvent.WAKE_DUE: Phase.WAKING,
        SleepEvent.STARTING: Phase.WAKING,
        SleepEvent.RUNNING: Phase.AWAKE,
    },
    Phase.WAKING: {
        SleepEvent.RUNNING: Phase.AWAKE,
        SleepEvent.AT_ZERO: Phase.ASLEEP,
        SleepEvent.SLEEP_DUE: Phase.DIVERTING,
    },
}
"""An event that is not listed for a phase leaves the target in that phase."""


class Evidence(NamedTuple):
    """Holds what `idle.when` says about the time since the previous decision."""

    seen_until: float
    """Every pod has been sampled up to this time. Later time does not count as idle yet."""
    busy: bool = False
    unknown: str = ""
    """This says why the result cannot be trusted, if it cannot."""
    interrupted: bool = False
    """This is true if a sample was missed or unknown in between."""
    was_busy: bool = False
    """This is true if a sample in between showed work, although the latest one does not."""


def wake_count(spec: ScalingWindowSpec, before_sleep: int | None) -> int:
    """Returns the count to wake to: the count before sleep if it is known, and otherwise the minimum."""
    return before_sleep or max(spec.min_replicas, 1)


class SleepMachine:
    """Keeps one target's phase, and the timers that move it on."""

    def __init__(self) -> None:
        self.phase = Phase.AWAKE
        self.last_awake_count: int | None = None
        self.starting_until = -math.inf
        """Until this time, it is normal that the target has no pod to measure."""
        self._replicas: int | None = None
        self._idle_since: float | None = None
        self._seen_until = -math.inf
        self._not_idle = ""
        self._wake_cause = ""
        """Work that was seen at zero is remembered until the target has left zero, as a write may fail."""
        self._in_step: bool | None = None
        """This is true while a follower has had no work of its own since its leader was last awake."""

    def restart_idle(self) -> None:
        """Forgets all evidence of work, because of a pin, or of an edit that changed what idle means."""
        self._fire(SleepEvent.BUSY)
        self._wake_cause, self._in_step = "", None

    def observe(self, at: float, target: TargetState) -> None:
        """Takes the target's counts."""
        # The operator may have started in the middle of a wake.
        may_be_waking = self._replicas is None and target.before_sleep is not None
        if may_be_waking or (self._replicas == 0 and target.replicas):
            self.starting_until = at + LONGEST_WAKING
        self._replicas = target.replicas
        if not target.replicas:
            self._fire(SleepEvent.AT_ZERO)
            return
        self.last_awake_count = target.replicas
        if target.ready_replicas:
            self.starting_until = -math.inf
        self._fire(SleepEvent.STARTING if at < self.starting_until else SleepEvent.RUNNING)

    def watch(self, at: float, idle: Idle, target: TargetState, evidence: Evidence) -> None:
        """Takes the evidence of work from `idle.when`, from the routers and from `idle.follows`."""
        busy = _ROUTER_HAS_WORK if target.active else "idle.when is false" if evidence.busy else ""
        unknown = evidence.unknown and f"idle.when cannot be trusted: {evidence.unknown}"
        if evidence.was_busy:
            self._wake_cause = "idle.when was false"
        if idle.follows is not None:
            leader_is_awake = f"{idle.follows} is awake"
            if target.followed_asleep is False:
                busy = busy or leader_is_awake
            elif target.followed_asleep is None:
                unknown = f"it is not known whether {idle.follows} is asleep"
            elif self._wake_cause == leader_is_awake:  # A standby can see the two sleeps in either order.
                self._wake_cause = ""
            self._keep_step(target)
        self._wake_cause = "" if target.replicas else self._wake_cause or busy
        self._not_idle = busy or unknown or ("it is still waking" if self.phase is Phase.WAKING else "")
        self._seen_until = evidence.seen_until
        if self._not_idle or evidence.interrupted or evidence.was_busy:
            self._fire(SleepEvent.BUSY)
        if target.replicas and not self._not_idle:
            self._fire(SleepEvent.QUIET)
            self._idle_since = at if self._idle_since is None else self._idle_since

    def wake(self, target: TargetState, open_schedule: str, fallback_applies: bool) -> str:
        """Decides whether a target at zero wakes. Returns the cause, unless that is the fallback."""
        cause = _ROUTER_HAS_WORK if target.active else self._wake_cause or open_schedule or target.stay_awake
        if cause or fallback_applies:
            self._fire(SleepEvent.WAKE_DUE)
        return cause

    def is_due(self, at: float, idle_for: float, draft: Draft) -> bool:
        """Returns whether the target has been idle for long enough. If not, it notes why in the draft."""
        if self._in_step and draft.target.followed_asleep:
            return True
        if self._idle_since is None:
            draft.holds.append(f"not idle: {self._not_idle}")
            return False
        if self._seen_until - self._idle_since > idle_for:
            return True
        so_far = format_duration(math.floor(min(at - self._idle_since, idle_for)))
        draft.holds.append(f"idle for {so_far} of {format_duration(idle_for)}")
        draft.recheck(self._idle_since + idle_for - at)
        return False

    def sleep(self, *, allowed: bool) -> None:
        """Takes whether a target above zero is due to sleep and nothing else keeps it awake."""
        self._fire(SleepEvent.SLEEP_DUE if allowed else SleepEvent.SLEEP_NOT_DUE)

    def _fire(self, event: SleepEvent) -> None:
        if (phase := TRANSITIONS[self.phase].get(event)) is not None:
            self.phase = phase
            if phase not in (Phase.IDLE, Phase.DIVERTING):
                self._idle_since = None

    def _keep_step(self, target: TargetState) -> None:
        if self._in_step is None:  # A follower that has slept before and is up now may have been woken alone.
            self._in_step = target.before_sleep is None
        if target.active or not target.replicas:
            self._in_step = False
        elif target.followed_asleep is False:
            self._in_step = True
