"""Lines 15 and 16 of Algorithm 1: sample minibatches from replay, with targets for the current policy."""

import math
from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_ppo_plus import losses
from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.acceleration.module_state import ModuleState
from sb3_ppo_plus.buffers.batches import SequenceBatch, evaluate_in_chunks, limit_chunk_size, map_tensors, select_batch_rows
from sb3_ppo_plus.buffers.replay import SequenceSampler
from sb3_ppo_plus.config.resolved import CriticSettings
from sb3_ppo_plus.learning.replay_reader import ReplayReader
from sb3_ppo_plus.networks.critic_heads import CriticInputs
from sb3_ppo_plus.networks.reward_statistics import replace_outliers
from sb3_ppo_plus.observations import Inputs
from sb3_ppo_plus.policies import PPOPlusPolicy

EVALUATION_CHUNK_SIZE = 1024
MAX_PRECOMPUTED_VALUE_COUNT = 2**21
# A target costs as much as the step that learns from it.
TARGET_REUSE_COUNT = 2


class StateActionBatch(NamedTuple):
    """:param raw_actions: [B, 1, D]"""

    observations: Inputs
    raw_actions: th.Tensor


class CriticBatch(NamedTuple):
    """
    :param inputs: ``CriticInputs`` if the features extractor has no parameters, since they can then be computed in advance.
    :param targets: [B, 2], in the critics' units.
    """

    inputs: CriticInputs | StateActionBatch
    targets: th.Tensor


class SuccessorBatch(NamedTuple):
    """Next states, with the raw actions [B, 1, D] that were executed there and their log-probabilities, if needed."""

    observations: Inputs
    raw_actions: th.Tensor | None = None
    log_probs: th.Tensor | None = None


class SuccessorValues(NamedTuple):
    """Each critic's soft value [2, B]; and for the executed action, each critic's Q [2, B] and its Retrace coefficient [B]."""

    values: th.Tensor
    q_values: th.Tensor
    coefficients: th.Tensor


def evaluate_successors(policy: PPOPlusPolicy, batch: SuccessorBatch) -> SuccessorValues:
    distribution, features = policy.get_distribution_and_critic_features(batch.observations)
    actions = distribution.sample_weighted_actions(1)
    raw_actions, coefficients = actions.raw_actions, features.new_zeros(len(features))
    if batch.raw_actions is not None and batch.log_probs is not None:
        log_ratios = distribution.compute_log_probs(batch.raw_actions)[:, 0] - batch.log_probs
        coefficients = losses.compute_retrace_coefficients(log_ratios, raw_actions.shape[-1])
        raw_actions = th.cat([raw_actions, batch.raw_actions], 1)
    q_values = policy.run_critics(policy.create_critic_inputs(features, raw_actions))
    soft_q = policy.add_entropy_bonus(q_values[..., : actions.log_probs.shape[1]], actions.log_probs, distribution)
    return SuccessorValues(losses.compute_expectation(soft_q, actions.sample_weights), q_values[..., -1], coefficients)


def encode_state_actions(policy: PPOPlusPolicy, batch: StateActionBatch) -> CriticInputs:
    return policy.create_critic_inputs(policy.encode_for_critics(batch.observations), batch.raw_actions)


