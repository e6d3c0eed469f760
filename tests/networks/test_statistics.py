"""The statistics of observations: exact on clean data, and robust to outliers."""

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_ppo_plus.networks.statistics import RobustStatistics

BATCH_COUNT, BATCH_SIZE = 40, 256
SAMPLE_COUNT = BATCH_COUNT * BATCH_SIZE
OUTLIER_INDICES = {
    "first_sample": slice(1),
    "early": slice(100, 101),
    "late": slice(SAMPLE_COUNT - 1, None),
    "short_burst": slice(3000, 3010),
    "recurring": slice(7, None, 100),
}
BURST_INDICES = {
    "part_of_first_batch": slice(60),
    "first_batches": slice(2 * BATCH_SIZE),
    "part_of_later_batch": slice(3000, 3060),
    "later_batch": slice(10 * BATCH_SIZE, 11 * BATCH_SIZE),
}
seeds = st.integers(0, 1000)
outliers = st.builds(lambda sign, exponent: sign * 10.0**exponent, st.sampled_from([-1, 1]), st.integers(3, 38))


def fit_statistics(values, batch_size=BATCH_SIZE):
    statistics = RobustStatistics(values.shape[1:])
    for batch in th.tensor(values, dtype=th.float32).split(batch_size):
        statistics.update(batch)
    return statistics


def sample_values(seed):
    return np.random.default_rng(seed).normal(size=SAMPLE_COUNT)


@given(seeds, st.sampled_from(["normal", "uniform"]), st.integers(32, 500))
def test_clean_data_gives_the_plain_moments(seed, distribution_name, batch_size):
    values = 7 + 3 * getattr(np.random.default_rng(seed), distribution_name)(size=(1000, 2))
    statistics = fit_statistics(values, batch_size)
    assert statistics.count == 1000
    np.testing.assert_allclose(statistics.mean, values.mean(0), rtol=1e-5)
    np.testing.assert_allclose(statistics.std, values.std(0), rtol=1e-5)


@given(seeds, st.sampled_from(list(OUTLIER_INDICES)), outliers)
def test_isolated_outliers_have_no_effect(seed, pattern, outlier):
    values = sample_values(seed)
    expected = fit_statistics(values)
    values[OUTLIER_INDICES[pattern]] = outlier
    actual = fit_statistics(values)
    assert actual.mean.item() == pytest.approx(expected.mean.item(), abs=0.02)
    assert actual.std.item() == pytest.approx(expected.std.item(), abs=0.02)
    assert actual.scale.item() == pytest.approx(expected.scale.item(), rel=0.25)


@pytest.mark.parametrize("pattern", BURST_INDICES)
@given(seed=seeds, outlier=outliers)
def test_statistics_recover_from_a_long_burst(pattern, seed, outlier):
    values = sample_values(seed)
    expected = fit_statistics(values)
    values[BURST_INDICES[pattern]] = outlier
    actual = fit_statistics(values)
    assert abs(actual.mean) < 1
    assert 1 / 3 < actual.scale / expected.scale < 3


def test_statistics_recover_from_recurring_bursts():
    values = sample_values(0)
    expected = fit_statistics(values)
    values.reshape(-1, 4 * BATCH_SIZE)[:, -30:] = 1e6
    assert fit_statistics(values).scale < 5 * expected.scale


def test_statistics_recover_from_an_outlier_in_a_rollout_of_eight_steps():
    values = sample_values(0)[:800]
    values[2] = 1e6
    assert 0.5 < fit_statistics(values, 8).scale < 5


def test_outlier_in_one_element_does_not_affect_the_others():
    values = sample_values(0).reshape(-1, 2)
    values[:300, 0] = 1e9
    np.testing.assert_allclose(fit_statistics(values).std[1], values[:, 1].std(), rtol=1e-5)


def test_statistics_follow_a_lasting_change_of_range():
    values = sample_values(0)
    values[4 * BATCH_SIZE :] *= 1000
    assert fit_statistics(values).std.item() == pytest.approx(values.std(), rel=0.15)
