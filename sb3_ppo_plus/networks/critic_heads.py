"""How the critics take actions as inputs, and how their outputs are read as Q values."""

from typing import NamedTuple

import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from sb3_ppo_plus.actions.transforms import ActionTransform
from sb3_ppo_plus.networks.layers import TwinCritics

QUADRATIC_TERM_SCALE = 0.1
DUELING_OFFSET_SCALE = 0.3
# From this many features on, the first layer multiplies them once for each state instead of once for each action.
MIN_SHARED_FEATURE_COUNT = 64


class CriticInputs(NamedTuple):
    """
    The part of a Q value's computation that does not depend on the critics' weights.

    :param rows: The networks' inputs, [B, K, input_dim] or [B, input_dim].
    :param readout: What the head combines the networks' outputs with, [B, K, ...].
    :param shared_features: [B, F]. If given, they precede each of a state's K ``rows``, which omit them.
    """

    rows: th.Tensor
    readout: th.Tensor | None = None
    shared_features: th.Tensor | None = None


class CriticHead:
    """
    Concatenates the features and the encoded action, and has one output.

    :ivar action_input_dim: The number of inputs that an action adds to a critic.
    """

    output_dim = 1

    def __init__(self, transform: ActionTransform):
        self.action_input_dim = transform.encoding_dim

    def create_inputs(self, features: th.Tensor, raw_actions: th.Tensor, transform: ActionTransform) -> CriticInputs:
        """:param features: [B, F], for ``raw_actions`` [B, K, D]."""
        actions, action_count = transform.encode_actions(raw_actions), raw_actions.shape[1]
        if action_count > 1 and features.shape[1] >= MIN_SHARED_FEATURE_COUNT:
            return CriticInputs(actions, shared_features=features)
        return CriticInputs(th.cat([features.unsqueeze(1).expand(-1, action_count, -1), actions], -1))

    def compute_q_values(self, critics: TwinCritics, inputs: CriticInputs) -> th.Tensor:
        """Return [2, B, K]."""
        return critics(inputs.rows, inputs.shared_features).squeeze(-1)


class QuadraticCriticHead(CriticHead):
    """
    Also outputs a coefficient for each element of the encoded action and for its square. One action changes Q by little, and
    a plain network is slow to learn how that derivative depends on the state, which is all that the actor learns from.
    """

    def __init__(self, transform: ActionTransform):
        super().__init__(transform)
        self.output_dim = 1 + 2 * transform.encoding_dim

    def create_inputs(self, features: th.Tensor, raw_actions: th.Tensor, transform: ActionTransform) -> CriticInputs:
        inputs = super().create_inputs(features, raw_actions, transform)
        actions = inputs.rows[..., -self.action_input_dim :]
        scaled = QUADRATIC_TERM_SCALE * actions
        return inputs._replace(readout=th.cat([th.ones_like(scaled[..., :1]), scaled, scaled * actions], -1))

    def compute_q_values(self, critics: TwinCritics, inputs: CriticInputs) -> th.Tensor:
        assert inputs.readout is not None
        return (critics(inputs.rows, inputs.shared_features) * inputs.readout).sum(-1)


class DiscreteCriticHead(CriticHead):
    """Outputs the values of all the actions of a Discrete space in one pass."""

    def __init__(self, transform: ActionTransform):
        self.action_input_dim, self.output_dim = 0, transform.encoding_dim

    def create_inputs(self, features: th.Tensor, raw_actions: th.Tensor, transform: ActionTransform) -> CriticInputs:
        return CriticInputs(features, raw_actions.squeeze(-1).long())

    def compute_q_values(self, critics: TwinCritics, inputs: CriticInputs) -> th.Tensor:
        assert inputs.readout is not None
        return critics.compute_columns(inputs.rows, inputs.readout)


class DuelingCriticHead(DiscreteCriticHead):
    """Outputs a value for the state and a small offset for each action, so that rare actions follow the state's value."""

    def __init__(self, transform: ActionTransform):
        self.action_input_dim, self.output_dim = 0, 1 + transform.encoding_dim

    def create_inputs(self, features: th.Tensor, raw_actions: th.Tensor, transform: ActionTransform) -> CriticInputs:
        return CriticInputs(features, F.pad(raw_actions.squeeze(-1).long() + 1, (1, 0)))

    def compute_q_values(self, critics: TwinCritics, inputs: CriticInputs) -> th.Tensor:
        outputs = super().compute_q_values(critics, inputs)
        return outputs[..., :1].add(outputs[..., 1:], alpha=DUELING_OFFSET_SCALE)


def create_critic_head(space: spaces.Space, transform: ActionTransform, has_action_terms: bool) -> CriticHead:
    if isinstance(space, spaces.Discrete):
        return DuelingCriticHead(transform) if has_action_terms else DiscreteCriticHead(transform)
    return QuadraticCriticHead(transform) if has_action_terms else CriticHead(transform)
