"""Parameter vectors, and the attributes of ``ActorCriticPolicy`` that have a replacement here."""

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from torch import nn
from torch.testing import assert_close

from sb3_ppo_plus.policy_base import REPLACED_ATTRIBUTES
from tests.envs import RandomEnv, create_box
from tests.helpers import ACTION_SPACES, create_test_model, flatten_parameters

SHIFTED_SPACE = create_box(1000, 5000, (3,))
OBSERVATIONS = th.linspace(1000, 5000, 15).reshape(5, 3)


@pytest.mark.parametrize("space", ACTION_SPACES.values(), ids=ACTION_SPACES)
def test_vector_transfers_the_policy_and_its_values(space):
    source = create_test_model(RandomEnv(SHIFTED_SPACE, space)).learn(32).policy
    target = create_test_model(RandomEnv(SHIFTED_SPACE, space), seed=1).policy
    target.load_from_vector(source.parameters_to_vector())
    assert_close(target(OBSERVATIONS, deterministic=True), source(OBSERVATIONS, deterministic=True), atol=0, rtol=0)


def test_noise_added_to_a_vector_perturbs_only_the_parameters():
    policy = create_test_model(RandomEnv(SHIFTED_SPACE)).learn(32).policy
    vector, parameters = policy.parameters_to_vector(), flatten_parameters(policy)
    inputs, value_unit = policy.extract_features(OBSERVATIONS), policy.value_scaler.compute_value_unit()
    policy.load_from_vector(vector + np.random.default_rng(0).normal(0, 0.1, vector.shape))
    assert (flatten_parameters(policy) - parameters).std().item() == pytest.approx(0.1, rel=0.05)
    assert_close((policy.extract_features(OBSERVATIONS), policy.value_scaler.compute_value_unit()), (inputs, value_unit))


def test_vector_of_parameters_alone_keeps_the_statistics():
    policy = create_test_model(RandomEnv(SHIFTED_SPACE)).learn(32).policy
    inputs, vector = policy.extract_features(OBSERVATIONS), flatten_parameters(policy) / 2
    policy.load_from_vector(vector.numpy())
    assert th.equal(flatten_parameters(policy), vector) and th.equal(policy.extract_features(OBSERVATIONS), inputs)


def test_model_trains_after_loading_a_vector_and_leaves_the_vector_unchanged():
    model = create_test_model(RandomEnv()).learn(16)
    vector = model.policy.parameters_to_vector()
    original = vector.copy()
    model.policy.load_from_vector(vector)
    assert not np.array_equal(model.learn(16).policy.parameters_to_vector(), original)
    np.testing.assert_array_equal(vector, original)


def test_vector_of_another_length_is_rejected():
    policy = create_test_model(RandomEnv()).policy
    with pytest.raises(ValueError, match="vector must have shape"):
        policy.load_from_vector(policy.parameters_to_vector()[1:])


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("mlp_extractor", "policy.actor"),
        ("action_net", "policy.actor_head"),
        ("value_net", "predict_values"),
        ("action_dist", "get_distribution"),
        ("log_std", "log_std_init"),
    ],
)
def test_replaced_attribute_raises_and_names_its_replacement(name, replacement):
    model = create_test_model(RandomEnv())
    keys = set(model.policy.state_dict())
    with pytest.raises(AttributeError, match=replacement):
        getattr(model.policy, name)
    with pytest.raises(AttributeError, match=replacement):
        setattr(model.policy, name, nn.Parameter(th.zeros(2)))
    assert set(model.policy.state_dict()) == keys


@pytest.mark.parametrize(
    ("name", "value"), [("net_arch", [8]), ("activation_fn", nn.Tanh), ("log_std_init", -3), ("use_sde", True)]
)
def test_construction_attribute_cannot_be_assigned(name, value):
    with pytest.raises(AttributeError, match=f"{name}.*policy_kwargs"):
        setattr(create_test_model(RandomEnv()).policy, name, value)


def test_every_public_attribute_of_actor_critic_policy_exists_or_has_a_replacement():
    policy = create_test_model(RandomEnv()).policy
    names = {name for name in dir(PPO("MlpPolicy", RandomEnv(), device="cpu").policy) if not name.startswith("_")}
    assert {name for name in names if not hasattr(policy, name)} == set(REPLACED_ATTRIBUTES)
