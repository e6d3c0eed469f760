"""Turns rows of the replay buffer into the policy's inputs."""

from collections.abc import Callable

import numpy as np
import torch as th

from sb3_ppo_plus.buffers.batches import attach_context
from sb3_ppo_plus.buffers.replay import LinkedReplayBuffer
from sb3_ppo_plus.observations import Inputs, Observations, map_components


class ReplayReader:
    """:param normalize_observations: Maps stored observations to those that the policy is given."""

    def __init__(
        self, replay: LinkedReplayBuffer, normalize_observations: Callable[[Observations], Observations], device: th.device
    ):
        self.replay = replay
        self.normalize_observations = normalize_observations
        self.device = device

    def gather_inputs(self, rows: np.ndarray, with_masks: bool = True) -> Inputs:
        """A recurrent policy unrolls through each run of ``rows`` in which one is the successor of the last."""
        replay = self.replay
        stored = self.normalize_observations(replay.get_observations(rows))
        observations = map_components(lambda _, component: self.to_tensor(component), stored)
        masks = replay.get_masks(rows) if with_masks and replay.has_masks else None
        if not replay.state_dim:
            return attach_context(observations, self.to_tensor, masks)
        is_linked = replay.has_transition[rows[:-1]] & (replay.successors[rows[:-1]] == rows[1:])
        return attach_context(observations, self.to_tensor, masks, replay.recurrent_states[rows], np.append(True, ~is_linked))

    def to_tensor(self, array: np.ndarray) -> th.Tensor:
        # A blocking copy would wait for the GPU. CUDA has read the array by the time that this returns; MPS has not.
        return th.from_numpy(array).to(self.device, non_blocking=self.device.type == "cuda")
