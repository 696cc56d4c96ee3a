"""The pure functions, beside SciPy, NumPy and counting by brute force."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from earpiece.stats import arrays
from earpiece.stats.describe import at_k, describe, describe_groups
from earpiece.stats.distributions import beta_low, critical_value, gamma_point, p_value

numbers = st.integers(-(10**6), 10**6).map(lambda n: n / 1000)
keys = st.lists(st.integers(0, 30), max_size=60).map(lambda found: np.array(found, np.int64))


def test_critical_values():
    dfs = [*range(1, 130), 500, 999, 1000, 1001, 10**4, 10**6, 10**9]
    assert [critical_value(df) for df in dfs] == pytest.approx(stats.t.ppf(0.975, dfs), rel=1e-10)


@pytest.mark.parametrize("df", [1, 2, 3, 24, 300, 10**4, 10**6])
def test_p_values(df):
    ts = np.array([0, 1e-3, 0.5, 1, 1.5, 1.7, 1.75, 1.96, -2.5, 8, 30])
    assert [p_value(t, df) for t in ts] == pytest.approx(
        2 * stats.t.sf(abs(ts), df), rel=1e-7, abs=0
    )
    assert p_value(1e200, df) == 0


@given(st.lists(st.lists(numbers | st.just(math.nan), min_size=1, max_size=7), min_size=1))
def test_each_group_is_described_as_if_alone(groups):
    found = describe_groups(np.concatenate(groups), np.array([len(group) for group in groups]))
    for index, group in enumerate(groups):
        values = [value for value in group if not math.isnan(value)]
        ours = {name: column[index] for name, column in found.items()}
        if not values:
            assert np.isnan(list(ours.values())).all()
            continue
        quantiles = [ours[name] for name in ("min", "p25", "median", "p75", "p99", "max")]
        assert quantiles == pytest.approx(np.percentile(values, [0, 25, 50, 75, 99, 100]), abs=1e-9)
        assert ours["mean"] == pytest.approx(np.mean(values), abs=1e-9)
        if len(set(values)) > 1:
            expected = stats.ttest_1samp(values, 0).confidence_interval()
            assert (ours["ci_low_95"], ours["ci_high_95"]) == pytest.approx(expected, abs=1e-7)
        else:
            assert ours["std"] == 0
            assert math.isnan(ours["ci_low_95"]) == (len(values) == 1)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=6))
def test_any_finite_values_give_finite_statistics(values):
    found = describe(np.array(values))
    assert all(map(math.isfinite, found.values()))
    assert (found["min"], found["max"]) == (min(values), max(values))
    assert found["min"] <= found["mean"] <= found["max"]


@given(st.lists(numbers, min_size=2, max_size=4))
def test_best_and_worst_are_the_means_over_all_draws(values):
    found = at_k(np.array(values), np.array([len(values)]))
    for k in range(2, len(values) + 1):
        draws = np.array(list(itertools.product(values, repeat=k)))
        assert found[f"best@{k}"] == pytest.approx(draws.max(axis=1).mean(), abs=1e-9)
        assert found[f"worst@{k}"] == pytest.approx(draws.min(axis=1).mean(), abs=1e-9)


@pytest.mark.parametrize(("n", "right"), [(1, 1), (5, 0), (5, 2), (5, 5), (3000, 2)])
def test_pass_at_k_is_the_unbiased_estimate(n, right):
    found = at_k((np.arange(n) < right).astype(float), np.array([n]))
    ks = [int(key[5:]) for key in found if key.startswith("pass@")]
    assert {1, min(n, 10), n} <= set(ks)
    for k in ks:
        expected = 1 - math.comb(n - right, k) / math.comb(n, k)
        assert found[f"pass@{k}"] == pytest.approx(expected, abs=1e-12)


sizes = st.floats(-1, 7).map(lambda power: 10**power)


@given(sizes, sizes)
def test_beta_quantiles(a, b):
    assert beta_low(a, b) == pytest.approx(stats.beta.ppf(0.025, a, b), rel=1e-4)


@given(sizes, st.sampled_from([0.025, 0.975]))
def test_gamma_quantiles(shape, share):
    expected = stats.gamma.ppf(share, shape)
    assert gamma_point(share, shape, math.sqrt(shape)) == pytest.approx(expected, rel=1e-3)


@given(st.lists(st.integers(0, 50), min_size=2, max_size=20))
def test_a_median_alone_is_exact(values):
    assert describe(np.append(values, np.nan), ["median"])["median"] == np.median(values)


@given(keys, keys, st.sampled_from([1, -1, 10**12]))
def test_grouping(some, others, scale):
    plain = some.tolist()
    distinct, places = arrays.ranks(some * scale)
    assert distinct.tolist() == sorted(set((some * scale).tolist()))
    assert (distinct[places] == some * scale).all()
    distinct, places = arrays.by_appearance(some)
    assert (distinct.tolist(), distinct[places].tolist()) == (list(dict.fromkeys(plain)), plain)
    assert arrays.occurrence(some).tolist() == [plain[:i].count(k) for i, k in enumerate(plain)]
    for key, place in zip(others, arrays.find(others * scale, some * scale), strict=True):
        assert plain[place] == key if place >= 0 else key not in plain
