"""Running statistics of observations, in which an outlier has bounded influence and from which they recover."""

from types import SimpleNamespace

import numpy as np
import torch as th
from torch import nn

# A batch's bulk excludes this fraction of its values at each end.
TAIL_FRACTION = 0.05
# A value is an outlier if it is further from the bulk than this multiple of the bulk's range.
OUTLIER_DISTANCE = 3.0
# For a rarely active element, whose bulk is constant, it is this multiple of the scale instead.
SPARSE_OUTLIER_DISTANCE = 100.0
# Values more standard deviations than this from the running mean are excess values, and are ignored as a burst of outliers.
MAX_Z_SCORE = 10.0
# Once they outnumber the tail fraction by this count, the distribution has shifted. They then count, clipped to that z-score.
MAX_EXCESS_COUNT = 64
# The statistics restart if the scale has exceeded the values' range by this factor for most of the samples.
RESTART_RATIO = 20.0
# A relative variation below this is rounding error.
CONSTANT_TOLERANCE = 8 * float(np.finfo(np.float32).eps)


class RobustStatistics(nn.Module):
    """
    The mean and the scale of each element. The scale is the standard deviation or half the largest deviation, whichever is
    larger: divided by its standard deviation, a rarely active input such as a contact force would dominate the others.

    :ivar run_count: The length of the current run of samples whose range, ``run_low`` to ``run_high``, is far below the scale.
    """

    count: th.Tensor
    mean: th.Tensor
    scale: th.Tensor

    def __init__(self, shape: tuple[int, ...]):
        super().__init__()
        self.register_buffer("count", th.zeros(()))
        for name in ("mean", "std", "scale", "run_low", "run_high", "run_count", "excess_count"):
            self.register_buffer(name, th.zeros(shape))

    def update(self, batch: th.Tensor) -> None:
        # In NumPy, since squares of float32 values need float64, which not every device has.
        buffers = dict(self.named_buffers())
        state = SimpleNamespace(**{name: buffer.cpu().numpy().astype(np.float64) for name, buffer in buffers.items()})
        values = _replace_outliers(state, batch.float().cpu().numpy().astype(np.float64))
        _update_moments(state, values)
        _restart_if_too_wide(state, values)
        for name, buffer in buffers.items():
            buffer.copy_(th.from_numpy(np.asarray(getattr(state, name), np.float32)))


def is_constant[Array: (np.ndarray, th.Tensor)](mean: Array, scale: Array) -> Array:
    return scale <= CONSTANT_TOLERANCE * abs(mean)


def _replace_outliers(state: SimpleNamespace, values: np.ndarray) -> np.ndarray:
    tail_count, ordered = int(TAIL_FRACTION * len(values)), np.sort(values, 0)
    low, median, high = ordered[tail_count], ordered[len(values) // 2], ordered[-1 - tail_count]
    # An element that has never varied has no reference, so its first variation is accepted.
    has_history = ~is_constant(state.mean, state.scale)
    sparse_margin = np.where(has_history, SPARSE_OUTLIER_DISTANCE * state.scale, np.inf)
    is_sparse = is_constant(median, high - low)
    margin = np.where(is_sparse, sparse_margin, OUTLIER_DISTANCE * np.maximum(high - low, state.scale))
    values = np.where((values < low - margin) | (values > high + margin), median, values)

    radius = np.where(has_history, np.maximum(MAX_Z_SCORE * state.std, 2 * state.scale), np.inf)
    radius = np.where(is_sparse & (np.abs(median - state.mean) <= radius), sparse_margin, radius)
    is_excess = np.abs(values - state.mean) > radius
    state.excess_count = (state.excess_count + is_excess.sum(0) - TAIL_FRACTION * len(values)).clip(0, MAX_EXCESS_COUNT)
    is_shifting = state.excess_count >= np.minimum(MAX_EXCESS_COUNT, state.count / 4)
    return np.where(is_excess & ~is_shifting, state.mean, values.clip(state.mean - radius, state.mean + radius))


def _update_moments(state: SimpleNamespace, values: np.ndarray) -> None:
    state.count = state.count + len(values)
    weight, difference = len(values) / state.count, values.mean(0) - state.mean
    state.std = np.sqrt((1 - weight) * (state.std**2 + weight * difference**2) + weight * values.var(0))
    state.mean = state.mean + weight * difference
    state.scale = np.max([state.scale, state.std, np.abs(values - state.mean).max(0) / 2], 0)


def _restart_if_too_wide(state: SimpleNamespace, values: np.ndarray) -> None:
    """Recover from outliers that came before there was a reference to detect them by."""
    low, high, is_running = values.min(0), values.max(0), state.run_count >= 1
    state.run_low = low = np.where(is_running, np.minimum(low, state.run_low), low)
    state.run_high = high = np.where(is_running, np.maximum(high, state.run_high), high)
    run_count = np.where(RESTART_RATIO * (high - low) < state.scale, state.run_count + len(values), 0)
    center, scale = (low + high) / 2, (high - low) / 4
    restarts = (run_count > state.count / 2) & ~is_constant(center, scale)
    state.mean = np.where(restarts, center, state.mean)
    state.std, state.scale = np.where(restarts, scale, state.std), np.where(restarts, scale, state.scale)
    state.run_count = np.where(restarts, 0, run_count)
