"""The values of the settings that are left as None or "auto"."""

import math
from dataclasses import dataclass

from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim
from torch import nn

from sb3_ppo_plus.observations import get_components

# The horizon 1 / (1 - gamma) at which the other defaults were tuned.
REFERENCE_HORIZON = 100
# Below that horizon, the discount weights are flattened until their effective sample size is this fraction of the rollout.
MIN_EFFECTIVE_SAMPLE_FRACTION = 0.5
ROLLOUT_SIZE = 256
MAX_ROLLOUT_SIZE = 2048
MIN_STEPS_PER_ENV = 8
# Pairs of a step count and a byte count. The capacity is the largest that satisfies both limits of a pair.
# The byte count limits the observations and the actions separately.
# The second pair's step count is multiplied by the frames in a stack of images.
REPLAY_LIMITS = ((200_000, 1.5e8), (50_000, 2e9))
CRITIC_UPDATE_RATIO = 1 / 4
CNN_CRITIC_UPDATE_RATIO = 1 / 16
# The ratio falls toward a CNN's if the critics have more inputs and outputs than this, since those then dominate their cost.
MAX_FULL_RATE_WIDTH = 2048
# Several actions are sampled at each state, so an action dimension adds this many inputs' cost to that of its own.
ACTION_SAMPLING_WIDTH = 3
CRITIC_BATCH_SIZE = 128
# Q's explicit action terms also fit a change in its level, the faster the more dimensions there are. From about 17, that false
# dependence on the action can drive the policy to the bounds.
MAX_ACTION_TERM_DIM = 8
ACTOR_BATCH_SIZE = 256
# More envs than this give larger minibatches instead of more gradient steps.
MAX_UNSCALED_ENV_COUNT = 16
# The actor's minibatch grows by the square root. That would leave the critics too few steps to follow the policy.
CRITIC_BATCH_EXPONENT = 1 / 4
# The steps of a sequence are correlated, so a recurrent policy's minibatches are larger, and fewer.
RECURRENT_UPDATE_FRACTION = 1 / 2
SEQUENCES_PER_CRITIC_BATCH = 4
# After cloning, only the critics learn for this many steps, and they take this many times their usual critic steps.
CRITIC_WARMUP_STEPS = 5_120
CRITIC_WARMUP_SPEEDUP = 2
# The penalty on the KL divergence from the clone starts at this coefficient, halves in the first of these
# step counts, and reaches zero at the second.
ANCHOR_COEFFICIENT = 10.0
ANCHOR_HALF_LIFE = 30_000
ANCHOR_STEPS = 150_000
# The temperature is held while the penalty is above this fraction of its initial value, since that fixes the entropy.
ANCHOR_TEMPERATURE_THRESHOLD = 0.1
# One-hot actions have no gradient to extrapolate along, and a near-deterministic clone makes the same penalty far stricter.
DISCRETE_ANCHOR_COEFFICIENT = 0.2
DISCRETE_ANCHOR_HALF_LIFE = 10_000
# A cloned policy is treated as one that has learned for this many steps, since a new policy's large updates would erase it.
CLONED_STEP_COUNT = 100_000
# Its learned temperature starts at this multiple of the rewards' root mean square.
CLONED_TEMPERATURE_MULTIPLE = 0.05
# With an empty cache, compilation takes as long as it saves over about this many critic steps and their env steps.
COMPILE_BREAK_EVEN_CRITIC_STEPS = 35_000
# A run with a large budget may be stopped early by a callback, so compilation waits for this many critic steps.
COMPILE_DELAY_CRITIC_STEPS = 5_000
# device="auto" takes a GPU for a CNN, or from one of these sizes on. Below them, each step's transfers dominate.
MIN_GPU_PARAMETER_COUNT = 200_000
MIN_GPU_ENV_COUNT = 16
# The target entropy of discrete actions, as a fraction of the maximum, decays with the steps learned from.
INITIAL_ENTROPY_FRACTION = 0.85
FINAL_ENTROPY_FRACTION = 0.1
ENTROPY_HALF_LIFE = 10_000
INITIAL_ACTOR_LEARNING_RATE = 1e-3
INITIAL_DISCRETE_ACTOR_LEARNING_RATE = 3e-3
INITIAL_CRITIC_LEARNING_RATE = 1.5e-3


@dataclass(frozen=True)
class InverseSqrtSchedule:
    """
    A learning rate that decays with ``step_count``, the steps learned from, and ignores the progress of a ``learn`` call.
    It is therefore the same whether a run is one call or many, and continuous when the run resumes.
    """

    initial_value: float
    decay_steps: int
    step_count: int

    def __call__(self, progress_remaining: float) -> float:
        return self.initial_value / math.sqrt(1 + self.step_count / self.decay_steps)


def compute_initial_actor_rate(observation_space: spaces.Space, action_space: spaces.Space) -> float:
    """The higher rate was tuned without convolutions, so images do not get it."""
    has_images = any(len(space.shape or ()) >= 3 for space in get_components(observation_space).values())
    return (
        INITIAL_ACTOR_LEARNING_RATE
        if has_images or isinstance(action_space, spaces.Box)
        else INITIAL_DISCRETE_ACTOR_LEARNING_RATE
    )


