"""Policies with an LSTM between the features extractor and the hidden layers of the actor and of the critics."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import nn
from torch.nn import functional as F

from sb3_ppo_plus.actions.distributions import ActionDistribution
from sb3_ppo_plus.config.validation import COUNT, validate_boolean, validate_number
from sb3_ppo_plus.networks.lstm import SequenceLSTM
from sb3_ppo_plus.observations import Inputs, PolicyInput, convert_to_policy_input, count_rows
from sb3_ppo_plus.policies import PPOPlusPolicy
from sb3_ppo_plus.policy_base import PredictState

SUPPORTED_LSTM_KWARGS = ("bias", "dropout")


class RecurrentPPOPlusPolicy(PPOPlusPolicy):
    """
    An LSTM reads the features and the previous action. The layers of ``net_arch`` read its output and the features.

    A row of ``PolicyInput.states`` holds the previous raw action, a 1, and each LSTM's state. It is all zeros at the start of
    an episode. The arguments other than these are those of ``PPOPlusPolicy``.

    :param lstm_hidden_size: The width of each LSTM layer.
    :param n_lstm_layers: The number of LSTM layers.
    :param shared_lstm: Whether the actor reads the critics' LSTM, which only they train, instead of training its own.
    :param enable_critic_lstm: Whether the critics have an LSTM apart from the actor's. None is ``not shared_lstm``.
    :param lstm_kwargs: ``bias`` and ``dropout`` of ``torch.nn.LSTM``.
    :param sequence_length: The steps that gradients are propagated through. A dependency of half as many is learned.
    """

    default_widths = (64, 64)

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *args: Any,
        lstm_hidden_size: int = 64,
        n_lstm_layers: int = 1,
        shared_lstm: bool | None = None,
        enable_critic_lstm: bool | None = None,
        lstm_kwargs: dict[str, Any] | None = None,
        sequence_length: int = 64,
        **kwargs: Any,
    ):
        self.lstm_hidden_size = validate_number("lstm_hidden_size", lstm_hidden_size, COUNT)
        self.n_lstm_layers = validate_number("n_lstm_layers", n_lstm_layers, COUNT)
        self.sequence_length = validate_number("sequence_length", sequence_length, COUNT)
        self.shared_lstm = _resolve_sharing(shared_lstm, enable_critic_lstm, kwargs.get("share_features_extractor"))
        self.lstm_kwargs = dict(lstm_kwargs or {})
        if unsupported := sorted(set(self.lstm_kwargs) - set(SUPPORTED_LSTM_KWARGS)):
            raise ValueError(f"lstm_kwargs may hold only {' and '.join(SUPPORTED_LSTM_KWARGS)}, not {', '.join(unsupported)}")
        super().__init__(observation_space, action_space, lr_schedule, *args, **kwargs)
        names = ("lstm_hidden_size", "n_lstm_layers", "shared_lstm", "lstm_kwargs", "sequence_length")
        self._arguments |= {name: getattr(self, name) for name in names}

    def _build_encoders(self) -> int:
        input_dim = self.features_dim + self.action_transform.encoding_dim
        arguments = (input_dim, self.lstm_hidden_size, self.n_lstm_layers, self.sequence_length)
        self.lstm_actor = SequenceLSTM(*arguments, **self.lstm_kwargs)
        self.lstm_critic = self.lstm_actor if self.shared_lstm else SequenceLSTM(*arguments, **self.lstm_kwargs)
        self._lstm_column = self.action_transform.action_dim + 1
        self.state_dim = self._lstm_column + self.lstm_actor.state_dim * (1 if self.shared_lstm else 2)
        return self.features_dim + self.lstm_hidden_size

    def get_actor_encoders(self) -> list[nn.Module]:
        return [self.pi_features_extractor, *([] if self.shared_lstm else [self.lstm_actor])]

    def get_critic_encoders(self) -> list[nn.Module]:
        return [self.vf_features_extractor, self.lstm_critic]

    def get_shared_encoders(self) -> list[nn.Module]:
        return [*super().get_shared_encoders(), *([self.lstm_critic] if self.shared_lstm else [])]

    def _get_lstm_arguments(self, inputs: PolicyInput, features: th.Tensor, is_critic: bool) -> tuple[th.Tensor, th.Tensor]:
        if inputs.states is None:
            raise ValueError("A recurrent policy needs its states. Call predict(), or pass a PolicyInput that has them.")
        column, width = self._lstm_column, self.lstm_actor.state_dim
        previous_actions = self.action_transform.encode_actions(inputs.states[:, : column - 1])
        lstm_inputs = th.cat([features, previous_actions * inputs.states[:, column - 1 : column]], 1)
        return lstm_inputs, inputs.states[:, -width:] if is_critic else inputs.states[:, column : column + width]

    def encode_for_actor(self, inputs: Inputs) -> th.Tensor:
        inputs, features = convert_to_policy_input(inputs), super().encode_for_actor(inputs)
        with th.set_grad_enabled(th.is_grad_enabled() and not self.shared_lstm):
            outputs = self.lstm_actor(*self._get_lstm_arguments(inputs, features, is_critic=False), inputs.positions)
        return th.cat([features, outputs], 1)

    def encode_for_critics(self, inputs: Inputs) -> th.Tensor:
        inputs, features = convert_to_policy_input(inputs), super().encode_for_critics(inputs)
        outputs = self.lstm_critic(*self._get_lstm_arguments(inputs, features, is_critic=True), inputs.positions)
        return th.cat([features, outputs], 1)

    @property
    def has_shared_encoding(self) -> bool:
        return self.shared_lstm

    def act(self, inputs: Inputs, select_actions: Callable[[ActionDistribution], th.Tensor]) -> tuple[th.Tensor, th.Tensor]:
        inputs, features = convert_to_policy_input(inputs), super().encode_for_actor(inputs)
        outputs, *next_states = self.lstm_actor.step(*self._get_lstm_arguments(inputs, features, is_critic=False))
        if not self.shared_lstm:
            critic_features = features if self.share_features_extractor else super().encode_for_critics(inputs)
            next_states.append(self.lstm_critic.step(*self._get_lstm_arguments(inputs, critic_features, is_critic=True))[1])
        raw_actions = select_actions(self._run_actor(inputs, th.cat([features, outputs], 1)))
        return raw_actions, th.cat([F.pad(raw_actions, (0, 1), value=1), *next_states], 1)

    def _predict_step(
        self, inputs: Inputs, state: PredictState | None, episode_start: Any, deterministic: bool
    ) -> tuple[th.Tensor, PredictState]:
        inputs = convert_to_policy_input(inputs)
        env_count = count_rows(inputs.observations)
        states = np.zeros((env_count, self.state_dim), np.float32) if state is None else self._join_state(state, env_count)
        if episode_start is not None:
            if np.size(episode_start) not in (1, env_count):
                raise ValueError(f"episode_start must have {env_count} values, not {np.size(episode_start)}")
            states[np.broadcast_to(np.ravel(episode_start).astype(bool), env_count)] = 0
        inputs = inputs._replace(states=th.as_tensor(states, device=self.device))
        raw_actions, next_states = self.act(inputs, lambda distribution: distribution.sample_raw_actions(deterministic))
        return self.action_transform.to_actions(raw_actions), self._split_state(next_states.cpu().numpy())

    def _split_state(self, states: np.ndarray) -> PredictState:
        """Return h and c in sb3-contrib's layout, [layers, n_envs, lstm_hidden_size], and the previous actions."""
        env_count, column = len(states), self._lstm_column
        lstm_states = states[:, column:].reshape(env_count, -1, *self.lstm_actor.state_shape).transpose(2, 1, 3, 0, 4)
        return *lstm_states.reshape(2, -1, env_count, self.lstm_hidden_size), states[None, :, :column]

    def _join_state(self, state: PredictState, env_count: int) -> np.ndarray:
        expected = [part.shape for part in self._split_state(np.zeros((env_count, self.state_dim)))]
        if (shapes := [np.shape(part) for part in state]) != expected:
            raise ValueError(f"state must be None or the one that predict() returned, of shapes {expected}, not {shapes}")
        lstm_states = np.reshape(state[:2], (2, -1, self.n_lstm_layers, env_count, self.lstm_hidden_size))
        return np.hstack([state[2][0], lstm_states.transpose(3, 1, 0, 2, 4).reshape(env_count, -1)], dtype=np.float32)


