from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from rheostat.dispatch.queue import MOST_KEYS, KeyedQueue, serve


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from("abc"), st.booleans()), max_size=20),
    st.fixed_dictionaries(dict.fromkeys("abc", st.integers(0, 4))),
)
def test_the_queue_serves_as_a_scan_in_order_of_priority_and_arrival_would(arrivals, room):
    queue = KeyedQueue()
    for number, (priority, needs, _) in enumerate(arrivals):
        queue.add(number, priority, needs)
    for number, (_, _, leaves) in enumerate(arrivals):
        if leaves:
            queue.discard(number)

    def taker(served):
        def accept(number):
            needs = arrivals[number][1]
            fits = sum(arrivals[other][1] == needs for other in served) < room[needs]
            served.extend([number] * fits)
            return fits

        return accept

    served, scanned = [], []
    serve([queue], taker(served))
    staying = [number for number, (_, _, leaves) in enumerate(arrivals) if not leaves]
    for number in sorted(staying, key=lambda number: -arrivals[number][0]):
        taker(scanned)(number)
    assert (served, len(queue)) == (scanned, len(staying) - len(scanned))


def test_a_line_whose_head_cannot_be_placed_costs_one_try():
    queue, tried = KeyedQueue(), []
    for number in range(1000):
        queue.add(number, 0, number % 2)
    serve([queue], tried.append)
    assert tried == [0, 1]


def filled(*tenants):
    """Takes triples of a key, a count and a cost. Each item is its key and its number."""
    queue = KeyedQueue()
    for key, count, cost in tenants:
        for number in range(count):
            queue.add((key, number), 0, None, key, cost)
    return queue


def keys_served(queue, count):
    served = []
    serve([queue], lambda work: len(served) < count and not served.append(work[0]))
    return served


@given(st.integers(0, 49), st.integers(1, 1000), st.integers(0, 1000))
def test_a_short_request_waits_at_most_one_turn_behind_a_backlog(served_before, cost, more):
    queue = filled(("many", 50, cost + more))
    keys_served(queue, served_before)
    queue.add(("one", 0), 0, None, "one", cost)
    assert "one" in keys_served(queue, 2)


def test_keys_get_equal_tokens_and_not_equal_requests():
    assert Counter(keys_served(filled(("long", 50, 1000), ("short", 500, 100)), 110)) == {
        "long": 10,
        "short": 100,
    }


def test_priority_comes_before_turns():
    queue = filled(("many", 3, 1))
    queue.add(("urgent", 0), 1, None, "urgent", 10**6)
    assert keys_served(queue, 2) == ["urgent", "many"]


def test_work_that_gave_up_costs_its_key_nothing():
    queue = filled(("impatient", 100, 10), ("steady", 100, 10))
    for number in range(90):
        queue.discard(("impatient", number))
    assert Counter(keys_served(queue, 10)) == {"impatient": 5, "steady": 5}


def test_a_stream_of_new_keys_does_not_starve_an_old_one():
    queue, served = filled(("old", 50, 10)), []
    for number in range(40):
        queue.add((number, 0), 0, None, number, 10)
        served += keys_served(queue, 1)
    assert served.count("old") >= 5


def test_a_key_that_was_stuck_does_not_make_up_for_it():
    queue = filled(("free", 100, 10))
    for number in range(50):
        queue.add(("stuck", number), 0, "other needs", "stuck", 10)
    serve([queue], lambda work: work[0] == "free" and work[1] < 50)
    assert keys_served(queue, 10).count("free") >= 4


def test_keys_past_the_limit_share_one_turn():
    queue = filled(*((key, 2, 10) for key in range(MOST_KEYS + 100)))
    served = keys_served(queue, MOST_KEYS + 1)
    assert served == list(range(MOST_KEYS + 1))
    assert sum(key > MOST_KEYS for key in keys_served(queue, MOST_KEYS + 1)) == 0
    keys_served(queue, len(queue))
    assert (len(queue), queue._keys, queue._turns, queue._lines) == (0, 0, {}, {})


def test_only_the_latest_of_a_much_longer_backlog_is_displaced():
    queue = filled(("many", 5, 1), ("some", 4, 1))
    assert queue.displaced_by(0, "new") == ("many", 4)
    assert [queue.displaced_by(*new) for new in ((0, "some"), (0, "many"), (-1, "new"))] == [None] * 3


def test_queues_that_compete_for_room_are_served_in_order_of_arrival():
    queues, served = [KeyedQueue(), KeyedQueue()], []
    for number, which in enumerate((1, 0, 0, 1, 0)):
        queues[which].add(number, 0, None)
    serve(queues, lambda number: len(served) < 4 and not served.append(number))
    assert served == [0, 1, 2, 3]
