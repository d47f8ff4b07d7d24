"""What holds for any policy over any history of gaps, restarts, clock steps and manual scaling."""

import random
from collections import Counter
from datetime import timedelta

from rheostat.metrics.samples import Reading
from tests.support.scaling import Harness

STALE_AFTER = 6


def random_spec(pick):
    def direction():
        limit = {"type": pick(["Pods", "Percent"]), "value": pick([1, 50]), "periodSeconds": pick([1, 20])}
        return {
            "stabilizationWindowSeconds": pick([0, 0, 10]),
            "policies": pick([[], [limit]]),
            "tolerance": pick([0, 0.2]),
        }

    rules = [
        {
            "name": "load",
            "window": f"{pick([0, 5, 20])}s",
            "aggregate": pick(["avg", "min", "max", "p90"]),
            "replicas": "metrics.load / 2.0",
        },
        *pick(
            [[], [{"name": "often", "schedule": {"cron": "*/2 * * * *", "duration": "20s"}, "replicas": 3}]]
        ),
    ]
    return {
        "minReplicas": pick([0, 1, 2]),
        "maxReplicas": pick([4, 12]),
        "rules": rules,
        "idle": pick([None, {"when": "metrics.load == 0", "for": f"{pick([3, 15])}s"}]),
        "fallback": pick([None, {"after": "4s", "replicas": pick([2, 20])}]),
        "behavior": {"scaleUp": direction(), "scaleDown": direction()},
    }


def check_history(seed, seen):
    generator = random.Random(seed)
    pick = generator.choice
    harness = Harness(random_spec(pick), replicas=pick([0, 1, 4]))
    spec = harness.scaler.policy.spec
    load, known_since, idle_since = 0, None, None
    for _ in range(250):
        if generator.random() < 0.08:
            load = pick([0, 0, 0, 1, 9, 1e300, None])
        accident = pick(["restart", "freeze", "clock", "partial", "manual", "no write", *[None] * 120])
        if accident == "restart":
            harness.restart()
        elif accident == "clock":
            harness.start += timedelta(seconds=pick([-86400, -70, 70, 86400]))
        elif accident == "manual":
            harness.replicas = generator.randint(0, spec.max_replicas)
        harness.obeys = accident != "no write"
        gap = 60 if accident == "freeze" else pick([0.5, 1, 2])
        at, before = harness.at + gap, harness.replicas
        if accident in ("restart", "freeze"):
            known_since = idle_since = None
        whole = load is not None and accident != "partial"
        known_since = (known_since or at) if whole else None
        idle_since = (idle_since or at) if whole and load == 0 else None

        count = harness.step(
            gap, load=Reading(load, partial=accident == "partial", stale_at=at + STALE_AFTER)
        )

        least = max(spec.min_replicas, bool(spec.idle))
        assert least <= count <= spec.max_replicas or (spec.idle and count == 0), seed
        if count < before:
            seen["falls"] += 1
            assert known_since, seed
            assert at - known_since >= spec.rules[0].window, seed
        if spec.idle and before and not count:
            seen["sleeps"] += 1
            assert idle_since, seed
            assert at - idle_since > spec.idle.for_, seed
        if spec.idle and not before and load:
            seen["wakes"] += 1
            assert count, seed


def test_in_bounds_never_down_while_unknown_and_never_asleep_without_a_whole_idle_window():
    seen = Counter()
    for seed in range(200):
        check_history(seed, seen)
    assert min(seen[event] for event in ("falls", "sleeps", "wakes")) > 100, seen
