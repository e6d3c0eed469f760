"""Measures a policy's mean return."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked_policy
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, sync_envs_normalization

from benchmarks.harness.environments import MINIGRID_TASKS, create_vec_env

ENV_COUNT = 10
SEED_OFFSET = 10_000
DEFAULT_EPISODE_COUNT = 10
# These tasks have short episodes whose return varies widely, so that 10 episodes would resolve only steps of 10%.
EPISODE_COUNTS = {
    "FrozenLake-v1": 200,
    "Taxi-v4": 100,
    **dict.fromkeys(MINIGRID_TASKS, 50),
    **dict.fromkeys(("Scheduling", "ConnectFour", "MaskedRecall"), 300),
    "PendulumNoVel-v1": 30,
    "POPGym-RepeatFirstEasy": 50,
}
RANDOM_POLICY_EPISODE_COUNT = 100


class RandomPolicy:
    """Samples actions uniformly, through the ``predict`` interface of ``evaluate_policy``."""

    def __init__(self, action_space: Space, seed: int):
        # Copy the space, because SB3's identity envs sample their observations from it.
        self.action_space = deepcopy(action_space)
        self.action_space.seed(seed)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[np.ndarray, None]:
        return np.array([self.action_space.sample() for _ in observation]), None


def measure_mean_return(policy: PolicyPredictor, env: VecEnv, episode_count: int) -> float:
    """Return the mean unnormalised return of ``episode_count`` episodes, and close ``env``."""
    evaluate: Any = (
        evaluate_masked_policy if is_masking_supported(env) and not isinstance(policy, RecurrentPPO) else evaluate_policy
    )
    returns, _ = evaluate(policy, env, episode_count, return_episode_rewards=True)
    env.close()
    return round(float(np.mean(returns)), 3)


def evaluate_model(model: BaseAlgorithm, task: str, seed: int) -> float:
    """Return the deterministic policy's mean return, on new envs seeded from ``SEED_OFFSET + seed``."""
    env = create_vec_env(task, ENV_COUNT, SEED_OFFSET + seed)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        env = VecNormalize(env, training=False, norm_obs=normalizer.norm_obs)
        sync_envs_normalization(normalizer, env)
    return measure_mean_return(model, env, EPISODE_COUNTS.get(task, DEFAULT_EPISODE_COUNT))


def evaluate_random_policy(task: str, seed: int) -> float:
    env = create_vec_env(task, ENV_COUNT, SEED_OFFSET + seed)
    return measure_mean_return(RandomPolicy(env.action_space, seed), env, RANDOM_POLICY_EPISODE_COUNT)
