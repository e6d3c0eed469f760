"""Named batches. B is a number of states, and D the length of a raw action."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_ppo_plus.actions.masks import compute_legal_count_bound
from sb3_ppo_plus.observations import Inputs, PolicyInput

# Temporary tensors with more values than this miss the processor's cache, and are page-faulted in at each allocation.
MAX_CHUNK_VALUE_COUNT = 2**18
# With fewer rows than this, reading the weights takes longer than multiplying by them.
MIN_CHUNK_SIZE = 32


class RolloutBatch(NamedTuple):
    """The steps of a rollout: ``raw_actions`` [B, D], their ``log_probs`` when they were sampled, and each t."""

    observations: Inputs
    raw_actions: th.Tensor
    log_probs: th.Tensor
    episode_steps: th.Tensor


class TransitionBatch(NamedTuple):
    """
    What the replay buffer stores of each step, besides its observation. It allocates, saves and loads every field here.

    :param successors: The row of the next observation, or ``TERMINAL``.
    """

    raw_actions: np.ndarray
    rewards: np.ndarray
    log_probs: np.ndarray
    successors: np.ndarray


class SequenceBatch(NamedTuple):
    """
    Indices of S sequences of N transitions in the replay buffer. Each field is [N, S].

    :param next_rows: The row of each next observation. It is undefined where ``terminated`` is true.
    :param continues: Whether the next row has a transition, which is then the sequence's next element.
    """

    rows: np.ndarray
    next_rows: np.ndarray
    terminated: np.ndarray
    continues: np.ndarray


def attach_context(
    observations: PyTorchObs,
    to_tensor: Callable[[np.ndarray], th.Tensor],
    masks: np.ndarray | None = None,
    states: np.ndarray | None = None,
    is_start: np.ndarray | None = None,
) -> Inputs:
    """
    Return a ``PolicyInput``, or ``observations`` alone if there is nothing to add.

    :param is_start: Whether each row begins a sequence. None is true for all.
    """
    inputs = PolicyInput(observations)
    if masks is not None:
        inputs = inputs._replace(action_masks=to_tensor(masks), legal_count_bound=compute_legal_count_bound(masks))
    if states is not None:
        positions = None if is_start is None else to_tensor(np.cumsum(1 + is_start))
        inputs = inputs._replace(states=to_tensor(states), positions=positions)
    return observations if masks is None and states is None else inputs


def map_tensors[Batch](function: Callable[[th.Tensor], Any], batch: Batch) -> Batch:
    """Apply ``function`` to each tensor in nested named tuples and dicts. Other values are unchanged."""
    if isinstance(batch, th.Tensor):
        return function(batch)
    if isinstance(batch, dict):
        return {key: map_tensors(function, value) for key, value in batch.items()}  # type: ignore[return-value]
    if isinstance(batch, tuple):
        return type(batch)(*[map_tensors(function, value) for value in batch])
    return batch


def iterate_leaves(batch: Any) -> Iterator[Any]:
    if isinstance(batch, (dict, tuple)):
        for value in batch.values() if isinstance(batch, dict) else batch:
            yield from iterate_leaves(value)
    else:
        yield batch


def select_batch_rows[Batch](batch: Batch, index: slice | th.Tensor) -> Batch:
    """Index each tensor's first dimension. Scalars are unchanged."""
    return map_tensors(lambda tensor: tensor[index] if tensor.dim() else tensor, batch)


def limit_chunk_size(max_row_count: int, values_per_row: int, device: th.device) -> int:
    """Return ``max_row_count``, or on the CPU a smaller power of two if the rows are wide."""
    cache_row_count = 2 ** int(math.log2(max(MAX_CHUNK_VALUE_COUNT / values_per_row, MIN_CHUNK_SIZE)))
    return min(max_row_count, cache_row_count) if device.type == "cpu" else max_row_count


def evaluate_in_chunks[Result: tuple](
    function: Callable[[slice], Result], row_count: int, chunk_size: int, dim: int = 0
) -> Result:
    """Concatenate the fields of ``function(rows)`` along ``dim``. Chunks bound the memory, and fit the processor's cache."""
    results = [function(slice(start, start + chunk_size)) for start in range(0, row_count, chunk_size)]
    return type(results[0])(*(th.cat(field, dim) for field in zip(*results, strict=True)))
