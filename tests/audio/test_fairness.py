from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.audio.fairness import FairQueue


def filled(*groups):
    queue = FairQueue()
    for key, run, count, cost in groups:
        for number in range(count):
            queue.add((key, run, (cost, number)), cost)
    return queue


def test_keys_get_equal_service_whatever_their_runs_and_job_sizes():
    queue = filled(("a", "1", 500, 10), ("a", "2", 500, 10), ("b", "1", 5000, 1))
    served = Counter()
    while served.total() < 4000:
        key, run, (cost, _) = queue.pop()
        served[key, run] += cost
    shares = {("a", "1"): 1000, ("a", "2"): 1000, ("b", "1"): 2000}
    assert served == pytest.approx(shares, abs=10)


def test_in_one_run_cheap_jobs_go_first_and_equal_ones_in_order():
    queue = filled(("a", "1", 2, 600), ("a", "1", 2, 5))
    assert [queue.pop()[2] for _ in range(4)] == [(5, 0), (5, 1), (600, 0), (600, 1)]


@pytest.mark.parametrize("newcomer", ["job", "run", "key"])
def test_an_endless_supply_of_cheap_newcomers_starves_nobody(newcomer):
    queue, dear = filled(("a", "1", 2, 100)), 0
    for number in range(1000):
        key, run = (
            (f"{number}" if newcomer == "key" else "a"),
            ("1" if newcomer == "job" else number),
        )
        queue.add((key, run, (1, number)), 1)
        dear += queue.pop()[2][0] == 100
    assert dear == 2


PATHS = st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(0, 5))


@given(
    st.lists(st.tuples(st.sampled_from(["add", "add", "remove", "pop"]), PATHS, st.integers(1, 99)))
)
def test_each_job_leaves_exactly_once(steps):
    queue, waiting = FairQueue(), set()
    for action, path, cost in steps:
        if action == "add":
            queue.add(path, cost)
            waiting.add(path)
        elif action == "remove":
            queue.remove(path)
            waiting.discard(path)
        elif waiting:
            waiting.remove(queue.peek())
            assert queue.pop() not in waiting
        assert bool(queue) == bool(waiting)
    assert {queue.pop() for _ in waiting} == waiting
    assert queue.peek() == ()
