"""Transforms from Gaussian samples to the actions of a Box space."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from sb3_ppo_plus.actions.transforms import ActionTransform

FLOAT32_MAX = float(np.finfo(np.float32).max)
# The half-ranges below are multiples of a dimension's unit: its distance from zero, and at least 1.
MAX_LINEAR_HALF_RANGE = 4.0
MAX_SQUASHED_HALF_RANGE = 20.0
# Over the half-range, this curvature is linear to about 1e-5, and still well conditioned in float32.
MIN_CURVATURE = 1e-2
# From this range of z on, a dimension counts as fully logarithmic in its encoding and its target entropy.
FULLY_LOGARITHMIC_Z_RANGE = 4.0
# The weights of z and of action / half_range in the encoding of such a dimension.
Z_ENCODING_WEIGHT = 0.25
LINEAR_ENCODING_WEIGHT = 2.0
# Its target standard deviation is this many times smaller than a linear dimension's: about 10% of the action.
LOGARITHMIC_PRECISION = 5.0
REFLECTION_SHARPNESS = 4
QUADRATURE_NODE_COUNT = 32


def compute_tanh_log_derivative(inputs: th.Tensor) -> th.Tensor:
    """Return ``log(1 - tanh(inputs)^2)``, in a form that stays exact where the tanh saturates."""
    # Faster than logsigmoid, and as accurate, since this sigmoid is at least 0.5.
    doubled = 2 * inputs.abs()
    return (math.log(4) - doubled).add(doubled.sigmoid().log(), alpha=2)


def invert_tanh(values: th.Tensor) -> th.Tensor:
    limit = 1 - th.finfo(values.dtype).eps
    return values.clamp(-limit, limit).atanh()


class Bounds:
    """The flattened bounds of a space, in float64 and within float32's range."""

    def __init__(self, space: spaces.Box):
        self.low, self.high = (
            bound.astype(np.float64).ravel().clip(-FLOAT32_MAX, FLOAT32_MAX) for bound in (space.low, space.high)
        )
        self.half_range = (self.high - self.low) / 2
        self.center = self.low + self.half_range
        self.nearest_to_zero = np.clip(0, self.low, self.high)
        self.unit = np.maximum(np.abs(self.nearest_to_zero), 1)


class BoxTransform(ActionTransform):
    """Maps ``tanh(raw_action)`` linearly to the bounds. Densities are over [-1, 1], whatever the action's units."""

    origin: th.Tensor
    scale: th.Tensor
    low: th.Tensor
    high: th.Tensor
    quadrature_nodes: th.Tensor
    quadrature_weights: th.Tensor

    def __init__(self, space: spaces.Box):
        super().__init__(space.shape)
        bounds = Bounds(space)
        self.encoding_dim = self.action_dim
        # A dimension with low == high converges to the maximum entropy, which must not count against the others.
        self.target_entropy = math.log(2) * int((bounds.low == bounds.high).sum())
        self._register_constant("origin", bounds.center)
        self._register_constant("scale", bounds.half_range)
        self._register_constant("low", bounds.low)
        self._register_constant("high", bounds.high)
        # For the expectation of the Jacobian's term. They are buffers since a CUDA graph cannot copy from the host.
        nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
        self._register_constant("quadrature_nodes", nodes)
        self._register_constant("quadrature_weights", weights / weights.sum())

    def to_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        return self.unscale_actions(self._squash_actions(raw_actions))

    def unscale_actions(self, scaled_actions: th.Tensor) -> th.Tensor:
        """Map scaled actions [B, D] to actions [B, *shape]."""
        # At each env step, Module.__getattr__ would take longer than the arithmetic.
        buffers: Any = self._buffers
        actions = th.addcmul(buffers["origin"], buffers["scale"], scaled_actions).clamp(buffers["low"], buffers["high"])
        return actions if len(self.shape) == 1 else actions.reshape(-1, *self.shape)

    def to_raw_actions(self, actions: th.Tensor) -> th.Tensor:
        scale = self.scale.where(self.scale > 0, 1)
        return self._unsquash_actions((actions.reshape(-1, self.action_dim).float() - self.origin) / scale)

    def encode_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        return self._squash_actions(raw_actions)

    def compute_log_det_jacobian(self, raw_actions: th.Tensor) -> th.Tensor:
        return self.compute_log_derivatives(raw_actions).sum(-1)

    def compute_log_derivatives(self, raw_actions: th.Tensor) -> th.Tensor:
        """Return each dimension's part of that term: about 0 at the initial action, and negative near a bound."""
        return compute_tanh_log_derivative(raw_actions)

    def _squash_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        return raw_actions.tanh()

    def _unsquash_actions(self, scaled_actions: th.Tensor) -> th.Tensor:
        return invert_tanh(scaled_actions)


