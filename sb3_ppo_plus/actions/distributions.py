"""The policy's distribution over raw actions at a batch of B states. K is the number of actions for each state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch as th

from sb3_ppo_plus.actions.box_transforms import BoxTransform
from sb3_ppo_plus.actions.choice_layout import ChoiceLayout
from sb3_ppo_plus.actions.masks import validate_masks
from sb3_ppo_plus.actions.transforms import ActionTransform, DiscreteTransform

# The logit of an illegal class. Its probability is exactly zero, and unlike -inf it gives no NaN when multiplied by that.
MASKED_LOGIT = -1e9


class WeightedActions(NamedTuple):
    """The terms of an expectation over the policy: raw actions [B, K, D], with log-probabilities and weights [B, K]."""

    raw_actions: th.Tensor
    log_probs: th.Tensor
    sample_weights: th.Tensor


class ActionDistribution(ABC):
    """``action_dim``, ``sample``, ``mode``, ``get_actions``, ``log_prob``, ``entropy`` and ``distribution`` are as in SB3."""

    def __init__(self, transform: ActionTransform, parameters: th.Tensor):
        self.transform = transform
        self.parameters = parameters

    @abstractmethod
    def transform_noise(self, noise: th.Tensor) -> th.Tensor:
        """Map standard normal noise [B or 1, K, D] to raw actions [B, K, D]."""

    @abstractmethod
    def compute_log_probs(self, raw_actions: th.Tensor) -> th.Tensor:
        """Map raw actions [B, K, D] to log-probabilities [B, K]."""

    def compute_raw_log_probs(self, raw_actions: th.Tensor) -> th.Tensor:
        """Like ``compute_log_probs``, without the transform's Jacobian, which cancels in a probability ratio."""
        return self.compute_log_probs(raw_actions)

    @abstractmethod
    def get_raw_mode(self) -> th.Tensor:
        """Return the deterministic raw actions, [B, D]."""

    @abstractmethod
    def entropy(self) -> th.Tensor:
        """[B]"""

    def restrict(self, masks: th.Tensor, legal_count_bound: int | None = None) -> None:
        """Give the illegal actions probability zero. The arguments are those of ``PolicyInput``."""
        raise NotImplementedError

    def apply_masking(self, masks: Any) -> None:
        """As in sb3-contrib: validate ``masks``, and restrict the distribution to the legal actions."""
        if masks is not None:
            self.restrict(
                th.as_tensor(validate_masks(masks, self.transform, len(self.parameters)), device=self.parameters.device)
            )

    def sample_raw_actions(self, deterministic: bool = False) -> th.Tensor:
        """Return the raw actions to execute, [B, D]."""
        return self.get_raw_mode() if deterministic else self.explore(self._sample_noise(1)[:, 0])

    def explore(self, noise: th.Tensor) -> th.Tensor:
        """Map standard normal noise [B, D] to the raw actions to execute."""
        return self.transform_noise(noise.unsqueeze(1))[:, 0]

    def sample_weighted_actions(self, sample_count: int, antithetic: bool = False) -> WeightedActions:
        """:param antithetic: Negate the noise of half of the samples, which cancels the odd terms of an estimate's error."""
        if not antithetic:
            return self.create_weighted_actions(self._sample_noise(sample_count))
        noise = self._sample_noise((sample_count + 1) // 2)
        return self.create_weighted_actions(th.cat([noise, -noise], 1)[:, :sample_count])

    def create_weighted_actions(self, noise: th.Tensor) -> WeightedActions:
        return self.weight_uniformly(self.transform_noise(noise))

    def weight_uniformly(self, raw_actions: th.Tensor, log_probs: th.Tensor | None = None) -> WeightedActions:
        log_probs = self.compute_log_probs(raw_actions) if log_probs is None else log_probs
        return WeightedActions(raw_actions, log_probs, th.full_like(log_probs, 1 / raw_actions.shape[1]))

    def _sample_noise(self, sample_count: int) -> th.Tensor:
        return th.randn(self.parameters.shape[0], sample_count, self.transform.action_dim, device=self.parameters.device)

    @property
    def action_dim(self) -> int:
        return self.transform.action_dim

    def get_actions(self, deterministic: bool = False) -> th.Tensor:
        return self.transform.to_actions(self.sample_raw_actions(deterministic))

    def sample(self) -> th.Tensor:
        return self.get_actions(deterministic=False)

    def mode(self) -> th.Tensor:
        return self.get_actions(deterministic=True)

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        """:param actions: [..., *action_shape] or [..., D]. The leading dimensions broadcast with [B]."""
        action_shape, action_dim, state_count = self.transform.shape, self.transform.action_dim, len(self.parameters)
        if actions.shape[actions.dim() - len(action_shape) :] == action_shape:
            leading_shape = actions.shape[: actions.dim() - len(action_shape)]
        else:
            leading_shape = actions.shape[:-1] if actions.shape[-1:] == (action_dim,) else actions.shape
        shape = th.broadcast_shapes(leading_shape, (state_count,))
        raw_actions = self.transform.to_raw_actions(actions).reshape(*leading_shape, action_dim).expand(*shape, action_dim)
        return self.compute_log_probs(raw_actions.reshape(-1, state_count, action_dim).transpose(0, 1)).T.reshape(shape)


class SquashedGaussian(ActionDistribution):
    """:param get_exploration_noise: If given, acting adds its result to the mean instead of independent noise (gSDE)."""

    transform: BoxTransform

    def __init__(
        self,
        transform: BoxTransform,
        mean: th.Tensor,
        log_std: th.Tensor,
        get_exploration_noise: Callable[[], th.Tensor] | None = None,
    ):
        super().__init__(transform, mean)
        self.mean = mean
        self.log_std = log_std
        self.get_exploration_noise = get_exploration_noise

    @property
    def distribution(self) -> th.distributions.Normal:
        return th.distributions.Normal(self.mean, self.log_std.exp())

    def transform_noise(self, noise: th.Tensor) -> th.Tensor:
        return th.addcmul(self.mean.unsqueeze(1), self.log_std.exp().unsqueeze(1), noise)

    def explore(self, noise: th.Tensor) -> th.Tensor:
        if self.get_exploration_noise is None:
            return th.addcmul(self.mean, self.log_std.exp(), noise)
        return self.mean + self.get_exploration_noise()

    def get_raw_mode(self) -> th.Tensor:
        return self.mean

    def compute_log_probs(self, raw_actions: th.Tensor) -> th.Tensor:
        return self.compute_raw_log_probs(raw_actions) - self.transform.compute_log_det_jacobian(raw_actions)

    def compute_raw_log_probs(self, raw_actions: th.Tensor) -> th.Tensor:
        return self._compute_noise_log_probs((raw_actions - self.mean[:, None]) * (-self.log_std[:, None]).exp())

    def create_weighted_actions(self, noise: th.Tensor) -> WeightedActions:
        raw_actions = self.transform_noise(noise)
        log_probs = self._compute_noise_log_probs(noise) - self.transform.compute_log_det_jacobian(raw_actions)
        return self.weight_uniformly(raw_actions, log_probs)

    def _compute_noise_log_probs(self, noise: th.Tensor) -> th.Tensor:
        return -0.5 * noise.square().sum(-1) - self._compute_log_normalizer()[:, None]

    def entropy(self) -> th.Tensor:
        # The Jacobian's term has no closed form. Quadrature is deterministic and differentiable, which sampling is not.
        raw_actions = self.transform_noise(self.transform.quadrature_nodes[None, :, None])
        jacobian_term = self.transform.compute_log_det_jacobian(raw_actions) @ self.transform.quadrature_weights
        return self._compute_log_normalizer() + 0.5 * self.transform.action_dim + jacobian_term

    def _compute_log_normalizer(self) -> th.Tensor:
        return self.log_std.sum(-1) + 0.5 * self.transform.action_dim * math.log(2 * math.pi)


class MultiCategorical(ActionDistribution):
    """
    D independent choices.

    :param logits: [B, class count], with the choices end to end.
    """

    transform: DiscreteTransform

    def __init__(self, transform: DiscreteTransform, logits: th.Tensor, layout: ChoiceLayout):
        super().__init__(transform, logits)
        self.layout = layout
        self.masks: th.Tensor | None = None
        self.legal_count_bound: int | None = None
        self._group_log_probs: list[th.Tensor] | None = None

    @property
    def group_log_probs(self) -> list[th.Tensor]:
        """[B, choices, classes] for each group of ``layout``. It is computed on first use, after any mask has been applied."""
        if self._group_log_probs is None:
            self._group_log_probs = [logits.log_softmax(-1) for logits in self._compute_masked_logits()]
        return self._group_log_probs

    def _compute_masked_logits(self) -> list[th.Tensor]:
        logits = self.parameters if self.masks is None else self.parameters.where(self.masks, MASKED_LOGIT)
        return self.layout.split_classes(logits, MASKED_LOGIT)

    def _gather_classes(self, groups: list[th.Tensor], raw_actions: th.Tensor) -> th.Tensor:
        """Return the entries of ``groups`` that ``raw_actions`` [B, K, D] select, [B, D, K]."""
        classes = self.layout.split_choices(raw_actions.long().transpose(1, 2))
        return self.layout.join_choices([group.gather(2, part) for group, part in zip(groups, classes, strict=True)])

    def _select_maxima(self, groups: list[th.Tensor]) -> th.Tensor:
        return self.layout.join_choices([group.argmax(-1) for group in groups]).float()

    def restrict(self, masks: th.Tensor, legal_count_bound: int | None = None) -> None:
        self.masks, self.legal_count_bound, self._group_log_probs = masks, legal_count_bound, None

    @property
    def action_dims(self) -> list[int]:
        return self.transform.class_counts

    @property
    def distribution(self) -> th.distributions.Distribution | list[th.distributions.Categorical]:
        logits = {
            index: group[:, position]
            for indices, group in zip(self.layout.groups, self.group_log_probs, strict=True)
            for position, index in enumerate(indices)
        }
        counts = self.transform.class_counts
        return [th.distributions.Categorical(logits=logits[index][:, :count]) for index, count in enumerate(counts)]

    def transform_noise(self, noise: th.Tensor) -> th.Tensor:
        uniforms = self.layout.split_choices((0.5 + 0.5 * th.erf(noise / math.sqrt(2))).transpose(1, 2))
        counts = [
            (uniform.unsqueeze(-1) >= log_probs.exp().cumsum(-1).unsqueeze(2)).sum(-1)
            for uniform, log_probs in zip(uniforms, self.group_log_probs, strict=True)
        ]
        classes = th.minimum(self.layout.join_choices(counts).transpose(1, 2).float(), self.transform.last_classes)
        if self.masks is None:
            return classes
        # Rounding in the cumulative sum can select a class of probability zero.
        is_legal = self._gather_classes(self.layout.split_classes(self.masks, False), classes).transpose(1, 2)
        return classes.where(is_legal, self.get_raw_mode().unsqueeze(1))

    def explore(self, noise: th.Tensor) -> th.Tensor:
        if self.masks is None:
            return super().explore(noise)
        # The maximum under Gumbel noise needs no check against the masks, and so a third of the operations.
        # The clamp keeps the noise finite, so that it cannot outweigh a mask.
        return self._select_maxima(
            [logits - th.rand_like(logits).clamp_(min=1e-30).log_().neg_().log_() for logits in self._compute_masked_logits()]
        )

    def get_raw_mode(self) -> th.Tensor:
        return self._select_maxima(self.group_log_probs)

    def compute_log_probs(self, raw_actions: th.Tensor) -> th.Tensor:
        return self._gather_classes(self.group_log_probs, raw_actions).sum(1)

    def entropy(self) -> th.Tensor:
        return -self.layout.join_choices([(group.exp() * group).sum(-1) for group in self.group_log_probs]).sum(1)


class Categorical(MultiCategorical):
    """One choice. Its weighted actions include all of its legal classes, so expectations are exact."""

    @property
    def action_dim(self) -> int:
        """The class count, as in SB3."""
        return self.transform.encoding_dim

    @property
    def distribution(self) -> th.distributions.Categorical:
        return th.distributions.Categorical(logits=self.group_log_probs[0][:, 0])

    def create_weighted_actions(self, noise: th.Tensor) -> WeightedActions:
        log_probs = self.group_log_probs[0][:, 0]
        if self.legal_count_bound is None:
            classes = self.transform.column_classes.expand_as(log_probs)
        else:
            log_probs, classes = log_probs.topk(self.legal_count_bound, sorted=False)
        return WeightedActions(classes.float().unsqueeze(-1), log_probs, log_probs.exp())


class Bernoulli(MultiCategorical):
    @property
    def action_dims(self) -> int:  # type: ignore[override]
        """The bit count, as in SB3."""
        return self.transform.action_dim

    @property
    def distribution(self) -> th.distributions.Bernoulli:
        return th.distributions.Bernoulli(logits=self.group_log_probs[0].diff()[..., 0])
