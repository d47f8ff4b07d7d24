"""Measures how long a target's new replicas take to become Ready, from its counts alone."""

from collections import deque

from rheostat.scaling.decision import TargetState

DEFAULT = 60.0
LONGEST = 3600.0
KEPT = 9


class StartupMeter:
    """Times each rise of the count until all its replicas are Ready, and keeps the latest times in a list."""

    def __init__(self, samples: list[float]) -> None:
        self._samples = samples
        self.seconds = self._typical()
        self._awaited: deque[tuple[int, float]] = deque(maxlen=64)
        """Each entry is a count that is not Ready yet, and when it was set."""

    def rose(self, at: float, replicas: int) -> None:
        self._awaited.append((replicas, at))

    def observe(self, at: float, target: TargetState) -> None:
        awaited = self._awaited
        while awaited and awaited[-1][0] > target.replicas:
            awaited.pop()
        while awaited and awaited[0][0] <= target.ready_replicas:
            self._samples.append(min(at - awaited.popleft()[1], LONGEST))
            del self._samples[:-KEPT]
            self.seconds = self._typical()

    def _typical(self) -> float:
        """Returns a time that two thirds of the recent starts have kept, so one stuck pod changes little."""
        return sorted(self._samples)[(2 * len(self._samples) - 1) // 3] if self._samples else DEFAULT
