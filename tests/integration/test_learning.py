"""The default settings learn, for any spaces and units."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import IdentityEnv, IdentityEnvMultiBinary, IdentityEnvMultiDiscrete
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.actions.box_transforms import FLOAT32_MAX
from tests.envs import ContextualBanditEnv, ImageContextualBanditEnv, create_box

GSDE = {"use_sde": True, "sde_sample_freq": 4}

ACTION_CASES = {
    "matrix": (create_box(0, 2, (2, 1), np.float64), [[[0.5], [1.5]], [[1.4], [0.7]]], {}),
    "fixed_dimension": (spaces.Box(np.float32([3, -1]), np.float32([3, 0.5])), [[3, -0.6], [3, 0.2]], {}),
    "placeholder": (create_box(-100, 100), [[-1], [1]], {}),
    "float32_max": (create_box(-FLOAT32_MAX, FLOAT32_MAX), [[-1], [1]], {}),
    "one_sided": (create_box(0, 1e6), [[0.7], [2.0]], {}),
    "gsde": (create_box(-2, 2), [[-1], [1]], {**GSDE, "policy_kwargs": {"log_std_init": -3.5}}),
    "gsde_squashed": (create_box(0, 4), [[1], [3]], {**GSDE, "policy_kwargs": {"log_std_init": -3.5, "squash_output": True}}),
    "discrete": (spaces.Discrete(3, start=-1), [1, -1, 0], {}),
    "multi_discrete": (spaces.MultiDiscrete([3, 2], start=[1, 0]), [[1, 1], [3, 0], [2, 1]], {}),
    "2^24_actions": (spaces.MultiBinary(24), [[0, 1] * 12, [1, 1, 0, 0] * 6], {}),
}


@pytest.mark.parametrize(("space", "optimal_actions", "arguments"), ACTION_CASES.values(), ids=ACTION_CASES)
def test_each_kind_of_action(space, optimal_actions, arguments):
    env = ContextualBanditEnv(space, optimal_actions)
    model = PPOPlus("MlpPolicy", env, gamma=0.5, seed=0, **arguments).learn(5000)
    np.testing.assert_allclose(env.predict_actions(model), optimal_actions, atol=0.2)


@pytest.mark.parametrize("env", [IdentityEnv(4), IdentityEnvMultiDiscrete(4), IdentityEnvMultiBinary(4)], ids=type)
def test_identity_tasks_of_sb3(env):
    model = PPOPlus("MlpPolicy", env, gamma=0.4, seed=3).learn(2500)
    assert evaluate_policy(model, model.get_env(), 5)[0] > 99


@pytest.mark.parametrize("share", [None, False, True])
def test_image_task(share):
    env = ImageContextualBanditEnv()
    model = PPOPlus("CnnPolicy", env, gamma=0.5, seed=0, policy_kwargs={"share_features_extractor": share}).learn(3000)
    assert env.predict_actions(model).tolist() == env.optimal_actions.tolist()


def test_cartpole_reaches_its_reward_threshold():
    stop = StopTrainingOnRewardThreshold(475)
    evaluation = EvalCallback(make_vec_env("CartPole-v1", 10, seed=1), stop, n_eval_episodes=20, eval_freq=2500, verbose=0)
    PPOPlus("MlpPolicy", "CartPole-v1", seed=0).learn(50_000, evaluation)
    assert evaluation.best_mean_reward >= 475


def change_units(env, reward_unit):
    shifted = TransformObservation(env, lambda observation: 5000 + 2000 * observation, create_box(-np.inf, np.inf, (3,)))
    return TransformReward(shifted, lambda reward: reward * reward_unit)


@pytest.mark.parametrize("reward_unit", [1e-3, 1e3])
def test_pendulum_in_other_units(reward_unit):
    model = PPOPlus("MlpPolicy", change_units(gym.make("Pendulum-v1"), reward_unit), seed=0).learn(50_000)
    assert evaluate_policy(model, model.get_env(), 20)[0] / reward_unit > -250


def test_pendulum_under_vec_normalize():
    model = PPOPlus("MlpPolicy", VecNormalize(make_vec_env("Pendulum-v1", 4)), seed=0).learn(50_000)
    assert evaluate_policy(model, model.get_env(), 20)[0] > -250
