"""Lines 15 and 16 of Algorithm 1 as the presets run them: new one-step targets at every critic step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_ppo_plus import losses
from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.actions.box_transforms import BoxTransform
from sb3_ppo_plus.actions.distributions import SquashedGaussian
from sb3_ppo_plus.buffers.batches import SequenceBatch, map_tensors, select_batch_rows
from sb3_ppo_plus.config.resolved import CriticSettings
from sb3_ppo_plus.learning.critic_targets import (
    MAX_PRECOMPUTED_VALUE_COUNT,
    CriticBatch,
    CriticBatchSampler,
    StateActionBatch,
    encode_state_actions,
)
from sb3_ppo_plus.learning.replay_reader import ReplayReader
from sb3_ppo_plus.networks.critic_heads import CriticInputs
from sb3_ppo_plus.policies import PPOPlusPolicy


class TargetQuery(NamedTuple):
    """Next states with one sampled action each, its ``log_probs`` [B, 1], and the ``rewards`` and ``discounts`` [B]."""

    inputs: CriticInputs
    log_probs: th.Tensor
    rewards: th.Tensor
    discounts: th.Tensor
    min_q_weight: float


def compute_one_step_targets(policy: PPOPlusPolicy, query: TargetQuery) -> th.Tensor:
    """Return [B, 2]."""
    temperature = policy.value_scaler.compute_critic_temperature()
    values = losses.compute_soft_q(policy.run_critics(query.inputs), query.log_probs, temperature).transpose(1, 2)
    rewards, discounts = query.rewards[None], query.discounts[None]
    targets = losses.compute_td_targets(rewards, discounts, values, values, th.zeros_like(rewards), query.min_q_weight)
    return targets[:, 0].T.contiguous()


class OneStepCriticBatchSampler(CriticBatchSampler):
    """
    For a Gaussian actor on features that the critics do not train. The actor is then constant during their update, so it
    runs once on each state, and the critics' inputs are prepared for many steps at a time.
    """

    def __init__(self, policy: PPOPlusPolicy, accelerator: Accelerator, reader: ReplayReader, settings: CriticSettings):
        super().__init__(policy, accelerator, reader, settings)
        self.is_evaluated = np.zeros(len(self.replay.has_transition), bool)
        self.gaussians = th.empty(len(self.is_evaluated), 2, policy.action_transform.action_dim, device=policy.device)

    def iterate_batches(self, batch_count: int) -> Iterator[CriticBatch]:
        policy, batch_size = self.policy, self.settings.batch_size
        sample_sequences = self.replay.create_sequence_sampler(self.settings.prefer_recent)
        block_size, compute_targets = max(MAX_PRECOMPUTED_VALUE_COUNT // (2 * batch_size * policy.critic_width), 1), None
        for remaining_count in range(batch_count, 0, -block_size):
            samples = [self._sample_rows(sample_sequences, batch_size) for _ in range(min(remaining_count, block_size))]
            sequences = self.replay.get_sequences(np.hstack([sample.rows[:, order] for sample, order in samples]))
            inputs = encode_state_actions(policy, self._gather_state_actions(sequences.rows[0]))
            queries = map_tensors(th.Tensor.contiguous, self.create_query(sequences))
            for start in range(0, sequences.rows.size, batch_size):
                rows = slice(start, start + batch_size)
                query = select_batch_rows(queries, rows)
                compute_targets = compute_targets or self.accelerator.bind(compute_one_step_targets, policy, query)
                yield CriticBatch(select_batch_rows(inputs, rows), compute_targets(query))

    @th.no_grad()
    def create_query(self, sequences: SequenceBatch) -> TargetQuery:
        next_rows = sequences.next_rows[0]
        actions = self._get_distribution(next_rows).sample_weighted_actions(1)
        inputs = encode_state_actions(self.policy, StateActionBatch(self.reader.gather_inputs(next_rows), actions.raw_actions))
        rewards, discounts = self._gather_rewards_and_discounts(sequences)
        return TargetQuery(inputs, actions.log_probs, rewards[0], discounts[0], self.settings.min_q_weight)

    def _get_distribution(self, rows: np.ndarray) -> SquashedGaussian:
        new_rows, to_tensor = np.unique(rows[~self.is_evaluated[rows]]), self.reader.to_tensor
        for start in range(0, len(new_rows), self.chunk_size):
            chunk = new_rows[start : start + self.chunk_size]
            distribution = self.policy.compute_distribution(self.reader.gather_inputs(chunk))
            assert isinstance(distribution, SquashedGaussian)
            self.gaussians[to_tensor(chunk)] = th.stack([distribution.mean, distribution.log_std], 1)
        self.is_evaluated[new_rows] = True
        assert isinstance(self.policy.action_transform, BoxTransform)
        mean, log_std = self.gaussians[to_tensor(rows)].unbind(1)
        return SquashedGaussian(self.policy.action_transform, mean, log_std)