class SinhTransform(BoxTransform):
    """
    For wide bounds, which may be real or placeholders such as +-100: linear near zero and logarithmic far from it.

    ``action = nearest_to_zero + sinh(z) / curvature``, where z is twice the raw action, smoothly clamped to the bounds' own z.
    The curvature is continuous in the width. As it goes to zero the clamp becomes a tanh, and the transform ``BoxTransform``.
    """

    raw_offset: th.Tensor
    z_low: th.Tensor
    z_high: th.Tensor
    log_expm1_range: th.Tensor
    initial_z: th.Tensor
    initial_log_derivatives: th.Tensor
    z_encoding_weight: th.Tensor
    linear_encoding_weight: th.Tensor

    def __init__(self, space: spaces.Box):
        super().__init__(space)
        bounds = Bounds(space)
        # A dimension with low == high is given a range, which the clamp to its bounds then removes.
        half_range = np.where(bounds.half_range > 0, bounds.half_range, bounds.unit)
        excess = 1 - MAX_LINEAR_HALF_RANGE * bounds.unit / half_range
        curvature = np.maximum(excess / bounds.unit, MIN_CURVATURE / half_range)
        origin = np.where(excess > 0, bounds.nearest_to_zero, bounds.low + half_range)
        # The initial action is the center of narrow bounds, and near zero between wide ones.
        initial_distance = MAX_LINEAR_HALF_RANGE * bounds.unit / (1 + excess.clip(0))
        initial_action = np.clip(bounds.low + half_range, origin - initial_distance, origin + initial_distance)
        z_low, z_high, initial_z = (
            np.arcsinh(curvature * (action - origin)) for action in (bounds.low, bounds.low + 2 * half_range, initial_action)
        )
        nonlinearity = np.minimum((z_high - z_low) / FULLY_LOGARITHMIC_Z_RANGE, 1) ** 2
        self.target_entropy -= float(nonlinearity.sum()) * math.log(LOGARITHMIC_PRECISION)
        for name, values in {
            "origin": origin,
            "scale": 1 / curvature,
            "z_low": z_low,
            "z_high": z_high,
            "log_expm1_range": np.log(np.expm1(z_high - z_low)),
            "raw_offset": z_low + np.log(np.expm1(initial_z - z_low) / -np.expm1(initial_z - z_high)),
            "initial_z": initial_z,
            "z_encoding_weight": np.maximum(2 / (z_high - z_low), Z_ENCODING_WEIGHT),
            "linear_encoding_weight": LINEAR_ENCODING_WEIGHT * nonlinearity / (curvature * half_range),
        }.items():
            self._register_constant(name, values)
        # Densities are over z, in units that give the transform a derivative of 1 at the initial action, as the tanh has.
        self._register_constant(
            "initial_log_derivatives", self._compute_clamp_log_derivatives(th.zeros_like(self.raw_offset)).numpy()
        )

    def encode_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        # The first term resolves actions near zero, and the second those near the bounds.
        z = self._compute_z(raw_actions)
        return th.addcmul((z - self.initial_z) * self.z_encoding_weight, self._apply_sinh(z), self.linear_encoding_weight)

    def compute_log_derivatives(self, raw_actions: th.Tensor) -> th.Tensor:
        return self._compute_clamp_log_derivatives(raw_actions) - self.initial_log_derivatives

    def _compute_clamp_log_derivatives(self, raw_actions: th.Tensor) -> th.Tensor:
        inputs = self.raw_offset + 2 * raw_actions
        return -F.softplus(self.z_low - inputs) - F.softplus(inputs - self.z_high)

    def _compute_z(self, raw_actions: th.Tensor) -> th.Tensor:
        # z_low + softplus(inputs - z_low) - softplus(inputs - z_high), without its cancellation.
        inputs = self.raw_offset + 2 * raw_actions
        return self.z_low + F.softplus(self.log_expm1_range - F.softplus(self.z_high - inputs))

    @staticmethod
    def _apply_sinh(z: th.Tensor) -> th.Tensor:
        # SB3's ONNX recipe cannot export sinh. This form is as exact near zero, and exp overflows just above 88.
        return z.tanh() * (z.abs().clamp(max=88).exp() + (-z.abs()).exp()) / 2

    def _squash_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        return self._apply_sinh(self._compute_z(raw_actions))

    def _unsquash_actions(self, scaled_actions: th.Tensor) -> th.Tensor:
        z, margin = scaled_actions.asinh(), th.finfo(scaled_actions.dtype).eps * (self.z_high - self.z_low)
        z = z.clamp(self.z_low, self.z_high)
        lower_term, upper_term = ((-(-gap.clamp(min=margin)).expm1()).log() for gap in (z - self.z_low, self.z_high - z))
        return (z + lower_term - upper_term - self.raw_offset) / 2


