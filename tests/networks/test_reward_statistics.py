"""An isolated outlier is ignored, and a rare large reward that belongs to the task counts in full."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ppo_plus.networks.reward_statistics import RewardStatistics, replace_outliers
from tests.envs import OutlierWrapper, RandomEnv
from tests.helpers import create_test_model

REWARD_COUNT = 2048


def fit_statistics(rewards, terminated=None, batch_size=256):
    statistics = RewardStatistics()
    terminated = np.zeros(len(rewards), bool) if terminated is None else terminated
    for start in range(0, len(rewards), batch_size):
        statistics.update(rewards[start : start + batch_size], terminated[start : start + batch_size])
    return statistics


def filter_rewards(rewards, terminated=None):
    """Return the rewards as the critics' targets use them."""
    terminated = np.zeros(len(rewards), bool) if terminated is None else terminated
    return replace_outliers(rewards, terminated, fit_statistics(rewards, terminated).reference.item())


def sample_rewards(seed=0):
    return np.random.default_rng(seed).normal(-1, 1, REWARD_COUNT)


def compute_rms(values):
    return np.sqrt(np.square(values).mean())


@given(st.integers(0, 1000), st.integers(1, 500))
def test_clean_rewards_give_the_plain_rms(seed, batch_size):
    rewards = sample_rewards(seed)[:500]
    assert fit_statistics(rewards, batch_size=batch_size).rms.item() == pytest.approx(compute_rms(rewards), rel=1e-4)
    np.testing.assert_array_equal(filter_rewards(rewards), rewards)


@given(st.integers(0, 1000), st.integers(-20, 20))
def test_statistics_are_proportional_to_the_unit(seed, exponent):
    rewards, unit = sample_rewards(seed), 10.0**exponent
    rewards[100] = 1e6
    assert fit_statistics(unit * rewards).rms.item() / unit == pytest.approx(fit_statistics(rewards).rms.item(), rel=1e-5)
    np.testing.assert_allclose(filter_rewards(unit * rewards) / unit, filter_rewards(rewards), rtol=1e-5)


@given(st.sets(st.integers(0, REWARD_COUNT - 1), min_size=1, max_size=2), st.sampled_from([-1, 1]), st.integers(3, 30))
def test_isolated_outliers_have_no_effect(indices, sign, exponent):
    rewards, indices = sample_rewards(), list(indices)
    expected_rms, largest_magnitude = compute_rms(rewards), np.abs(rewards).max()
    rewards[indices] = sign * 10.0**exponent
    assert fit_statistics(rewards).rms.item() == pytest.approx(expected_rms, rel=0.02)
    filtered = filter_rewards(rewards)
    assert (sign * filtered[indices] > 0).all() and np.abs(filtered).max() <= 1.001 * largest_magnitude
    np.testing.assert_array_equal(np.delete(filtered, indices), np.delete(rewards, indices))


def test_outlier_as_the_only_reward_of_the_first_update_is_reclassified():
    rewards = sample_rewards()[:200]
    rewards[0] = -1e9
    assert fit_statistics(rewards, batch_size=1).rms.item() == pytest.approx(compute_rms(rewards[1:]), rel=0.05)


@pytest.mark.parametrize("start", [20, 1500], ids=["early", "late"])
def test_one_burst_of_consecutive_outliers_does_not_set_the_scale(start):
    rewards = np.concatenate([sample_rewards(seed) for seed in range(10)])
    expected_rms = compute_rms(rewards)
    rewards[start : start + 5] = -1e6
    assert fit_statistics(rewards).rms < 3 * expected_rms


@pytest.mark.parametrize("magnitude", [1e2, -1e4, 1e7])
def test_recurring_large_reward_counts_in_full(magnitude):
    rewards = sample_rewards()
    rewards[[100, 900, 1700]] = magnitude * np.array([1, 0.5, 2])
    np.testing.assert_array_equal(filter_rewards(rewards), rewards)
    assert fit_statistics(rewards).rms.item() == pytest.approx(compute_rms(rewards), rel=1e-4)


@pytest.mark.parametrize(("step_reward", "goal_reward"), [(0, 1), (0, 1e6), (-0.1, 100), (-1, -1000)])
def test_first_reward_at_a_terminal_state_counts_in_full(step_reward, goal_reward):
    terminated = np.arange(REWARD_COUNT) == 1000
    rewards = np.where(terminated, goal_reward, step_reward).astype(np.float32)
    np.testing.assert_array_equal(filter_rewards(rewards, terminated), rewards)


def test_first_nonzero_reward_counts_in_full():
    rewards = np.zeros(REWARD_COUNT)
    rewards[1000] = 5000
    np.testing.assert_array_equal(filter_rewards(rewards), rewards)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("step", [2, 500])
def test_reward_outlier_does_not_change_the_value_unit_of_a_model(step, normalize):
    def compute_value_unit(create_env):
        env = make_vec_env(create_env)
        model = create_test_model(VecNormalize(env) if normalize else env, n_steps=128, critic_update_ratio=0.01)
        return model.learn(512).policy.value_scaler.compute_value_unit().item()

    actual = compute_value_unit(lambda: OutlierWrapper(RandomEnv(), [step], reward=-1e7))
    assert actual == pytest.approx(compute_value_unit(RandomEnv), rel=0.05)
