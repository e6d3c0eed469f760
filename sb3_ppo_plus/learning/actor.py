"""Line 21 of Algorithm 1: step the actor on the discounted, clipped surrogate."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch as th

from sb3_ppo_plus import losses
from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.actions.distributions import SquashedGaussian
from sb3_ppo_plus.buffers.batches import limit_chunk_size, select_batch_rows
from sb3_ppo_plus.config import defaults
from sb3_ppo_plus.config.resolved import ActorSettings
from sb3_ppo_plus.learning.advantages import Advantages
from sb3_ppo_plus.learning.anchor import AnchorBatch, compute_anchor_loss
from sb3_ppo_plus.learning.optimizers import get_trainable_parameters
from sb3_ppo_plus.observations import Inputs, is_encoded
from sb3_ppo_plus.policies import PPOPlusPolicy

# PPO stops when the KL divergence exceeds this multiple of target_kl.
KL_TOLERANCE = 1.5
# On the CPU, a larger minibatch is faster in chunks whose activations fit the cache.
MAX_CHUNK_SIZE = 1024
METRIC_NAMES = ("loss", "policy_gradient_loss", "approx_kl", "clip_fraction", "std")


class ActorBatch(NamedTuple):
    """The coefficients are tensors so that a schedule does not cause a recompilation. ``ent_coef`` is None for 0."""

    observations: Inputs
    estimates: Advantages
    state_weights: th.Tensor
    clip_range: th.Tensor
    kl_coef: th.Tensor
    ent_coef: th.Tensor | None
    anchor: AnchorBatch | None = None


class ActorLoss(NamedTuple):
    """:param metrics: In the order of ``METRIC_NAMES``. Only a Gaussian has the last."""

    loss: th.Tensor
    metrics: th.Tensor


def compute_state_weights(episode_steps: th.Tensor, gamma: float, discount_weighting: bool | str) -> th.Tensor:
    """Return the surrogate's weights, [B]. ``"auto"`` doubles a short horizon until enough states have a significant one."""
    weights = losses.compute_discount_weights(episode_steps, gamma if discount_weighting else 1.0)
    max_gamma, min_sample_size = 1 - 1 / defaults.REFERENCE_HORIZON, defaults.MIN_EFFECTIVE_SAMPLE_FRACTION * len(weights)
    while (
        discount_weighting == "auto" and gamma < max_gamma and losses.compute_effective_sample_size(weights) < min_sample_size
    ):
        gamma = min((1 + gamma) / 2, max_gamma)
        weights = losses.compute_discount_weights(episode_steps, gamma)
    return weights


def compute_actor_loss(policy: PPOPlusPolicy, batch: ActorBatch) -> ActorLoss:
    distribution, estimates = policy.compute_distribution(batch.observations), batch.estimates
    log_ratios = distribution.compute_raw_log_probs(estimates.raw_actions) - estimates.raw_log_probs
    weights = batch.state_weights[:, None] * estimates.sample_weights
    surrogate = losses.compute_clipped_surrogate(log_ratios, estimates.advantages, weights, batch.clip_range)
    # Not discounted: late states, which have almost no weight in the surrogate, must not drift either.
    kl = losses.compute_approx_kl(log_ratios, estimates.sample_weights)
    loss = surrogate + batch.kl_coef * kl
    if batch.ent_coef is not None:
        loss = loss - batch.ent_coef * (batch.state_weights * distribution.entropy()).mean()
    if batch.anchor is not None:
        loss = loss + compute_anchor_loss(policy, batch.anchor)
    with th.no_grad():
        is_clipped = log_ratios.expm1().abs() > batch.clip_range
        metrics = [loss, surrogate, kl, losses.compute_expectation(is_clipped, estimates.sample_weights).mean()]
        if isinstance(distribution, SquashedGaussian):
            metrics.append(distribution.log_std.exp().mean())
        return ActorLoss(loss, th.stack(metrics))


