"""A linear system with a quadratic cost, where a linear Gaussian policy's Q and gradient are known in closed form."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import linalg

GAMMA = 0.95
# GAMMA**EPISODE_STEPS < 0.01, so truncation discards under 1% of the discounted weight.
EPISODE_STEPS = 100
ACTION_STD = 0.5


def compute_spectral_radius(matrix: np.ndarray) -> float:
    return np.abs(linalg.eigvals(matrix)).max()


class LinearSystem(gym.Env):
    """
    ``x' = A x + B u`` from ``x ~ N(0, I)``, with a reward of ``-(|x|^2 + |u|^2) / dim``. A and B are random; A is stable.

    A *gain* K, [action_dim, dim], defines the policy ``u ~ N(K x, ACTION_STD^2 I)``. Leading axes are batch axes.
    """

    def __init__(self, dim: int, seed: int):
        rng, action_dim = np.random.default_rng(seed), math.ceil(dim / 3)
        self.dim = dim
        self.a, self.b = np.split(rng.normal(0, 1 / math.sqrt(dim), (dim, dim + action_dim)), [dim], 1)
        self.a *= 0.9 / compute_spectral_radius(self.a)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (dim,))
        # Placeholder bounds, so that the policy has no tanh.
        self.action_space = gym.spaces.Box(-1e6, 1e6, (action_dim,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.step_count = self.np_random.normal(size=self.dim), 0
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state, reward = self.compute_transition(self.state, action)
        self.step_count += 1
        return self.state.astype(np.float32), float(reward), False, self.step_count == EPISODE_STEPS, {}

    def compute_transition(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the next states and the rewards."""
        return states @ self.a.T + actions @ self.b.T, -((states**2).sum(-1) + (actions**2).sum(-1)) / self.dim

    def sample_episodes(self, gain: np.ndarray, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the states and the actions, each [episode_count, EPISODE_STEPS, ...]."""
        states, actions, state = [], [], rng.normal(size=(episode_count, self.dim))
        for _ in range(EPISODE_STEPS):
            states.append(state)
            actions.append(rng.normal(state @ gain.T, ACTION_STD))
            state, _ = self.compute_transition(state, actions[-1])
        return np.stack(states, 1), np.stack(actions, 1)

    def _compute_discounted_closed_loop(self, gain: np.ndarray) -> np.ndarray:
        closed_loop = math.sqrt(GAMMA) * (self.a + self.b @ gain)
        if compute_spectral_radius(closed_loop) >= 1:
            raise ValueError("gain is unstable: the spectral radius of sqrt(GAMMA) (A + B gain) is at least 1.")
        return closed_loop

    def _compute_cost_matrix(self, gain: np.ndarray) -> np.ndarray:
        """Return P, such that ``V(x) = -x' P x - constant``."""
        return linalg.solve_discrete_lyapunov(
            self._compute_discounted_closed_loop(gain).T, (np.eye(self.dim) + gain.T @ gain) / self.dim
        )

    def compute_values(self, gain: np.ndarray, states: np.ndarray) -> np.ndarray:
        cost = self._compute_cost_matrix(gain)
        noise_cost = ACTION_STD**2 * (len(gain) / self.dim + GAMMA * np.trace(self.b.T @ cost @ self.b))
        return -(states @ cost * states).sum(-1) - noise_cost / (1 - GAMMA)

    def compute_q_values(self, gain: np.ndarray, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        next_states, rewards = self.compute_transition(states, actions)
        return rewards + GAMMA * self.compute_values(gain, next_states)

    def compute_gradient(self, gain: np.ndarray) -> np.ndarray:
        """Return the gradient of the expected discounted return with respect to ``gain``."""
        source_covariance = np.eye(self.dim) + GAMMA / (1 - GAMMA) * ACTION_STD**2 * self.b @ self.b.T
        discounted_covariance = linalg.solve_discrete_lyapunov(self._compute_discounted_closed_loop(gain), source_covariance)
        natural_gradient = gain / self.dim + GAMMA * self.b.T @ self._compute_cost_matrix(gain) @ (self.a + self.b @ gain)
        return -2 * natural_gradient @ discounted_covariance
