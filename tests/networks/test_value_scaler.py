import gymnasium as gym
import pytest
import torch as th
from gymnasium.wrappers import TransformReward
from torch.testing import assert_close

from sb3_ppo_plus.networks.value_scaler import ValueScaler
from tests.envs import RandomEnv
from tests.helpers import create_test_model, flatten_parameters, flatten_state_dict


def test_all_zero_rewards_keep_the_weights_finite():
    model = create_test_model(gym.wrappers.TransformReward(RandomEnv(), lambda _: 0.0), n_steps=1).learn(8)
    assert flatten_state_dict(model).isfinite().all()


@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30])
def test_training_is_invariant_to_the_unit_of_the_reward(unit):
    actual = create_test_model(TransformReward(RandomEnv(), lambda reward: unit * reward)).learn(64).policy
    expected = create_test_model(RandomEnv()).learn(64).policy
    observations = th.linspace(-1, 1, 12).reshape(4, 3)
    assert_close(flatten_parameters(actual), flatten_parameters(expected))
    assert_close(actual.predict_values(observations) / unit, expected.predict_values(observations))


def test_only_a_learned_temperature_follows_the_entropy_error():
    for entropy_error in (-1, 1):
        learned, fixed = ValueScaler("auto", 0.99, True), ValueScaler(0.25, 0.99, True)
        initial = learned.compute_temperature()
        for scaler in (learned, fixed):
            scaler.adapt_temperature(entropy_error, 512)
        assert (learned.compute_temperature() - initial).sign() == entropy_error
        assert fixed.compute_temperature() == 0.25
