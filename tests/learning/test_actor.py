import pytest
import torch as th
from torch import nn

from sb3_ppo_plus import MlpPolicy
from sb3_ppo_plus.learning.actor import compute_state_weights, iterate_minibatches
from tests.envs import CounterEnv, RandomEnv
from tests.helpers import (
    ACTION_SPACES,
    IMAGE_SPACE,
    create_test_model,
    flatten_parameters,
    flatten_state_dict,
    get_step_counts,
)


@pytest.mark.parametrize(("size", "batch_size", "sizes"), [(9, 4, [4, 5]), (10, 4, [4, 4, 2]), (5, None, [5]), (2, 1, [1, 1])])
def test_minibatches_cover_the_rollout(size, batch_size, sizes):
    batches = [th.arange(size)[indices] for _, indices in iterate_minibatches(size, batch_size, 1, "cpu")]
    assert [len(batch) for batch in batches] == sizes
    assert sorted(th.cat(batches).tolist()) == list(range(size))


@pytest.mark.parametrize(("batch_size", "steps"), [(None, 3), (4, 12)])
def test_batch_size_and_n_epochs_set_the_actor_step_count(batch_size, steps):
    policy = create_test_model(RandomEnv(), batch_size=batch_size, n_epochs=3, critic_update_ratio=0.5).learn(16).policy
    assert (get_step_counts(policy.optimizer), get_step_counts(policy.critic_optimizer)) == ({steps}, {8})


def test_target_kl_stops_the_actor_early():
    assert get_step_counts(create_test_model(RandomEnv(), n_epochs=10, target_kl=1e-7).learn(16).policy.optimizer) == {1}


def test_kl_coef_reduces_approx_kl():
    unpenalized, penalized = (
        create_test_model(RandomEnv(), n_epochs=20, kl_coef=weight).learn(16).logger.name_to_value["train/approx_kl"]
        for weight in (0, 100)
    )
    assert penalized < unpenalized / 2


def test_max_grad_norm_limits_the_actor_step():
    model = create_test_model(
        RandomEnv(), learning_rate=1.0, max_grad_norm=1e-3, policy_kwargs={"optimizer_class": th.optim.SGD}
    )

    def flatten_actor_parameters():
        return nn.utils.parameters_to_vector(model.policy.optimizer.param_groups[0]["params"])

    before = flatten_actor_parameters()
    model.learn(16)
    assert (flatten_actor_parameters() - before).norm().item() == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize(
    ("gamma", "discount_weighting", "length", "expected_gamma"),
    [
        (0.4, True, 100, 0.4),
        (0.4, False, 100, 1),
        (0.4, "auto", 2, 0.4),
        (0.4, "auto", 100, 0.9625),
        (0.99, "auto", 1000, 0.99),
    ],
)
def test_state_weights_are_flattened_only_below_the_reference_horizon(gamma, discount_weighting, length, expected_gamma):
    weights = compute_state_weights(th.arange(1000) % length, gamma, discount_weighting)
    assert (weights[1] / weights[0]).item() == pytest.approx(expected_gamma)


@pytest.mark.parametrize(("sharing", "expected"), [(None, False), (True, True), (False, True)])
def test_actor_trains_a_cnn_only_if_sharing_is_specified(sharing, expected):
    arguments = {"critic_learning_rate": 0, "policy_kwargs": {"share_features_extractor": sharing}}
    model = create_test_model(RandomEnv(IMAGE_SPACE), "CnnPolicy", n_epochs=2, **arguments)
    modules = (model.policy.features_extractor, model.policy.actor)
    initial = list(map(flatten_parameters, modules))
    model.learn(16)
    assert [not th.equal(flatten_parameters(module), values) for module, values in zip(modules, initial, strict=True)] == [
        expected,
        True,
    ]


def test_encoding_the_rollout_once_gives_the_same_update():
    class OverridingPolicy(MlpPolicy):
        def extract_features(self, obs, features_extractor=None):
            return super().extract_features(obs, features_extractor)

    encoded, expected = (
        create_test_model(CounterEnv(5), policy, batch_size=4, n_epochs=2).learn(32)
        for policy in (MlpPolicy, OverridingPolicy)
    )
    assert encoded.policy.has_fixed_actor_features and not expected.policy.has_fixed_actor_features
    assert th.equal(flatten_state_dict(encoded), flatten_state_dict(expected))


@pytest.mark.parametrize("action_space", ACTION_SPACES.values(), ids=ACTION_SPACES)
def test_minibatch_in_chunks_gives_the_gradient_and_metrics_of_the_whole(action_space, monkeypatch):
    def run_update(chunk_size):
        monkeypatch.setattr("sb3_ppo_plus.learning.actor.MAX_CHUNK_SIZE", chunk_size)
        model = create_test_model(RandomEnv(action_space=action_space), batch_size=None, n_epochs=1, ent_coef=0.1)
        # A subclass may add a parameter that the loss does not depend on.
        model.policy.optimizer.param_groups[0]["params"].append(nn.Parameter(th.zeros(1)))
        model.learn(16)
        gradients = [parameter.grad for parameter in model.policy.optimizer.param_groups[0]["params"]]
        return gradients, th.tensor(model.logger.name_to_value["train/loss"])

    th.testing.assert_close(run_update(5), run_update(16))
