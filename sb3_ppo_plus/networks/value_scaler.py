"""The temperature alpha, fixed or learned, and the unit of the critics' outputs."""

import math

import torch as th
from torch import nn

from sb3_ppo_plus.networks.reward_statistics import RewardStatistics

# A learned temperature is a multiple of the rewards' root mean square, so it follows their units.
INITIAL_MULTIPLE = 0.5
MULTIPLE_RANGE = (1e-4, 10.0)
# Its logarithm changes by at most MAX_LOG_STEP in an update, and in proportion after a rollout below FULL_STEP_ROLLOUT_SIZE.
MAX_LOG_STEP = 0.1
FULL_STEP_ROLLOUT_SIZE = 512
# The entropy error, per action dimension, at which that step saturates.
FULL_STEP_ENTROPY_ERROR = 0.3
MAX_HORIZON = 1000


class ValueScaler(nn.Module):
    """
    Its settings are buffers, so that the critics' outputs keep their meaning in a model that is given other settings.

    :param temperature: ``"auto"``, or alpha in the units of the environment's reward.
    :param normalize: If false, the critics' outputs are in the environment's units.
    :ivar entropy_fraction: Soft values count only the entropy above this fraction of a discrete action's maximum.
    """

    log_multiple: th.Tensor
    learns_temperature: th.Tensor
    fixed_temperature: th.Tensor
    normalizes: th.Tensor
    horizon: th.Tensor
    entropy_fraction: th.Tensor

    def __init__(self, temperature: float | str, gamma: float, normalize: bool):
        super().__init__()
        self.reward_statistics = RewardStatistics()
        self.register_buffer("log_multiple", th.tensor(math.log(INITIAL_MULTIPLE)))
        for name in ("learns_temperature", "fixed_temperature", "normalizes", "horizon", "entropy_fraction"):
            self.register_buffer(name, th.zeros(()))
        self.apply_settings(temperature, gamma, normalize)

    def apply_settings(self, temperature: float | str, gamma: float, normalize: bool) -> None:
        self.learns_temperature.fill_(isinstance(temperature, str))
        self.fixed_temperature.fill_(0 if isinstance(temperature, str) else temperature)
        self.normalizes.fill_(normalize)
        self.horizon.fill_(1 / max(1 - gamma, 1 / MAX_HORIZON))

    def compute_reward_rms(self) -> th.Tensor:
        """Return the root mean square of the rewards, or 1 while they have all been zero."""
        rms = self.reward_statistics.rms
        return th.where(rms > 0, rms, th.ones_like(rms))

    def compute_temperature(self) -> th.Tensor:
        """Return alpha, in the environment's units."""
        learned_temperature = self.log_multiple.exp() * self.compute_reward_rms()
        return th.where(self.learns_temperature > 0.5, learned_temperature, self.fixed_temperature)

    def compute_value_unit(self) -> th.Tensor:
        """Return the value, in the environment's units, of a critic's output of 1."""
        unit = (self.compute_reward_rms() + self.fixed_temperature) * self.horizon.sqrt()
        return th.where(self.normalizes > 0.5, unit, th.ones_like(unit))

    def compute_critic_temperature(self) -> th.Tensor:
        """Return alpha, in the critics' units."""
        return self.compute_temperature() / self.compute_value_unit()

    def adapt_temperature(self, entropy_error: float, rollout_size: int) -> None:
        """:param entropy_error: The target entropy less the entropy, per action dimension."""
        step = max(-1, min(entropy_error / FULL_STEP_ENTROPY_ERROR, 1)) * min(rollout_size / FULL_STEP_ROLLOUT_SIZE, 1)
        self.log_multiple.add_(self.learns_temperature, alpha=MAX_LOG_STEP * step).clamp_(*map(math.log, MULTIPLE_RANGE))