class ReflectionTransform(BoxTransform):
    """
    The transform that models of format versions 1 and 2 were trained with. Between wide bounds it has no tanh: the raw action
    is in the dimension's unit, and is reflected at the bounds.
    """

    is_squashed: th.Tensor
    raw_low: th.Tensor
    raw_high: th.Tensor

    def __init__(self, space: spaces.Box):
        super().__init__(space)
        bounds = Bounds(space)
        is_squashed = bounds.half_range <= MAX_SQUASHED_HALF_RANGE * bounds.unit
        origin = np.clip(0, bounds.low + bounds.unit, bounds.high - bounds.unit)
        self._register_constant("is_squashed", is_squashed, th.bool)
        self._register_constant("origin", np.where(is_squashed, bounds.center, origin))
        self._register_constant("scale", np.where(is_squashed, bounds.half_range, bounds.unit))
        self._register_constant("raw_low", (bounds.low - origin) / bounds.unit)
        self._register_constant("raw_high", (bounds.high - origin) / bounds.unit)

    def compute_log_derivatives(self, raw_actions: th.Tensor) -> th.Tensor:
        # Two raw actions map to each reflected action, so they divide its entropy. Otherwise the entropy bonus would
        # attract the policy to the bound, where it has half the variance for the same entropy.
        distance = th.minimum(raw_actions - self.raw_low, self.raw_high - raw_actions).clamp(max=10)
        reflection_terms = F.logsigmoid(REFLECTION_SHARPNESS * distance)
        return th.where(self.is_squashed, compute_tanh_log_derivative(raw_actions), reflection_terms)

    def _squash_actions(self, raw_actions: th.Tensor) -> th.Tensor:
        reflected = 2 * raw_actions.clamp(self.raw_low, self.raw_high) - raw_actions
        return th.where(self.is_squashed, raw_actions.tanh(), reflected)

    def _unsquash_actions(self, scaled_actions: th.Tensor) -> th.Tensor:
        return th.where(self.is_squashed, invert_tanh(scaled_actions), scaled_actions)


def create_box_transform(space: spaces.Box, uses_reflection: bool = False) -> BoxTransform:
    bounds = Bounds(space)
    max_half_range = MAX_SQUASHED_HALF_RANGE if uses_reflection else MAX_LINEAR_HALF_RANGE
    if (bounds.half_range <= max_half_range * bounds.unit).all():
        return BoxTransform(space)
    return ReflectionTransform(space) if uses_reflection else SinhTransform(space)
