import io

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_ppo_plus import PPOPlus
from tests.helpers import FIXTURE_DIRECTORY


class HalvingExtractor(FlattenExtractor):
    def forward(self, observations):
        return super().forward(observations) / 2


def test_bytecode_of_another_python_is_requested_and_never_executed(tmp_path):
    """A script on Python 3.11 saved the fixture with these schedules and this extractor. Its bytecode would segfault."""
    path, observations = FIXTURE_DIRECTORY / "python_3_11_model.zip", np.float32([[1, 0, 0.5], [0, -1, 2]])
    schedules = {"learning_rate": lambda progress: 1e-3 * progress + 1e-4, "clip_range": lambda _: 0.2}
    layers = {"policy_kwargs": {"net_arch": [8], "features_extractor_class": HalvingExtractor}}
    with pytest.raises(ValueError, match=r"policy_kwargs and learning_rate and clip_range: saved as Python 3\.11 bytecode"):
        PPOPlus.load(path)
    with pytest.raises(ValueError, match=r"Pass policy_kwargs=\.\.\. to PPOPlus\.load"):
        PPOPlus.load(path, custom_objects=schedules)

    PPOPlus.load(io.BytesIO(path.read_bytes()), custom_objects=schedules, **layers).save(tmp_path / "model")
    for model in (PPOPlus.load(tmp_path / "model"), PPOPlus.load(path, **schedules, **layers)):
        np.testing.assert_allclose(model.predict(observations, deterministic=True)[0], [[0.021008], [0.020947]], atol=2e-6)
        assert model.policy.optimizer.state and model.policy.critic_optimizer.state
        model.set_env(make_vec_env("Pendulum-v1"))
        model.learn(64, reset_num_timesteps=False)
        assert (model.num_timesteps, model.policy.optimizer.param_groups[0]["lr"]) == (192, pytest.approx(1e-4))
