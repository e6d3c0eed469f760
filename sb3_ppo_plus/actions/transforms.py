"""
Transforms between raw actions and the actions of a space.

A raw action is a float vector of length D: a Gaussian sample before its tanh, or class indices. The algorithm works on raw
actions, since they keep their exact log-probability where an action has been rounded to its bound.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn


class ActionTransform(nn.Module, ABC):
    """
    :ivar action_dim: D, the length of a raw action.
    :ivar encoding_dim: The length of an action as a critic's input.
    """

    encoding_dim: int

    def __init__(self, shape: tuple[int, ...]):
        super().__init__()
        self.shape = shape
        self.action_dim = math.prod(shape)

    @abstractmethod
    def to_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        """Map raw actions [B, D] to actions [B, *shape]."""

    @abstractmethod
    def to_raw_actions(self, actions: th.Tensor) -> th.Tensor:
        """Map B actions of any shape to raw actions [B, D]. It inverts ``to_actions``, up to rounding."""

    @abstractmethod
    def encode_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        """Map raw actions [..., D] to a critic's inputs [..., encoding_dim]."""

    def compute_log_det_jacobian(self, raw_actions: th.Tensor) -> th.Tensor:
        """Map raw actions [..., D] to the term [...] that is subtracted from their own log-density."""
        return th.zeros_like(raw_actions[..., 0])

    def _register_constant(self, name: str, values: np.ndarray, dtype: th.dtype = th.float32) -> None:
        self.register_buffer(name, th.tensor(values).to(dtype), persistent=False)


class DiscreteTransform(ActionTransform):
    """D independent choices, for Discrete, MultiDiscrete and MultiBinary spaces. The encoding is one-hot for each choice."""

    start: th.Tensor
    max_entropy: th.Tensor
    last_classes: th.Tensor
    column_choices: th.Tensor
    column_classes: th.Tensor

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        super().__init__(space.shape or ())
        if isinstance(space, spaces.MultiBinary):
            counts, start = np.full(self.action_dim, 2), np.zeros(self.action_dim)
        else:
            counts, start = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec), np.ravel(space.start)
        counts = counts.astype(np.int64)
        # PPO's binary actions are floats.
        self.dtype = th.float32 if isinstance(space, spaces.MultiBinary) else th.long
        self.class_counts: list[int] = counts.tolist()
        self.encoding_dim = int(counts.sum())
        self.first_columns = counts.cumsum() - counts
        self._register_constant("max_entropy", np.log(counts).sum(keepdims=True))
        self._register_constant("start", start, self.dtype)
        self._register_constant("last_classes", counts - 1)
        self._register_constant("column_choices", np.repeat(np.arange(len(counts)), counts), th.long)
        self._register_constant("column_classes", np.concatenate([np.arange(count) for count in counts]))

    def to_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        return (raw_actions.to(self.dtype) + self.start).reshape(-1, *self.shape)

    def to_raw_actions(self, actions: th.Tensor) -> th.Tensor:
        return (actions.reshape(-1, self.action_dim) - self.start).float()

    def encode_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        return (raw_actions[..., self.column_choices] == self.column_classes).float()

    def compute_max_entropies(self, masks: th.Tensor | None) -> th.Tensor:
        """Return the entropy of the uniform distribution over the legal actions: [B], or [1] without ``masks``."""
        if masks is None:
            return self.max_entropy
        if self.action_dim == 1:
            return masks.sum(1).log()
        counts = self.max_entropy.new_zeros(len(masks), self.action_dim).index_add(1, self.column_choices, masks.float())
        return counts.log().sum(1)
