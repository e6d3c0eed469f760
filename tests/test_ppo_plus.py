"""The constructor, reproducibility and logging."""

import copy
import inspect
import sys
import warnings

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_ppo_plus import PPOPlus
from tests.envs import CounterEnv, RandomEnv
from tests.helpers import ACTION_SPACES, create_test_model, flatten_state_dict, run_command


def test_constructor_starts_with_the_arguments_of_ppo():
    parameters = inspect.signature(PPOPlus).parameters.values()
    positional_names = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
    assert positional_names == list(inspect.signature(PPO).parameters)


def test_defaults_raise_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        PPOPlus("MlpPolicy", RandomEnv(), gae_lambda=0.95, vf_coef=0.5).learn(1).predict(np.zeros(3))


def test_importing_and_training_change_no_global_torch_setting():
    script = """
import torch as th
def get_settings():
    return (th.get_num_threads(), th.get_default_dtype(), th.is_grad_enabled(), th.get_float32_matmul_precision(),
            th.distributions.Distribution._validate_args, th.are_deterministic_algorithms_enabled(), th.tensor(1e-42).item())
before = get_settings()
from sb3_ppo_plus import PPOPlus
PPOPlus("MlpPolicy", "Pendulum-v1", n_steps=8).learn(8)
assert get_settings() == before
"""
    assert run_command(sys.executable, "-c", script) == ""


def test_same_seed_gives_the_same_run():
    first, second, other = (
        flatten_state_dict(create_test_model(make_vec_env("Pendulum-v1", 2), seed=seed).learn(96)) for seed in (1, 1, 2)
    )
    assert th.equal(first, second) and not th.equal(first, other)


def test_deep_copy_trains_its_own_weights():
    original = create_test_model(RandomEnv()).learn(16)
    before = flatten_state_dict(original)
    duplicate = copy.deepcopy(original).learn(16)
    assert th.equal(flatten_state_dict(original), before)
    assert not th.equal(duplicate.policy.critics.layers[0].weight, original.policy.critics.layers[0].weight)


def test_schedules_are_separate_and_never_negative():
    schedules = {
        "learning_rate": lambda progress: 1e-3 * progress,
        "critic_learning_rate": lambda progress: 1e-3 * progress + 1e-4,
        "clip_range": lambda progress: 0.1 + progress,
    }
    model = create_test_model(RandomEnv(), **schedules).learn(20)
    assert model.policy.optimizer.param_groups[0]["lr"] == 0
    assert model.policy.critic_optimizer.param_groups[0]["lr"] == 1e-4
    assert model.logger.name_to_value["train/clip_range"] == 0.1


def test_tensorboard_has_the_keys_of_ppo_and_the_added_keys(tmp_path):
    PPO("MlpPolicy", RandomEnv(), n_steps=16, batch_size=16, tensorboard_log=str(tmp_path)).learn(32)
    create_test_model(RandomEnv(), tensorboard_log=str(tmp_path)).learn(32, progress_bar=True)
    ppo_keys, actual = (
        set(EventAccumulator(str(tmp_path / name)).Reload().Tags()["scalars"]) for name in ("PPO_1", "PPOPlus_1")
    )
    added_names = ("temperature", "entropy", "q_mean", "critic_disagreement", "effective_sample_size", "critic_learning_rate")
    assert actual == ppo_keys | {f"train/{name}" for name in added_names}


def test_logged_values():
    logged = create_test_model(CounterEnv(), n_steps=2, gamma=0.5, temperature=0.25).learn(2).logger.name_to_value
    assert logged["train/effective_sample_size"] == pytest.approx(1.5**2 / 1.25)
    assert logged["train/temperature"] == 0.25
    assert logged["train/entropy"] == pytest.approx(np.log(2), abs=1e-3)


def test_eval_and_checkpoint_callbacks(tmp_path):
    evaluation = EvalCallback(make_vec_env(lambda: CounterEnv(3)), best_model_save_path=tmp_path, eval_freq=10, verbose=0)
    model = create_test_model(CounterEnv(3)).learn(32, [evaluation, CheckpointCallback(10, tmp_path, save_replay_buffer=True)])
    assert evaluation.best_mean_reward == 6
    assert PPOPlus.load(tmp_path / "best_model").num_timesteps == 10
    for steps, stored in ((10, 0), (30, 16)):
        model.load_replay_buffer(tmp_path / f"rl_model_replay_buffer_{steps}_steps.pkl")
        assert model.replay_buffer.size() == stored


@pytest.mark.parametrize("kind", ACTION_SPACES)
def test_every_tensor_is_created_on_the_device_of_the_model(kind):
    """It needs no GPU: a tensor that is created without a device is on the meta device, and using it raises an error."""
    model = create_test_model(RandomEnv(action_space=ACTION_SPACES[kind]), use_sde=kind == "matrix", ent_coef=0.1)
    with th.device("meta"):
        model.learn(32).predict(np.zeros(3))
    assert flatten_state_dict(model).isfinite().all()