def create_actor_schedule(step_count: int, initial_value: float) -> InverseSqrtSchedule:
    return InverseSqrtSchedule(initial_value, 10_000, step_count)


def create_critic_schedule(step_count: int) -> InverseSqrtSchedule:
    return InverseSqrtSchedule(INITIAL_CRITIC_LEARNING_RATE, 100_000, step_count)


def compute_entropy_fraction(step_count: int) -> float:
    return FINAL_ENTROPY_FRACTION + (INITIAL_ENTROPY_FRACTION - FINAL_ENTROPY_FRACTION) / (1 + step_count / ENTROPY_HALF_LIFE)


def _compute_horizon_ratio(gamma: float) -> float:
    return min(REFERENCE_HORIZON * (1 - gamma), 1)


def compute_n_steps(n_envs: int, gamma: float) -> int:
    """Rollouts grow with the horizon. Updates on a small part of it converge to short-term optima, such as a slow gait."""
    rollout_size = round(ROLLOUT_SIZE / max(_compute_horizon_ratio(gamma), ROLLOUT_SIZE / MAX_ROLLOUT_SIZE))
    return max(math.ceil(rollout_size / n_envs), MIN_STEPS_PER_ENV)


def compute_env_scale(n_envs: int) -> float:
    """Return the env steps that count as one in the schedules. Minibatches and the critic step count grow by its roots."""
    return max(n_envs / MAX_UNSCALED_ENV_COUNT, 1)


def _count_action_bytes(action_space: spaces.Space) -> float:
    """Return the bytes of a stored action, with a bit for each class in the mask that a discrete one may have."""
    # Gymnasium flattens each binary action to one value, and a mask has two.
    class_count = spaces.flatdim(action_space) * (2 if isinstance(action_space, spaces.MultiBinary) else 1)
    return 4 * get_action_dim(action_space) + (0 if isinstance(action_space, spaces.Box) else class_count / 8)


def compute_buffer_size(
    observation_space: spaces.Space, action_space: spaces.Space, state_dim: int, frame_counts: dict[str, int]
) -> int:
    """:param frame_counts: By key, the frames in each stack of images. A step adds only one of them."""
    observation_bytes = 4 * state_dim + sum(
        math.prod(space.shape) * min(space.dtype.itemsize, 4) / frame_counts.get(key, 1)
        for key, space in get_components(observation_space).items()
    )
    row_bytes = max(observation_bytes, _count_action_bytes(action_space))
    (max_steps, max_bytes), (large_steps, large_bytes) = REPLAY_LIMITS
    large_steps = min(large_steps * max(frame_counts.values(), default=1), max_steps)
    return max(min(max_steps, int(max_bytes / row_bytes)), min(large_steps, int(large_bytes / row_bytes)))


def compute_critic_update_ratio(has_cnn: bool, critic_width: int, action_dim: int) -> float:
    """:param critic_width: The number of a critic's inputs and outputs."""
    ratio = CRITIC_UPDATE_RATIO * min(MAX_FULL_RATE_WIDTH / (critic_width + ACTION_SAMPLING_WIDTH * action_dim), 1)
    return CNN_CRITIC_UPDATE_RATIO if has_cnn else max(ratio, CNN_CRITIC_UPDATE_RATIO)


def compute_min_q_weight(gamma: float, action_space: spaces.Space) -> float:
    """
    The minimum's bias accumulates over the horizon and can stop exploration, so its weight falls with long horizons.
    With discrete actions, independent critics scored higher in the screening.
    """
    return 0.5 * _compute_horizon_ratio(gamma) if isinstance(action_space, spaces.Box) else 0.0


def compute_anchor_decay(remaining_steps: int, action_space: spaces.Space) -> float:
    """Return the penalty's fraction of its initial value. The tail is long, since a quick release can cause a collapse."""
    half_life = ANCHOR_HALF_LIFE if isinstance(action_space, spaces.Box) else DISCRETE_ANCHOR_HALF_LIFE
    return remaining_steps / ANCHOR_STEPS / (1 + ((ANCHOR_STEPS - remaining_steps) / half_life) ** 2)


def is_compilation_profitable(completed_critic_steps: float, remaining_critic_steps: float) -> bool:
    """It depends on step counts and not on timings, so that a seed determines the run."""
    # The second term is for a run made of many short learn() calls. Its factor keeps one call from compiling at its end.
    expected_critic_steps = max(remaining_critic_steps, completed_critic_steps / 2)
    return completed_critic_steps >= COMPILE_DELAY_CRITIC_STEPS and expected_critic_steps >= COMPILE_BREAK_EVEN_CRITIC_STEPS


def is_gpu_profitable(policy: nn.Module, n_envs: int) -> bool:
    parameter_count = sum(parameter.numel() for parameter in policy.parameters())
    return bool(policy.has_cnn) or parameter_count >= MIN_GPU_PARAMETER_COUNT or n_envs >= MIN_GPU_ENV_COUNT
