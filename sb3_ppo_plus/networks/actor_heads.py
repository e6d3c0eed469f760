"""The actor's last layer, which maps its latent features to a distribution."""

import math
from functools import partial

import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from torch import nn

from sb3_ppo_plus.actions.box_transforms import BoxTransform
from sb3_ppo_plus.actions.choice_layout import ChoiceLayout
from sb3_ppo_plus.actions.distributions import Bernoulli, Categorical, MultiCategorical, SquashedGaussian
from sb3_ppo_plus.actions.transforms import ActionTransform, DiscreteTransform

LOG_STD_RANGE = (-5.0, 2.0)
DEFAULT_LOG_STD = -0.7


class ActorHead(nn.Module):
    """``forward(latent, transform)`` returns an ``ActionDistribution``."""

    linear: nn.Linear


class GaussianHead(ActorHead):
    """A state-dependent mean and standard deviation."""

    log_std_init: th.Tensor

    def __init__(self, latent_dim: int, action_dim: int, log_std_init: float | None):
        super().__init__()
        self.linear = nn.Linear(latent_dim, 2 * action_dim)
        log_std = th.tensor(DEFAULT_LOG_STD if log_std_init is None else float(log_std_init)).clamp(*LOG_STD_RANGE)
        self.register_buffer("log_std_init", log_std, persistent=False)

    def forward(self, latent: th.Tensor, transform: BoxTransform) -> SquashedGaussian:
        mean, log_std = self.linear(latent).chunk(2, -1)
        return SquashedGaussian(transform, mean, (log_std + self.log_std_init).clamp(*LOG_STD_RANGE))


class StateDependentNoiseHead(ActorHead):
    """gSDE: acts with SB3's temporally correlated noise, and learns with that noise's marginal Gaussian at each state."""

    def __init__(self, latent_dim: int, action_dim: int, log_std_init: float | None, full_std: bool, use_expln: bool):
        super().__init__()
        # The noise is a sum over the latent units, about half of which are active.
        self.log_std_init = DEFAULT_LOG_STD - 0.5 * math.log(latent_dim / 2) if log_std_init is None else log_std_init
        self.noise = StateDependentNoiseDistribution(action_dim, full_std, use_expln)
        self.linear, self.log_std = self.noise.proba_distribution_net(latent_dim, self.log_std_init)  # type: ignore[assignment]
        self.reset_noise(1)

    @th.no_grad()
    def reset_noise(self, n_envs: int) -> None:
        self.noise.sample_weights(self.log_std, n_envs)

    def forward(self, latent: th.Tensor, transform: BoxTransform) -> SquashedGaussian:
        variance = latent.detach().square() @ self.noise.get_std(self.log_std).square()
        log_std = 0.5 * (variance + self.noise.epsilon).log()
        return SquashedGaussian(transform, self.linear(latent), log_std, partial(self._get_noise, latent))

    def _get_noise(self, latent: th.Tensor) -> th.Tensor:
        if self.noise.exploration_mat.device != latent.device:
            self.reset_noise(1)
        return self.noise.get_noise(latent)


class CategoricalHead(ActorHead):
    """The logits of each choice, end to end."""

    def __init__(self, latent_dim: int, class_counts: list[int], distribution_class: type[MultiCategorical]):
        super().__init__()
        self.distribution_class = distribution_class
        self.linear = nn.Linear(latent_dim, sum(class_counts))
        self.layout = ChoiceLayout(class_counts)

    def forward(self, latent: th.Tensor, transform: DiscreteTransform) -> MultiCategorical:
        return self.distribution_class(transform, self.linear(latent), self.layout)


def create_actor_head(
    space: spaces.Space,
    transform: ActionTransform,
    latent_dim: int,
    log_std_init: float | None = None,
    use_sde: bool = False,
    full_std: bool = True,
    use_expln: bool = False,
) -> ActorHead:
    if isinstance(transform, DiscreteTransform):
        if isinstance(space, spaces.MultiDiscrete):
            return CategoricalHead(latent_dim, transform.class_counts, MultiCategorical)
        distribution_class = Categorical if isinstance(space, spaces.Discrete) else Bernoulli
        return CategoricalHead(latent_dim, transform.class_counts, distribution_class)
    if use_sde:
        return StateDependentNoiseHead(latent_dim, transform.action_dim, log_std_init, full_std, use_expln)
    return GaussianHead(latent_dim, transform.action_dim, log_std_init)
