"""Lazily computed estimates, and the edits that intrinsic-reward libraries make to the buffer."""

from unittest.mock import patch

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from torch.testing import assert_close

from sb3_ppo_plus import MlpPolicy
from sb3_ppo_plus.learning.rollback import PROBE_STATE_COUNT
from tests.envs import CounterEnv, RandomEnv
from tests.helpers import FunctionCallback, create_test_model, flatten_state_dict, get_transitions


@pytest.mark.parametrize("name", ["values", "returns", "advantages"])
def test_values_are_computed_only_when_read(name):
    model = create_test_model(RandomEnv())
    with patch.object(MlpPolicy, "compute_soft_values", autospec=True, side_effect=MlpPolicy.compute_soft_values) as spy:
        model.learn(32, FunctionCallback(on_rollout_end=lambda self: self.model.rollout_buffer.rewards.sum()))
        # Each update evaluates a few states to detect divergence, and nothing else.
        assert [len(call.args[2]) for call in spy.call_args_list] == [PROBE_STATE_COUNT] * 2
        spy.reset_mock()
        assert getattr(model.rollout_buffer, name).all() and model.rollout_buffer.values.all()
        assert [len(call.args[2]) for call in spy.call_args_list] == [16]


def test_estimates_are_those_from_before_the_update_whenever_they_are_read():
    def record_estimates(self):
        buffer = self.model.rollout_buffer
        expected.update(values=buffer.values.copy(), returns=buffer.returns.copy())

    expected = {}
    reference = create_test_model(make_vec_env(RandomEnv, 2)).learn(64, FunctionCallback(on_rollout_end=record_estimates))
    model = create_test_model(make_vec_env(RandomEnv, 2)).learn(64)
    buffer = model.rollout_buffer
    assert_close({"values": buffer.values, "returns": buffer.returns}, expected)
    assert_close(buffer.advantages, expected["returns"] - expected["values"])
    assert th.equal(flatten_state_dict(model), flatten_state_dict(reference))


@pytest.mark.parametrize("names", [("advantages", "returns"), ("advantages",), ("rewards",)], ids="+".join)
@pytest.mark.parametrize("in_place", [True, False])
def test_bonus_reaches_replay_once(names, in_place):
    bonus = np.float32([[10, 20], [30, 40], [50, 60]])

    def add_bonus(self):
        buffer = self.model.rollout_buffer
        for name in names:
            if in_place:
                getattr(buffer, name)[:] += bonus
            else:
                setattr(buffer, name, getattr(buffer, name) + bonus)

    model = create_test_model(make_vec_env(CounterEnv, 2), n_steps=3).learn(12, FunctionCallback(on_rollout_end=add_bonus))
    expected = np.arange(1, 7)[:, None] + np.tile(bonus, (2, 1))
    np.testing.assert_allclose(get_transitions(model).rewards, expected.ravel(), rtol=1e-5)


def test_reward_bonus_followed_by_recomputation_counts_once():
    def add_bonus(self):
        buffer = self.model.rollout_buffer
        buffer.rewards += 10
        buffer.compute_returns_and_advantage(self.locals["values"], self.locals["dones"])

    model = create_test_model(CounterEnv(), n_steps=3).learn(3, FunctionCallback(on_rollout_end=add_bonus))
    assert get_transitions(model).rewards.tolist() == [11, 12, 13]


@pytest.mark.parametrize("name", ["values", "returns"])
def test_unsupported_edit_raises_and_names_the_alternative(name):
    def edit_buffer(self):
        getattr(self.model.rollout_buffer, name)[:] += 1

    with pytest.raises(ValueError, match=r"Add a bonus to rollout_buffer\.rewards"):
        create_test_model(RandomEnv()).learn(16, FunctionCallback(on_rollout_end=edit_buffer))


def test_minibatches_are_aligned_and_leave_the_buffer_unflattened():
    buffer = create_test_model(make_vec_env(RandomEnv, 2)).learn(32).rollout_buffer
    (batch,) = buffer.get()
    assert buffer.observations.shape == (16, 2, 3)
    order, expected_order = batch.observations[:, 0].argsort(), buffer.observations[..., 0].ravel().argsort()
    for actual, expected in (
        (batch.old_values, buffer.values),
        (batch.old_log_prob, buffer.log_probs),
        (batch.returns, buffer.returns),
    ):
        np.testing.assert_array_equal(actual[order], expected.ravel()[expected_order])
