"""``PPOPlus.from_ppo``."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_ppo_plus import PPOPlus, warm_start
from tests.envs import RandomEnv, create_box
from tests.helpers import IMAGE_SPACE

OBSERVATIONS = np.linspace(1100, 2900, 50, dtype=np.float32)[:, None]
ARGUMENTS = {"distillation_steps": 400, "seed": 0, "device": "cpu"}


@pytest.fixture(autouse=True)
def shorten_distillation(monkeypatch):
    monkeypatch.setattr(warm_start, "GRADIENT_STEPS_PER_ROUND", 100)


def create_env():
    return make_vec_env(lambda: RandomEnv(create_box(1000, 3000, (1,)), create_box(-2, 2)), 2, seed=0)


@pytest.fixture(scope="module")
def teacher():
    """Its deterministic action is its normalized observation."""
    arguments = {"n_steps": 128, "n_epochs": 1, "gamma": 0.9, "policy_kwargs": {"net_arch": []}, "device": "cpu"}
    model = PPO("MlpPolicy", VecNormalize(create_env()), seed=0, **arguments).learn(1024)
    model.policy.action_net.weight.data.fill_(1)
    model.policy.action_net.bias.data.zero_()
    return model


@pytest.fixture
def saved_paths(teacher, tmp_path):
    teacher.save(tmp_path / "ppo")
    teacher.env.save(tmp_path / "statistics.pkl")
    return tmp_path / "ppo", tmp_path / "statistics.pkl"


@pytest.mark.parametrize("source", ["model", "files", "wrapped_env", "new_wrapper"])
def test_student_imitates_a_teacher_with_vec_normalize(source, teacher, saved_paths):
    model_path, statistics_path = saved_paths
    if source == "files":
        student = PPOPlus.from_ppo(model_path, create_env(), vec_normalize=statistics_path, **ARGUMENTS)
    elif source == "wrapped_env":
        student = PPOPlus.from_ppo(str(model_path), VecNormalize.load(statistics_path, create_env()), **ARGUMENTS)
    else:
        student = PPOPlus.from_ppo(teacher, create_env() if source == "model" else VecNormalize(create_env()), **ARGUMENTS)
    normalizer = student.get_vec_normalize_env()
    actual = student.predict(normalizer.normalize_obs(OBSERVATIONS) if normalizer else OBSERVATIONS, deterministic=True)[0]
    assert np.abs(actual - teacher.env.normalize_obs(OBSERVATIONS)).mean() < 0.1
    assert (student.gamma, student.num_timesteps) == (0.9, 0)


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize], ids=["no_wrapper", "new_wrapper"])
def test_missing_statistics_are_refused(wrap, saved_paths):
    with pytest.raises(ValueError, match="vec_normalize="):
        PPOPlus.from_ppo(saved_paths[0], wrap(create_env()), **ARGUMENTS)


def test_env_with_other_spaces_is_refused(teacher):
    with pytest.raises(ValueError, match="Observation spaces do not match"):
        PPOPlus.from_ppo(teacher, RandomEnv(), **ARGUMENTS)


def test_features_extractor_carries_over_and_arguments_override(monkeypatch):
    monkeypatch.setattr(warm_start, "clone_actions", lambda *_: None)
    env = RandomEnv(IMAGE_SPACE, spaces.Discrete(2))
    teacher = PPO("CnnPolicy", env, policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}}, device="cpu")
    student = PPOPlus.from_ppo(teacher, env, distillation_steps=4, gamma=0.5, policy_kwargs={"net_arch": [4]}, device="cpu")
    images = th.randint(256, (2, 1, 36, 36))
    assert th.equal(student.policy.extract_features(images), teacher.policy.extract_features(images))
    assert (student.gamma, student.policy.net_arch) == (0.5, [4])


def test_teacher_with_a_frame_stack_outside_vec_normalize():
    teacher = PPO("MlpPolicy", VecFrameStack(VecNormalize(create_env()), 2), n_steps=128, n_epochs=1, seed=0, device="cpu")
    teacher.learn(256).policy.action_net.weight.data *= 30
    student = PPOPlus.from_ppo(teacher, VecFrameStack(create_env(), 2), **ARGUMENTS)
    stacks = np.hstack([OBSERVATIONS, OBSERVATIONS[::-1]])
    expected = teacher.predict(teacher.get_vec_normalize_env().normalize_obs(stacks), deterministic=True)[0]
    assert np.abs(student.predict(stacks, deterministic=True)[0] - expected).mean() < expected.std() / 3


def test_recurrent_teacher_is_refused():
    with pytest.raises(ValueError, match="recurrent"):
        PPOPlus.from_ppo(RecurrentPPO("MlpLstmPolicy", create_env(), device="cpu"), create_env(), **ARGUMENTS)
