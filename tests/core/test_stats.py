from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlworkbench.core.stats import (
    mean_interval,
    mixed_chance,
    paired_share_interval,
    pass_at_k,
    share_interval,
)


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.data())
def test_pass_at_k_equals_counting_the_subsets(passed, data):
    k = data.draw(st.integers(1, len(passed)))
    subsets = [any(subset) for subset in combinations(passed, k)]
    assert pass_at_k(len(passed), sum(passed), k) == pytest.approx(sum(subsets) / len(subsets))


@given(st.floats(0, 1), st.integers(2, 6))
def test_mixed_chance_equals_adding_up_the_outcomes(p, k):
    mixed = [sum(group) for group in product((0, 1), repeat=k) if 0 < sum(group) < k]
    assert mixed_chance(p, k) == pytest.approx(
        sum(p**c * (1 - p) ** (k - c) for c in mixed), abs=1e-12
    )


def test_intervals_equal_scipys():
    values = [0.2, 0.5, 0.4, 0.9]
    found = mean_interval(values)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    found = share_interval(0.15, 20)
    assert (found.low, found.high) == pytest.approx(
        stats.binomtest(3, 20).proportion_ci(method="wilson")
    )


def test_the_paired_interval_covers_the_true_difference():
    rng = np.random.default_rng(0)
    for chances in ([0.3, 0.1, 0.6], [0.05, 0.0, 0.95], [0.2, 0.2, 0.6]):
        found = [paired_share_interval(a, b, 40) for a, b, _ in rng.multinomial(40, chances, 2000)]
        covered = np.mean([i.low <= chances[0] - chances[1] <= i.high for i in found])
        assert covered > 0.93 and np.mean([i.high - i.low for i in found]) < 0.45
