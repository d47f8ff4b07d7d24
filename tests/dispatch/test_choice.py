from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rheostat import cel
from rheostat.dispatch.backends import TARGET, Backend, BackendPool, preferred_backend
from rheostat.dispatch.choice import ChoiceRules, CompiledFilter, RuleFailed, choose, explain


def rules(*filters, score=None):
    """Compiles the filters and the score. A filter whose text starts with `soft ` or `required ` is so."""
    scope = {"target": TARGET}
    return ChoiceRules(
        tuple(
            CompiledFilter(
                f"f{index}",
                cel.compile(text.removeprefix("soft ").removeprefix("required "), scope),
                text.startswith("soft "),
                text.startswith("required "),
            )
            for index, text in enumerate(filters)
        ),
        score and cel.compile(score, scope),
    )


def backend(name, load=0, labels=None, sets=None, **metrics):
    made = Backend(name, labels, load)
    made.measure(metrics, sets or {})
    return made


def winner(rules, *backends, **options):
    chosen = choose(rules, backends, {}, Random(0), **options)
    return chosen and chosen.name


def test_the_least_load_wins_by_default():
    assert winner(rules(), backend("a", 2), backend("b", 1), backend("c", 3)) == "b"


def test_the_highest_score_wins():
    assert (
        winner(rules(score="target.metrics.free"), backend("a", free=0.0), backend("b", 9, free=2.0)) == "b"
    )


def test_a_hard_filter_may_leave_nobody():
    assert winner(rules("'gpu' in target.labels"), backend("a"), backend("b")) is None
    assert winner(rules()) is None


def test_a_soft_filter_is_skipped_only_when_it_would_leave_nobody():
    soft = rules("soft 'gpu' in target.labels")
    assert winner(soft, backend("a"), backend("b", 5, {"gpu": ""})) == "b"
    assert winner(soft, backend("a"), backend("b", 5)) == "a"


def test_filters_apply_in_order():
    backends = backend("a", labels={"x": ""}), backend("b", labels={"y": ""})
    assert winner(rules("soft 'x' in target.labels", "soft 'y' in target.labels"), *backends) == "a"
    assert winner(rules("soft 'y' in target.labels", "soft 'x' in target.labels"), *backends) == "b"


@pytest.mark.parametrize("key", ["", "one", "two", "three"])
@pytest.mark.parametrize(
    "reading",
    [
        rules("target.metrics.used < 0.95"),
        rules("soft target.metrics.used < 0.05"),
        rules("'m' in target.sets.adapters"),
        rules(score="-target.metrics.used"),
        rules(score="-target.metrics['us' + target.labels.end]"),
    ],
)
def test_a_target_with_unknown_metrics_comes_last_but_is_not_dropped(reading, key):
    unknown = backend("a", labels={"end": "ed"})
    known = backend("b", 50, {"end": "ed"}, {"adapters": ["m"]}, used=0.1)
    assert winner(reading, unknown, known, key=key) == "b"
    assert winner(reading, unknown, key=key) == "a"


def test_among_unknown_targets_the_least_load_wins():
    assert (
        winner(rules(score="target.metrics.free"), backend("a", 3), backend("b", 1), backend("c", 2)) == "b"
    )


def test_a_score_that_is_not_a_number_comes_last():
    ratio = rules(score="target.metrics.free / target.metrics.free")
    assert winner(ratio, backend("a", free=0.0), backend("b", 7, free=1.0)) == "b"


def test_infinite_scores_of_both_signs_are_numbers():
    scaled = rules(score="target.metrics.x / 0.0")
    assert winner(scaled, backend("a", x=-1.0), backend("b", 7, x=1.0)) == "b"


def test_a_failing_rule_is_raised_or_tolerated():
    zoned = rules("target.labels.zone == 'west'")
    backends = backend("a"), backend("b", 9, {"zone": "west"})
    with pytest.raises(RuleFailed, match="the filter f0 failed"):
        winner(zoned, *backends)
    failures = []
    assert winner(zoned, *backends, tolerate=failures.append) == "b"
    assert len(failures) == 1


