import math

from rheostat.runtime.debounce import Debounce


def test_each_change_of_state_starts_the_delay_again():
    debounce = Debounce()
    steps = [(0, "a"), (4, "a"), (5, "a"), (6, "b"), (7, None), (8, "b")]
    assert [debounce.remaining(at, state, 5) for at, state in steps] == [5, 1, 0, 5, math.inf, 5]


def test_a_stored_state_has_lasted_already():
    assert Debounce(settled=True).remaining(0, True, 5) == 0


def test_eight_quick_changes_are_flapping():
    debounce, seen = Debounce(), []
    for at in (*range(8), 100):
        debounce.remaining(at, len(seen) + 1, 5)
        seen.append(debounce.is_flapping(10))
    assert seen == [False] * 7 + [True, False]
