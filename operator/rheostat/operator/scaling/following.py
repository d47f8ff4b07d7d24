"""Which policies' targets are asleep, for the policies that follow them."""

from rheostat.api.base import Key
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.operator.scaling.topics import Topics


class Following:
    def __init__(self) -> None:
        self.topics: Topics[Key] = Topics()
        self._asleep: dict[Key, bool | None] = {}
        self._follows: dict[Key, Key] = {}

    def enter(self, policy: Key, follows: Key | None) -> None:
        self._asleep.setdefault(policy, None)
        if follows is None:
            self._follows.pop(policy, None)
        else:
            self._follows[policy] = follows
        self._notify_chain(policy)

    def leave(self, policy: Key) -> None:
        self.enter(policy, None)
        del self._asleep[policy]

    def publish(self, policy: Key, asleep: bool) -> None:
        if self._asleep[policy] != asleep:
            self._asleep[policy] = asleep
            self.topics.notify(policy)

    def followed(self, policy: Key) -> tuple[bool | None, Problem | None]:
        """Whether what it follows is asleep. Anything that could never wake it again counts as awake."""
        leader = self._follows.get(policy)
        if leader is None:
            return None, None
        if leader not in self._asleep:
            message = f"ScalingWindow {leader.name} does not exist or is suspended, so the target stays awake"
            return False, Waiting("FollowedNotFound", message)
        chain = self._chain(policy)
        if self._follows.get(chain[-1]) == policy:
            circle = " -> ".join(each.name for each in (*chain, policy))
            return False, Stalled("FollowsInCircle", f"{circle}; give one of them an idle.when instead")
        return self._asleep[leader], None

    def _chain(self, policy: Key) -> list[Key]:
        chain = {policy: None}
        while (leader := self._follows.get(policy)) is not None and leader not in chain:
            chain[policy := leader] = None
        return list(chain)

    def _notify_chain(self, policy: Key) -> None:
        """A circle that this policy closes concerns everyone on it."""
        for each in self._chain(policy):
            self.topics.notify(each)
