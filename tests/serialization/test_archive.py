"""A model's round trip through a file."""

import io

import pytest
import torch as th
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import LinearSchedule
from torch.testing import assert_close

from sb3_ppo_plus import MlpPolicy, PPOPlus
from sb3_ppo_plus.config.requested import VALIDATORS
from tests.envs import CounterEnv, RandomEnv, create_box
from tests.helpers import ACTION_SPACES, create_test_model, flatten_state_dict


def assert_attributes_are_equal(actual, expected):
    assert [name for name in VALIDATORS if name != "clip_range" and getattr(actual, name) != getattr(expected, name)] == []
    assert actual.clip_range(0.5) == expected.clip_range(0.5)
    for name in ("num_timesteps", "_n_updates", "observation_space", "action_space", "policy_kwargs", "use_sde", "seed"):
        assert getattr(actual, name) == getattr(expected, name), name


@pytest.mark.parametrize(("space", "use_sde"), [*((space, False) for space in ACTION_SPACES.values()), (create_box(), True)])
def test_saved_model_restores_all_state(space, use_sde, tmp_path):
    model = create_test_model(RandomEnv(create_box(1000, 5000, (3,)), space), use_sde=use_sde, actor_averaging=1).learn(64)
    model.save(tmp_path / "new_directory" / "model")
    model.policy.save(tmp_path / "policy.pt")
    loaded = PPOPlus.load(tmp_path / "new_directory" / "model.zip", device="cpu")
    assert loaded.replay_buffer.observations is None
    assert_attributes_are_equal(loaded, model)
    assert all("online_offset" in state for state in loaded.policy.optimizer.state.values())
    for name in ("optimizer", "critic_optimizer"):
        saved = getattr(model.policy, name).state_dict()["state"]
        assert saved
        assert_close(getattr(loaded.policy, name).state_dict()["state"], saved, atol=0, rtol=0)
    observations = 1000 + 4000 * th.rand(5, 3)
    for policy in (loaded.policy, MlpPolicy.load(tmp_path / "policy.pt", "cpu")):
        assert_close(policy.state_dict(), model.policy.state_dict(), atol=0, rtol=0)
        assert policy.value_scaler.compute_temperature() == model.policy.value_scaler.compute_temperature()
        assert_close(policy(observations, deterministic=True), model.policy(observations, deterministic=True), atol=0, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [{}, {"temperature": 0.1, "gamma": 0.9, "learning_rate": LinearSchedule(1e-3, 1e-4, 1)}, {"use_sde": True}],
    ids=["defaults", "explicit", "gsde"],
)
def test_loaded_model_continues_exactly_as_the_original(settings, tmp_path):
    def continue_training(model):
        model.set_random_seed(1)
        return flatten_state_dict(model.learn(48))

    model = create_test_model(RandomEnv(create_box(1000, 5000, (3,))), actor_averaging=1, **settings).learn(64)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    loaded = PPOPlus.load(tmp_path / "model", RandomEnv(create_box(1000, 5000, (3,))), device="cpu")
    loaded.load_replay_buffer(tmp_path / "replay")
    assert th.equal(continue_training(loaded), continue_training(model))


def test_lr_schedule_is_rebuilt_and_not_saved(tmp_path):
    model = create_test_model(RandomEnv()).learn(32)
    model.save(tmp_path / "model")
    assert "lr_schedule" not in load_from_zip_file(tmp_path / "model")[0]
    assert PPOPlus.load(tmp_path / "model").lr_schedule(1) == model.lr_schedule(1) < 1e-3


def test_saving_to_an_open_file_after_compiling():
    model = create_test_model(RandomEnv()).learn(16)
    expected = flatten_state_dict(model)
    model.policy = th.compile(model.policy)
    file = io.BytesIO()
    model.save(file)
    assert th.equal(flatten_state_dict(PPOPlus.load(file)), expected)


def test_replay_buffer_included_in_the_model_file(tmp_path):
    create_test_model(CounterEnv()).learn(32).save(tmp_path / "model", include=["replay_buffer"])
    assert PPOPlus.load(tmp_path / "model", CounterEnv()).learn(16).replay_buffer.size() == 48


def test_files_of_a_later_format_version_are_rejected(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("algorithm_base", "buffers.replay"):
            patch.setattr(f"sb3_ppo_plus.{module}.FORMAT_VERSION", 99)
        model = create_test_model(RandomEnv())
        model.save(tmp_path / "model")
        model.save_replay_buffer(tmp_path / "replay")
    with pytest.raises(ValueError, match="format version 99"):
        PPOPlus.load(tmp_path / "model")
    with pytest.raises(ValueError, match="format version 99"):
        model.load_replay_buffer(tmp_path / "replay")


def test_file_that_is_not_a_zip_is_rejected(tmp_path):
    (tmp_path / "model.zip").write_text("text")
    with pytest.raises(ValueError, match="wasn't a zip-file"):
        PPOPlus.load(tmp_path / "model")
