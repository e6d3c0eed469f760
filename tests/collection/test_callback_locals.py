from unittest.mock import Mock

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv
from torch.testing import assert_close

from sb3_ppo_plus.collection.callback_locals import Deferred, LazyLocals
from tests.envs import RandomEnv
from tests.helpers import FunctionCallback, create_test_model, flatten_state_dict


def test_callback_locals_match_those_of_ppo():
    names = "obs_tensor actions values log_probs clipped_actions new_obs rewards dones infos"
    names += " n_steps n_rollout_steps rollout_buffer env"

    def record_locals(model):
        snapshots = []
        model.learn(32, FunctionCallback(lambda self: snapshots.append(dict(self.locals))))
        return snapshots

    model = create_test_model(DummyVecEnv([RandomEnv, RandomEnv]))
    actual, expected = (
        record_locals(model),
        record_locals(PPO("MlpPolicy", DummyVecEnv([RandomEnv, RandomEnv]), n_steps=16, batch_size=32)),
    )
    for name in names.split():
        assert isinstance(actual[3][name], type(expected[3][name]))
        assert getattr(actual[3][name], "shape", None) == getattr(expected[3][name], "shape", None)
    assert [step["n_steps"] for step in actual] == list(range(16))
    assert_close(th.stack([step["values"][:, 0] for step in actual]).numpy(), model.rollout_buffer.values, atol=1e-4, rtol=0)
    assert_close(th.stack([step["log_probs"] for step in actual]).numpy(), model.rollout_buffer.log_probs, atol=1e-4, rtol=0)


def test_read_only_callback_does_not_change_training():
    def read_buffer(self):
        assert next(self.model.rollout_buffer.get(4)).advantages.any()

    model = create_test_model(DummyVecEnv([RandomEnv, RandomEnv]))
    model.learn(
        32,
        FunctionCallback(
            lambda self: self.locals.get("values").sum(), lambda self: call_preserving_random_state(read_buffer, self)
        ),
    )
    assert th.equal(
        flatten_state_dict(model), flatten_state_dict(create_test_model(DummyVecEnv([RandomEnv, RandomEnv])).learn(32))
    )


def call_preserving_random_state(function, argument):
    state = np.random.get_state()
    function(argument)
    np.random.set_state(state)


def test_deferred_local_is_computed_once_and_only_if_read():
    compute_values = Mock(return_value=7)
    callback_locals = LazyLocals(values=Deferred(compute_values), n_steps=3)
    assert callback_locals["n_steps"] == 3 and "values" in callback_locals
    compute_values.assert_not_called()
    assert dict(callback_locals.items()) == {**callback_locals} == {"values": 7, "n_steps": 3}
    compute_values.assert_called_once()
