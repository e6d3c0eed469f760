"""The latest rollout, which is all that the actor learns from."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.preprocessing import is_image_space

from sb3_ppo_plus.buffers.batches import RolloutBatch, attach_context
from sb3_ppo_plus.observations import Observations, get_components, map_components

# Maps a rollout to the soft values of its states and the soft Q values of its actions, in the environment's units.
ValueEstimator = Callable[[RolloutBatch], tuple[th.Tensor, th.Tensor]]


def _store_row(row: np.ndarray, values: np.ndarray) -> np.ndarray:
    row[...] = values if values.shape == row.shape else values.reshape(row.shape)
    return row


def _declare_estimate(name: str) -> Any:
    def get_estimate(self: "DiscountedRolloutBuffer") -> np.ndarray:
        return self._get_estimates()[name]

    def set_estimate(self: "DiscountedRolloutBuffer", value: np.ndarray) -> None:
        # SB3's reset() assigns zeros, before there is an estimator.
        if self.value_estimator is not None:
            self._get_estimates()[name] = value

    return property(get_estimate, set_estimate)


class DiscountedRolloutBuffer(RolloutBuffer):
    """
    SB3's rollout buffer, with each step's index in its episode. ``values``, ``returns`` and ``advantages`` are computed by
    ``value_estimator`` when they are first read, since the update does not need them.

    :ivar episode_steps: t, [n_steps, n_envs]. It is stored instead of ``gamma^t``, which underflows.
    :ivar raw_actions: The actions before squashing, [n_steps, n_envs, action_dim].
    :ivar action_masks: [n_steps, n_envs, class count], or None without masking.
    :ivar recurrent_states: The policy's state before each step, [n_steps, n_envs, state_dim], or None if it has none.
    """

    values = _declare_estimate("values")
    returns = _declare_estimate("returns")
    advantages = _declare_estimate("advantages")

    def reset(self) -> None:
        self.value_estimator: ValueEstimator | None = None
        self._discard_estimates()
        super().reset()
        self.observations = map_components(self._promote_integer_box, self.observations)
        # The extra row is the next rollout's first.
        self._episode_steps = np.zeros((self.buffer_size + 1, self.n_envs), np.int64)
        self.episode_steps = self._episode_steps[:-1]
        self.raw_actions = np.zeros((self.buffer_size, self.n_envs, self.action_dim), np.float32)
        self.allocate_context(0, 0, 1)

    def allocate_context(self, mask_width: int, state_dim: int, sequence_length: int) -> None:
        """:param sequence_length: ``get_batch`` begins a new sequence at each multiple of this many rows."""
        shape = (self.buffer_size, self.n_envs)
        self.action_masks = np.zeros((*shape, mask_width), bool) if mask_width else None
        self.recurrent_states = np.zeros((*shape, state_dim), np.float32) if state_dim else None
        self.sequence_length = sequence_length

    def begin_context(self, masks: np.ndarray | None, states: np.ndarray | None) -> None:
        for storage, values in ((self.action_masks, masks), (self.recurrent_states, states)):
            if storage is not None:
                storage[self.pos] = values

    def _promote_integer_box(self, key: str, storage: np.ndarray) -> np.ndarray:
        # VecNormalize returns floats for such a space.
        space = get_components(self.observation_space)[key]
        is_integer_box = isinstance(space, spaces.Box) and storage.dtype.kind != "f" and not is_image_space(space)
        return storage.astype(np.float32) if is_integer_box else storage

    def __getstate__(self) -> dict[str, Any]:
        # The estimator is a closure over the policy, which a copy of the model must not share.
        self._get_estimates()
        return {**vars(self), "value_estimator": None}

    @property
    def discounts(self) -> np.ndarray:
        """``gamma^t``, [n_steps, n_envs]."""
        return float(self.gamma) ** self.episode_steps

    @property
    def next_episode_steps(self) -> np.ndarray:
        return self._episode_steps[self.pos]

    def begin_episodes(self, env_indices: list[int] | slice, first_steps: np.ndarray | int = 0) -> None:
        """Count t from ``first_steps`` in these envs. The later rows are filled now, which saves work at each step."""
        self._episode_steps[self.pos :, env_indices] = first_steps + np.arange(self.buffer_size + 1 - self.pos)[:, None]
        self.episode_starts[self.pos : self.pos + 1, env_indices] = np.equal(first_steps, 0)

    def begin_step(self, observations: Observations) -> Observations:
        """Store the observations before the env can overwrite them, and return a view of the stored ones."""
        if not isinstance(observations, dict):
            return _store_row(self.observations[self.pos], observations)
        return {
            key: _store_row(storage[self.pos], observations[key]) for key, storage in get_components(self.observations).items()
        }

    def end_step(self, raw_actions: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        self.raw_actions[self.pos] = raw_actions
        self.actions[self.pos] = actions if actions.ndim == 2 else actions.reshape(self.n_envs, -1)
        self.rewards[self.pos] = rewards
        self.pos += 1
        self.full = self.pos == self.buffer_size
        if self._estimates:
            self._discard_estimates()

    def get_batch(self) -> RolloutBatch:
        """Return the steps so far, flattened env-major, as ``get`` flattens them."""

        def flatten_array(array: np.ndarray) -> np.ndarray:
            return array[: self.pos].swapaxes(0, 1).reshape(-1, *array.shape[2:])

        to_tensor = partial(self.to_torch, copy=False)
        observations = map_components(lambda _, storage: to_tensor(flatten_array(storage)), self.observations)
        masks, states = (None if part is None else flatten_array(part) for part in (self.action_masks, self.recurrent_states))
        rows = np.arange(self.pos * self.n_envs)
        is_start = (
            (flatten_array(self.episode_steps) == 0) | (rows % max(self.pos, 1) == 0) | (rows % self.sequence_length == 0)
        )
        fields = (to_tensor(flatten_array(getattr(self, name))) for name in RolloutBatch._fields[1:])
        return RolloutBatch(attach_context(observations, to_tensor, masks, states, is_start), *fields)

    def unflatten_steps(self, values: th.Tensor) -> np.ndarray:
        """Map one value for each row of ``get_batch`` to [n_steps, n_envs], with zeros for the steps not yet taken."""
        array = np.zeros((self.buffer_size, self.n_envs), np.float32)
        array[: self.pos] = values.reshape(self.n_envs, self.pos).T.cpu().numpy()
        return array

    def get(self, batch_size: int | None = None) -> Any:
        """Return SB3's minibatches, for callbacks. SB3 flattens the buffer in place, so it is given a plain shallow copy."""
        snapshot = object.__new__(DictRolloutBuffer if isinstance(self.observations, dict) else RolloutBuffer)
        vars(snapshot).update(vars(self), **self._get_estimates())
        snapshot.observations = copy(self.observations) if isinstance(self.observations, dict) else self.observations
        return snapshot.get(batch_size)

    def compute_returns_and_advantage(self, last_values: th.Tensor, dones: np.ndarray) -> None:
        """Discard edits to the estimates, as PPO does. Edits to ``rewards`` reach the critics without this call."""
        self._discard_estimates()

    def compute_bonus(self) -> np.ndarray | float:
        """Return what has been added to ``advantages``, or to them and ``returns`` alike. Any other edit is an error."""
        if not self._estimates:
            return 0.0
        edits = {name: np.asarray(self._estimates[name]) - original for name, original in self._original_estimates.items()}
        tolerance = 1e-5 * (np.abs(self._original_estimates["returns"]) + np.abs(self._estimates["returns"]))
        returns_differ = (np.abs(edits["returns"] - edits["advantages"]) > tolerance).any()
        if edits["values"].any() or (edits["returns"].any() and returns_differ):
            raise ValueError(
                "PPOPlus cannot learn from this edit to rollout_buffer.values or rollout_buffer.returns, since its critics "
                "learn from replay. Add a bonus to rollout_buffer.rewards, or the same bonus to advantages and returns."
            )
        return edits["advantages"]

    def _discard_estimates(self) -> None:
        self._estimates: dict[str, np.ndarray] = {}
        self._original_estimates: dict[str, np.ndarray] = {}

    def _get_estimates(self) -> dict[str, np.ndarray]:
        if not self._estimates:
            values = returns = np.zeros((self.buffer_size, self.n_envs), np.float32)
            if self.value_estimator is not None and self.pos:
                values, returns = map(self.unflatten_steps, self.value_estimator(self.get_batch()))
            self._original_estimates = {"values": values, "returns": returns, "advantages": returns - values}
            self._estimates = {name: array.copy() for name, array in self._original_estimates.items()}
        return self._estimates


class DiscountedDictRolloutBuffer(DiscountedRolloutBuffer, DictRolloutBuffer):  # type: ignore[misc]
    """``DiscountedRolloutBuffer`` for Dict observations."""
