import numpy as np
import pytest
import yaml
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_ppo_plus.config.requested import STRUCTURAL_SETTINGS
from tests.envs import RandomEnv
from tests.helpers import create_test_model

INVALID_ARGUMENTS = [
    ("learning_rate", -1e-3),
    ("learning_rate", "fast"),
    ("critic_learning_rate", lambda progress: np.nan),
    ("n_steps", 0),
    ("n_steps", 2.5),
    ("batch_size", -1),
    ("n_epochs", None),
    ("gamma", 1.01),
    ("gamma", np.nan),
    ("clip_range", -0.2),
    ("ent_coef", "auto"),
    ("max_grad_norm", 0),
    ("target_kl", -1),
    ("temperature", -0.1),
    ("temperature", "automatic"),
    ("target_entropy", np.inf),
    ("sde_sample_freq", 0.5),
    ("kl_coef", -1),
    ("buffer_size", 0),
    ("critic_batch_size", True),
    ("critic_update_ratio", 0),
    ("td_steps", 0),
    ("gae_lambda", 1.5),
    ("target_update_interval", 0),
    ("min_critic_target", "True"),
    ("min_critic_target", 2),
    ("actor_averaging", -0.1),
    ("prefer_recent", "no"),
    ("quadratic_critics", None),
    ("n_action_samples", 1),
    ("discount_weighting", "False"),
    ("torch_compile", "yes"),
    ("rollout_buffer_class", RolloutBuffer),
]


@pytest.mark.parametrize(("name", "value"), INVALID_ARGUMENTS)
def test_invalid_argument_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        create_test_model(RandomEnv(), **{name: value})


@pytest.mark.parametrize(("name", "value"), [case for case in INVALID_ARGUMENTS if case[0] not in STRUCTURAL_SETTINGS])
def test_invalid_assignment_is_named_and_has_no_effect(name, value):
    model = create_test_model(RandomEnv())
    expected = getattr(model, name)
    with pytest.raises(ValueError, match=f"^{name}"):
        setattr(model, name, value)
    assert getattr(model, name) == expected


@pytest.mark.parametrize("net_arch", [64, [0], {"qf": [8]}, [8, {"pi": [8]}]])
def test_invalid_net_arch_is_named(net_arch):
    with pytest.raises(ValueError, match="net_arch"):
        create_test_model(RandomEnv(), policy_kwargs={"net_arch": net_arch})


def test_number_that_yaml_parsed_as_a_string_gets_a_hint():
    with pytest.raises(ValueError, match="write !!float 3e-4"):
        create_test_model(RandomEnv(), **yaml.safe_load("critic_learning_rate: 3e-4"))


def test_counts_accept_integral_floats():
    assert (
        create_test_model(RandomEnv(), n_steps=8.0, buffer_size=2e2, gamma=np.float32(0.5)).learn(8).replay_buffer.capacity
        == 201
    )
