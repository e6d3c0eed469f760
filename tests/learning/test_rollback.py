"""An update that diverges or is interrupted leaves the model as it was before it."""

import copy
from unittest.mock import Mock

import numpy as np
import pytest
import torch as th
from torch.testing import assert_close

from sb3_ppo_plus import PPOPlus
from tests.envs import RandomEnv
from tests.helpers import create_test_model, flatten_state_dict, get_step_counts


def copy_training_state(model):
    policy = model.policy
    optimizer_states = [optimizer.state_dict()["state"] for optimizer in (policy.optimizer, policy.critic_optimizer)]
    return copy.deepcopy([policy.state_dict(), *optimizer_states])


@pytest.mark.parametrize("name", ["learning_rate", "critic_learning_rate"])
def test_diverged_update_is_rolled_back(name, tmp_path):
    model = create_test_model(RandomEnv(), n_epochs=3, **{name: 1e37})
    before = model.policy.parameters_to_vector()
    with pytest.raises(ValueError, match="step 16 diverged"):
        model.learn(16)
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), before)
    model.save(tmp_path / "model")
    assert th.isfinite(flatten_state_dict(PPOPlus.load(tmp_path / "model", RandomEnv(), **{name: 1e-3}).learn(16))).all()


@pytest.mark.parametrize("name", ["learning_rate", "critic_learning_rate"])
def test_diverged_update_restores_the_optimizer_states(name):
    model = create_test_model(RandomEnv(), n_epochs=3, actor_averaging=1).learn(64)
    expected = copy_training_state(model)
    setattr(model, name, 1e37)
    with pytest.raises(ValueError, match="step 80 diverged"):
        model.learn(16, reset_num_timesteps=False)
    assert_close(copy_training_state(model), expected, atol=0, rtol=0)


@pytest.mark.parametrize("optimizer_name", ["critic_optimizer", "optimizer"])
@pytest.mark.parametrize("register_name", ["register_step_pre_hook", "register_step_post_hook"])
@pytest.mark.parametrize("completed_steps", [0, 64])
def test_keyboard_interrupt_restores_the_averaged_weights_and_optimizers(optimizer_name, register_name, completed_steps):
    model = create_test_model(RandomEnv(), n_epochs=3, actor_averaging=1).learn(completed_steps)
    expected = copy_training_state(model)
    assert any("online_offset" in state for state in expected[1].values()) == bool(completed_steps)
    register_hook = getattr(getattr(model.policy, optimizer_name), register_name)
    with register_hook(Mock(side_effect=[None, KeyboardInterrupt])), pytest.raises(KeyboardInterrupt):
        model.learn(16, reset_num_timesteps=False)
    assert_close(copy_training_state(model), expected, atol=0, rtol=0)
    assert not any(module.training for module in model.policy.modules())

    model.learn(16, reset_num_timesteps=False)
    assert model.replay_buffer.size() == completed_steps + 32
    assert get_step_counts(model.policy.optimizer) == {3 * (completed_steps // 16 + 1)}


def test_interrupted_update_does_not_lose_the_rewards_from_the_statistics():
    model = create_test_model(RandomEnv())
    with model.policy.optimizer.register_step_pre_hook(Mock(side_effect=KeyboardInterrupt)), pytest.raises(KeyboardInterrupt):
        model.learn(16)
    assert model.learn(16, reset_num_timesteps=False).policy.value_scaler.reward_statistics.count == 32
