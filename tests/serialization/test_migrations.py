"""
Files that earlier releases saved. The fixtures are never regenerated: every release must load them.

Each ``.npz`` file holds what the saving release computed from the ``.zip`` and ``.pkl`` files of the same name.
"""

import math
import warnings
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import load_from_pkl, load_from_zip_file
from torch.testing import assert_close

from sb3_ppo_plus import MlpPolicy, PPOPlus
from sb3_ppo_plus.actions.box_transforms import ReflectionTransform, SinhTransform
from sb3_ppo_plus.observations import select_rows
from sb3_ppo_plus.serialization.files import FORMAT_VERSION
from tests.envs import RandomEnv
from tests.helpers import FIXTURE_DIRECTORY, IMAGE_SPACE, create_test_model, flatten_state_dict, get_transitions

FORMAT_2_DIRECTORY = FIXTURE_DIRECTORY / "format_2"
CASE_NAMES = ["box", "matrix", "discrete", "multi_discrete", "multi_binary", "dict", "image", "gsde", "preset"]
OBSERVATION_COUNT = 6
GRADIENT_PREFIX_LENGTH = 256


def load_model(name, directory=FORMAT_2_DIRECTORY):
    """Load a model with its replay buffer, on an env with its spaces."""
    saved = PPOPlus.load(directory / name, device="cpu")
    env = RandomEnv(IMAGE_SPACE if name == "image" else saved.observation_space, saved.action_space)
    model = PPOPlus.load(directory / name, env, device="cpu")
    model.load_replay_buffer(directory / name)
    return model


def get_observations(model):
    return select_rows(model.replay_buffer.observations, model.replay_buffer.get_transition_rows()[:OBSERVATION_COUNT])


@th.no_grad()
def compute_predictions(policy, observations):
    actions, tensors = policy.predict(observations, deterministic=True)[0], policy.obs_to_tensor(observations)[0]
    return {
        "actions": actions,
        "values": policy.predict_values(tensors),
        "q_values": policy.predict_q_values(tensors, th.as_tensor(actions)),
    }


def create_fixed_noise(*size, device=None):
    """Replace ``torch.randn`` with values that do not depend on the batch size or on the order of the calls."""
    shape = th.Size(size[0] if len(size) == 1 else size)
    sample_count = shape[1] if len(shape) == 3 else 1
    return (1.5 * th.sin(1.0 + 2.0 * th.arange(sample_count * shape[-1])).reshape(sample_count, -1)).expand(shape).clone()


def run_update(model, observations, actions):
    """Return the gradients of each optimizer's first step, and the predictions after the update."""
    results, policy = {}, model.policy

    def record_gradients(key, optimizer, *_):
        parameters = optimizer.param_groups[0]["params"]
        results.setdefault(key, th.cat([parameter.grad.flatten()[:GRADIENT_PREFIX_LENGTH] for parameter in parameters]))

    policy.optimizer.register_step_pre_hook(partial(record_gradients, "actor_gradients"))
    policy.critic_optimizer.register_step_pre_hook(partial(record_gradients, "critic_gradients"))
    model.set_random_seed(1)
    with patch("torch.randn", create_fixed_noise):
        model.learn(16, reset_num_timesteps=False)
    with th.no_grad():
        tensors = policy.obs_to_tensor(observations)[0]
        results["updated_values"] = policy.predict_values(tensors)
        results["updated_log_probs"] = policy.get_distribution(tensors).log_prob(th.as_tensor(actions))
    return results


