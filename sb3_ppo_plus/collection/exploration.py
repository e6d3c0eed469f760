"""
The noise from which actions are sampled.

Independent noise averages out within a few steps, so it stays near the initial states. Where no reward leads away from them,
serially correlated noise reaches a distant goal. It leaves each step's action distribution standard, and the critics are
off-policy, so it adds no bias unless the executed actions enter the surrogate.
"""

import math

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_ppo_plus.actions.transforms import ActionTransform
from sb3_ppo_plus.buffers.batches import TransitionBatch
from sb3_ppo_plus.buffers.replay import TERMINAL
from sb3_ppo_plus.policies import PPOPlusPolicy

NOISE_CORRELATION = 0.95
# Correlated noise slows learning from dense rewards, so it ends after this many rollouts with informative ones.
INFORMATIVE_ROLLOUT_COUNT = 20
MIN_TRANSITION_COUNT = 64
# Relative to the largest reward. It allows for rounding in float32.
RESIDUAL_TOLERANCE = 1e-4


def has_sparse_rewards(transitions: TransitionBatch, transform: ActionTransform, device: th.device) -> bool:
    """Return whether no state was better than another: none was terminal, and rewards were a constant less an action cost."""
    rewards = transitions.rewards
    if len(rewards) < MIN_TRANSITION_COUNT or (transitions.successors == TERMINAL).any():
        return False
    # With more coefficients than half of the rewards, a fit would prove little.
    if 6 * transform.action_dim < len(rewards):
        actions = transform.to_actions(th.as_tensor(transitions.raw_actions, device=device)).reshape(len(rewards), -1)
        values = actions.cpu().numpy().astype(np.float64)
        features = np.column_stack([np.ones(len(rewards)), values, np.abs(values), np.square(values)])
        residuals = rewards - features @ np.linalg.lstsq(features, rewards)[0]
    else:
        residuals = rewards
    return bool(np.ptp(residuals) <= RESIDUAL_TOLERANCE * np.abs(rewards).max())


def count_correlated_rollouts(count: int, is_first: bool, rollouts: list[TransitionBatch], policy: PPOPlusPolicy) -> int:
    """
    Return the number of informative rollouts that are still to have correlated noise, given the ``count`` before an update.

    :param is_first: Whether this is the model's first update. Only sparse rewards there begin the correlated noise.
    """
    if not (rollouts and (is_first or count) and isinstance(policy.action_space, spaces.Box)):
        return count
    if has_sparse_rewards(rollouts[-1], policy.action_transform, policy.device):
        return INFORMATIVE_ROLLOUT_COUNT if is_first else count
    return max(count - 1, 0)


class ExplorationNoise:
    """Standard normal noise. While ``is_correlated``, it is a first-order autoregressive process in each env."""

    def __init__(self, env_count: int, action_dim: int):
        self.shape = (env_count, action_dim)
        self.is_correlated = False
        self.previous: th.Tensor | None = None

    def sample_steps(self, step_count: int, device: th.device) -> tuple[th.Tensor, ...]:
        """Return [n_envs, action_dim] for each step. Sampling a whole rollout at once is faster."""
        steps = th.randn(step_count * self.shape[0], self.shape[1], device=device).split(self.shape[0])
        for noise in steps if self.is_correlated else ():
            if self.previous is not None:
                noise.mul_(math.sqrt(1 - NOISE_CORRELATION**2)).add_(self.previous, alpha=NOISE_CORRELATION)
            self.previous = noise
        return steps
