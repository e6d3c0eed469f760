"""
The equations of PPO+, as pure functions.

Shapes: B states, K actions for each state, S sequences of N steps, and a leading 2 for the twin critics.
"""

import math

import torch as th


def compute_discount_weights(episode_steps: th.Tensor, gamma: float) -> th.Tensor:
    """
    Return ``gamma^t``, scaled to a mean of one. The smallest t is subtracted first, to avoid underflow late in an episode.

    :param episode_steps: [B], each state's t.
    """
    weights = gamma ** (episode_steps - episode_steps.min()).float()
    return weights / weights.mean()


def compute_effective_sample_size(weights: th.Tensor) -> th.Tensor:
    """Return ``(sum w)^2 / sum w^2``: the number of equally weighted states that would give the same variance."""
    return weights.sum().square() / weights.square().sum()


def compute_soft_q(q_values: th.Tensor, log_probs: th.Tensor, temperature: th.Tensor) -> th.Tensor:
    """Return ``Q(s, a) - alpha log pi(a|s)``, for [..., B, K] values and [B, K] log-probabilities."""
    return th.addcmul(q_values, log_probs, temperature, value=-1)


def compute_expectation(values: th.Tensor, sample_weights: th.Tensor) -> th.Tensor:
    """Return ``E_pi[values]``, from [..., B, K] to [..., B]. Each state's K ``sample_weights`` sum to one."""
    return (values * sample_weights).sum(-1)


def compute_retrace_coefficients(log_ratios: th.Tensor, action_dim: int) -> th.Tensor:
    """
    Return Retrace's ``min(1, pi / mu)``, with the ratio taken per action dimension. The joint ratio of many dimensions is
    nearly always close to zero, and would truncate every target to one step.
    """
    return (log_ratios.clamp(max=0) / action_dim).exp()


def compute_td_targets(
    rewards: th.Tensor,
    discounts: th.Tensor,
    next_values: th.Tensor,
    next_q: th.Tensor,
    coefficients: th.Tensor,
    min_q_weight: float,
) -> th.Tensor:
    """
    Return ``y_i = r + discount (V_i(s') + c (y_i' - Q_i(s', a')))``, [2, N, S], where y' is the next step's target.

    With N = 1 it is line 16 of Algorithm 1. The true Q is a fixed point for any c, since ``y' - Q`` then has mean zero.

    :param rewards: [N, S], as are ``discounts``, which are zero where s' is terminal, and the Retrace ``coefficients`` c.
    :param next_values: [2, N, S], soft values.
    :param next_q: [2, N, S], of the action a' that was executed next.
    :param min_q_weight: From 0, where each critic bootstraps from itself, to 1, where both bootstrap from their minimum.
    """
    if min_q_weight:
        next_values, next_q = (values.lerp(values.amin(0), min_q_weight) for values in (next_values, next_q))
    targets, decays = th.addcmul(rewards, discounts, next_values), discounts * coefficients
    for step in reversed(range(len(rewards) - 1)):
        targets[:, step].addcmul_(decays[step], targets[:, step + 1] - next_q[:, step])
    return targets


def standardize_advantages(advantages: th.Tensor, weights: th.Tensor) -> th.Tensor:
    """Return zero mean and unit variance under ``weights``, which have the same shape. A single value is unchanged."""
    if advantages.numel() == 1:
        return advantages
    weights = weights / weights.sum()
    centered = advantages - (weights * advantages).sum()
    return centered / ((weights * centered.square()).sum().sqrt() + 1e-8)


def compute_clipped_surrogate(
    log_ratios: th.Tensor, advantages: th.Tensor, weights: th.Tensor, clip_range: float | th.Tensor
) -> th.Tensor:
    """
    Return line 21 as a loss: ``-mean_s sum_a w min(rho A, clip(rho) A)``. With K = 1 and unit weights it is PPO's.

    :param log_ratios: [B, K], as are ``advantages`` and ``weights``.
    :param weights: The state's discount weight times the action's sample weight.
    """
    ratios = compute_probability_ratios(log_ratios)
    clipped_ratios = ratios.clamp(1 - clip_range, 1 + clip_range)  # type: ignore[arg-type]
    return -compute_expectation(th.minimum(ratios * advantages, clipped_ratios * advantages), weights).mean()


def compute_probability_ratios(log_ratios: th.Tensor) -> th.Tensor:
    # The ratio of an action of probability near zero could overflow, and infinity times its zero weight is NaN.
    return log_ratios.clamp(max=math.log(1e8)).exp()


def compute_approx_kl(log_ratios: th.Tensor, sample_weights: th.Tensor) -> th.Tensor:
    """Return ``KL(old || new) = E_old[rho - 1 - log rho]``, averaged over states."""
    return compute_expectation(compute_probability_ratios(log_ratios) - 1 - log_ratios, sample_weights).mean()
