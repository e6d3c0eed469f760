"""An inventory control problem, whose observations, actions and rewards are far from unit scale."""

from typing import Any

import gymnasium as gym
import numpy as np

CAPACITY = 1000
MAX_ORDER = 100
MEAN_DEMAND = 40
HOLDING_COST = 20
SHORTAGE_COST = 200
INITIAL_STOCK = 50
INITIAL_ORDER = 40
EPISODE_STEPS = 100


class InventoryEnv(gym.Env):
    """
    One product with Poisson demand, lost sales and a lead time of two steps.

    The observation is the stock on hand and the pending order. The action is the next order, rounded to whole units.
    The reward is the negated cost of the unsold units and of the unmet demand.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, CAPACITY, (2,))
        self.action_space = gym.spaces.Box(0, MAX_ORDER, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.stock, self.pending_order, self.step_count = INITIAL_STOCK, INITIAL_ORDER, 0
        return self._get_observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        demand = int(self.np_random.poisson(MEAN_DEMAND))
        sales = min(demand, self.stock)
        unsold, unmet = self.stock - sales, demand - sales
        self.stock = min(unsold + self.pending_order, CAPACITY)
        self.pending_order = round(action.item())
        self.step_count += 1
        reward = -float(HOLDING_COST * unsold + SHORTAGE_COST * unmet)
        return self._get_observation(), reward, False, self.step_count >= EPISODE_STEPS, {}

    def _get_observation(self) -> np.ndarray:
        return np.array([self.stock, self.pending_order], np.float32)
