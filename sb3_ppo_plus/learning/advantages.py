"""Lines 19 and 20 of Algorithm 1: evaluate the latest rollout with the critics."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch as th

from sb3_ppo_plus import losses
from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.buffers.batches import RolloutBatch, evaluate_in_chunks, limit_chunk_size, select_batch_rows
from sb3_ppo_plus.observations import convert_to_policy_input
from sb3_ppo_plus.policies import PPOPlusPolicy

EVALUATION_CHUNK_SIZE = 256


class AdvantageQuery(NamedTuple):
    rollout: RolloutBatch
    sample_count: int
    executed_only: bool


class Advantages(NamedTuple):
    """
    The actions of the surrogate, as in ``WeightedActions``, their advantages [B, K] in the critics' units, and entropies [B].

    :param raw_log_probs: The ratio's denominator, as from ``compute_raw_log_probs``.
    """

    raw_actions: th.Tensor
    raw_log_probs: th.Tensor
    sample_weights: th.Tensor
    advantages: th.Tensor
    entropies: th.Tensor


class RolloutValues(NamedTuple):
    values: th.Tensor
    q_values: th.Tensor


class RolloutLogProbs(NamedTuple):
    log_probs: th.Tensor


class RolloutFeatures(NamedTuple):
    features: th.Tensor


@th.no_grad()
def _evaluate_rollout[Result: tuple](
    policy: PPOPlusPolicy, function: Callable[[RolloutBatch], Result], rollout: RolloutBatch, sample_count: int = 1
) -> Result:
    chunk_size = limit_chunk_size(EVALUATION_CHUNK_SIZE, sample_count * policy.action_transform.action_dim, policy.device)
    # A chunk holds whole sequences, as the actor's minibatches do, so that both unroll alike.
    chunk_size = math.ceil(chunk_size / policy.sequence_length) * policy.sequence_length
    return evaluate_in_chunks(lambda rows: function(select_batch_rows(rollout, rows)), len(rollout.raw_actions), chunk_size)


def encode_rollout(policy: PPOPlusPolicy, rollout: RolloutBatch) -> RolloutBatch:
    """Replace the observations with their features, for a policy that ``has_fixed_actor_features``."""
    (features,) = _evaluate_rollout(
        policy, lambda chunk: RolloutFeatures(policy.encode_for_actor(chunk.observations)), rollout
    )
    inputs = convert_to_policy_input(rollout.observations)
    return rollout._replace(observations=inputs._replace(observations=features, is_encoded=True))


def compute_advantages(policy: PPOPlusPolicy, query: AdvantageQuery) -> Advantages:
    distribution, features = policy.get_distribution_and_critic_features(query.rollout.observations)
    actions = distribution.sample_weighted_actions(query.sample_count, antithetic=not query.executed_only)
    soft_q = policy.compute_soft_q_values(distribution, features, actions)
    values = losses.compute_expectation(soft_q, actions.sample_weights)
    entropies = -losses.compute_expectation(actions.log_probs, actions.sample_weights)
    if query.executed_only:
        actions = distribution.weight_uniformly(query.rollout.raw_actions[:, None])
        soft_q = policy.compute_soft_q_values(distribution, features, actions)
        # The ratio's denominator is the policy that acted, which under actor_averaging is not the one being stepped.
        raw_log_probs = query.rollout.log_probs[:, None] + distribution.transform.compute_log_det_jacobian(actions.raw_actions)
    else:
        raw_log_probs = distribution.compute_raw_log_probs(actions.raw_actions)
    return Advantages(actions.raw_actions, raw_log_probs, actions.sample_weights, soft_q - values[:, None], entropies)


def estimate_advantages(
    policy: PPOPlusPolicy, accelerator: Accelerator, rollout: RolloutBatch, sample_count: int, executed_only: bool
) -> Advantages:
    """
    Return ``A = (Q - alpha log pi) - E_pi[Q - alpha log pi]``, where Q is the critics' mean.

    :param sample_count: The number of actions that estimate the expectation, where it is not exact.
    :param executed_only: Evaluate the executed action, as the paper does, instead of all the actions in the expectation.
    """
    evaluate = partial(accelerator.call, compute_advantages, policy)
    return _evaluate_rollout(
        policy, lambda chunk: evaluate(AdvantageQuery(chunk, sample_count, executed_only)), rollout, sample_count
    )


def compute_rollout_log_probs(policy: PPOPlusPolicy, rollout: RolloutBatch) -> th.Tensor:
    """Return the log-probability of each executed action. One batch is much faster than one call at each step."""

    def evaluate_chunk(chunk: RolloutBatch) -> RolloutLogProbs:
        return RolloutLogProbs(policy.compute_distribution(chunk.observations).compute_log_probs(chunk.raw_actions[:, None]))

    return _evaluate_rollout(policy, evaluate_chunk, rollout).log_probs


def estimate_rollout_values(policy: PPOPlusPolicy, rollout: RolloutBatch) -> RolloutValues:
    """Return the states' soft values and the executed actions' soft Q values, in the environment's units."""

    def evaluate_chunk(chunk: RolloutBatch) -> RolloutValues:
        distribution, features = policy.get_distribution_and_critic_features(chunk.observations)
        soft_q = policy.compute_soft_q_values(
            distribution, features, distribution.weight_uniformly(chunk.raw_actions[:, None])
        )
        return RolloutValues(
            policy.compute_soft_values(distribution, features), soft_q * policy.value_scaler.compute_value_unit()
        )

    return _evaluate_rollout(policy, evaluate_chunk, rollout)