class CriticBatchSampler:
    def __init__(self, policy: PPOPlusPolicy, accelerator: Accelerator, reader: ReplayReader, settings: CriticSettings):
        self.policy = policy
        self.accelerator = accelerator
        self.reader = reader
        self.replay = reader.replay
        self.settings = settings
        # Convolutions are faster in that memory format, but a user's module or hook may call view(), which fails on it.
        self.uses_channels_last = policy.has_cnn and ModuleState(policy).is_traceable
        self.chunk_size = limit_chunk_size(EVALUATION_CHUNK_SIZE, 2 * policy.action_transform.action_dim, policy.device)
        scaler = policy.value_scaler
        self.value_unit = scaler.compute_value_unit()
        self.reward_reference = (scaler.reward_statistics.reference * scaler.normalizes.round()).item()

    def iterate_batches(self, batch_count: int) -> Iterator[CriticBatch]:
        batch_size, interval = self.settings.batch_size, self.settings.target_update_interval
        sample_sequences = self.replay.create_sequence_sampler(self.settings.prefer_recent)
        for remaining_count in range(batch_count, 0, -interval):
            step_count = min(remaining_count, interval)
            row_count = math.ceil(step_count / TARGET_REUSE_COUNT) * batch_size
            sequences, order = self._sample_rows(sample_sequences, row_count)
            rows = sequences.rows.ravel()[order]
            targets = self.compute_targets(sequences).flatten(1).T[self.reader.to_tensor(order)].contiguous()
            slices = [slice(start, start + batch_size) for start in range(0, row_count, batch_size)]
            if self.policy.learns_features or row_count * self.policy.critic_width > MAX_PRECOMPUTED_VALUE_COUNT:
                # Images and wide inputs are gathered one minibatch at a time, to bound the memory.
                for part in islice(cycle(slices), step_count):
                    yield CriticBatch(self._gather_state_actions(rows[part]), targets[part])
            else:
                batch = CriticBatch(encode_state_actions(self.policy, self._gather_state_actions(rows)), targets)
                yield from islice(cycle(select_batch_rows(batch, part) for part in slices), step_count)

    def _sample_rows(self, sample_sequences: SequenceSampler, row_count: int) -> tuple[SequenceBatch, np.ndarray]:
        """Return sequences, and ``row_count`` indices into their flattened steps, in the order in which they are learned."""
        td_steps = self.settings.td_steps
        # A short interval uses fewer steps of each sequence, or a minibatch would be a few runs of consecutive steps.
        rows_per_sequence = min(td_steps, math.ceil(self.settings.target_update_interval / TARGET_REUSE_COUNT))
        sequences = sample_sequences(math.ceil(row_count / rows_per_sequence), td_steps)
        return sequences, np.random.permutation(sequences.rows.size)[:row_count]

    @th.no_grad()
    def compute_targets(self, sequences: SequenceBatch) -> th.Tensor:
        """Return each critic's target for each transition, [2, N, S]. One extends to the next multiple of ``td_steps``."""
        successors, (rewards, discounts) = self._evaluate_successors(sequences), self._gather_rewards_and_discounts(sequences)
        is_within_limit = np.arange(1, len(rewards) + 1)[:, None] % self.settings.td_steps > 0
        return losses.compute_td_targets(
            rewards,
            discounts,
            successors.values,
            successors.q_values,
            self.settings.trace_decay * successors.coefficients * self.reader.to_tensor(sequences.continues & is_within_limit),
            self.settings.min_q_weight,
        )

    def _gather_rewards_and_discounts(self, sequences: SequenceBatch) -> tuple[th.Tensor, th.Tensor]:
        """Return both as [N, S], with the rewards in the critics' units."""
        to_tensor = self.reader.to_tensor
        rewards = replace_outliers(self.replay.rewards[sequences.rows], sequences.terminated, self.reward_reference)
        return to_tensor(rewards) / self.value_unit, self.settings.gamma * to_tensor(~sequences.terminated)

    def _evaluate_successors(self, sequences: SequenceBatch) -> SuccessorValues:
        """Return fields whose last dimensions are [N, S]."""
        shape, next_rows = sequences.rows.shape, sequences.next_rows.ravel()
        successors = evaluate_in_chunks(
            lambda part: self._evaluate_rows(next_rows[part], shape[0] > 1), len(next_rows), self.chunk_size, dim=-1
        )
        return map_tensors(lambda field: field.unflatten(-1, shape), successors)

    def _evaluate_rows(self, rows: np.ndarray, with_executed_actions: bool) -> SuccessorValues:
        executed = (self.replay.raw_actions[rows, None], self.replay.log_probs[rows]) if with_executed_actions else ()
        batch = SuccessorBatch(self.reader.gather_inputs(rows), *map(self.reader.to_tensor, executed))
        return self.accelerator.call(evaluate_successors, self.policy, batch)

    def _gather_state_actions(self, rows: np.ndarray) -> StateActionBatch:
        inputs = self.reader.gather_inputs(rows, with_masks=False)
        if self.uses_channels_last:
            inputs = map_tensors(lambda part: part.clone(memory_format=th.channels_last) if part.dim() == 4 else part, inputs)
        return StateActionBatch(inputs, self.reader.to_tensor(self.replay.raw_actions[rows, None]))


class RecurrentCriticBatchSampler(CriticBatchSampler):
    """Keeps each sequence's steps together and in order, so that the policy unrolls through them."""

    def _sample_rows(self, sample_sequences: SequenceSampler, row_count: int) -> tuple[SequenceBatch, np.ndarray]:
        length = self.policy.sequence_length
        return sample_sequences(row_count // length, length), np.arange(row_count).reshape(length, -1).T.ravel()

    def _evaluate_successors(self, sequences: SequenceBatch) -> SuccessorValues:
        length, sequence_count = sequences.rows.shape

        def evaluate_chunk(part: slice) -> SuccessorValues:
            # Each row and then its successor, without repeats. An unroll must read an episode's first observation too.
            pairs = np.stack([sequences.rows[:, part].T, sequences.next_rows[:, part].T], -1)
            is_new = np.diff(pairs.reshape(len(pairs), -1), prepend=-1).ravel() != 0
            indices = self.reader.to_tensor((is_new.cumsum() - 1).reshape(pairs.shape)[..., 1].T.copy())
            return map_tensors(lambda field: field[..., indices], self._evaluate_rows(pairs.ravel()[is_new], True))

        return evaluate_in_chunks(evaluate_chunk, sequence_count, math.ceil(self.chunk_size / length), dim=-1)
