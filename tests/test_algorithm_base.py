"""PPO's interface: policy classes, settings as attributes, and settings given to ``load``."""

from unittest.mock import patch

import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import HParam
from stable_baselines3.common.policies import ActorCriticPolicy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from sb3_ppo_plus import MlpPolicy, PPOPlus
from sb3_ppo_plus.networks.reward_statistics import RewardStatistics
from sb3_ppo_plus.rollout_buffer import DiscountedRolloutBuffer
from tests.envs import CounterEnv, RandomEnv, create_box
from tests.helpers import (
    IMAGE_SPACE,
    FunctionCallback,
    assert_counter_transitions_are_valid,
    create_test_model,
    flatten_state_dict,
    get_step_counts,
    get_transitions,
)


@pytest.mark.parametrize(
    ("name", "space"),
    [("MlpPolicy", create_box()), ("CnnPolicy", IMAGE_SPACE), ("MultiInputPolicy", spaces.Dict(x=create_box()))],
)
def test_stock_policy_class_is_equivalent_to_its_name(name, space):
    actual, expected = (create_test_model(RandomEnv(space), policy).learn(16) for policy in (PPO.policy_aliases[name], name))
    assert type(actual.policy) is type(expected.policy)
    assert th.equal(flatten_state_dict(actual), flatten_state_dict(expected))


def test_ppo_subclass_and_ppo_file_are_rejected_with_the_alternative(tmp_path):
    class CustomPolicy(ActorCriticPolicy):
        pass

    with pytest.raises(ValueError, match="features_extractor_class"):
        create_test_model(RandomEnv(), CustomPolicy)
    PPO("MlpPolicy", RandomEnv()).save(tmp_path / "ppo")
    with pytest.raises(ValueError, match=r"PPOPlus\.from_ppo.*PPO\.load"):
        PPOPlus.load(tmp_path / "ppo")
    with pytest.raises(ValueError, match=r"PPOPlus\.from_ppo.*PPO\.load"):
        create_test_model(RandomEnv()).set_parameters(str(tmp_path / "ppo"))


def test_every_public_attribute_of_ppo_exists():
    model = create_test_model(RandomEnv()).learn(16)
    ppo = PPO("MlpPolicy", RandomEnv(), n_steps=16, batch_size=16, device="cpu").learn(16)
    assert [name for name in dir(ppo) if not name.startswith("_") and not hasattr(model, name)] == []


ASSIGNABLE_SETTINGS = {
    "learning_rate": 1e-2,
    "n_steps": 8,
    "batch_size": 4,
    "n_epochs": 2,
    "gamma": 0.5,
    "gae_lambda": 0.1,
    "clip_range": 1e-3,
    "normalize_advantage": False,
    "ent_coef": 0.5,
    "max_grad_norm": 1e-3,
    "target_kl": 1e-7,
    "temperature": 3.0,
    "target_entropy": 5.0,
    "kl_coef": 10.0,
    "critic_learning_rate": 1e-2,
    "critic_batch_size": 4,
    "critic_update_ratio": 0.5,
    "td_steps": 1,
    "target_update_interval": 1,
    "prefer_recent": False,
    "actor_averaging": 1.0,
    "n_action_samples": 2,
    "executed_action_only": True,
    "discount_weighting": False,
    "off_policy_critics": False,
    "min_critic_target": True,
    "normalize_rewards": False,
}


@pytest.fixture(scope="module")
def saved_model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.zip"
    create_test_model(RandomEnv(), n_epochs=3, policy_kwargs={"net_arch": [8]}).learn(48).save(path)
    return path


def load_model(path, **settings):
    return PPOPlus.load(path, RandomEnv(), device="cpu", **settings)


@pytest.mark.parametrize(("name", "value"), ASSIGNABLE_SETTINGS.items(), ids=ASSIGNABLE_SETTINGS)
def test_assignment_and_load_argument_have_the_same_effect(name, value, saved_model_path):
    unchanged = flatten_state_dict(load_model(saved_model_path).learn(64))
    expected = flatten_state_dict(load_model(saved_model_path, **{name: value}).learn(64))
    model = load_model(saved_model_path)
    setattr(model, name, value)
    assert th.equal(flatten_state_dict(model.learn(64)), expected)
    assert not th.equal(expected, unchanged)


