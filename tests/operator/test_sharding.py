"""Tests the division of namespaces, and that moves never give a namespace two writers, on a given clock."""

import asyncio
import collections
import random
from types import SimpleNamespace

import pytest

from rheostat.api.base import Key
from rheostat.kube.layout import MOST_PLACED, Division, Layout, hashed
from rheostat.kube.leases import LAYOUT_ANNOTATION, Lease
from rheostat.operator.endpoints.ports import OFFERED, PortAllocator
from rheostat.operator.sharding.coordinator import Coordinator, Settings, place
from rheostat.operator.sharding.shard import Shard

NAMES = [f"team-{number}" for number in range(4000)]
LEADING = SimpleNamespace(listen=lambda _: None, remaining=lambda: 1e9)


def test_the_hash_is_even_and_a_new_shard_takes_only_its_part():
    four, five = ({name: hashed(name, tuple(range(count))) for name in NAMES} for count in (4, 5))
    assert all(900 < count < 1100 for count in collections.Counter(four.values()).values())
    assert {five[name] for name in NAMES if five[name] != four[name]} == {4}


def test_the_hash_never_changes_between_releases():
    assert [hashed(name, (0, 1, 2, 3)) for name in NAMES[:12]] == [3, 1, 0, 2, 0, 3, 3, 2, 3, 2, 0, 3]


def test_a_reserved_shard_has_only_the_namespaces_that_name_it():
    division, ignored = place(Settings(3, [2]).division, {"big": "2", "a": "3", "b": "-1", "c": "02"}, ["x"])
    assert [name for name in (*NAMES, "big") if division.shard_of(name) == 2] == ["big"]
    assert (ignored, division.shard_of("x")) == (["a", "b", "c"], 0)


def test_labels_past_the_limit_displace_none_and_fit_in_a_lease():
    labels = {name.ljust(63, "x"): "31" for name in NAMES[:MOST_PLACED]}
    full, _ = place(Settings(32, [31]).division, labels, ())
    assert place(full, labels | {"a": "31"}, ()) == (full, ["a"])
    ports = PortAllocator().offer({}, range(1, 32), 0)
    assert len(Layout(division=full, previous=full, ports=ports).annotation(1)) < 100_000


def test_a_layout_counts_as_none_once_a_release_without_shards_has_taken_the_lease():
    metadata = {"annotations": {LAYOUT_ANNOTATION: Layout(division=Settings(2).division).annotation(7)}}
    assert Layout.read({"metadata": metadata, "spec": {"leaseTransitions": 7}}).division.shards == 2
    assert Layout.read({"metadata": metadata, "spec": {"leaseTransitions": 8}}).division == Division()


@pytest.mark.parametrize("seed", range(5))
def test_no_port_is_given_out_twice_however_late_the_shards_hear_of_each_other(seed):
    rng, ports, stored, unheard = random.Random(seed), range(20000, 20000 + 6 * OFFERED), {}, []
    seen = [{}, {}, {}]
    shards = [PortAllocator(ports, shard, lambda shard=shard: seen[shard]) for shard in range(3)]
    for step in range(1500):
        shard = rng.randrange(3)
        if rng.random() < 0.1:
            seen[0] = shards[0].offer(seen[0], (1, 2), step)
        elif rng.random() < 0.1:
            seen[shard] = seen[0]
        elif unheard and rng.random() < 0.5:
            uid = unheard.pop(0)
            shards[0].assign(uid, ["p"], stored[uid], step, leading=False)
        elif given := shards[shard].assign(str(step), ["p"], {}, step, leading=True):
            stored[str(step)] = given
            unheard += [str(step)] * bool(shard)
    assert len({given["p"] for given in stored.values()}) == len(stored) == len(ports)


class World:
    """Holds a stored Lease, a coordinator that may be replaced, and shards that read the Lease at times."""

    def __init__(self, rng):
        self.rng, self.now, self.lease, self.labels = rng, 0.0, None, {}
        self.clock = SimpleNamespace(uptime=lambda: self.now, monotonic=lambda: self.now)
        self.shards = [Shard(index, LEADING, Division(), self.clock) for index in range(4)]
        self.started = [set() for _ in self.shards]
        self.replace_coordinator()

    def replace_coordinator(self):
        self.settings, self.duration = Settings(self.rng.randint(1, 4)), self.rng.choice((3, 15))
        client = SimpleNamespace(unqueued=lambda: None)
        events = SimpleNamespace(post=lambda *_, **__: None)
        self.coordinator = Coordinator(self.settings, client, "", PortAllocator(), events, set, self.clock)
        self.coordinator.labels.items = self.labels
        self.coordinator.labels.synced.set()

    def renew(self):
        for index in (1, 2, 3):
            self.coordinator.leases.store(
                Key("", f"rheostat-operator-{index}"), Lease("", "a", str(self.now), 15)
            )
        self.coordinator.observe(self.lease, self.now)
        spec = {"leaseTransitions": 0, "leaseDurationSeconds": self.duration}
        annotations = {name: text for name, text in self.coordinator.annotations(spec).items() if text}
        self.lease = {"metadata": {"uid": "", "annotations": annotations}, "spec": spec}

    async def keep_moving(self, shard):
        async def slowly():
            for _ in range(self.rng.choice((0, 3, 40))):
                await asyncio.sleep(0)

        async def release():
            self.started[shard.index] &= set(filter(shard.runs, NAMES[:8]))
            await slowly()

        async def take_over():
            await slowly()
            self.started[shard.index] |= set(filter(shard.runs, NAMES[:8]))

        await shard.known.wait()
        self.started[shard.index] = set(filter(shard.runs, NAMES[:8]))
        await shard.keep_moving(slowly, release, take_over)


@pytest.mark.parametrize("seed", range(20))
async def test_a_namespace_has_one_writer_at_most_and_only_with_its_policies_started(seed):
    world = World(rng := random.Random(seed))
    tasks = [asyncio.create_task(world.keep_moving(shard)) for shard in world.shards]
    cut_off, promised = set(), {}
    for step in range(900):
        world.now += rng.uniform(0, 2)
        if step < 600 and rng.random() < 0.15:
            rng.choice((world.replace_coordinator, lambda: None))()
            world.labels[Key("", rng.choice(NAMES[:8]))] = str(rng.randrange(4)), ""
            cut_off ^= {rng.randrange(4)}
        world.renew()
        for shard in world.shards:
            if step >= 600 or shard.index not in cut_off:
                shard.observe(world.lease, world.now)
        await asyncio.sleep(0)
        for shard in world.shards:
            for name in NAMES[:8]:
                assert shard.may_publish_for(name) <= 0 or name in world.started[shard.index]
                if (left := shard.may_write_for(name)) > 0:
                    writer, until = promised.get(name, (shard.index, 0))
                    assert writer == shard.index or until < world.now, "a write may still be on its way"
                    promised[name] = shard.index, max(until, world.now + left)
    assert all(any(shard.may_write_for(name) > 0 for shard in world.shards) for name in NAMES[:8])
    assert world.shards[0].layout.division.shards == world.settings.shards
    for task in tasks:
        task.cancel()
