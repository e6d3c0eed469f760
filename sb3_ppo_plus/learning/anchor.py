"""
Keeps a cloned policy near its clone while the critics are unreliable.

A good policy's data has few of the other actions, so the critics' early action gradients are largely error. Following them
causes a performance collapse. A decaying penalty on the KL divergence from the clone admits each change gradually, so that its
data corrects the critics first.
"""

from typing import NamedTuple

import torch as th

from sb3_ppo_plus import losses
from sb3_ppo_plus.acceleration.compilation import BoundFunction
from sb3_ppo_plus.actions.distributions import WeightedActions
from sb3_ppo_plus.observations import Inputs
from sb3_ppo_plus.policies import PPOPlusPolicy
from sb3_ppo_plus.policy_base import get_uncompiled_policy

ANCHOR_STATE_COUNT = 256
ANCHOR_SAMPLE_COUNT = 8


class AnchorBatch(NamedTuple):
    """States from replay, the clone's ``actions`` at them, and the penalty's ``coefficient``."""

    observations: Inputs
    actions: WeightedActions
    coefficient: th.Tensor


def _sample_actions(policy: PPOPlusPolicy, observations: Inputs) -> WeightedActions:
    return policy.compute_distribution(observations).sample_weighted_actions(ANCHOR_SAMPLE_COUNT, antithetic=True)


def copy_anchor_weights(policy: PPOPlusPolicy) -> dict[str, th.Tensor]:
    module = BoundFunction(_sample_actions, get_uncompiled_policy(policy))
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return {name: tensor.detach().cpu().clone() for name, tensor in tensors if not name.startswith("policy.critics.")}


@th.no_grad()
def create_anchor_batch(
    policy: PPOPlusPolicy, weights: dict[str, th.Tensor], observations: Inputs, coefficient: float
) -> AnchorBatch:
    """:param weights: From ``copy_anchor_weights``."""
    module = BoundFunction(_sample_actions, get_uncompiled_policy(policy))
    weights = {name: tensor.to(policy.device) for name, tensor in weights.items()}
    actions = th.func.functional_call(module, weights, (observations,))
    return AnchorBatch(observations, actions, actions.log_probs.new_tensor(coefficient))


def compute_anchor_loss(policy: PPOPlusPolicy, batch: AnchorBatch) -> th.Tensor:
    log_probs = policy.compute_distribution(batch.observations).compute_log_probs(batch.actions.raw_actions)
    return batch.coefficient * losses.compute_approx_kl(log_probs - batch.actions.log_probs, batch.actions.sample_weights)
