import numpy as np
import pytest
import torch as th

from benchmarks.suites.lqr import EvaluationSet, LqrRun
from benchmarks.suites.lqr_system import ACTION_STD, EPISODE_STEPS, GAMMA, LinearSystem

SYSTEM = LinearSystem(5, seed=2)
GAIN = np.random.default_rng(0).normal(0, 0.03, (2, 5))


def test_closed_form_q_matches_monte_carlo():
    rng = np.random.default_rng(0)
    state, action = rng.normal(size=5), rng.normal(size=2)
    states, actions, returns = np.tile(state, (4000, 1)), np.tile(action, (4000, 1)), 0
    for step in range(300):
        states, rewards = SYSTEM.compute_transition(states, actions)
        returns += GAMMA**step * rewards
        actions = rng.normal(states @ GAIN.T, ACTION_STD)
    assert SYSTEM.compute_q_values(GAIN, state, action) == pytest.approx(returns.mean(), rel=0.005)


def test_closed_form_gradient_matches_finite_differences():
    # These ten states have the covariance of the initial state, which determines the mean of a quadratic value.
    initial_states = np.sqrt(5) * np.concatenate([np.eye(5), -np.eye(5)])
    perturbations = 1e-6 * np.eye(GAIN.size).reshape(-1, *GAIN.shape)
    expected = [
        np.mean(SYSTEM.compute_values(GAIN + delta, initial_states) - SYSTEM.compute_values(GAIN - delta, initial_states))
        / 2e-6
        for delta in perturbations
    ]
    np.testing.assert_allclose(SYSTEM.compute_gradient(GAIN).ravel(), expected, rtol=1e-5)


def test_unstable_gain_raises_value_error():
    with pytest.raises(ValueError, match="unstable"):
        SYSTEM.compute_gradient(100 * GAIN)


class ClosedFormCritics(th.nn.Module):
    def forward(self, inputs, prefix):
        q_values = SYSTEM.compute_q_values(GAIN, *np.split(inputs.double().numpy(), [5], -1))
        return th.as_tensor(q_values).float()[None, ..., None].expand(2, -1, -1, -1)


def test_surrogate_gradient_with_closed_form_critics_is_exact_only_if_discounted():
    policy = LqrRun("quick", 5, 0, 0, 8).create_model(SYSTEM).policy
    policy.critics = ClosedFormCritics()
    test_set = EvaluationSet(SYSTEM, GAIN, *SYSTEM.sample_episodes(GAIN, 60_000 // EPISODE_STEPS, np.random.default_rng(0)))
    discounted, undiscounted = test_set.score_policy(policy), test_set.score_policy(policy, discount=False)
    assert discounted["error"] < 1e-8
    assert discounted["cosine"] > 0.995 > 0.98 > undiscounted["cosine"]
