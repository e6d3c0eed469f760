"""Lines 14 to 18 of Algorithm 1: fit the critics to the current policy, on replay."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import explained_variance
from torch.nn import functional as F

from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.config.resolved import CriticSettings
from sb3_ppo_plus.learning.critic_targets import (
    CriticBatch,
    CriticBatchSampler,
    RecurrentCriticBatchSampler,
    StateActionBatch,
    encode_state_actions,
)
from sb3_ppo_plus.learning.one_step_targets import OneStepCriticBatchSampler
from sb3_ppo_plus.learning.optimizers import get_trainable_parameters
from sb3_ppo_plus.learning.replay_reader import ReplayReader
from sb3_ppo_plus.policies import PPOPlusPolicy

LOGGED_BATCH_COUNT = 8


class CriticLoss(NamedTuple):
    """:param q_values: [2, B]"""

    loss: th.Tensor
    q_values: th.Tensor


def create_critic_batch_sampler(
    policy: PPOPlusPolicy, accelerator: Accelerator, reader: ReplayReader, settings: CriticSettings
) -> CriticBatchSampler:
    has_constant_gaussian = (
        isinstance(policy.action_space, spaces.Box) and policy.has_fixed_actor_features and not policy.learns_features
    )
    if has_constant_gaussian and settings.td_steps == settings.target_update_interval == 1:
        return OneStepCriticBatchSampler(policy, accelerator, reader, settings)
    sampler_class = RecurrentCriticBatchSampler if policy.state_dim else CriticBatchSampler
    return sampler_class(policy, accelerator, reader, settings)


def compute_critic_loss(policy: PPOPlusPolicy, batch: CriticBatch) -> CriticLoss:
    inputs = encode_state_actions(policy, batch.inputs) if isinstance(batch.inputs, StateActionBatch) else batch.inputs
    q_values = policy.run_critics(inputs).squeeze(-1)
    return CriticLoss(F.mse_loss(q_values, batch.targets.T), q_values.detach())


def fit_critics(
    policy: PPOPlusPolicy, accelerator: Accelerator, batches: Iterable[CriticBatch], trains_shared_encoders: bool
) -> dict[str, float]:
    """Take one optimizer step on each of the contiguous ``batches``. Return the last few's metrics, in the env's units."""
    optimizer, frozen_encoders = policy.critic_optimizer, [] if trains_shared_encoders else policy.get_shared_encoders()
    parameters = get_trainable_parameters(optimizer, frozen_encoders)
    history: deque[tuple[th.Tensor, th.Tensor]] = deque(maxlen=LOGGED_BATCH_COUNT)
    # A shared extractor still holds the actor's gradients.
    optimizer.zero_grad()
    for module in (*policy.get_critic_encoders(), policy.critics):
        module.train(module not in frozen_encoders)
    compute_gradients = None
    for batch in batches:
        compute_gradients = compute_gradients or accelerator.bind(compute_critic_loss, policy, batch, parameters)
        history.append((compute_gradients(batch).q_values, batch.targets))
        optimizer.step()
    optimizer.zero_grad()
    policy.set_training_mode(False)

    value_unit = policy.value_scaler.compute_value_unit().item()
    recent_q_values, recent_targets = zip(*history, strict=True)
    q_values, targets = (
        tensor.cpu().double() * value_unit for tensor in (th.cat(recent_q_values, 1).T, th.cat(recent_targets))
    )
    return {
        "value_loss": F.mse_loss(q_values, targets).item(),
        "explained_variance": explained_variance(q_values.flatten().numpy(), targets.flatten().numpy()),
        "q_mean": q_values.mean().item(),
        "critic_disagreement": (q_values[:, 0] - q_values[:, 1]).abs().mean().item(),
    }
