import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpiece.stats.corpus import interval, linearised
from earpiece.stats.describe import describe
from earpiece.stats.paired import paired
from earpiece.stats.units import mean_as_ratio, unit_sums

seeded = settings(derandomize=True, max_examples=60, deadline=None)
values = st.lists(st.integers(0, 50), min_size=2, max_size=20).map(lambda x: np.array(x, float))


@seeded
@given(values)
def test_with_equal_lengths_a_corpus_interval_is_that_of_the_mean(errors):
    found, expected = interval(*linearised(mean_as_ratio(errors))), describe(errors)
    assert found == pytest.approx({key: expected[key] for key in found}, abs=1e-9)


@seeded
@given(values, st.integers(2, 4))
def test_copies_within_a_group_add_no_certainty(means, copies):
    groups, copied = np.arange(len(means)).repeat(copies), means.repeat(copies)
    sums = unit_sums(mean_as_ratio(copied), groups, np.ones(len(groups), bool))
    assert interval(*linearised(sums))["se"] == pytest.approx(describe(means)["se"], abs=1e-9)
    assert paired(copied, 0 * copied, groups)["se"] == pytest.approx(
        describe(means)["se"], abs=1e-9
    )


@seeded
@given(values)
def test_a_median_alone_is_exact(numbers):
    assert describe(np.append(numbers, np.nan), ["median"])["median"] == np.median(numbers)