@pytest.mark.parametrize("tolerate", [None, lambda _: None], ids=["pods", "requests"])
@pytest.mark.parametrize("rule", ["target.labels.zone == 'west'", "target.metrics.used < 0.9"])
def test_a_required_filter_drops_a_target_for_which_it_fails_or_is_unknown(rule, tolerate):
    required, blank, known = (
        rules(f"required {rule}"),
        backend("a"),
        backend("b", 9, {"zone": "west"}, used=0.1),
    )
    assert winner(required, blank, known, tolerate=tolerate) == "b"
    choice = explain(required, [blank], {}, Random(0), tolerate=tolerate)
    assert (choice.backend, choice.results["a"].dropped_by) == (None, "f0")


def test_ties_are_uniform():
    backends, random = [backend(name) for name in "abcde"] + [backend("busy", 1)], Random(1)
    counts = Counter(choose(ChoiceRules(), backends, {}, random).name for _ in range(5000))
    assert sorted(counts) == list("abcde")
    assert sum((count - 1000) ** 2 / 1000 for count in counts.values()) < 18.5  # Chi-squared, p = 0.001.


def test_load_spreads_a_burst_before_any_metric_moves():
    pool, by_queue = BackendPool(), rules(score="-(target.metrics.queue + target.load)")
    pool.join("a", {}).measure({"queue": 0.0}, {})
    pool.join("b", {}).measure({"queue": 1.0}, {})
    for _ in range(9):
        pool.add_load(pool.live[winner(by_queue, *pool.live.values())], 1)
    assert (pool.load("a"), pool.load("b")) == (5, 4)


def test_load_outlives_a_targets_absence():
    pool = BackendPool()
    pod = pool.join("a", {})
    pool.add_load(pod, 2)
    pool.leave("a")
    pool.add_load(pod, -1)
    assert pool.join("a", {}).view["load"] == 1.0
    pool.add_load(pod, -1)
    assert pool.load("a") == 0


def test_keys_spread_evenly_and_move_only_off_a_target_that_left():
    backends = [backend(f"pod-{index}") for index in range(10)]
    before = {key: preferred_backend(key, backends) for key in map(str, range(5000))}
    assert sum((count - 500) ** 2 / 500 for count in Counter(before.values()).values()) < 27.9
    moved = {key for key in before if preferred_backend(key, backends[:0:-1]) is not before[key]}
    assert moved == {key for key in before if before[key] is backends[0]}


def test_the_hash_is_the_same_in_every_release():
    backends = [backend(name) for name in "abc"]
    assert "".join(preferred_backend(str(key), backends).name for key in range(16)) == "abbcbabcbacccccb"


def test_a_hot_key_stays_while_it_is_light_and_then_spills():
    pool, order = BackendPool(), []
    for name in "abcd":
        pool.join(name, {})
    for _ in range(400):
        order.append(winner(ChoiceRules(), *pool.live.values(), key="hot", bounded=True))
        pool.add_load(pool.live[order[-1]], 1)
    assert len(set(order[:3])) == 1
    assert max(Counter(order).values()) <= 1.25 * 100 + 3
    assert winner(ChoiceRules(), *pool.live.values(), key="hot") == order[0]


def test_an_explanation_gives_each_target_its_filter_or_score():
    backends = [backend("full", used=1.0), backend("new"), backend("fine", used=0.5)]
    choice = explain(
        rules("target.metrics.used < 0.9", score="-target.metrics.used"), backends, {}, Random(0)
    )
    assert (choice.backend.name, choice.reason) == ("fine", "the highest score")
    assert choice.results["full"].dropped_by == "f0"
    assert choice.results["new"].unknown == "used is unknown"
    assert choice.results["fine"].score == -0.5


MIXED = rules("target.metrics.used < 2", "soft target.load < 2", score="-(target.metrics.used + target.load)")


@given(
    st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(0, 2)), max_size=6),
    st.sampled_from(["", "key"]),
    st.integers(0, 9),
)
def test_explaining_and_choosing_agree(rows, key, seed):
    backends = [
        backend(str(index), load, **({} if used is None else {"used": float(used)}))
        for index, (load, used) in enumerate(rows)
    ]
    chosen = choose(MIXED, backends, {}, Random(seed), key=key)
    assert chosen is explain(MIXED, backends, {}, Random(seed), key=key).backend
    assert (chosen is None) == all(used == 2 for _, used in rows)
