"""The work that this router has for one ScalingWindow's target."""

from rheostat.kube.waiting import Trigger


class Activity:
    """Fronts count their connections and requests here, and the waker acts on the counts."""

    def __init__(self) -> None:
        self.open = 0
        """Connections and requests that have begun and not ended, the waiting ones included."""
        self.waiting = 0
        """Those that have no pod yet."""
        self.untold = False
        """Work has begun since the Lease was last renewed, however briefly."""
        self.unserved = False
        """Work has waited since the count was last seen above zero. If it gives up, the wake goes on."""
        self.changed = Trigger()

    def begin(self) -> None:
        self.open += 1
        if not self.untold:
            self.untold = True
            self.changed()

    def end(self) -> None:
        self.open -= 1

    def begin_waiting(self) -> None:
        self.waiting += 1
        self.unserved = True
        if self.waiting == 1:
            self.changed()

    def end_waiting(self) -> None:
        self.waiting -= 1
