"""Creates the envs of a task. The packages of the ``breadth`` extra are imported only by the tasks that use them."""

from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import FakeImageEnv, IdentityEnvMultiDiscrete, SimpleMultiObsEnv
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.harness.inventory import InventoryEnv
from benchmarks.harness.masked_envs import ConnectFourEnv, MaskedRecallEnv, SchedulingEnv, SparseMaskEnv
from benchmarks.harness.synthetic import LARGE_SPACES, SyntheticEnv, create_box

MINIGRID_TASKS = ("MiniGrid-LavaGapS5-v0", "MiniGrid-DoorKey-5x5-v0", "MiniGrid-Unlock-v0")
# MinAtar has no time limit, so without this a good policy's evaluation might not terminate.
MINATAR_MAX_EPISODE_STEPS = 2_500


def flatten_observations(env: gym.Env) -> gym.Env:
    return gym.wrappers.DtypeObservation(gym.wrappers.FlattenObservation(env), np.float32)


def create_minigrid_env(env_id: str) -> gym.Env:
    """The observation is the flattened egocentric grid. The mission string is omitted: it is constant in these tasks."""
    from minigrid.wrappers import ImgObsWrapper

    return flatten_observations(ImgObsWrapper(gym.make(env_id)))


def create_minatar_env(game: str, flatten: bool = True) -> gym.Env:
    from minatar.gym import BaseEnv

    env = gym.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), MINATAR_MAX_EPISODE_STEPS)
    return flatten_observations(env) if flatten else gym.wrappers.DtypeObservation(env, np.float32)


def create_dm_control_env(domain: str, task: str) -> gym.Env:
    from dm_control import suite
    from shimmy.dm_control_compatibility import DmControlCompatibilityV0

    return flatten_observations(DmControlCompatibilityV0(suite.load(domain, task)))


def create_popgym_env(name: str) -> gym.Env:
    return gym.make(f"popgym:popgym-{name}-v0")


# By task name. Any other task is a Gymnasium ID. Names are part of result paths, so they contain no slash.
ENV_FACTORIES: dict[str, Callable[[], gym.Env]] = {
    **{task: partial(create_minigrid_env, task) for task in MINIGRID_TASKS},
    "MinAtar-Breakout": partial(create_minatar_env, "breakout"),
    "MinAtar-SpaceInvaders": partial(create_minatar_env, "space_invaders"),
    "MinAtar-Breakout-CNN": partial(create_minatar_env, "breakout", flatten=False),
    "MinAtar-SpaceInvaders-CNN": partial(create_minatar_env, "space_invaders", flatten=False),
    "DMC-cheetah-run": partial(create_dm_control_env, "cheetah", "run"),
    "DMC-cartpole-swingup_sparse": partial(create_dm_control_env, "cartpole", "swingup_sparse"),
    # The dimension of SB3's test_identity.py.
    "IdentityMultiDiscrete": partial(IdentityEnvMultiDiscrete, 4),
    # The arguments of sb3-contrib's example.
    "InvalidAction": partial(InvalidActionEnvDiscrete, dim=80, n_invalid_actions=60),
    "Scheduling": SchedulingEnv,
    "ConnectFour": ConnectFourEnv,
    "SparseMasks": SparseMaskEnv,
    "MaskedRecall": MaskedRecallEnv,
    **{task: partial(gym.make, f"rl_zoo3.import_envs:{task}") for task in ("CartPoleNoVel-v1", "PendulumNoVel-v1")},
    **{f"POPGym-{name}": partial(create_popgym_env, name) for name in ("RepeatFirstEasy", "RepeatPreviousEasy")},
    "Inventory": InventoryEnv,
    **{task: partial(SyntheticEnv, *spaces) for task, spaces in LARGE_SPACES.items()},
    "LeggedRobotSpaces": partial(SyntheticEnv, create_box(48), create_box(12)),
    "FakeImage": FakeImageEnv,
    "SimpleMultiObs": SimpleMultiObsEnv,
}


def create_vec_env(task: str, env_count: int, seed: int) -> VecEnv:
    return make_vec_env(ENV_FACTORIES.get(task, task), env_count, seed)
