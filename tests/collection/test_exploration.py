import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.collection.exploration import INFORMATIVE_ROLLOUT_COUNT, ExplorationNoise
from tests.envs import create_box
from tests.helpers import collect_rollout, create_test_model


class RewardFunctionEnv(gym.Env):
    """The reward is ``reward_function(t, action)``, and the episode terminates at t = ``length``."""

    observation_space = create_box()

    def __init__(self, reward_function, length=np.inf, action_dim=2):
        self.reward_function, self.length, self.action_space = reward_function, length, create_box(-2, 3, (action_dim,))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), float(self.reward_function(self.t, action)), self.t == self.length, False, {}


def explores_with_correlation(model):
    raw_actions = collect_rollout(model).rollout_buffer.raw_actions[:, 0, 0]
    return np.corrcoef(raw_actions[1:], raw_actions[:-1])[0, 1] > 0.5


def test_correlated_noise_is_standard_and_continues_across_rollouts():
    th.manual_seed(0)
    noise = ExplorationNoise(5000, 2)
    noise.is_correlated = True
    steps = th.stack([step.flatten() for _ in range(2) for step in noise.sample_steps(3, th.device("cpu"))])
    lags = (th.arange(6) - th.arange(6)[:, None]).abs()
    np.testing.assert_allclose(steps.cov(), 0.95**lags, atol=0.04)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (RewardFunctionEnv(lambda t, action: 0), True),
        (RewardFunctionEnv(lambda t, action: -1, action_dim=50), True),
        (RewardFunctionEnv(lambda t, action: -1 - 0.1 * action @ action - abs(action[0])), True),
        (RewardFunctionEnv(lambda t, action: 0.01 * np.sin(t) - action @ action), False),
        (RewardFunctionEnv(lambda t, action: np.sin(t), action_dim=50), False),
        (RewardFunctionEnv(lambda t, action: 1, length=20), False),
    ],
    ids=["zero", "constant", "action_cost", "small_state_term", "many_dimensions", "terminal"],
)
def test_noise_is_correlated_only_if_no_state_is_better_than_another(env, expected):
    assert explores_with_correlation(create_test_model(env, n_steps=64).learn(64)) == expected


def test_noise_is_independent_if_the_executed_actions_enter_the_surrogate():
    model = create_test_model(RewardFunctionEnv(lambda t, action: 0), n_steps=64, executed_action_only=True)
    assert not explores_with_correlation(model.learn(64))


def test_correlation_survives_loading_and_ends_once_rewards_are_informative(tmp_path):
    create_test_model(RewardFunctionEnv(lambda t, action: 0), n_steps=64).learn(128).save(tmp_path / "model")
    model = PPOPlus.load(tmp_path / "model", RewardFunctionEnv(lambda t, action: np.sin(t)), device="cpu")
    assert explores_with_correlation(model.learn(64 * (INFORMATIVE_ROLLOUT_COUNT - 1)))
    assert not explores_with_correlation(model.learn(64))
