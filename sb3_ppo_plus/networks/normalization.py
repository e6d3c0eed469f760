"""Makes learning independent of the units of observations."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_ppo_plus.networks.statistics import RobustStatistics, is_constant
from sb3_ppo_plus.observations import PLAIN_KEY, get_components

OBSERVATION_CLIP = 5.0
# Before its first update a standardizer is the identity within this magnitude.
INITIAL_CLIP = 1e9
# The applied offset and scale are moving averages of the statistics, over this fraction of all samples.
SMOOTHING_FRACTION = 0.02


class Standardizer(nn.Module):
    """
    Clips values to ``low`` and ``high``, subtracts ``offset`` and divides by ``scale``.

    An element that has been constant maps to zero, since the networks have learned nothing about its other values.
    """

    offset: th.Tensor
    scale: th.Tensor
    low: th.Tensor
    high: th.Tensor

    def __init__(self, shape: tuple[int, ...]):
        super().__init__()
        self.statistics = RobustStatistics(shape)
        for name, value in (("offset", 0), ("scale", 1), ("low", -INITIAL_CLIP), ("high", INITIAL_CLIP)):
            self.register_buffer(name, th.full(shape, float(value)))

    @th.no_grad()
    def update(self, batch: th.Tensor) -> None:
        statistics = self.statistics
        is_unset = (self.low >= self.high) | (statistics.count < 1)
        statistics.update(batch)
        # A jump in the scale would change the policy abruptly.
        rate = th.where(is_unset, 1, (len(batch) / (SMOOTHING_FRACTION * statistics.count)).clamp(max=1))
        self.set_statistics(self.offset.lerp(statistics.mean, rate), self.scale.lerp(statistics.scale, rate))

    def set_statistics(self, mean: th.Tensor, scale: th.Tensor) -> None:
        is_ignored = is_constant(mean, scale - th.finfo(scale.dtype).tiny)
        limit = th.finfo(scale.dtype).max
        # The clamp keeps the difference between a clipped value and the offset finite.
        radius = (OBSERVATION_CLIP * scale.masked_fill(is_ignored, 0)).clamp(max=limit / 2)
        self.offset.copy_(mean)
        self.scale.copy_(scale.masked_fill(is_ignored, 1))
        self.low.copy_((mean - radius).clamp(min=-limit))
        self.high.copy_((mean + radius).clamp(max=limit))

    def forward(self, values: th.Tensor) -> th.Tensor:
        # At each env step, Module.__getattr__ would take longer than the arithmetic.
        buffers: Any = self._buffers
        return (values.clamp(buffers["low"], buffers["high"]) - buffers["offset"]) / buffers["scale"]


class ObservationNormalizer(nn.Module):
    """
    Standardizes each Box component of an observation, except images.

    :param float_images: Whether a three-dimensional Box of any dtype is an image.
    """

    def __init__(self, space: spaces.Space, enabled: bool, float_images: bool):
        super().__init__()
        # Not a ModuleDict, which rejects many strings as keys.
        self.by_key = {
            key: Standardizer(component.shape)
            for key, component in get_components(space).items()
            if enabled and isinstance(component, spaces.Box) and not is_image_space(component, normalized_image=float_images)
        }
        self.standardizers = nn.ModuleList(self.by_key.values())

    def update(self, observations: PyTorchObs) -> None:
        for key, standardizer in self.by_key.items():
            standardizer.update(get_components(observations)[key].reshape(-1, *standardizer.offset.shape))

    def set_min_count(self, sample_count: int) -> None:
        """Give the current statistics at least the weight of ``sample_count`` samples, so that they change slowly."""
        for standardizer in self.by_key.values():
            standardizer.statistics.count.clamp_(min=sample_count)

    def forward(self, observations: PyTorchObs) -> PyTorchObs:
        by_key = self.by_key
        if not isinstance(observations, dict):
            return by_key[PLAIN_KEY](observations) if by_key else observations
        return {key: by_key[key](values) if key in by_key else values for key, values in observations.items()}
