"""A model's settings as attributes, and the learning rate schedule that follows from them."""

from typing import Any

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import FloatSchedule

from sb3_ppo_plus.config import defaults, resolved
from sb3_ppo_plus.config.requested import (
    INERT_SETTINGS,
    STRUCTURAL_SETTINGS,
    VALIDATORS,
    RequestedSettings,
    validate_setting,
    warn_about_inert_settings,
)
from sb3_ppo_plus.rollout_buffer import DiscountedRolloutBuffer


class ConfigurableAlgorithm(OnPolicyAlgorithm):
    """
    Each setting is an attribute, which is validated when it is assigned and takes effect at the next rollout or update.
    ``__dict__``, and so a saved model, holds the requested value; ``n_steps``, ``batch_size`` and ``learning_rate``
    read as resolved.
    """

    rollout_buffer: DiscountedRolloutBuffer
    _learned_step_count: int
    _initial_actor_rate: float | None

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if name in STRUCTURAL_SETTINGS and "policy" in attributes and value != attributes[name]:
            raise AttributeError(f"Cannot change {name} after the networks are built. Pass it to PPOPlus().")
        if name == "rollout_buffer" and not isinstance(value, DiscountedRolloutBuffer):
            raise ValueError("rollout_buffer must be a DiscountedRolloutBuffer. To change its size, assign model.n_steps.")
        if name in INERT_SETTINGS:
            warn_about_inert_settings({name: value})
        if name not in VALIDATORS:
            super().__setattr__(name, value)
            return
        value = validate_setting(name, value)
        attributes[name] = FloatSchedule(value) if name == "clip_range" else value
        if name == "learning_rate" and "lr_schedule" in attributes:
            self._setup_lr_schedule()
        if name in ("gamma", "gae_lambda") and "rollout_buffer" in attributes:
            setattr(self.rollout_buffer, name, value)

    @property
    def n_steps(self) -> int:  # type: ignore[override]
        return resolved.resolve_n_steps(RequestedSettings.from_attributes(vars(self)), self.n_envs)

    @property
    def batch_size(self) -> int | None:
        return resolved.resolve_batch_size(RequestedSettings.from_attributes(vars(self)), self.n_envs)

    @property
    def learning_rate(self) -> Any:  # type: ignore[override]
        requested = vars(self)["learning_rate"]
        return self._create_default_schedule()(1) if requested is None else requested

    def _create_default_schedule(self) -> defaults.InverseSqrtSchedule:
        initial_rate = self._initial_actor_rate or defaults.compute_initial_actor_rate(
            self.observation_space, self.action_space
        )
        return defaults.create_actor_schedule(self._learned_step_count, initial_rate)

    def _setup_lr_schedule(self) -> None:
        requested = vars(self)["learning_rate"]
        self.lr_schedule = self._create_default_schedule() if requested is None else FloatSchedule(requested)

    def _set_learned_step_count(self, step_count: int) -> None:
        self._learned_step_count = step_count
        # A schedule that the user has assigned to lr_schedule stays.
        if isinstance(self.lr_schedule, defaults.InverseSqrtSchedule):
            self._setup_lr_schedule()
