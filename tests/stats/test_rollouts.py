"""Which requests are turns of one rollout."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earpiece.stats.repeats import first_turns


def link(*requests):
    """Each request is (continues, conversation), then optionally a dict of other columns."""
    rows = [{"continues": r[0], "conversation": r[1], **(r[2] if r[2:] else {})} for r in requests]

    def column(name, default=0, dtype=np.uint64):
        return np.array([row.get(name, default) for row in rows], dtype)

    digests = column("continues"), column("conversation"), column("reply_id")
    return first_turns(*digests, column("answered", True, bool), column("seed", 0, int)).tolist()


FAILED = {"answered": False}


def test_each_turn_leads_back_to_the_first():
    assert link((0, 1), (0, 7), (1, 2), (7, 8), (2, 3), (3, 4)) == [0, 1, 0, 1, 0, 0]


def test_a_turn_may_name_the_reply_before_it():
    assert link((0, 1, {"reply_id": 9}), (9, 2)) == [0, 0]


def test_an_opening_that_more_requests_share_than_gave_it_is_few_shot():
    assert link((0, 1), (1, 2), (1, 3)) == [0, 1, 2]
    assert link((5, 2), (5, 3)) == [0, 1]


def test_an_answer_cannot_be_continued_before_it_was_asked_for():
    assert link((1, 2), (0, 1)) == [0, 1]
    assert link((1, 2), (0, 1), (0, 1)) == [0, 1, 2]


def test_a_failed_turn_and_its_retry_belong_to_the_same_rollout():
    assert link((0, 1), (1, 0, FAILED), (1, 2)) == [0, 0, 0]
    assert link((0, 1), (0, 1), (1, 0, FAILED), (1, 2), (1, 3)) == [0, 1, 0, 0, 1]


def test_repeats_with_the_same_answer_are_paired_by_seed():
    one, two = {"seed": 1}, {"seed": 2}
    assert link((0, 1, one), (0, 1, two), (1, 2, two), (1, 3, one)) == [0, 1, 1, 0]


@given(st.lists(st.integers(0, 8), max_size=40))
def test_interleaved_rollouts_stay_apart_even_if_their_repeats_say_the_same(order):
    """Rollouts 0, 3 and 6 are repeats of one task, and have the same digests at each turn."""
    requests, turns = [], [0] * 9
    for rollout in order:
        base, turn = 100 * (rollout % 3), turns[rollout]
        requests.append((base + turn if turn else 0, base + turn + 1))
        turns[rollout] += 1
    first = link(*requests)
    assert set(first) == {order.index(rollout) for rollout in order}
    assert sorted(np.unique(first, return_counts=True)[1]) == sorted(filter(None, turns))
    assert all(order[start] % 3 == rollout % 3 for start, rollout in zip(first, order, strict=True))