@pytest.mark.parametrize("buffer_size", [50, 1000])
def test_assigned_buffer_size_resizes_replay(buffer_size):
    model = create_test_model(CounterEnv(), buffer_size=100).learn(160)
    model.buffer_size = buffer_size
    rewards = get_transitions(model.learn(16, reset_num_timesteps=False)).rewards
    assert len(model.replay_buffer.rewards) == buffer_size + 1
    assert (rewards.min(), rewards.max()) == (max(177 - buffer_size, 61), 176)
    assert_counter_transitions_are_valid(model)


def test_settings_assigned_in_a_callback_apply_to_the_next_update():
    def assign_settings(self):
        if self.num_timesteps == 32:
            model.temperature, model.learning_rate, model.clip_range = 0.125, 1e-5, 0.05
            model.n_epochs, model.n_steps = 5, 8

    model = create_test_model(RandomEnv())
    logged = model.learn(40, FunctionCallback(on_rollout_end=assign_settings)).logger.name_to_value
    assert [logged[f"train/{name}"] for name in ("temperature", "learning_rate", "clip_range")] == [0.125, 1e-5, 0.05]
    assert (model.num_timesteps, get_step_counts(model.policy.optimizer)) == (40, {1 + 5 + 5})
    assert model.clip_range(0.5) == 0.05


def test_assigned_lr_schedule_is_used():
    model = create_test_model(RandomEnv())
    model.lr_schedule = lambda _: 1e-5
    assert model.learn(48).policy.optimizer.param_groups[0]["lr"] == 1e-5


def test_gamma_assigned_on_the_rollout_buffer_is_used(saved_model_path):
    expected = flatten_state_dict(load_model(saved_model_path, gamma=0.5).learn(16))
    model = load_model(saved_model_path)
    model.rollout_buffer.gamma = 0.5
    assert th.equal(flatten_state_dict(model.learn(16)), expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [("use_sde", True), ("quadratic_critics", False), ("normalize_observations", False), ("policy_kwargs", {"net_arch": [8]})],
)
def test_structural_setting_cannot_be_assigned(name, value):
    with pytest.raises(AttributeError, match=f"Cannot change {name}.*PPOPlus"):
        setattr(create_test_model(RandomEnv()), name, value)


def test_default_learning_rate_is_a_number_that_hparam_logs(tmp_path):
    def log_hyperparameters(self):
        hyperparameters = {name: getattr(self.model, name) for name in ("learning_rate", "n_steps", "gamma")}
        self.logger.record(
            "hparams", HParam(hyperparameters, {"train/value_loss": 0.0}), exclude=("stdout", "log", "json", "csv")
        )

    model = create_test_model(RandomEnv(), tensorboard_log=str(tmp_path))
    assert model.learning_rate == 1e-3
    model.learn(16, FunctionCallback(on_rollout_end=log_hyperparameters))
    content = EventAccumulator(str(tmp_path / "PPOPlus_1")).Reload().PluginTagToContent("hparams")
    assert b"learning_rate" in content["_hparams_/session_start_info"]


def test_load_applies_and_validates_new_settings(tmp_path):
    create_test_model(RandomEnv()).learn(16).save(tmp_path / "model")
    model = PPOPlus.load(tmp_path / "model", RandomEnv(), temperature=0.5)
    assert model.temperature == model.learn(16).policy.value_scaler.compute_temperature() == 0.5
    with pytest.raises(ValueError, match="gamma"):
        PPOPlus.load(tmp_path / "model", gamma=2)
    with pytest.raises(ValueError, match="needs an env"):
        PPOPlus.load(tmp_path / "model").learn(1)


