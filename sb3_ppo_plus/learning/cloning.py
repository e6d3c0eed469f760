"""Behavior cloning: fits the actor to observations and the actions that a demonstrator took at them."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from torch.nn import functional as F

from sb3_ppo_plus.actions.distributions import ActionDistribution, SquashedGaussian
from sb3_ppo_plus.buffers.batches import select_batch_rows
from sb3_ppo_plus.learning.optimizers import get_trainable_parameters
from sb3_ppo_plus.observations import Inputs, count_rows, get_components, get_observations, map_components
from sb3_ppo_plus.policies import PPOPlusPolicy, TrainingStage

BATCH_SIZE = 256
LEARNING_RATE = 3e-3
# A deterministic clone would give the critics no other actions to compare. These terms keep it stochastic.
ENTROPY_WEIGHT = 0.3
LOG_STD_WEIGHT = 0.1
SATURATION_WEIGHT = 0.005
UNIT_GAUSSIAN_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


def stack_observations(observations: Any) -> Any:
    """Map an array, a tensor, a list, a dict of those or a list of dicts to an array or a dict of arrays."""
    if isinstance(observations, (list, tuple)) and observations and isinstance(observations[0], dict):
        observations = {key: [observation[key] for observation in observations] for key in observations[0]}
    return map_components(lambda _, values: np.asarray(values.cpu() if th.is_tensor(values) else values), observations)


def convert_demonstrations(policy: PPOPlusPolicy, observations: Any, actions: Any) -> tuple[PyTorchObs, th.Tensor]:
    """Validate demonstrations in the env's units, and return the policy's inputs and the raw actions."""
    actions, space, transform = stack_observations(actions), policy.action_space, policy.action_transform
    row_counts = {len(component) for component in get_components(observations).values()}
    if row_counts != {len(actions)} or not len(actions) or actions[0].size != transform.action_dim:
        raise ValueError(
            f"actions must have one row of shape {space.shape} for each of the {count_rows(observations)} observations, "
            f"and at least one. Its shape is {actions.shape}."
        )
    for name, array in [("actions", actions), *(("observations", part) for part in get_components(observations).values())]:
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds NaN or infinity, in row {np.argwhere(~np.isfinite(array))[0, 0]}.")
    actions = actions.reshape(-1, *transform.shape)
    if isinstance(space, spaces.Box):
        actions = policy.clip_action(actions)
        actions = policy.scale_action(actions) if policy.squash_output else actions
    raw_actions = transform.to_raw_actions(th.tensor(actions, dtype=th.float32, device=policy.device))
    if not isinstance(space, spaces.Box):
        is_valid = transform.encode_actions(raw_actions).sum(1) == transform.action_dim
        if not is_valid.all():
            raise ValueError(
                f"actions[{is_valid.int().argmin()}] is {actions[is_valid.int().argmin()]}, which is not in {space}."
            )
    return policy.obs_to_tensor(observations)[0], raw_actions


def compute_cloning_loss(distribution: ActionDistribution, raw_actions: th.Tensor) -> th.Tensor:
    if not isinstance(distribution, SquashedGaussian):
        return -(distribution.compute_log_probs(raw_actions[:, None])[:, 0] + ENTROPY_WEIGHT * distribution.entropy()).mean()
    transform = distribution.transform
    # After the squashing, since an action at its bound has an unbounded raw action.
    action_loss = F.mse_loss(transform.encode_actions(distribution.mean), transform.encode_actions(raw_actions))
    # The critics need varied actions, so the mean is kept from deep saturation, and the noise is wider where it saturates.
    saturation = -distribution.transform.compute_log_derivatives(distribution.mean).clamp(max=0)
    target_log_std = transform.target_entropy / transform.action_dim - UNIT_GAUSSIAN_ENTROPY + saturation.detach() / 2
    return (
        action_loss + SATURATION_WEIGHT * saturation.mean() + LOG_STD_WEIGHT * F.mse_loss(distribution.log_std, target_log_std)
    )


def clone_actions(policy: PPOPlusPolicy, inputs: Inputs, raw_actions: th.Tensor, gradient_steps: int) -> None:
    # In this stage the backward passes below do not update the normalizer.
    policy.set_stage(TrainingStage.LEARNING)
    policy.observation_normalizer.update(get_observations(inputs))
    optimizer = th.optim.Adam(get_trainable_parameters(policy.optimizer), LEARNING_RATE, fused=True)
    schedule = th.optim.lr_scheduler.LinearLR(optimizer, 1, 0, gradient_steps)
    policy.set_training_mode(True)
    try:
        for _ in range(gradient_steps):
            rows = th.randint(len(raw_actions), (BATCH_SIZE,), device=raw_actions.device)
            optimizer.zero_grad()
            compute_cloning_loss(policy.compute_distribution(select_batch_rows(inputs, rows)), raw_actions[rows]).backward()
            optimizer.step()
            schedule.step()
    finally:
        policy.set_training_mode(False)
        policy.set_stage(TrainingStage.CLONED)
        # The moments and the online weights are those of the previous policy.
        policy.optimizer.state.clear()
