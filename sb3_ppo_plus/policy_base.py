"""The parts of ``ActorCriticPolicy``'s interface that do not depend on the networks: attributes, state and ``predict``."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_ppo_plus.actions.masks import validate_masks
from sb3_ppo_plus.actions.transforms import ActionTransform
from sb3_ppo_plus.observations import (
    Inputs,
    PolicyInput,
    convert_to_policy_input,
    count_rows,
    get_components,
    get_observations,
)
from sb3_ppo_plus.serialization.files import write_atomically

# ActorCriticPolicy's attributes that do not exist here, and what replaces each.
REPLACED_ATTRIBUTES = {
    "mlp_extractor": "the hidden layers are in policy.actor and policy.critics",
    "action_net": "the actor's last layer is policy.actor_head.linear",
    "value_net": "call policy.predict_values(obs), or use the twin Q networks in policy.critics",
    "action_dist": "call policy.get_distribution(obs)",
    "dist_kwargs": "pass them in policy_kwargs",
    "log_std": (
        "the standard deviation depends on the state. Read policy.get_distribution(obs).distribution.stddev, and control it "
        "with target_entropy or with log_std_init in policy_kwargs"
    ),
}
# They are read only while the networks are built.
CONSTRUCTION_ATTRIBUTES = (
    "net_arch",
    "activation_fn",
    "ortho_init",
    "log_std_init",
    "use_sde",
    "optimizer_class",
    "lstm_hidden_size",
    "n_lstm_layers",
    "shared_lstm",
    "lstm_kwargs",
)
# The buffers are multiplied by this in a parameter vector. It is exact, and makes them insensitive to additive noise.
BUFFER_SCALE = 2.0**20

PredictState = tuple[np.ndarray, ...]


def get_uncompiled_policy[Policy: nn.Module](policy: Policy) -> Policy:
    """Return the original of a policy that the user has wrapped with ``torch.compile``."""
    return getattr(policy, "_orig_mod", policy)


class PolicyBase(BasePolicy):
    action_transform: ActionTransform
    uses_masks: th.Tensor
    _requires_masks = False

    def __getattr__(self, name: str) -> Any:
        # Submodules first, since acting reads five of them at each env step.
        if name in (modules := vars(self).get("_modules", ())):
            return modules[name]
        if name in REPLACED_ATTRIBUTES and name not in self._parameters:
            raise AttributeError(f"PPOPlus has no policy.{name}: {REPLACED_ATTRIBUTES[name]}.")
        return nn.Module.__getattr__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_built = "optimizer" in vars(self)
        if is_built and name in REPLACED_ATTRIBUTES:
            raise AttributeError(f"PPOPlus has no policy.{name}: {REPLACED_ATTRIBUTES[name]}.")
        if is_built and name in CONSTRUCTION_ATTRIBUTES:
            raise AttributeError(f"Cannot change policy.{name} after construction. Pass it to PPOPlus or in policy_kwargs.")
        if is_built and name == "features_extractor":
            for alias in ("vf_features_extractor", "pi_features_extractor"):
                if getattr(self, alias) is self.features_extractor:
                    super().__setattr__(alias, value)
        super().__setattr__(name, value)

    def set_training_mode(self, mode: bool) -> None:
        # predict() calls this each time, and setting every module's flag takes longer than the actor does.
        if any(module.training != mode for module in self.modules()):
            self.train(mode)

    def save(self, path: str) -> None:
        with write_atomically(path) as file:
            super().save(file)  # type: ignore[arg-type]

    def _get_saved_buffers(self) -> list[th.Tensor]:
        names = self.state_dict().keys()
        return [buffer for name, buffer in self.named_buffers() if name in names and buffer.is_floating_point()]

    def parameters_to_vector(self) -> np.ndarray:
        """Return the parameters, followed by the normalization statistics, without which they are another policy."""
        tensors = [*self.parameters(), *(BUFFER_SCALE * buffer for buffer in self._get_saved_buffers())]
        return th.cat([tensor.detach().flatten() for tensor in tensors]).cpu().numpy()

    @th.no_grad()
    def load_from_vector(self, vector: np.ndarray) -> None:
        """Load the result of ``parameters_to_vector``. A vector of the parameters alone leaves the statistics unchanged."""
        parameters, buffers = list(self.parameters()), self._get_saved_buffers()
        parameter_count, buffer_count = (sum(map(th.numel, tensors)) for tensors in (parameters, buffers))
        if np.shape(vector) not in ((parameter_count,), (parameter_count + buffer_count,)):
            raise ValueError(f"vector must have shape ({parameter_count + buffer_count},), not {np.shape(vector)}")
        values = th.tensor(vector, dtype=th.float32)
        values[parameter_count:] /= BUFFER_SCALE
        tensors = parameters if len(values) == parameter_count else parameters + buffers
        for tensor, part in zip(tensors, values.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))
        # Subclasses derive attributes from their buffers when they load a state_dict.
        self.load_state_dict(self.state_dict())

    @property
    def requires_masks(self) -> bool:
        """Whether it was last trained with action masks, and so refuses to act without them. It is saved with the weights."""
        return self._requires_masks

    @requires_masks.setter
    def requires_masks(self, value: bool) -> None:
        # The buffer is saved, and the attribute can be read while the policy is traced.
        self._requires_masks = bool(value)
        self.uses_masks.fill_(self._requires_masks)

    def attach_masks(self, inputs: Inputs, action_masks: Any, is_acting: bool = False) -> Inputs:
        """Validate a user's ``action_masks``, which may be None, and add them to ``inputs``."""
        if action_masks is not None:
            masks = validate_masks(action_masks, self.action_transform, count_rows(get_observations(inputs)))
            return convert_to_policy_input(inputs)._replace(action_masks=th.tensor(masks, device=self.device))
        if is_acting and self.requires_masks and not (isinstance(inputs, PolicyInput) and inputs.action_masks is not None):
            raise ValueError(
                "This policy was trained with action masks, and would take illegal actions without them. Pass "
                "action_masks=..., or evaluate with sb3_contrib.common.maskable.evaluation.evaluate_policy. "
                "To act unmasked, set policy.requires_masks = False."
            )
        return inputs

    def _predict_step(
        self, inputs: Inputs, state: PredictState | None, episode_start: Any, deterministic: bool
    ) -> tuple[th.Tensor, PredictState | None]:
        return self._predict(inputs, deterministic), state  # type: ignore[arg-type]

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: PredictState | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, PredictState | None]:
        """As in SB3, with the ``action_masks`` of ``MaskablePPO`` and the ``state`` of ``RecurrentPPO``."""
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict() was given the tuple (obs, info) of Gymnasium's reset(). Pass obs alone.")
        self.set_training_mode(False)
        observations, is_vectorized = self.obs_to_tensor(observation)
        if any(np.isnan(component).any() for component in get_components(observation).values()):
            raise ValueError("The observation given to predict() holds NaN.")
        if action_masks is None and hasattr(observation, "action_masks") and self.requires_masks:
            # From VecAttachMasks.
            action_masks = observation.action_masks
        with th.no_grad():
            inputs = self.attach_masks(observations, action_masks, is_acting=True)
            action_tensor, state = self._predict_step(inputs, state, episode_start, deterministic)
        actions = action_tensor.cpu().numpy().reshape(-1, *self.action_transform.shape)
        actions = self.unscale_action(actions) if self.squash_output else self.clip_action(actions)
        return actions if is_vectorized else actions.squeeze(0), state

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        # SB3's high - low overflows for the widest bounds.
        space = self.action_space
        assert isinstance(space, spaces.Box)
        center, half_range = space.low / 2 + space.high / 2, space.high / 2 - space.low / 2
        return self.clip_action(center + scaled_action * half_range)

    def clip_action(self, actions: np.ndarray) -> np.ndarray:
        """Cast Box actions to their space's float dtype, and undo any rounding past its bounds."""
        space = self.action_space
        if not isinstance(space, spaces.Box):
            return actions
        dtype = space.dtype if space.low.dtype.kind == "f" else np.float32
        return np.asarray(np.minimum(np.maximum(actions, space.low), space.high), dtype)
