import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from torch.testing import assert_close

from sb3_ppo_plus.networks.preprocessing import ObservationPreprocessor
from tests.helpers import ACTION_SPACES, IMAGE_SPACE


@pytest.mark.parametrize("normalize_images", [False, True])
def test_result_is_that_of_sb3(normalize_images):
    components = {name: ACTION_SPACES[name] for name in ("matrix", "multi_binary")}
    space = spaces.Dict(image=IMAGE_SPACE, mode=spaces.Discrete(3), modes=spaces.MultiDiscrete([2, 3]), **components)
    observations = {key: th.tensor(values)[None].float() for key, values in space.sample().items()}
    actual = ObservationPreprocessor(space, normalize_images)(observations)
    assert_close(actual, preprocess_obs(observations, space, normalize_images), atol=0, rtol=0)
