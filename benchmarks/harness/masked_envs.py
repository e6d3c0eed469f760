"""Tasks with illegal actions. Each has the ``action_masks`` method of sb3-contrib's protocol."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

StepResult = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class SchedulingEnv(gym.Env):
    """
    Sequence random jobs on one machine to minimise their total weighted tardiness. A finished job is illegal.

    The observation holds each pending job's duration, weight and time until it is due, and zeros for the finished ones.
    """

    def __init__(self, job_count: int = 8):
        self.job_count = job_count
        self.action_space = spaces.Discrete(job_count)
        self.observation_space = spaces.Box(-1, 1, (3 * job_count,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.durations, self.weights = self.np_random.uniform(0.1, 1, (2, self.job_count))
        self.slacks = self.np_random.uniform(0, 0.7 * self.durations.sum(), self.job_count)
        self.is_pending = np.ones(self.job_count, bool)
        return self._get_observation(), {}

    def _get_observation(self) -> np.ndarray:
        jobs = np.stack([self.durations, self.weights, self.slacks / self.job_count]) * self.is_pending
        return jobs.ravel().astype(np.float32)

    def action_masks(self) -> np.ndarray:
        return self.is_pending.copy()

    def step(self, action: int) -> StepResult:
        assert self.is_pending[action]
        self.is_pending[action] = False
        self.slacks -= self.durations[action]
        reward = self.weights[action] * min(self.slacks[action], 0)
        return self._get_observation(), float(reward), not self.is_pending.any(), False, {}


class ConnectFourEnv(gym.Env):
    """
    The opponent wins if it can, blocks if it must, and otherwise plays at random. Either side starts.

    A board is an integer with 7 bits for each column, the highest of which stays empty so that lines cannot wrap.
    """

    ROW_COUNT, COLUMN_COUNT = 6, 7

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(self.COLUMN_COUNT)
        self.observation_space = spaces.Box(0, 1, (2 * self.ROW_COUNT * self.COLUMN_COUNT,))
        self.cell_bits = (7 * np.arange(self.COLUMN_COUNT)[:, None] + np.arange(self.ROW_COUNT)).ravel()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.boards, self.heights = [0, 0], [0] * self.COLUMN_COUNT
        if self.np_random.random() < 0.5:
            self._play(1, self._choose_opponent_column())
        return self._get_observation(), {}

    def _get_observation(self) -> np.ndarray:
        return (np.array(self.boards)[:, None] >> self.cell_bits & 1).ravel().astype(np.float32)

    def action_masks(self) -> np.ndarray:
        return np.array(self.heights) < self.ROW_COUNT

    def _add_disc(self, player: int, column: int) -> int:
        return self.boards[player] | 1 << 7 * column + self.heights[column]

    def _would_win(self, player: int, column: int) -> bool:
        board = self._add_disc(player, column)
        # Vertical, the two diagonals, and horizontal.
        return any(board & board >> shift & board >> 2 * shift & board >> 3 * shift for shift in (1, 6, 8, 7))

    def _play(self, player: int, column: int) -> bool:
        """Return whether the move wins."""
        assert self.heights[column] < self.ROW_COUNT
        wins = self._would_win(player, column)
        self.boards[player] = self._add_disc(player, column)
        self.heights[column] += 1
        return wins

    def _choose_opponent_column(self) -> int:
        columns = [column for column, height in enumerate(self.heights) if height < self.ROW_COUNT]
        forced = (column for player in (1, 0) for column in columns if self._would_win(player, column))
        return next(forced, columns[self.np_random.integers(len(columns))])

    def step(self, action: int) -> StepResult:
        reward = float(self._play(0, int(action)))
        if not reward and min(self.heights) < self.ROW_COUNT:
            reward -= self._play(1, self._choose_opponent_column())
        return self._get_observation(), reward, bool(reward) or min(self.heights) == self.ROW_COUNT, False, {}


class MaskedRecallEnv(gym.Env):
    """
    The first observation shows one of four cues, and the last step rewards the action of that index with 1.

    At each step between them a random half of the actions are illegal, and taking one ends the episode. The observation does
    not reveal which, so the optimal return is 1 with memory and masks, 0.25 with masks alone, and near 0 with memory alone.

    :param delay: The number of steps from the cue to the decision.
    """

    CUE_COUNT = 4

    def __init__(self, delay: int = 16):
        self.delay = delay
        self.action_space = spaces.Discrete(self.CUE_COUNT)
        self.observation_space = spaces.Box(0, 1, (self.CUE_COUNT + 1,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.cue, self.step_index = self.np_random.integers(self.CUE_COUNT), 0
        return self._begin_step(), {}

    def _begin_step(self) -> np.ndarray:
        is_decision = self.step_index == self.delay
        self.mask = is_decision | (self.np_random.permutation(self.CUE_COUNT) < self.CUE_COUNT // 2)
        observation = np.zeros(self.CUE_COUNT + 1, np.float32)
        observation[self.cue], observation[-1] = self.step_index == 0, is_decision
        return observation

    def action_masks(self) -> np.ndarray:
        return self.mask

    def step(self, action: int) -> StepResult:
        is_decision, is_legal = self.step_index == self.delay, self.mask[action]
        self.step_index += 1
        return self._begin_step(), float(is_decision and action == self.cue), is_decision or not is_legal, False, {}


class SparseMaskEnv(gym.Env):
    """A timing task: 3 random actions of 5,000 are legal, and an even one has reward 1."""

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(5000)
        self.observation_space = spaces.Box(0, 1, (8,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.np_random.random(8, np.float32), {}

    def action_masks(self) -> np.ndarray:
        mask = np.zeros(5000, bool)
        mask[self.np_random.choice(5000, 3, replace=False)] = True
        return mask

    def step(self, action: int) -> StepResult:
        return self.np_random.random(8, np.float32), float(action % 2 == 0), self.np_random.random() < 0.02, False, {}