def compute_actor_gradients(
    policy: PPOPlusPolicy, accelerator: Accelerator, batch: ActorBatch, parameters: list[th.Tensor]
) -> th.Tensor:
    """Set the ``grad`` of ``parameters``, and return the metrics. Those of a large batch are means over chunks of it."""
    row_count, actions = len(batch.state_weights), batch.estimates.raw_actions
    chunk_size = limit_chunk_size(MAX_CHUNK_SIZE, actions.shape[1] * actions.shape[2], actions.device)
    # A features extractor may use batch statistics.
    if row_count <= chunk_size or not (is_encoded(batch.observations) and actions.is_cpu):
        return accelerator.call(compute_actor_loss, policy, batch, parameters).metrics
    metrics: list[th.Tensor] = []
    gradients: dict[th.Tensor, th.Tensor] = {}
    for start in range(0, row_count, chunk_size):
        chunk = select_batch_rows(batch, slice(start, start + chunk_size))
        weight = len(chunk.state_weights) / row_count
        metrics.append(weight * accelerator.call(compute_actor_loss, policy, chunk, parameters).metrics)
        for parameter in parameters:
            if parameter in gradients:
                gradients[parameter].add_(parameter.grad, alpha=weight)  # type: ignore[arg-type]
            elif parameter.grad is not None:
                gradients[parameter] = weight * parameter.grad
    for parameter, gradient in gradients.items():
        parameter.grad = gradient
    return th.stack(metrics).sum(0)


def iterate_minibatches(
    row_count: int, batch_size: int | None, n_epochs: int, device: th.device, sequence_length: int = 1
) -> Iterator[tuple[int, th.Tensor | slice]]:
    """Yield the epoch, from 1, and shuffled indices, in which each block of ``sequence_length`` rows stays together."""
    block_count, blocks_per_batch = (
        math.ceil(row_count / sequence_length),
        math.ceil((batch_size or row_count) / sequence_length),
    )
    # A remainder of one block joins the previous batch, since batch norm needs two rows.
    boundaries = list(range(blocks_per_batch, block_count - (batch_size != 1), blocks_per_batch))
    offsets = th.arange(sequence_length, device=device)
    for epoch in range(1, n_epochs + 1):
        if not boundaries:
            yield epoch, slice(None)
            continue
        for blocks in th.randperm(block_count, device=device).tensor_split(boundaries):
            rows = (blocks[:, None] * sequence_length + offsets).flatten()
            yield epoch, rows[rows < row_count] if row_count % sequence_length else rows


def update_actor(
    policy: PPOPlusPolicy,
    accelerator: Accelerator,
    observations: Inputs,
    estimates: Advantages,
    state_weights: th.Tensor,
    settings: ActorSettings,
    anchor: AnchorBatch | None = None,
) -> tuple[dict[str, float], int]:
    """
    :param state_weights: [B], with a mean of one over the rollout, so that every minibatch estimates the same objective.
    :return: Metrics, and the number of epochs begun.
    """
    if settings.normalize_advantage:
        weights = state_weights[:, None] * estimates.sample_weights
        estimates = estimates._replace(advantages=losses.standardize_advantages(estimates.advantages, weights))
    clip_range, kl_coef, ent_coef = map(state_weights.new_tensor, (settings.clip_range, settings.kl_coef, settings.ent_coef))
    batch = ActorBatch(observations, estimates, state_weights, clip_range, kl_coef, ent_coef if settings.ent_coef else None)
    frozen_encoders = policy.get_actor_encoders() if is_encoded(observations) else []
    parameters, history = get_trainable_parameters(policy.optimizer, frozen_encoders), []
    policy.optimizer.zero_grad()
    policy.set_training_mode(True)
    minibatches = iterate_minibatches(
        len(state_weights), settings.batch_size, settings.n_epochs, state_weights.device, policy.sequence_length
    )
    for epoch, rows in minibatches:  # noqa: B007
        minibatch = (batch if isinstance(rows, slice) else select_batch_rows(batch, rows))._replace(anchor=anchor)
        metrics = compute_actor_gradients(policy, accelerator, minibatch, parameters)
        history.append(metrics)
        if settings.target_kl is not None and metrics[METRIC_NAMES.index("approx_kl")] > KL_TOLERANCE * settings.target_kl:
            break
        if parameters:
            th.nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm, foreach=True)
            policy.optimizer.step()
    policy.set_training_mode(False)
    return dict(zip(METRIC_NAMES, th.stack(history).mean(0).tolist(), strict=False)), epoch
