"""The statistics of a race, on made-up times. Those on real times are in benchmarks/versus.py."""

import numpy as np
import pytest

from clgpu_ops.tuning.race import speedup


def verdicts(ratio, blocks, noise):
    """Of 1000 races whose times drift together, and have a long tail of their own."""
    random = np.random.default_rng(0)
    drift = random.uniform(1, 2, (1000, blocks))
    first, other = (drift * (1 + noise * random.pareto(3, drift.shape)) for _ in range(2))
    return [speedup(a * ratio, b) for a, b in zip(first, other, strict=True)]


@pytest.mark.parametrize("blocks", [8, 13, 20])
def test_the_interval_holds_the_true_ratio(blocks):
    assert sum(not each.low <= 1.3 <= each.high for each in verdicts(1.3, blocks, noise=1)) <= 15


@pytest.mark.parametrize(("ratio", "least", "most"), [(1, 0, 10), (1.1, 950, 1000), (1 / 1.1, 950, 1000)])
def test_only_real_differences_are_significant(ratio, least, most):
    found = [each for each in verdicts(ratio, 20, noise=0.05) if each.is_significant]
    assert least <= len(found) <= most
    assert ratio == 1 or all((each.ratio > 1) == (ratio > 1) for each in found)


def test_a_steady_difference_under_one_percent_is_not_significant():
    assert not speedup([1.005] * 20, [1.0] * 20).is_significant
    assert speedup([1.02] * 20, [1.0] * 20).is_significant


def test_a_time_of_zero_gives_no_speedup():
    assert speedup([1.0] * 8, [1.0] * 7 + [0.0]) is None
