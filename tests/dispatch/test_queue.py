from hypothesis import given
from hypothesis import strategies as st

from rheostat.dispatch.queue import KeyedQueue, serve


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
