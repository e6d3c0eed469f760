"""Learning with the default settings on environments that are not normalized, or that have faults."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule

from sb3_ppo_plus import PPOPlus
from tests.envs import BanditEnv, ContextualBanditEnv, OutlierWrapper, SingleStateEnv, create_box
from tests.helpers import FunctionCallback


@pytest.mark.parametrize(
    ("low", "high", "optimal_actions"), [(0, 100, [[25], [70]]), (-500, 500, [[-300], [200]])], ids=["order", "battery"]
)
def test_actions_far_from_zero_are_learned_within_wide_bounds(low, high, optimal_actions):
    env = ContextualBanditEnv(create_box(low, high), optimal_actions)
    model = PPOPlus("MlpPolicy", env, gamma=0.5, seed=0).learn(10_000)
    np.testing.assert_allclose(env.predict_actions(model), optimal_actions, atol=0.05 * (high - low))


def test_task_is_learned_despite_observation_and_reward_outliers():
    env = ContextualBanditEnv(create_box(-2, 2), [[-1], [1]])
    faulty_env = OutlierWrapper(env, [*range(30, 130), *range(500, 5000, 450)], observation=-9999)
    faulty_env = OutlierWrapper(faulty_env, [7, *range(3000, 3005)], reward=-1e8)
    model = PPOPlus("MlpPolicy", faulty_env, gamma=0.5, seed=0).learn(5000)
    np.testing.assert_allclose(env.predict_actions(model), env.optimal_actions, atol=0.2)


class RareRewardEnv(SingleStateEnv):
    """Action 0 has reward 1. Action 1 has reward ``rare_reward`` every 100th time that it is taken, and 0 otherwise."""

    def __init__(self, rare_reward):
        super().__init__(length=20, truncates=True)
        self.rare_reward, self.action_count = rare_reward, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if action:
            self.action_count += 1
            reward = self.rare_reward * (self.action_count % 100 == 0)
        return observation, reward, *rest


def test_rare_large_reward_counts_in_full():
    def record_q_value(self):
        q_values.append(self.model.policy.predict_q_values(th.zeros(1), th.ones(1)).mean().item())

    q_values = []
    model = PPOPlus("MlpPolicy", RareRewardEnv(1000), gamma=0, seed=0)
    model.learn(7500, FunctionCallback(on_rollout_end=record_q_value))
    # One update's estimate has a standard deviation of about 5, since a minibatch holds about one rare reward.
    assert np.mean(q_values[-20:]) == pytest.approx(10, rel=0.3)
    assert model.predict(0, deterministic=True)[0] == 1


def test_bonus_added_to_advantages_and_returns_is_learned():
    def add_bonus(self):
        buffer = self.model.rollout_buffer
        bonus = 2.0 * (buffer.actions[..., 0] == 2)
        buffer.advantages += bonus
        buffer.returns += bonus

    env = make_vec_env(lambda: BanditEnv(spaces.Discrete(3), [1, 0, 0].__getitem__), 2)
    model = PPOPlus("MlpPolicy", env, critic_learning_rate=LinearSchedule(1e-3, 0, 1), seed=0)
    model.learn(2000, FunctionCallback(on_rollout_end=add_bonus))
    np.testing.assert_allclose(
        model.policy.predict_q_values(th.zeros(3, 1), th.arange(3)).mean(1).detach(), [1, 0, 2], atol=0.1
    )
    assert model.predict(np.zeros(1), deterministic=True)[0] == 2