def _resolve_sharing(shared_lstm: bool | None, enable_critic_lstm: bool | None, share_features_extractor: bool | None) -> bool:
    shared_lstm = validate_boolean("shared_lstm", shared_lstm, None)
    enable_critic_lstm = validate_boolean("enable_critic_lstm", enable_critic_lstm, None)
    if shared_lstm is None:
        shared_lstm = not enable_critic_lstm and share_features_extractor is not False
    if shared_lstm == enable_critic_lstm:
        raise ValueError(
            f"shared_lstm and enable_critic_lstm cannot both be {shared_lstm}. The actor learns only from the critics, so "
            "they need either its LSTM or their own."
        )
    if shared_lstm and share_features_extractor is False:
        raise ValueError("shared_lstm=True needs a shared features extractor, but share_features_extractor is False.")
    return bool(shared_lstm)


class RecurrentPPOPlusCnnPolicy(RecurrentPPOPlusPolicy):
    """``RecurrentPPOPlusPolicy`` for images."""

    default_extractor_class = NatureCNN


class RecurrentPPOPlusMultiInputPolicy(RecurrentPPOPlusPolicy):
    """``RecurrentPPOPlusPolicy`` for Dict observations."""

    default_extractor_class = CombinedExtractor


MlpLstmPolicy = RecurrentPPOPlusPolicy
CnnLstmPolicy = RecurrentPPOPlusCnnPolicy
MultiInputLstmPolicy = RecurrentPPOPlusMultiInputPolicy
