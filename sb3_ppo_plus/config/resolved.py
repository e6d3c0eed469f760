"""The settings of one iteration, with every automatic value and schedule resolved to a number."""

import math
from dataclasses import dataclass
from typing import Protocol

from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.utils import FloatSchedule

from sb3_ppo_plus.config import defaults
from sb3_ppo_plus.config.requested import RequestedSettings


class PolicyTraits(Protocol):
    """What the automatic values depend on. ``state_dim`` is 0, and ``sequence_length`` 1, unless the policy is recurrent."""

    observation_space: spaces.Space
    action_space: spaces.Space
    state_dim: int
    sequence_length: int

    @property
    def critic_width(self) -> int: ...

    @property
    def has_cnn(self) -> bool: ...


@dataclass(frozen=True)
class ActorSettings:
    batch_size: int | None
    n_epochs: int
    clip_range: float
    normalize_advantage: bool
    kl_coef: float
    ent_coef: float
    max_grad_norm: float
    target_kl: float | None


@dataclass(frozen=True)
class CriticSettings:
    learning_rate: float
    update_ratio: float
    batch_size: int
    td_steps: int
    target_update_interval: int
    prefer_recent: bool
    gamma: float
    trace_decay: float
    min_q_weight: float


def resolve_n_steps(requested: RequestedSettings, n_envs: int) -> int:
    return requested.n_steps or defaults.compute_n_steps(n_envs, requested.gamma)


def resolve_quadratic_critics(requested: RequestedSettings, action_space: spaces.Space) -> bool:
    if requested.quadratic_critics == "auto":
        return get_action_dim(action_space) <= defaults.MAX_ACTION_TERM_DIM
    return requested.quadratic_critics


def resolve_batch_size(requested: RequestedSettings, n_envs: int) -> int | None:
    if requested.batch_size == "auto":
        return round(defaults.ACTOR_BATCH_SIZE * math.sqrt(defaults.compute_env_scale(n_envs)))
    return requested.batch_size


def resolve_replay_capacity(
    requested: RequestedSettings, policy: PolicyTraits, n_envs: int, frame_counts: dict[str, int]
) -> int:
    """Return the replay buffer's row count: one row for each step, and one for each env's newest observation."""
    buffer_size = requested.buffer_size or defaults.compute_buffer_size(
        policy.observation_space, policy.action_space, policy.state_dim, frame_counts
    )
    # A step takes a second row at a time limit, and a third if a callback then resets the env.
    # A rollout must not overwrite itself, and each env's history must be longer than a sampled sequence.
    steps_per_env = max(resolve_n_steps(requested, n_envs), requested.td_steps, policy.sequence_length)
    return max(buffer_size, 3 * n_envs * steps_per_env) + n_envs


def _compute_critic_batch_growth(requested: RequestedSettings, n_envs: int) -> float:
    """Fewer and larger minibatches replace the same number of samples, so they need both settings to be automatic."""
    is_automatic = requested.critic_update_ratio is None and requested.critic_batch_size is None
    return defaults.compute_env_scale(n_envs) ** defaults.CRITIC_BATCH_EXPONENT if is_automatic else 1


def resolve_critic_update_ratio(requested: RequestedSettings, policy: PolicyTraits, n_envs: int) -> float:
    ratio = defaults.compute_critic_update_ratio(policy.has_cnn, policy.critic_width, get_action_dim(policy.action_space))
    ratio /= math.sqrt(defaults.compute_env_scale(n_envs)) * _compute_critic_batch_growth(requested, n_envs)
    if policy.state_dim:
        ratio *= defaults.RECURRENT_UPDATE_FRACTION
    return requested.critic_update_ratio or ratio


def resolve_critic_batch_size(requested: RequestedSettings, policy: PolicyTraits, n_envs: int) -> int:
    default = max(defaults.CRITIC_BATCH_SIZE, defaults.SEQUENCES_PER_CRITIC_BATCH * policy.sequence_length)
    default = round(default * _compute_critic_batch_growth(requested, n_envs))
    return max((requested.critic_batch_size or default) // policy.sequence_length, 1) * policy.sequence_length


def resolve_actor_settings(requested: RequestedSettings, progress_remaining: float, n_envs: int) -> ActorSettings:
    return ActorSettings(
        batch_size=resolve_batch_size(requested, n_envs),
        n_epochs=requested.n_epochs,
        clip_range=FloatSchedule(requested.clip_range)(progress_remaining),
        normalize_advantage=requested.normalize_advantage,
        kl_coef=requested.kl_coef,
        ent_coef=requested.ent_coef,
        max_grad_norm=requested.max_grad_norm,
        target_kl=requested.target_kl,
    )


def resolve_critic_settings(
    requested: RequestedSettings, progress_remaining: float, learned_step_count: int, policy: PolicyTraits, n_envs: int
) -> CriticSettings:
    schedule, min_q_weight = requested.critic_learning_rate, requested.min_critic_target
    if schedule is None:
        schedule = defaults.create_critic_schedule(learned_step_count)
    if min_q_weight is None:
        min_q_weight = defaults.compute_min_q_weight(requested.gamma, policy.action_space)
    return CriticSettings(
        learning_rate=FloatSchedule(schedule)(progress_remaining),
        update_ratio=resolve_critic_update_ratio(requested, policy, n_envs),
        batch_size=resolve_critic_batch_size(requested, policy, n_envs),
        td_steps=requested.td_steps,
        target_update_interval=requested.target_update_interval,
        prefer_recent=requested.prefer_recent,
        gamma=requested.gamma,
        trace_decay=requested.gae_lambda,
        min_q_weight=float(min_q_weight),
    )
