import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.config.defaults import is_gpu_profitable
from sb3_ppo_plus.presets import PAPER_GAMMA_099
from tests.envs import RandomEnv, create_box
from tests.helpers import IMAGE_SPACE, create_test_model, get_step_counts


def test_default_learning_rates_decay_with_the_steps_learned_from(tmp_path):
    continuous = create_test_model(RandomEnv()).learn(48)
    create_test_model(RandomEnv()).learn(16).learn(16).save(tmp_path / "model")
    resumed = PPOPlus.load(tmp_path / "model", RandomEnv()).learn(16)
    for model in (continuous, resumed):
        assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(1e-3 / np.sqrt(1.0032))
        assert model.policy.critic_optimizer.param_groups[0]["lr"] == pytest.approx(1.5e-3 / np.sqrt(1.00032))


@pytest.mark.parametrize(
    ("gamma", "n_envs", "n_steps"),
    [(0, 1, 256), (0.99, 1, 256), (0.995, 1, 512), (0.999, 4, 512), (1, 1, 2048), (0.99, 64, 8)],
)
def test_default_n_steps_follows_the_horizon(gamma, n_envs, n_steps):
    assert PPOPlus("MlpPolicy", make_vec_env(RandomEnv, n_envs), gamma=gamma).n_steps == n_steps


def test_default_n_steps_follows_the_env_count_after_load(tmp_path):
    model = PPOPlus("MlpPolicy", RandomEnv())
    model.save(tmp_path / "model")
    assert PPOPlus.load(tmp_path / "model", make_vec_env(RandomEnv, 4)).n_steps == model.n_steps // 4


@pytest.mark.parametrize(("shape", "steps"), [((17,), 200_000), ((375,), 100_000), ((5000,), 50_000), ((50_000,), 10_000)])
def test_default_buffer_size_follows_the_observation_size(shape, steps):
    assert create_test_model(RandomEnv(create_box(shape=shape))).replay_buffer.capacity == steps + 1


@pytest.mark.parametrize(
    ("action_space", "steps"),
    [
        (create_box(shape=(375,)), 100_000),
        (spaces.Discrete(11_968), 100_000),
        (spaces.MultiDiscrete([11_000, 936]), 100_000),
        (spaces.MultiBinary(400), 88_235),
    ],
)
def test_default_buffer_size_follows_the_size_of_actions_and_masks(action_space, steps):
    assert create_test_model(RandomEnv(action_space=action_space)).replay_buffer.capacity == steps + 1


@pytest.mark.parametrize(
    ("n_envs", "arguments", "expected"),
    [
        (16, {}, (256, 128, 32)),
        (64, {}, (512, 181, 46)),
        (256, {}, (1024, 256, 64)),
        (64, {"batch_size": 100, "critic_batch_size": 128}, (100, 128, 64)),
        (64, {"critic_update_ratio": 1 / 16}, (512, 128, 32)),
    ],
)
def test_many_envs_give_larger_minibatches_instead_of_more_steps(n_envs, arguments, expected):
    model, critic_batch_sizes = PPOPlus("MlpPolicy", make_vec_env(RandomEnv, n_envs), n_steps=8, device="cpu", **arguments), []
    model.policy.critics.register_forward_pre_hook(
        lambda module, inputs: critic_batch_sizes.append(len(inputs[0])) if th.is_grad_enabled() else None
    )
    model.learn(1)
    assert (model.batch_size, *set(critic_batch_sizes), len(critic_batch_sizes)) == expected
    # The schedules advance by 16 envs' steps.
    assert model.learning_rate == pytest.approx(1e-3 / np.sqrt(1.0128))


@pytest.mark.parametrize(("input_count", "expected"), [(2000, 16), (4092, 8), (20_000, 4)])
def test_wide_inputs_take_fewer_critic_steps(input_count, expected):
    env = RandomEnv(create_box(shape=(input_count,)), spaces.Discrete(3))
    model = create_test_model(env, n_steps=64, critic_update_ratio=None).learn(1)
    assert get_step_counts(model.policy.critic_optimizer) == {expected}


def test_wide_actions_take_fewer_critic_steps():
    model = create_test_model(RandomEnv(action_space=create_box(shape=(1023,))), n_steps=64, critic_update_ratio=None)
    assert get_step_counts(model.learn(1).policy.critic_optimizer) == {8}


@pytest.mark.parametrize(
    ("action_space", "requested", "output_count"),
    [
        (create_box(shape=(8,)), "auto", 17),
        (create_box(shape=(3, 3)), "auto", 1),
        (create_box(shape=(9,)), True, 19),
        (spaces.MultiBinary(9), "auto", 1),
        (spaces.Discrete(20), "auto", 21),
    ],
)
def test_critics_have_action_terms_only_for_few_dimensions(action_space, requested, output_count):
    model = create_test_model(RandomEnv(action_space=action_space), quadratic_critics=requested)
    assert model.policy.critics.layers[-1].bias.shape[-1] == output_count


def test_default_model_takes_and_saves_weights_that_have_action_terms(tmp_path):
    env, observations = RandomEnv(action_space=create_box(shape=(9,))), th.randn(4, 3)
    source, model = create_test_model(env, quadratic_critics=True).learn(16), create_test_model(env)
    model.set_parameters(source.get_parameters())
    model.save(tmp_path / "model")
    model = PPOPlus.load(tmp_path / "model", env)
    assert th.equal(model.policy.predict_values(observations), source.policy.predict_values(observations))
    assert get_step_counts(model.learn(16).policy.critic_optimizer) == {4}


@pytest.mark.parametrize(
    ("observation_space", "arguments", "n_envs", "expected"),
    [
        (create_box(), {}, 1, False),
        (create_box(), {}, 16, True),
        (create_box(), {"policy_kwargs": PAPER_GAMMA_099["policy_kwargs"]}, 1, True),
        (IMAGE_SPACE, {"policy": "CnnPolicy"}, 1, True),
    ],
)
def test_gpu_is_chosen_only_for_large_workloads(observation_space, arguments, n_envs, expected):
    assert is_gpu_profitable(create_test_model(RandomEnv(observation_space), **arguments).policy, n_envs) == expected


def test_automatic_device_keeps_a_small_model_on_the_cpu_when_there_is_a_gpu(monkeypatch):
    monkeypatch.setattr("stable_baselines3.common.base_class.get_device", lambda device: th.device("cuda"))
    model = create_test_model(RandomEnv(), device="auto", seed=None).learn(16)
    assert model.device == model.policy.device == model.rollout_buffer.device == th.device("cpu")
