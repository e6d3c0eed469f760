"""Envs that cost almost nothing, for timing an agent on spaces of a given size."""

from itertools import cycle
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

EPISODE_LENGTH = 200
OBSERVATION_COUNT = 16


def create_box(size: int) -> spaces.Box:
    return spaces.Box(-1, 1, (size,))


class SyntheticEnv(gym.Env):
    """Cycles through observations that were sampled in advance, with random rewards."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)
        self.observations = cycle([observation_space.sample() for _ in range(OBSERVATION_COUNT)])
        self.step_count = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.step_count = 0
        return next(self.observations), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.step_count += 1
        return next(self.observations), self.np_random.random(), self.step_count == EPISODE_LENGTH, False, {}


# By task name, the observation space and the action space.
LARGE_SPACES: dict[str, tuple[spaces.Space, spaces.Space]] = {
    "100 Dict keys": (spaces.Dict({f"key{index}": create_box(3) for index in range(100)}), create_box(4)),
    "10,000 inputs": (create_box(10_000), create_box(4)),
    "10,000 Discrete observations": (spaces.Discrete(10_000), spaces.Discrete(4)),
    "10,000 Discrete actions": (create_box(16), spaces.Discrete(10_000)),
    "1,000 Box dimensions": (create_box(16), create_box(1000)),
    "MultiDiscrete [1000] + [2] * 50": (create_box(16), spaces.MultiDiscrete([1000] + [2] * 50)),
}
