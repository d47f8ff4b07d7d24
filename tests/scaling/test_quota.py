"""Properties of the division of a quota."""

from hypothesis import given, settings
from hypothesis import strategies as st

from rheostat.scaling.quota import QuotaClaim, divide, less, pod_limits, room_for

GPU, CPU = "requests.nvidia.com/gpu", "requests.cpu"
COUNTS = st.integers(0, 12)
POOLS = st.fixed_dictionaries(
    {GPU: st.integers(0, 30)}, optional={CPU: st.integers(0, 40), "pods": st.integers(0, 30)}
)
COSTS = st.fixed_dictionaries({GPU: st.integers(0, 4), CPU: st.sampled_from([0, 0.1, 0.7, 3])})


@st.composite
def claims(draw, costs=COSTS, held=False):
    def claim(number):
        asks, current = draw(COUNTS), draw(COUNTS)
        minimum, is_held = min(draw(st.integers(0, 3)), asks), held and draw(st.booleans())
        return QuotaClaim(
            f"app-{number}",
            draw(st.integers(0, 2)),
            draw(costs),
            current,
            max(asks, current * is_held),
            minimum,
            is_held,
        )

    return [claim(number) for number in range(draw(st.integers(1, 5)))]


def counts(pool, asked):
    return {name: grant.replicas for name, grant in divide(pool, asked).items()}


def left(pool, asked, count_of):
    return less(pool, [(claim.cost, count_of(claim)) for claim in asked])


def fits(free):
    return min(free.values()) > -1e-6


@settings(max_examples=300)
@given(POOLS, claims(held=True))
def test_it_is_within_the_quota_keeps_held_counts_serves_minimums_and_wastes_nothing(pool, asked):
    got = counts(pool, asked)
    free = left(pool, asked, lambda claim: got[claim.name])
    assert fits(free) or not fits(left(pool, asked, lambda claim: claim.current * claim.held))
    minimums_fit = fits(left(pool, asked, lambda claim: max(claim.minimum, claim.current * claim.held)))
    for claim in asked:
        assert max(claim.current * claim.held, claim.minimum * minimums_fit) <= got[claim.name] <= claim.asks
        assert got[claim.name] == claim.asks or not room_for(claim.cost, free)


@settings(max_examples=300)
@given(POOLS, claims())
def test_no_lower_priority_has_more_than_its_minimum_of_what_a_higher_one_could_use(pool, asked):
    got = counts(pool, asked)
    for claim in asked:

        def kept(other, claim=claim):
            return (
                got[other.name] if other.priority >= claim.priority else min(got[other.name], other.minimum)
            )

        assert got[claim.name] == claim.asks or not room_for(claim.cost, left(pool, asked, kept))


@settings(max_examples=300)
@given(POOLS, claims(st.just({GPU: 1})))
def test_equal_priorities_share_evenly(pool, asked):
    got = counts(pool, asked)
    for claim in asked:
        peers = [peer for peer in asked if peer.priority == claim.priority and got[peer.name] > peer.minimum]
        assert got[claim.name] == claim.asks or all(got[peer.name] <= got[claim.name] + 1 for peer in peers)


@settings(max_examples=300)
@given(POOLS, claims(held=True), st.randoms())
def test_it_does_not_oscillate_as_the_policies_follow_it_in_any_order(pool, asked, random):
    goal = counts(pool, asked)
    for index in random.sample(range(len(asked)), len(asked)):
        asked[index] = asked[index]._replace(current=goal[asked[index].name])
        assert counts(pool, random.sample(asked, len(asked))) == goal


def test_only_the_limits_that_pods_count_against_are_divided():
    hard = {"cpu": 8, CPU: 4, "count/pods": 9, "hugepages-2Mi": 5, "requests.storage": 1, "services": 1}
    assert pod_limits(hard) == {CPU: 4, "pods": 9, "requests.hugepages-2Mi": 5}
