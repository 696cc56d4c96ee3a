"""Intervals across tasks: the standard ones where those exist, and what must hold for all."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from earpiece.stats.intervals import average, corpus_tally, difference, estimate, holm, mean_tally

quick = settings(max_examples=60)
counts = st.lists(st.integers(0, 50), min_size=2, max_size=20)
scores = st.sampled_from(
    [
        st.integers(0, 1),
        st.sampled_from([0, 100]),
        st.sampled_from([-1, 1]),
        st.integers(1, 5),
        st.integers(0, 100).map(lambda n: n / 100),
        st.integers(-500, 500),
        st.just(0.8),
    ]
).flatmap(lambda score: st.lists(st.tuples(score, score), min_size=2, max_size=25))


def means(values):
    """`values` has one score, or a row of repeats, for each task."""
    values = np.array(values, float).reshape(len(values), -1)
    return mean_tally(values.mean(axis=1), values.ravel())


def rates(errors, words=20):
    counts = np.array([errors, np.broadcast_to(words, len(errors))], float)
    return corpus_tally(counts, np.ones(len(errors), bool), len(errors))


def bounds(found):
    return pytest.approx((found.low, found.high), abs=1e-6)


@pytest.mark.parametrize(("right", "tasks"), [(0, 20), (1, 20), (19, 20), (20, 20), (700, 999)])
def test_single_pass_or_fail_scores_get_clopper_and_pearsons_interval(right, tasks):
    found = estimate(means(np.arange(tasks) < right))
    assert tuple(stats.binomtest(right, tasks).proportion_ci()) == bounds(found)


@pytest.mark.parametrize("tasks", [20, 50, 200])
def test_accuracies_from_50_to_99_percent_are_covered(tasks):
    found = [estimate(means(np.arange(tasks) < right)) for right in range(tasks + 1)]
    for truth in np.linspace(0.5, 0.99, 50):
        covering = [right for right, one in enumerate(found) if one.low <= truth <= one.high]
        assert stats.binom.pmf(covering, tasks, truth).sum() >= 0.95


def test_repeats_that_agree_add_no_certainty_and_others_add_some():
    once = np.arange(40) < 30
    alone, copied = estimate(means(once)), estimate(means(once.repeat(8).reshape(40, 8)))
    assert copied.high - copied.low >= alone.high - alone.low
    varied = estimate(means(np.random.default_rng(0).random((40, 8)) < 0.75))
    assert varied.high - varied.low < (alone.high - alone.low) / 2


def test_one_miss_among_repeats_gives_no_better_bound_than_none():
    rewards = np.ones((20, 32))
    perfect = estimate(means(rewards))
    rewards[0, 0] = 0
    assert estimate(means(rewards)).low <= perfect.low


def test_no_errors_get_poissons_bound():
    assert bounds(estimate(rates([0] * 10))) == (0, stats.chi2.ppf(0.975, 2) / 2 / 200)


def test_scores_with_no_known_range_get_the_t_interval():
    values = np.random.default_rng(0).normal(0, 5, 30)
    assert tuple(stats.ttest_1samp(values, 0).confidence_interval()) == bounds(
        estimate(means(values))
    )


@quick
@given(scores)
def test_a_mean_lies_in_its_interval_which_lies_in_its_range(pairs):
    tally = means([a for a, _ in pairs])
    found = estimate(tally)
    assert tally.low <= found.low <= found.value <= found.high <= tally.high
    assert found.low < found.high < math.inf
    assert found.se == pytest.approx(stats.sem([a for a, _ in pairs]), abs=1e-9)


@quick
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 40)), min_size=2, max_size=20))
def test_a_rate_lies_in_its_interval_which_starts_at_0_or_above(clips):
    found = estimate(rates(*zip(*clips, strict=True)))
    assert 0 <= found.low <= found.value < found.high < math.inf


@quick
@given(counts, st.integers(2, 4))
def test_copies_within_a_group_add_no_certainty(errors, copies):
    groups, copied = np.arange(len(errors)).repeat(copies), np.repeat(errors, copies)
    assert estimate(means(copied), groups).se == pytest.approx(stats.sem(errors), abs=1e-9)
    paired = difference(means(copied), means(0 * copied), groups)
    assert paired.se == pytest.approx(stats.sem(errors), abs=1e-9)


@quick
@given(scores)
def test_a_difference_is_clear_just_if_its_interval_excludes_0(pairs):
    a, b = (means(side) for side in zip(*pairs, strict=True))
    found, swapped = difference(a, b), difference(b, a)
    assert found.low <= found.value <= found.high
    assert found.low < found.high
    assert (found.p_value < 0.05) == (not found.low <= 0 <= found.high)
    assert (-swapped.high, -swapped.low) == bounds(found)


@pytest.mark.parametrize(("wins", "losses", "ties"), [(2, 0, 0), (5, 0, 15), (12, 3, 35)])
def test_pass_or_fail_pairs_are_never_clearer_than_mcnemars_exact_test(wins, losses, ties):
    a, b = [1] * wins + [0] * losses + [1] * ties, [0] * wins + [1] * losses + [1] * ties
    found = difference(means(a), means(b))
    assert found.p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue, rel=0.01)
    assert -1 <= found.low < found.high <= 1


def test_with_many_pairs_the_test_is_nearly_the_paired_t_test():
    a, b = np.random.default_rng(0).normal(size=(2, 4000))
    found = difference(means([*a, 5, np.nan]), means([*b, np.nan, 5]))
    assert found.tasks == 4000
    assert found.p_value == pytest.approx(stats.ttest_rel(a, b).pvalue, rel=0.02)


def test_the_same_scores_in_another_order_do_not_differ():
    values = np.random.default_rng(0).random((30, 7))
    found = difference(means(values), means(values[:, ::-1]))
    assert (found.value, found.p_value) == (0, 1)
    assert found.low < 0 < found.high


@given(st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1))
def test_any_finite_scores_give_a_finite_interval_or_none(pairs):
    with np.errstate(all="ignore"):
        a, b = (means(side) for side in zip(*pairs, strict=True))
        for found in (estimate(a), difference(a, b), average([estimate(a), estimate(b)])):
            if found.interval():
                assert found.low <= found.value <= found.high


def test_a_single_unit_has_no_interval():
    assert estimate(means([1])).interval() == {}
    assert estimate(means([1, 0]), np.array([3, 3])).interval() == {}


def test_an_average_gains_certainty_from_other_speakers_only():
    tally, speakers = rates(np.arange(20) % 7), np.arange(20)
    one = estimate(tally, speakers)
    assert (one.low, one.high) == bounds(average([one, one]))
    apart = average([one, estimate(tally, speakers + 20)])
    assert apart.high - apart.low == pytest.approx((one.high - one.low) / math.sqrt(2))


def test_holms_correction():
    corrected = holm([0.04, 0.01, math.nan, 0.03, 0.9])
    assert corrected == pytest.approx([0.09, 0.04, math.nan, 0.09, 0.9], nan_ok=True)
