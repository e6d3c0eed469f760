import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from stable_baselines3 import PPO
from torch.testing import assert_close

from sb3_ppo_plus.actions.box_transforms import BoxTransform, create_box_transform
from sb3_ppo_plus.actions.distributions import SquashedGaussian
from sb3_ppo_plus.actions.transforms import DiscreteTransform
from sb3_ppo_plus.networks.actor_heads import create_actor_head
from tests.envs import RandomEnv, create_box
from tests.helpers import ACTION_SPACES


def create_gaussian(mean, log_std):
    return SquashedGaussian(BoxTransform(create_box()), th.as_tensor(mean).reshape(1, 1), th.tensor([[log_std]]))


def create_random_distribution(space, seed, batch_size=1):
    th.manual_seed(seed)
    transform = create_box_transform(space) if isinstance(space, spaces.Box) else DiscreteTransform(space)
    return create_actor_head(space, transform, 4)(th.randn(batch_size, 4), transform)


@given(st.floats(-2, 2), st.floats(-2, 0.5))
def test_squashed_density_and_entropy_match_numerical_integration(mean, log_std):
    def compute_log_density(u):
        return stats.norm.logpdf(u, mean, math.exp(log_std)) + 2 * np.log(np.cosh(u))

    distribution = create_gaussian(mean, log_std)
    assert distribution.log_prob(th.tensor([[math.tanh(0.7)]])).item() == pytest.approx(
        compute_log_density(0.7), rel=1e-4, abs=1e-4
    )
    grid = np.linspace(-15, 15, 3001)
    entropy = -integrate.trapezoid(stats.norm.pdf(grid, mean, math.exp(log_std)) * compute_log_density(grid), grid)
    assert distribution.entropy().item() == pytest.approx(entropy, abs=2e-3)


@pytest.mark.parametrize("u", [-30.0, 10.0, 30.0])
def test_saturated_tanh_keeps_its_density_and_gradient(u):
    mean = th.tensor(u - 0.5, requires_grad=True)
    log_prob = create_gaussian(mean, 0.0).compute_log_probs(th.tensor([[[u]]]))
    assert log_prob.item() == pytest.approx(stats.norm.logpdf(0.5) + 2 * abs(u) - math.log(4))
    log_prob.backward()
    assert mean.grad == pytest.approx(0.5)


def test_antithetic_samples_are_centered():
    assert create_gaussian(0.3, 0.0).sample_weighted_actions(6, antithetic=True).raw_actions.mean().item() == pytest.approx(
        0.3, abs=1e-6
    )


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(0, 100))
def test_multi_discrete_samples_follow_their_probabilities(counts, seed):
    distribution = create_random_distribution(spaces.MultiDiscrete(counts), seed)
    samples = distribution.sample_weighted_actions(4000)
    outcomes, frequencies = samples.raw_actions[0].unique(dim=0, return_counts=True)
    assert (outcomes < th.tensor(counts)).all()
    assert_close(distribution.compute_log_probs(outcomes[None])[0].exp(), frequencies / 4000, atol=0.035, rtol=0)
    assert_close(distribution.entropy(), sum(choice.entropy() for choice in distribution.distribution))


def test_discrete_weighted_actions_enumerate_the_classes():
    distribution = create_random_distribution(spaces.Discrete(5), 0, batch_size=3)
    actions = distribution.sample_weighted_actions(2)
    assert actions.raw_actions[0, :, 0].tolist() == [0, 1, 2, 3, 4]
    assert_close(actions.sample_weights, distribution.distribution.probs)


def test_multi_binary_is_bernoulli():
    distribution = create_random_distribution(spaces.MultiBinary(4), 0, batch_size=3)
    actions = distribution.sample()
    assert_close(distribution.log_prob(actions), distribution.distribution.log_prob(actions).sum(1))


@pytest.mark.parametrize("space", ACTION_SPACES.values(), ids=ACTION_SPACES)
def test_sampled_actions_round_trip_through_raw_actions(space):
    distribution = create_random_distribution(space, 0, batch_size=50)
    actions = distribution.sample()
    assert_close(distribution.transform.to_actions(distribution.transform.to_raw_actions(actions)), actions)


@pytest.mark.parametrize("space", ACTION_SPACES.values(), ids=ACTION_SPACES)
def test_log_prob_broadcasts_actions_with_states(space):
    distribution = create_random_distribution(space, 0, batch_size=3)
    samples = th.stack([distribution.sample() for _ in range(5)])
    assert_close(distribution.log_prob(samples), th.stack([distribution.log_prob(actions) for actions in samples]))
    action = samples[0, 0]
    expected = distribution.log_prob(action.expand(3, *space.shape))
    assert_close(distribution.log_prob(action), expected)
    assert_close(distribution.log_prob(action[None]), expected)


def test_log_prob_evaluates_many_actions_at_one_state():
    categorical = create_random_distribution(spaces.Discrete(4), 0)
    assert_close(categorical.log_prob(th.arange(4)), categorical.distribution.logits[0])
    grid = th.linspace(-0.9999, 0.9999, 4001)
    assert th.trapezoid(create_gaussian(0.3, -0.5).log_prob(grid[:, None]).exp(), grid).item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("space", "name"),
    [
        (create_box(shape=(3,)), "action_dim"),
        (spaces.Discrete(4), "action_dim"),
        (spaces.MultiDiscrete([2, 3]), "action_dims"),
        (spaces.MultiBinary(5), "action_dims"),
    ],
)
def test_action_dim_matches_ppo(space, name):
    expected = PPO("MlpPolicy", RandomEnv(action_space=space), device="cpu").policy.get_distribution(th.zeros(1, 3))
    assert getattr(create_random_distribution(space, 0), name) == getattr(expected, name)