@pytest.mark.parametrize("through_custom_objects", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{"gamma": 0.5}, {"gamma": 1.0}, {"temperature": 5.0}, {"temperature": 0}, {"normalize_rewards": False}],
    ids=str,
)
def test_load_with_other_settings_keeps_the_values(settings, through_custom_objects, saved_model_path):
    observations, actions = th.linspace(-1, 1, 12).reshape(4, 3), th.zeros(4, 2)
    expected = load_model(saved_model_path).policy.predict_q_values(observations, actions)
    model = load_model(saved_model_path, **({"custom_objects": settings} if through_custom_objects else settings))
    assert {name: getattr(model, name) for name in settings} == settings
    assert_close(model.policy.predict_q_values(observations, actions), expected)
    assert_close(model.policy.predict_values(observations), load_model(saved_model_path).policy.predict_values(observations))

    # The first update changes the critics' unit. With a learning rate of 0 it must not change Q either.
    model.learning_rate = model.critic_learning_rate = 0
    with patch.object(RewardStatistics, "update"):
        model.learn(16)
    assert_close(model.policy.predict_q_values(observations, actions), expected)


@pytest.mark.parametrize("saved_n_steps", [None, 32])
@pytest.mark.parametrize("n_steps", [32, 256])
def test_load_applies_explicit_n_steps_on_another_env_count(saved_n_steps, n_steps, tmp_path):
    create_test_model(RandomEnv(), n_steps=saved_n_steps, critic_update_ratio=0.01).save(tmp_path / "model")
    model = PPOPlus.load(tmp_path / "model", make_vec_env(RandomEnv, 3), n_steps=n_steps).learn(1)
    assert (model.n_steps, model.num_timesteps, model.rollout_buffer.rewards.shape) == (n_steps, 3 * n_steps, (n_steps, 3))


@pytest.mark.parametrize("n_envs", [1, 2, 5])
@pytest.mark.parametrize("force_reset", [True, False])
def test_resuming_from_disk_on_any_number_of_envs(n_envs, force_reset, tmp_path):
    model = create_test_model(make_vec_env(lambda: CounterEnv(7, truncates=True), 2)).learn(64)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    env = make_vec_env(lambda: CounterEnv(7, truncates=True), n_envs)
    env.reset()
    resumed = PPOPlus.load(tmp_path / "model", env, force_reset=force_reset)
    resumed.load_replay_buffer(tmp_path / "replay")
    resumed.learn(1, reset_num_timesteps=False)
    dropped_count = 2 if n_envs == 2 and not force_reset else 0
    assert resumed.num_timesteps == resumed.replay_buffer.size() + dropped_count == 64 + 16 * n_envs
    assert_counter_transitions_are_valid(resumed)


@pytest.mark.parametrize("method", ["forward", "evaluate_actions", "predict_values", "_build_mlp_extractor"])
def test_policy_override_that_training_would_ignore_is_refused(method):
    with pytest.raises(ValueError, match=rf"^policy Custom overrides {method}\(\).*get_distribution"):
        create_test_model(RandomEnv(), type("Custom", (MlpPolicy,), {method: lambda self: None}))


@pytest.mark.parametrize("method", ["add", "get", "compute_returns_and_advantage"])
def test_buffer_override_that_training_would_ignore_is_refused(method):
    buffer_class = type("Custom", (DiscountedRolloutBuffer,), {method: lambda self: None})
    with pytest.raises(ValueError, match=rf"^rollout_buffer_class Custom overrides {method}\(\)"):
        create_test_model(RandomEnv(), rollout_buffer_class=buffer_class)


def test_assigning_a_stock_rollout_buffer_is_refused():
    model = create_test_model(RandomEnv())
    with pytest.raises(ValueError, match=r"model\.n_steps"):
        model.rollout_buffer = RolloutBuffer(8, model.observation_space, model.action_space)


def test_overridden_distribution_defines_the_policy_everywhere():
    class ShiftedPolicy(MlpPolicy):
        def get_distribution(self, obs):
            distribution = super().get_distribution(obs)
            distribution.mean = distribution.mean + 1
            return distribution

    model = create_test_model(RandomEnv(), ShiftedPolicy).learn(16)
    assert (model.policy(th.zeros(1, 3), deterministic=True)[0] > 0.6).all()
    # One epoch evaluates the loss before any step, where the old and the new policy are the same.
    assert model.logger.name_to_value["train/approx_kl"] == pytest.approx(0, abs=1e-6)