def assert_matches_fixture(results, name):
    expected = np.load(FORMAT_2_DIRECTORY / f"{name}.npz")
    for key, actual in results.items():
        np.testing.assert_allclose(actual, expected[key], rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("resave", [False, True], ids=["original", "resaved"])
@pytest.mark.parametrize("name", CASE_NAMES)
def test_format_2_model_reproduces_its_predictions_and_next_update(name, resave, tmp_path):
    model = load_model(name)
    if resave:
        model.save(tmp_path / name)
        model.save_replay_buffer(tmp_path / name)
        assert load_from_zip_file(tmp_path / name)[0]["format_version"] == FORMAT_VERSION
        assert load_from_pkl(tmp_path / name)["format_version"] == FORMAT_VERSION
        model = load_model(name, tmp_path)
    observations = get_observations(model)
    results = compute_predictions(model.policy, observations)
    results |= {
        "num_timesteps": model.num_timesteps,
        "learning_rate": model.lr_schedule(1),
        "rewards": get_transitions(model).rewards,
    }
    results |= run_update(model, observations, results["actions"])
    assert set(results) == set(np.load(FORMAT_2_DIRECTORY / f"{name}.npz"))
    assert_matches_fixture(results, name)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_format_2_model_loads_without_a_warning(name):
    with warnings.catch_warnings(action="error"):
        assert PPOPlus.load(FORMAT_2_DIRECTORY / name, device="cpu").format_version == FORMAT_VERSION


def test_format_2_policy_file():
    policy = MlpPolicy.load(FORMAT_2_DIRECTORY / "box_policy.pt", "cpu")
    assert_matches_fixture(compute_predictions(policy, get_observations(load_model("box"))), "box")


def test_replay_buffer_included_in_a_format_2_model():
    expected = load_model("matrix")
    model = PPOPlus.load(FORMAT_2_DIRECTORY / "matrix", expected.env, device="cpu", buffer_size=1000)
    assert_close(vars(get_transitions(model)), vars(get_transitions(expected)), atol=0, rtol=0)
    assert model.learn(16, reset_num_timesteps=False).replay_buffer.size() == expected.replay_buffer.size() + 16


@pytest.mark.parametrize("name", CASE_NAMES)
def test_set_parameters_from_a_format_2_model(name):
    saved = load_model(name)
    names = (
        "gamma",
        "temperature",
        "use_sde",
        "quadratic_critics",
        "normalize_observations",
        "normalize_rewards",
        "policy_kwargs",
    )
    model = create_test_model(saved.env, saved.policy_class, **{setting: getattr(saved, setting) for setting in names})
    model.set_parameters(FORMAT_2_DIRECTORY / name)
    assert_matches_fixture(compute_predictions(model.policy, get_observations(saved)), name)
    for optimizer_name in ("optimizer", "critic_optimizer"):
        actual, expected = (getattr(each.policy, optimizer_name).state_dict()["state"] for each in (model, saved))
        assert expected
        assert_close(actual, expected, atol=0, rtol=0)
    assert flatten_state_dict(model.learn(16)).isfinite().all()


@pytest.mark.parametrize("version", [1, 2])
def test_released_formats_load_completely(version):
    path = FIXTURE_DIRECTORY / f"format_{version}" / "pendulum"
    expected = np.load(path.with_suffix(".npz"))
    model = PPOPlus.load(path, make_vec_env("Pendulum-v1"), device="cpu")
    model.load_replay_buffer(path)
    np.testing.assert_allclose(model.predict(expected["observations"], deterministic=True)[0], expected["actions"], atol=1e-5)
    values = model.policy.predict_values(th.tensor(expected["observations"])).detach()
    np.testing.assert_allclose(values, expected["values"], rtol=1e-4)
    assert model.policy.optimizer.state and model.policy.critic_optimizer.state
    np.testing.assert_array_equal(model.replay_buffer.rewards[model.replay_buffer.has_transition], expected["rewards"])
    assert model.learn(1, reset_num_timesteps=False).replay_buffer.size() == len(expected["rewards"]) + model.n_steps


def test_set_parameters_from_a_format_1_model():
    path = FIXTURE_DIRECTORY / "format_1" / "pendulum"
    saved, expected = PPOPlus.load(path), np.load(path.with_suffix(".npz"))
    model = create_test_model("Pendulum-v1", gamma=saved.gamma, policy_kwargs=saved.policy_kwargs, quadratic_critics=False)
    model.set_parameters(path)
    predictions = compute_predictions(model.policy, expected["observations"])
    np.testing.assert_allclose(predictions["actions"], expected["actions"], atol=1e-5)
    np.testing.assert_allclose(predictions["values"], expected["values"], rtol=1e-4)
    assert model.policy.optimizer.state and model.policy.critic_optimizer.state


def test_format_1_model_gains_only_the_settings_given_to_load(tmp_path):
    PPOPlus.load(FIXTURE_DIRECTORY / "format_1" / "pendulum", prefer_recent=True).save(tmp_path / "model")
    model = PPOPlus.load(tmp_path / "model")
    assert (model.format_version, model.prefer_recent, model.target_update_interval) == (FORMAT_VERSION, True, 1)
    assert not (model.quadratic_critics or model.actor_averaging or model.min_critic_target)


@pytest.mark.parametrize("version", [1, 2])
def test_default_learning_rates_continue_to_decay(version):
    model = PPOPlus.load(FIXTURE_DIRECTORY / f"format_{version}" / "pendulum", make_vec_env("Pendulum-v1"), device="cpu")
    for _ in range(2):
        step_count = model.num_timesteps
        assert step_count > 0
        policy = model.learn(1, reset_num_timesteps=False).policy
        assert policy.optimizer.param_groups[0]["lr"] == pytest.approx(1e-3 / math.sqrt(1 + step_count / 10_000))
        assert policy.critic_optimizer.param_groups[0]["lr"] == pytest.approx(1.5e-3 / math.sqrt(1 + step_count / 100_000))


def test_format_2_replay_keeps_its_actions_under_a_new_model_with_wide_bounds(tmp_path):
    def get_actions(model):
        """Return the actions of the fixture's transitions. Resizing renumbers rows, so their rewards identify them."""
        replay = model.replay_buffer
        rows = [np.flatnonzero(replay.has_transition & (replay.rewards == reward)).item() for reward in rewards]
        return model.policy.action_transform.to_actions(th.as_tensor(replay.raw_actions[rows]))

    saved = load_model("box")
    model = create_test_model(saved.env)
    assert (type(saved.policy.action_transform), type(model.policy.action_transform)) == (ReflectionTransform, SinhTransform)
    rewards = get_transitions(saved).rewards
    expected = get_actions(saved)
    model.load_replay_buffer(FORMAT_2_DIRECTORY / "box")
    assert_close(get_actions(model), expected, atol=1e-3, rtol=0)
    assert_close(get_actions(model.learn(16)), expected, atol=1e-3, rtol=0)

    # The reverse conversion: the new model's replay under the format 2 model.
    model.save_replay_buffer(tmp_path / "replay")
    saved.load_replay_buffer(tmp_path / "replay")
    assert_close(get_actions(saved), expected, atol=1e-3, rtol=0)


def test_format_3_discrete_model_keeps_its_critics_and_its_automatic_values():
    path = FIXTURE_DIRECTORY / "format_3" / "discrete"
    model = load_model(path.name, path.parent)
    new_model = create_test_model(model.env, policy_kwargs={"net_arch": [8]})
    new_model.set_parameters(path)
    for policy in (model.policy, new_model.policy, MlpPolicy.load(f"{path}_policy.pt", "cpu")):
        actual, expected = compute_predictions(policy, get_observations(model)), np.load(f"{path}.npz")
        for key in expected:
            np.testing.assert_allclose(actual[key], expected[key], atol=1e-5, err_msg=key)
    assert (model.target_entropy, model.min_critic_target) == pytest.approx((0.3 * math.log(3), 0.5))
    assert model.learn(16, reset_num_timesteps=False).replay_buffer.size() == 48
    assert flatten_state_dict(new_model.learn(16)).isfinite().all()
