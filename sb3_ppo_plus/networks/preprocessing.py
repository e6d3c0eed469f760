"""SB3's ``preprocess_obs``, without its inspection of the space at each call, which takes as long as a layer does."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs

from sb3_ppo_plus.observations import get_components, map_components


class ObservationPreprocessor:
    def __init__(self, space: spaces.Space, normalize_images: bool):
        self.spaces = get_components(space)
        boxes = {key: box for key, box in self.spaces.items() if isinstance(box, spaces.Box)}
        self.image_keys = {key for key, box in boxes.items() if normalize_images and is_image_space(box)}
        self.plain_keys = boxes.keys() - self.image_keys

    def __call__(self, observations: Any) -> Any:
        return map_components(self._preprocess_component, observations)

    def _preprocess_component(self, key: str, values: th.Tensor) -> Any:
        if key in self.plain_keys:
            return values.float()
        if key in self.image_keys:
            return values.to(th.float32, copy=True).div_(255)
        return preprocess_obs(values, self.spaces[key])
