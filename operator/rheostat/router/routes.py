"""Holds what a router keeps for each of a DispatchPolicy's routes."""

from rheostat.api.dispatch_policy import Route
from rheostat.dispatch.backends import Backend, BackendPool
from rheostat.router.activator import Activity
from rheostat.router.load import Load


class LiveRoute:
    """Holds one route's pods and counts. It lasts through edits of the policy for as long as its name."""

    def __init__(self, spec: Route, pool: BackendPool, load: Load, answers: list[int]) -> None:
        self.name = spec.name
        self.load = load
        self.answers = answers
        """This counts the pods' answers by the first digit of their status."""
        self.activity = Activity()
        """The runner replaces this with the activity of the ScalingWindow that the route wakes."""
        self._pool = pool
        self._backends: list[Backend] = []
        self.configure(spec)

    def configure(self, spec: Route) -> None:
        self.spec, self._revision = spec, -1

    @property
    def backends(self) -> list[Backend]:
        """Returns the policy's live backends that the route selects."""
        if self._revision != self._pool.revision:
            self._revision, matches = self._pool.revision, self.spec.selector.matches
            self._backends = [pod for pod in self._pool.live.values() if matches(pod.view["labels"])]
        return self._backends
