"""The settings as the user gave them, where None and "auto" are still unresolved. ``PPOPlus`` documents each."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_type_hints

from stable_baselines3.common.type_aliases import Schedule

from sb3_ppo_plus.config import validation
from sb3_ppo_plus.config.validation import validate_boolean, validate_number, validate_schedule

# They determine the networks' structure, so they cannot change once those are built.
STRUCTURAL_SETTINGS = ("use_sde", "quadratic_critics", "normalize_observations", "policy_kwargs", "rollout_buffer_class")
# PPO's arguments that have no counterpart here, with PPO's defaults.
INERT_SETTINGS = {"vf_coef": 0.5, "clip_range_vf": None}


@dataclass(frozen=True)
class RequestedSettings:
    """Each annotation gives the type, the validator, and the validator's arguments after the name and the value."""

    learning_rate: Annotated[float | Schedule | None, validate_schedule, None]
    n_steps: Annotated[int | None, validate_number, validation.COUNT, None]
    batch_size: Annotated[int | Literal["auto"] | None, validate_number, validation.COUNT, "auto", None]
    n_epochs: Annotated[int, validate_number, validation.COUNT]
    gamma: Annotated[float, validate_number, validation.FRACTION]
    gae_lambda: Annotated[float, validate_number, validation.FRACTION]
    clip_range: Annotated[float | Schedule, validate_schedule]
    normalize_advantage: Annotated[bool, validate_boolean]
    ent_coef: Annotated[float, validate_number, validation.FINITE]
    max_grad_norm: Annotated[float, validate_number, validation.POSITIVE_OR_INFINITE]
    sde_sample_freq: Annotated[int, validate_number, validation.INTEGER]
    target_kl: Annotated[float | None, validate_number, validation.POSITIVE_OR_INFINITE, None]
    temperature: Annotated[float | Literal["auto"], validate_number, validation.NON_NEGATIVE, "auto"]
    target_entropy: Annotated[float | Literal["auto"], validate_number, validation.FINITE, "auto"]
    kl_coef: Annotated[float, validate_number, validation.NON_NEGATIVE]
    buffer_size: Annotated[int | None, validate_number, validation.COUNT, None]
    critic_learning_rate: Annotated[float | Schedule | None, validate_schedule, None]
    critic_batch_size: Annotated[int | None, validate_number, validation.COUNT, None]
    critic_update_ratio: Annotated[float | None, validate_number, validation.POSITIVE, None]
    td_steps: Annotated[int, validate_number, validation.COUNT]
    target_update_interval: Annotated[int, validate_number, validation.COUNT]
    prefer_recent: Annotated[bool, validate_boolean]
    quadratic_critics: Annotated[bool | Literal["auto"], validate_boolean, "auto"]
    actor_averaging: Annotated[float, validate_number, validation.FRACTION]
    n_action_samples: Annotated[int, validate_number, validation.SAMPLE_COUNT]
    executed_action_only: Annotated[bool, validate_boolean]
    discount_weighting: Annotated[bool | Literal["auto"], validate_boolean, "auto"]
    off_policy_critics: Annotated[bool, validate_boolean]
    min_critic_target: Annotated[float | None, validate_number, validation.FRACTION, False, True, None]
    normalize_observations: Annotated[bool | None, validate_boolean, None]
    normalize_rewards: Annotated[bool, validate_boolean]
    torch_compile: Annotated[bool | Literal["auto"], validate_boolean, "auto"]

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        return cls(**{name: attributes[name] for name in VALIDATORS})


VALIDATORS = {name: hint.__metadata__ for name, hint in get_type_hints(RequestedSettings, include_extras=True).items()}


def validate_setting(name: str, value: Any) -> Any:
    validate, *arguments = VALIDATORS[name]
    return validate(name, value, *arguments)


def warn_about_inert_settings(settings: Mapping[str, Any]) -> None:
    changed = [name for name, default in INERT_SETTINGS.items() if settings.get(name, default) != default]
    if changed:
        warnings.warn(
            f"{', '.join(changed)}: no effect in PPOPlus, whose critics have their own optimizer. "
            "Use critic_learning_rate to control them.",
            stacklevel=3,
        )
