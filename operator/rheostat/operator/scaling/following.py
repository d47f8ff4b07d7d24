"""Implements `idle.follows`: tells each follower whether the target of its leader is asleep."""

from rheostat.api.base import Key
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.kube.waiting import KeyedNotifier, Listener


class Following:
    """Keeps which ScalingWindow follows which, and whose target is asleep."""

    def __init__(self) -> None:
        self._changes: KeyedNotifier[Key] = KeyedNotifier()
        self._asleep: dict[Key, bool | None] = {}
        self._leaders: dict[Key, Key] = {}

    def enter(self, policy: Key, follows: str | None, listener: Listener) -> None:
        """Adds or updates a policy. `listener` is called when the state of its leader changes."""
        self._asleep.setdefault(policy, None)
        if follows is None:
            self._leaders.pop(policy, None)
            self._changes.unsubscribe(listener)
        else:
            self._leaders[policy] = Key(policy.namespace, follows)
            self._changes.subscribe(listener, self._leaders[policy])
        for member in self._chain(policy):  # If this policy closes a circle, every member is affected.
            self._changes.notify(member)

    def leave(self, policy: Key, listener: Listener) -> None:
        self.enter(policy, None, listener)
        del self._asleep[policy]

    def publish(self, policy: Key, *, asleep: bool) -> None:
        if self._asleep[policy] != asleep:
            self._asleep[policy] = asleep
            self._changes.notify(policy)

    def leader_is_asleep(self, policy: Key) -> bool | None:
        """Returns None if that is not known. A leader that could never wake the policy counts as awake."""
        if (leader := self._leaders.get(policy)) is None:
            return None
        return False if self.problem(policy) else self._asleep[leader]

    def is_undecided(self, policy: Key) -> bool:
        """Returns whether the policy has a leader that has not made its first decision yet."""
        return policy in self._leaders and self.leader_is_asleep(policy) is None

    def problem(self, policy: Key) -> Problem | None:
        if (leader := self._leaders.get(policy)) is None:
            return None
        if leader not in self._asleep:
            message = f"ScalingWindow {leader.name} does not exist or is suspended, so the target stays awake"
            return Waiting("FollowedNotFound", message)
        chain = self._chain(policy)
        if self._leaders.get(chain[-1]) == policy:
            circle = " -> ".join(member.name for member in (*chain, policy))
            return Stalled("FollowsInCircle", f"{circle}; give one of them an idle.when instead")
        return None

    def _chain(self, policy: Key) -> list[Key]:
        chain = {policy: None}
        while (leader := self._leaders.get(policy)) is not None and leader not in chain:
            chain[policy := leader] = None
        return list(chain)
