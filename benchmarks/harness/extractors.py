"""Features extractors that a benchmark's ``policy_kwargs`` can name."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class MinAtarCNN(BaseFeaturesExtractor):
    """The architecture of the MinAtar paper (Young and Tian, 2019), for channel-last grids."""

    def __init__(self, observation_space: spaces.Box):
        super().__init__(observation_space, 128)
        height, width, channel_count = observation_space.shape
        self.layers = nn.Sequential(
            nn.Conv2d(channel_count, 16, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * (height - 2) * (width - 2), self.features_dim),
            nn.ReLU(),
        )

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))
