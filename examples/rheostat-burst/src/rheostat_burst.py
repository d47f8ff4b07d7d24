"""An example plugin that gives pods CPU credits."""

import time
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from rheostat.plugins import Allocations, Node, Plugin

CREDIT = "example.com/credit"


class Burst(Plugin):
    """Lets a pod use more CPU than a baseline for as long as it has credit.

    A pod earns credit while it is below the baseline, and spends credit while it is above. With no credit
    left, it is capped at the baseline until it has earned a tenth of the maximum.
    """

    schema: ClassVar[Mapping[str, Any]] = {
        "type": "object",
        "required": ["namespace", "baseline"],
        "additionalProperties": False,
        "properties": {
            "namespace": {"type": "string"},
            "baseline": {"type": "number", "exclusiveMinimum": 0, "description": "The baseline in cores."},
            "credit": {"type": "number", "minimum": 0, "description": "The most core-seconds to save up."},
        },
    }

    def __init__(self, config: Mapping[str, Any], clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(config)
        self._clock = clock
        self._decided_at = clock()

    def decide(self, node: Node, allocations: Allocations) -> Mapping[str, float]:
        now = self._clock()
        elapsed, self._decided_at = now - self._decided_at, now
        baseline, most = self.config["baseline"], self.config.get("credit", 60)
        capped = 0
        for pod in node.pods:
            if pod.namespace != self.config["namespace"]:
                allocations.delete(pod.uid)
                continue
            # The balance is an allocation, so it survives a restart and is deleted with the pod.
            credit = allocations.get(pod.uid, "", CREDIT)
            credit = most if credit is None else credit
            if pod.usage.cpu is not None:
                credit = min(max(credit + (baseline - pod.usage.cpu) * elapsed, 0), most)
            allocations.set(pod.uid, "", CREDIT, credit)
            if credit > most / 10:
                allocations.delete(pod.uid, resource="cpuLimit")
            elif credit == 0:
                allocations.set(pod.uid, "", "cpuLimit", baseline)
            capped += "cpuLimit" in allocations.resources(pod.uid)
        return {"capped_pods": capped}
